"""Vision ops."""

from opfuzz.target import Tensor, binds
from opfuzz.targets.onnxruntime.node import run_node


# ONNX stores every float attribute as a float32.
@binds(dtypes=["float32", "float64", "float16"], conventions=["float32 attributes"])
def roi_align(
    x: Tensor,
    rois: Tensor,
    *,
    output_size: tuple[int, int],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    return run_node(
        "RoiAlign",
        [x, rois[:, 1:], rois[:, 0].astype("int64")],
        output_height=output_size[0],
        output_width=output_size[1],
        spatial_scale=float(spatial_scale),
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )

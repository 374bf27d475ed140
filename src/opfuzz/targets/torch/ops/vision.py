"""Vision ops. Those that take boxes are torchvision's."""

from typing import Any

from opfuzz.target import Tensor, binds


# torchvision's kernels are templates that do all their arithmetic in the tensors' dtype.
@binds(needs=["torchvision"], dtypes=["float32", "float64", "float16"], rounds_steps=True)
def roi_align(x: Tensor, rois: Tensor, **attrs: Any) -> Tensor:
    import torchvision

    return torchvision.ops.roi_align(x, rois, **attrs)

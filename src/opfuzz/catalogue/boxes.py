"""Vision ops that take boxes."""

from collections.abc import Iterator

import numpy as np

from opfuzz.case import Case
from opfuzz.op import Items, KernelOp
from opfuzz.references.roi_align import roi_align
from opfuzz.strategies import rois as calls
from opfuzz.strategies.broken_geometry import non_finite, wrong_batch_index
from opfuzz.strategies.invalid import wrong_attr, wrong_dtype, wrong_rank, wrong_size

_BAD_SIZES = ((-1, 2), (2, -3))
_ROI_BREAKS = (
    # Twice as often as the rest, since no check of shapes can catch these.
    *(wrong_batch_index("rois"), non_finite("rois", first_column=1)) * 2,
    wrong_rank("x", 3, 5),
    wrong_rank("rois", 1, 3),
    wrong_size("rois", 1),
    wrong_dtype("rois", "float32", "float64"),
    wrong_attr("output_size", *_BAD_SIZES),
)


def _smaller_rois(case: Case) -> Iterator[Case]:
    """Changes to the image that the boxes must follow."""
    x, rois, scale = case.tensors["x"], case.tensors["rois"], case.attrs["spatial_scale"]
    if x.ndim != 4 or rois.shape[1:] != (5,) or not len(rois):
        return

    def moved(image: np.ndarray, factors: object, shifts: object = 0) -> Case:
        with np.errstate(all="ignore"):
            changed = rois.astype(np.float64) * np.asarray(factors) - np.asarray(shifts)
            return case.with_tensors(x=image.copy(), rois=changed.astype(rois.dtype))

    if case.plan.get("fault") == "index" and x.size > 1:
        # A wild read needs a large offset, which the index can supply in the image's place.
        yield moved(
            x[:1, :1, :1, :1], (2**28 / max(abs(rois[:, 0].astype(float)).max(), 1), 0, 0, 0, 0)
        )
    if len(x) > 1:
        yield from (moved(x[n : n + 1], (0, 1, 1, 1, 1)) for n in range(min(len(x), 5)))
    if scale != 1:
        yield moved(x, (1, *[scale] * 4)).with_attrs(spatial_scale=1.0)
    for axis, columns in ((2, np.array([0, 0, 1, 0, 1])), (3, np.array([0, 1, 0, 1, 0]))):
        side = x.shape[axis]
        for cut in sorted({side // 2, side // 8, min(side - 1, 1)} - {0}, reverse=True):
            yield moved(x.take(range(cut, side), axis), 1, columns * cut / scale)
        if side > 1:
            yield moved(x.take(range(0, side, 2), axis), 1 - columns / 2)


OPS = [
    KernelOp(
        name="roi_align",
        recipes=calls.roi_align,
        reference=roi_align,
        workloads=[
            calls.roi_align_workload((1, 4, 50, 50), count=256, bins=6, scale=0.05, ratio=2),
            calls.roi_align_workload((5, 4, 25, 25), count=128, bins=12, scale=0.5, ratio=3),
        ],
        breaks=_ROI_BREAKS,
        differentiable=["x"],
        smaller=_smaller_rois,
        items=lambda case: Items({"rois": 0}),
    ),
]

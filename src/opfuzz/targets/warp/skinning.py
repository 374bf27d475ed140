"""The Warp kernel of skinning. Warp derives its backward pass."""

from typing import Any

import warp as wp

Matrix: Any = wp.array2d(dtype=Any)
Points: Any = wp.array3d(dtype=Any)
Transforms: Any = wp.array4d(dtype=Any)
Indices: Any = wp.array2d(dtype=wp.int32)


def _blend(
    vertices: Points, weights: Matrix, indices: Indices, transforms: Transforms, out: Points
) -> None:
    item, vertex, row = wp.tid()
    total = out.dtype(0.0)
    for k in range(weights.shape[1]):
        joint = indices[vertex, k]
        moved = (
            transforms[item, joint, row, 0] * vertices[item, vertex, 0]
            + transforms[item, joint, row, 1] * vertices[item, vertex, 1]
            + transforms[item, joint, row, 2] * vertices[item, vertex, 2]
            + transforms[item, joint, row, 3]
        )
        total += weights[vertex, k] * moved
    out[item, vertex, row] = total


blend = wp.kernel(_blend)

# Declared now, so that the module is compiled once and not again for each dtype.
for _scalar in (wp.float32, wp.float64):
    _points = wp.array3d(dtype=_scalar)
    wp.overload(
        blend, [_points, wp.array2d(dtype=_scalar), Indices, wp.array4d(dtype=_scalar), _points]
    )

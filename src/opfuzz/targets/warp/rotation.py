"""The Warp kernel of fit_rotation, by Horn's method and in float64.

The best rotation's quaternion is the leading eigenvector of a symmetric 4 by 4 matrix. Unlike an
SVD's factors, any unit quaternion is a proper rotation, so degenerate points need no special case.
"""

from typing import Any

import warp as wp

wp.set_module_options({"enable_backward": False})

Points: Any = wp.array3d(dtype=Any)
SWEEPS = wp.constant(10)


def _point(points: Points, item: int, index: int) -> Any:
    x, y, z = points[item, index, 0], points[item, index, 1], points[item, index, 2]
    return wp.vec3d(wp.float64(x), wp.float64(y), wp.float64(z))


def _leading_eigenvector(matrix: wp.mat44d, sweeps: int, size: int) -> wp.vec4d:
    """Cyclic Jacobi. The loops' bounds are arguments so that Warp does not unroll them."""
    vectors = wp.identity(4, dtype=wp.float64)
    for _sweep in range(sweeps):
        for p in range(size):
            for q in range(p + 1, size):
                if matrix[p, q] != wp.float64(0.0):
                    half_gap = (matrix[q, q] - matrix[p, p]) * wp.float64(0.5)
                    angle = wp.atan(matrix[p, q] / half_gap) * wp.float64(0.5)
                    turn = wp.identity(4, dtype=wp.float64)
                    turn[p, p] = wp.cos(angle)
                    turn[q, q] = wp.cos(angle)
                    turn[p, q] = wp.sin(angle)
                    turn[q, p] = -wp.sin(angle)
                    matrix = wp.transpose(turn) @ matrix @ turn
                    matrix[p, q] = wp.float64(0.0)
                    matrix[q, p] = wp.float64(0.0)
                    vectors = vectors @ turn
    return wp.transpose(vectors)[int(wp.argmax(wp.get_diag(matrix)))]


point, leading_eigenvector = wp.func(_point), wp.func(_leading_eigenvector)


def _fit(source: Points, target: Points, out: Points) -> None:
    item = wp.tid()
    count = source.shape[1]
    source_sum = wp.vec3d()
    target_sum = wp.vec3d()
    for index in range(count):
        source_sum += point(source, item, index)
        target_sum += point(target, item, index)
    s = wp.mat33d()
    for index in range(count):
        s += wp.outer(
            point(source, item, index) - source_sum / wp.float64(count),
            point(target, item, index) - target_sum / wp.float64(count),
        )
    s = s * wp.float64(0.0625)  # so that the sums below cannot overflow
    trace = wp.trace(s)
    twist = wp.vec3d(s[1, 2] - s[2, 1], s[2, 0] - s[0, 2], s[0, 1] - s[1, 0])
    block = s + wp.transpose(s) - wp.identity(3, dtype=wp.float64) * trace
    horn = wp.mat44d()
    horn[0, 0] = trace
    for row in range(3):
        horn[0, row + 1] = twist[row]
        horn[row + 1, 0] = twist[row]
        for column in range(3):
            horn[row + 1, column + 1] = block[row, column]
    q = wp.normalize(leading_eigenvector(horn, SWEEPS, 4))
    rotation = wp.quat_to_matrix(wp.quatd(q[1], q[2], q[3], q[0]))
    for row in range(3):
        for column in range(3):
            out[item, row, column] = out.dtype(rotation[row, column])


fit = wp.kernel(_fit)

for _scalar in (wp.float32, wp.float64):
    wp.overload(fit, [wp.array3d(dtype=_scalar)] * 3)

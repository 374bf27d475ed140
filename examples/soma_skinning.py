"""The skinning kernel of py-soma-x, which is written in Warp and takes torch tensors.

    pip install py-soma-x usd-core
    opfuzz run examples/soma_skinning.py --property parity --property gradient --property errors

Its numbers and gradients are right. But it never compares the batch sizes of the vertices and
the transforms, so `errors` finds calls that read and write past the end of a tensor.
"""

from soma.geometry.lbs_warp import linear_blend_skinning

import opfuzz


@opfuzz.kernel(
    "skinning",
    framework="torch",
    differentiable=True,
    validates=True,
    # Warp compiles the kernel anew for each number of joints per vertex, which takes seconds.
    where=lambda case: case.tensors["weights"].shape[1] == 4,
    empty=False,
    timeout=60,
)
def soma_skinning(vertices, weights, indices, transforms):
    return linear_blend_skinning(vertices, weights, indices, transforms)

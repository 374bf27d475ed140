"""matmul."""

from opfuzz.dtypes import Array
from opfuzz.errors import require
from opfuzz.references.ball import Ball
from opfuzz.references.rules import broadcast_shape, require_one_dtype


def matmul(a: Ball | Array, b: Ball | Array) -> Ball | Array:
    require_one_dtype(a, b)
    require(a.ndim >= 2 and b.ndim >= 2, "a and b must have two axes or more")
    require(a.shape[-1] == b.shape[-2], "a must have as many columns as b has rows")
    broadcast_shape(a.shape[:-2], b.shape[:-2])
    if isinstance(a, Ball):
        return a @ a.exact(b)
    assert not isinstance(b, Ball)
    return a @ b  # integers wrap, in any order alike

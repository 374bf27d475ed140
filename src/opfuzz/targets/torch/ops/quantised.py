"""Quantising, and the products in few bits or in groups."""

from collections.abc import Callable
from functools import partial

from opfuzz.case import Case
from opfuzz.core.dtypes import HALVES, dtype_name
from opfuzz.core.layout import geometry
from opfuzz.references.arithmetic import Convention
from opfuzz.target import Implementation, Tensor, binds, several

_INT4_GROUP_SIZES = (32, 64, 128, 256)


def _first(rules: dict[str, object]) -> str | None:
    return next((reason for reason, applies in rules.items() if applies), None)


def _layout(case: Case, name: str) -> str | None:
    return case.layouts[name].kind if name in case.layouts else None


def _by_text(*phrases: str) -> Callable[[Case, str], str | None]:
    """The layouts that these private ops take are told only by their own checks."""
    return lambda case, text: next(
        (f"torch says: {phrase}" for phrase in phrases if phrase in text), None
    )


# As serving engines write it, for the compiler to fuse.
@binds(validates=False)
def quantize(x: Tensor, *, dtype: str, group_size: int) -> tuple[Tensor, Tensor]:
    import torch

    to = getattr(torch, dtype)
    largest = torch.finfo(to).max if to.is_floating_point else 127
    groups = x.float().reshape(x.shape[0], x.shape[1] // group_size, group_size)
    scales = groups.abs().amax(-1).clamp(min=1e-10) / largest
    values = (groups / scales[..., None]).clamp(-largest, largest)
    return (values if to.is_floating_point else values.round()).to(to).reshape(x.shape), scales


def _scheme(case: Case) -> str:
    (m, k), (_, n), left, right = (values.shape for values in case.tensors.values())
    if left == right == (1, 1):
        return "tensor"
    if (left, right) == ((m, 1), (1, n)):
        return "row"
    rows, inner, columns = (-(-side // 128) for side in (m, k, n))
    blocks = ((m, inner, columns), (m, inner, n), (rows, inner, n))
    return "block" if (*left, right[1]) in blocks else "mixed"


def _scaled_mm(
    a: Tensor,
    b: Tensor,
    a_scales: Tensor,
    b_scales: Tensor,
    *,
    out_dtype: str,
    fast_accum: bool = False,
) -> Tensor:
    import torch

    if a.is_cuda:
        b = b.t().contiguous().t()
    if a.is_cuda and a_scales.shape[1] > 1:
        # Scales by row lie along the outer side in memory, and those by block along the inner.
        by_row, by_column = len(a_scales) == len(a), b_scales.shape[1] == b.shape[1]
        a_scales = a_scales.t().contiguous().t() if by_row else a_scales.contiguous()
        b_scales = b_scales.contiguous() if by_column else b_scales.t().contiguous().t()
    to = getattr(torch, out_dtype)
    return torch._scaled_mm(a, b, a_scales, b_scales, out_dtype=to, use_fast_accum=fast_accum)


def _int_mm(
    a: Tensor,
    b: Tensor,
    a_scales: Tensor,
    b_scales: Tensor,
    *,
    out_dtype: str,
    fast_accum: bool = False,
) -> Tensor:
    import torch

    sums = torch._int_mm(a, b.t().contiguous().t() if a.is_cuda else b)
    return (sums * a_scales * b_scales).to(getattr(torch, out_dtype))


def _scaled_mm_limits(case: Case) -> str | None:
    if case.dtype == "int8":
        return "_scaled_mm takes float8"
    by_tensor_or_row = _scheme(case) in ("tensor", "row")
    return None if by_tensor_or_row else "_scaled_mm takes scales by tensor or by row on the CPU"


def _int_mm_limits(case: Case) -> str | None:
    a, b, left, right = case.tensors.values()
    broadcasts = left.shape in ((1, 1), (len(a), 1)) and right.shape[1] in (1, b.shape[1])
    return None if case.dtype == "int8" and broadcasts else "_int_mm takes int8, and no blocks"


def _cublas_layouts(case: Case) -> str | None:
    fits = _layout(case, "a") in (None, "offset") and all(
        _layout(case, name) != "misaligned" for name in case.tensors
    )
    return None if fits else "cuBLAS needs aligned tensors, and a row-major a"


def _scaled_mm_limits_on_cuda(case: Case) -> str | None:
    a, b, left, right = case.tensors.values()
    (m, k), n, scheme = a.shape, b.shape[1], _scheme(case)
    # Each run of scales along the side that is innermost in memory is a multiple of 16 bytes.
    runs = (m if len(left) == m else len(right), n if right.shape[1] == n else len(right))
    return _first(
        {
            "_scaled_mm takes float8": case.dtype == "int8",
            "_scaled_mm needs sides in multiples of 16": k % 16 or n % 16,
            "cuBLAS has no product of two e5m2 matrices": dtype_name(b) == "float8_e5m2",
            "_scaled_mm does not mix scales by tensor and by row": scheme == "mixed",
            "cuBLAS needs rows and blocks in fours, and no fast_accum, to scale by block": scheme
            == "block"
            and (m % 4 or any(run % 4 for run in runs) or case.attrs.get("fast_accum")),
        }
    )


def _int_mm_limits_on_cuda(case: Case) -> str | None:
    (m, k), n = case.tensors["a"].shape, case.tensors["b"].shape[1]
    fits = m > 16 and k and n and k % 8 == n % 8 == 0
    return _int_mm_limits(case) or (None if fits else "_int_mm needs 17 rows, and sides in eights")


BINDINGS = [
    several(
        "scaled_matmul",
        {
            "_scaled_mm": Implementation(_scaled_mm, _scaled_mm_limits),
            "_int_mm": Implementation(_int_mm, _int_mm_limits),
        },
        declines=_by_text(
            "both should be contiguous", "must be contiguous for rowwise", ".stride(1) to be 1"
        ),
        conventions=[Convention.FLOAT32_FP8_SUMS],
        on_gpu={
            "implementations": {
                "_scaled_mm": Implementation(_scaled_mm, _scaled_mm_limits_on_cuda),
                "_int_mm": Implementation(_int_mm, _int_mm_limits_on_cuda),
            },
            "refuses": _cublas_layouts,
            "conventions": (),
        },
    )
]


def _int4_limits(columns: int) -> Callable[[Case], str | None]:
    return lambda case: _first(
        {
            f"the int4 product needs columns in multiples of {columns}": len(case.tensors["packed"])
            % columns,
            "the int4 product takes groups of 32 to 256": case.attrs["group_size"]
            not in _INT4_GROUP_SIZES,
        }
    )


# It takes each zero as a float, (8 - zero) * scale, which is rounded to the dtype of x.
@binds(
    rounds_steps=True,
    differentiable=False,
    refuses=_int4_limits(16),
    declines=_by_text("expect A to be contiguous", "A.is_contiguous()"),
    on_gpu={"dtypes": ["bfloat16"], "refuses": _int4_limits(8)},
)
def int4_matmul(
    x: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor, *, group_size: int
) -> Tensor:
    import torch

    offsets = (8 - zeros.to(scales.dtype)) * scales
    both = torch.stack([scales.t(), offsets.t()], -1).contiguous()
    if x.is_cuda:
        tiles = max(
            count for count in (1, 2, 4, 8) if count == 1 or x.shape[-1] % (16 * count) == 0
        )
        high_first = (packed << 4 | packed >> 4).contiguous()
        weight = torch._convert_weight_to_int4pack(high_first, tiles)
        return torch._weight_int4pack_mm(x, weight, group_size, both)
    nibbles = torch.stack([packed & 15, packed >> 4], -1).flatten(1).int().contiguous()
    weight = torch._convert_weight_to_int4pack_for_cpu(nibbles, 1)
    return torch._weight_int4pack_mm_for_cpu(x, weight, group_size, both)


@binds(
    differentiable=False,
    declines=_by_text("must be contiguous on the last dimension", "expect B to be contiguous"),
)
def int8_matmul(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    import torch

    return torch._weight_int8pack_mm(x, weight, scales)


def _grouped_limits(case: Case) -> str | None:
    """Its backward pass multiplies by the transposes, so both sides of a matrix must fit."""
    if _layout(case, "offsets") in ("sliced", "broadcast"):
        return "_grouped_mm needs dense offsets"
    for name in ("x", "weights"):
        values = case.tensors[name]
        view = geometry(values.shape, case.layouts.get(name))
        strides = [stride for stride in view.strides[-2:] if stride != 1]
        sides = [*strides, *values.shape[1 - values.ndim :]]
        if len(strides) != 1 or any(side * values.itemsize % 16 or not side for side in sides):
            return "_grouped_mm needs rows or columns that are dense, and multiples of 16 bytes"
    return None


_grouped = partial(
    binds, refuses=_grouped_limits, declines=_by_text("aligned to 16", "16-byte-aligned")
)


# Only bfloat16 is documented. Eager mode has a loop of plain products for the rest.
@_grouped(dtypes=["float32", *HALVES])
@_grouped(dtypes=["bfloat16"], targets=["torch-compile"])
def grouped_matmul(x: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    import torch

    return torch._grouped_mm(x, weights, offsets[1:])

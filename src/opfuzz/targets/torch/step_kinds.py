"""What kind of step each of PyTorch's operators is. One that is not named is of the kind OTHER."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from opfuzz.core.dtypes import Array
from opfuzz.references.inside.tape import Kind, Step

_REARRANGE = "_unsafe_view clone flip roll repeat _to_copy view_copy permute_copy"
_NAMES = {
    Kind.MOVE: f"""{_REARRANGE} cat stack copy index _unsafe_index index_select gather embedding
        take
        where masked_fill masked_select masked_scatter scatter index_put _index_put_impl index_copy
        index_fill slice_scatter select_scatter diagonal_scatter diag_embed tril triu
        constant_pad_nd
        reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d im2col pixel_shuffle
        pixel_unshuffle upsample_nearest1d upsample_nearest2d upsample_nearest3d repeat_interleave
        select_backward slice_backward diagonal_backward threshold_backward hardtanh_backward
        split_with_sizes_copy unbind_copy unsafe_split unsafe_split_with_sizes
        neg abs sign sgn copysign relu threshold hardtanh clamp clamp_min clamp_max maximum minimum
        fmax fmin amax amin aminmax max min floor ceil round trunc nan_to_num median
        empty empty_like empty_strided new_empty new_empty_strided zeros zeros_like new_zeros zero
        ones ones_like new_ones full full_like new_full fill scalar_tensor eye""",
    Kind.CHOICE: """topk sort argmax argmin kthvalue cummax cummin max_pool2d_with_indices
        max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d""",
    Kind.ADD: "add sub rsub addcmul addcdiv lerp",
    Kind.MULTIPLY: "mul div reciprocal square leaky_relu arange linspace",
    Kind.FUNCTION: """exp exp2 expm1 log log2 log10 log1p sqrt rsqrt pow sin cos tan asin acos atan
        atan2 sinh cosh tanh asinh acosh atanh erf erfc erfinv sigmoid logit silu gelu softplus mish
        elu celu logaddexp logaddexp2 xlogy hypot lgamma digamma""",
    Kind.SUM: """sum mean cumsum scatter_add index_add embedding_dense_backward col2im
        unfold_backward avg_pool2d avg_pool3d _adaptive_avg_pool2d avg_pool2d_backward
        max_pool2d_with_indices_backward max_pool3d_with_indices_backward trace""",
    Kind.PRODUCT: "mm bmm mv dot convolution convolution_backward",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_CANCEL = ("gelu", "softplus", "mish", "elu", "celu", "erfc", "logaddexp", "logaddexp2")
_COMPARISONS = ("gt", "ge", "lt", "le", "eq", "ne")
_POLES = {"div": 1, "reciprocal": 0, "rsqrt": 0, "log": 0, "log2": 0, "log10": 0}


@dataclass(frozen=True)
class Traits:
    in_place: bool
    reads_values: bool
    is_opaque: bool


@cache
def name_of(function: Any) -> str:
    return str(function.overloadpacket.__name__.removesuffix("_"))


@cache
def traits_of(function: Any) -> Traits:
    tags, arguments = function.tags, function._schema.arguments
    writes = [bool(a.alias_info and a.alias_info.is_write) for a in arguments]
    return Traits(
        in_place=any(writes) and torch.Tag.inplace_view not in tags,
        reads_values=bool(
            {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*tags}
        ),
        is_opaque=torch.Tag.nondeterministic_seeded in tags
        or function is torch.ops.aten.view.dtype
        or any(writes[1:]),
    )


def describe(
    step: Step,
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    tensors: Sequence[torch.Tensor],
    dtype: torch.dtype | None,
) -> None:
    """Fill in a step that starts as a move. `dtype` is that of its float result, if it has one."""
    name, schema = step.name, function._schema.arguments
    given = {argument.name: argument.default_value for argument in schema}
    given |= dict(zip(given, args, strict=False)) | kwargs
    is_view = function.is_view or torch.Tag.inplace_view in function.tags
    step.rearranges = len(tensors) == 1 and (is_view or name in _REARRANGE.split())
    step.dtype = dtype and _dtype_name(dtype)
    kind = Kind.MOVE if is_view else _KINDS.get(name, Kind.OTHER)
    if name in ("max", "min", "median") and len(step.outputs) == 2:
        kind = Kind.CHOICE
    if given.get("accumulate"):
        kind = Kind.SUM
    if given.get("reduce") or given.get("rounding_mode"):
        kind = Kind.OTHER
    if kind is Kind.OTHER and tensors and not any(tensor.numel() for tensor in tensors):
        kind = Kind.MOVE  # nothing is rounded, as in an empty run of a ragged call
    if kind is Kind.CHOICE:
        step.kind, step.ordered = kind, given.get("sorted", True)
        if "dim" in given and not name.startswith("cum"):
            step.axes = _axes(given["dim"], tensors[0])
    elif name in _COMPARISONS and _is_rounded_by(given["other"], tensors[0].dtype):
        step.kind, step.dtype = Kind.THRESHOLD, _dtype_name(tensors[0].dtype)
    elif dtype is not None:
        step.kind = kind
        _describe_arithmetic(step, given, tensors, dtype)
    if name == "_to_copy":
        step.name = "cast"


def _describe_arithmetic(
    step: Step, given: dict[str, Any], tensors: Sequence[torch.Tensor], dtype: torch.dtype
) -> None:
    name, exponent = step.name, given.get("exponent")
    if dtype.itemsize == 2 and name in ("_to_copy", "copy") and tensors[-1].dtype != dtype:
        step.kind = Kind.STORE
    if dtype.itemsize == 2 and name == "lift_fresh":
        step.kind, step.run = Kind.STORE, lambda values: [values.copy()]
    if name == "pow" and isinstance(exponent, int | float):
        step.kind = Kind.MULTIPLY if exponent in (1, 2, 3, -1, -2) else step.kind
        step.name = "square" if exponent == 2 else name
        step.pole = 0 if exponent < 0 else None
    if name in _POLES and _POLES[name] < len(tensors):
        step.pole = _POLES[name]
    if name in ("sum", "mean"):
        step.axes = _axes(given.get("dim"), tensors[0])
    if name in ("mm", "bmm", "mv", "dot"):
        step.matrices = _as_matrices
    step.cancels = name in _CANCEL
    step.nonnegative = step.name == "square"
    # A number among the operands may be negative.
    if any(
        isinstance(given.get(key), int | float) and given[key] < 0 for key in ("other", "alpha")
    ):
        step.name = f"{name} of a negative"


def _as_matrices(a: Array, b: Array) -> tuple[Array, Array]:
    return a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]


def _axes(dim: int | Sequence[int] | None, tensor: torch.Tensor) -> tuple[int, ...]:
    listed = [dim] if isinstance(dim, int) else dim or range(tensor.ndim)
    return tuple(sorted(axis % tensor.ndim for axis in listed)) if tensor.ndim else ()


def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _is_rounded_by(number: object, dtype: torch.dtype) -> bool:
    if not (isinstance(number, int | float) and dtype.is_floating_point and number):
        return False
    return bool(torch.tensor(number, dtype=torch.float64).to(dtype).item() != number)

"""Which call of a catalogue op an ATen call is. Arguments go by their names in ATen's schemas."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace as Arguments
from typing import Any, TypeAlias

from opfuzz.target import Tensor

Call: TypeAlias = tuple[str, list[Tensor], dict[str, Any]]
"""The op, its tensors and its attributes. An optional tensor may be None."""

_UNARY = ("exp", "log", "sqrt", "rsqrt", "sin", "tanh", "erf", "sigmoid", "silu")
_BINARY = ("add", "floor_divide", "remainder", "minimum")
_BATCH_VECTORS = ["running_mean", "running_var", "weight", "bias"]
_ATTENTIONS = (
    "flash_attention_for_cpu",
    "flash_attention",
    "efficient_attention",
    "cudnn_attention",
)
_INTERPOLATIONS = {
    "upsample_nearest2d": "nearest",
    "upsample_bilinear2d": "bilinear",
    "upsample_bicubic2d": "bicubic",
}


def _pair(values: list[int]) -> tuple[int, ...]:
    return tuple(values * 2 if len(values) == 1 else values)


def _vector(given: Tensor | None, like: Tensor, length: int) -> Tensor:
    """The catalogue's ops always take a weight and a bias."""
    return like.new_ones(length) if given is None else given


def _unless(default: object, **attrs: object) -> dict[str, Any]:
    """An optional attribute, where it makes a difference."""
    return {name: value for name, value in attrs.items() if value != default}


def _unary(op: str, a: Arguments) -> Call:
    return op, [a.self], {}


def _binary(op: str, a: Arguments) -> Call | None:
    plain = getattr(a, "alpha", 1) == 1 and getattr(a, "rounding_mode", None) is None
    return (op, [a.self, a.other], {}) if plain else None


def _along(op: str, a: Arguments, *, reduces: bool) -> Call | None:
    dims = a.dim if isinstance(getattr(a, "dim", None), list) else [getattr(a, "dim", None)]
    if len(dims) != 1 or dims[0] is None:
        return None
    return op, [a.self], {"axis": dims[0]} | ({"keepdims": a.keepdim} if reduces else {})


def _convolution(a: Arguments) -> Call | None:
    if a.input.ndim != 4:
        return None
    pairs = ["stride", "padding", *["output_padding"] * a.transposed, "dilation"]
    attrs = {name: _pair(getattr(a, name)) for name in pairs} | {"groups": a.groups}
    channels = a.weight.shape[1] * a.groups if a.transposed else a.weight.shape[0]
    tensors = [a.input, a.weight, _vector(a.bias, a.input, channels)]
    return "conv_transpose2d" if a.transposed else "conv2d", tensors, attrs


def _pool(a: Arguments) -> Call:
    attrs = {
        "kernel_size": _pair(a.kernel_size),
        "stride": _pair(a.stride or a.kernel_size),
        "padding": _pair(a.padding),
        "ceil_mode": a.ceil_mode,
    }
    if hasattr(a, "count_include_pad"):
        attrs |= {"count_include_pad": a.count_include_pad}
        return "avg_pool2d", [a.self], attrs | _unless(None, divisor_override=a.divisor_override)
    return "max_pool2d", [a.self], attrs | _unless((1, 1), dilation=_pair(a.dilation))


def _norm(op: str, axis: int, vectors: list[str], a: Arguments, **attrs: str) -> Call | None:
    if len(getattr(a, "normalized_shape", [0])) != 1:
        return None
    given = [_vector(getattr(a, name), a.input, a.input.shape[axis]) for name in vectors]
    own = {ours: getattr(a, theirs) for ours, theirs in attrs.items()}
    return op, [a.input, *given], own | {"eps": a.eps}


def _attention(a: Arguments) -> Call | None:
    mask, tensors = (
        getattr(a, "attn_mask", getattr(a, "attn_bias", None)),
        [a.query, a.key, a.value],
    )
    if a.dropout_p:
        return None
    if mask is None and a.query.shape[1] == a.key.shape[1]:
        return "attention", tensors, {"is_causal": a.is_causal, "scale": a.scale}
    queries, keys = a.query.shape[2], a.key.shape[2]
    if a.is_causal and queries != keys:
        return None  # its mask is aligned at the top left
    if mask is not None:
        mask = mask.expand(*(1, 1, 1, 1, *mask.shape)[-4:-2], queries, keys)
    scale = (a.query.shape[3] or 1) ** -0.5 if a.scale is None else a.scale
    attrs = {"is_causal": a.is_causal, "window": None, "softcap": None, "scale": scale}
    return "grouped_attention", [*tensors, mask], attrs


def _interpolation(mode: str, a: Arguments) -> Call:
    scales = (a.scales_h, a.scales_w) if a.scales_h and a.scales_w else None
    sizes = {"size": None if scales else tuple(a.output_size), "scale_factor": scales}
    corners = getattr(a, "align_corners", None)
    return "interpolate", [a.self], sizes | {"mode": mode, "align_corners": corners}


def _roi(op: str, names: list[str], a: Arguments) -> Call:
    attrs = {name: getattr(a, name) for name in ("spatial_scale", *names)}
    return op, [a.input, a.rois], {"output_size": (a.pooled_height, a.pooled_width), **attrs}


def _cross_entropy(a: Arguments) -> Call | None:
    attrs = {name: getattr(a, name) for name in ("reduction", "ignore_index", "label_smoothing")}
    return ("cross_entropy", [a.input, a.target], attrs) if a.weight is None else None


TRANSLATIONS: dict[str, Callable[[Arguments], Call | None]] = {
    **{name: partial(_unary, name) for name in _UNARY},
    "gelu": lambda a: ("gelu", [a.self], _unless("none", approximate=a.approximate)),
    **{name: partial(_binary, name) for name in _BINARY},
    "mul": partial(_binary, "multiply"),
    "div": partial(_binary, "divide"),
    "where": lambda a: ("where", [a.condition, a.self, a.other], {}),
    **{name: partial(_along, name, reduces=True) for name in ("sum", "mean", "logsumexp", "max")},
    "amax": partial(_along, "max", reduces=True),
    **{name: partial(_along, name, reduces=False) for name in ("cumsum", "argmax")},
    **dict.fromkeys(("_softmax", "_safe_softmax"), partial(_along, "softmax", reduces=False)),
    "_log_softmax": partial(_along, "log_softmax", reduces=False),
    "sort": lambda a: ("sort", [a.self], {"axis": a.dim, "descending": a.descending}),
    "topk": lambda a: ("topk", [a.self], {"k": a.k, "axis": a.dim, "largest": a.largest}),
    "gather": lambda a: ("gather", [a.self, a.index], {"axis": a.dim}),
    "scatter_add": lambda a: ("scatter_add", [a.self, a.index, a.src], {"axis": a.dim}),
    **dict.fromkeys(("mm", "bmm"), lambda a: ("matmul", [a.self, a.mat2], {})),
    "addmm": lambda a: ("matmul", [a.mat1, a.mat2], {}),
    "baddbmm": lambda a: ("matmul", [a.batch1, a.batch2], {}),
    "convolution": _convolution,
    **dict.fromkeys(("max_pool2d_with_indices", "avg_pool2d"), _pool),
    "native_layer_norm": partial(_norm, "layer_norm", -1, ["weight", "bias"]),
    "native_group_norm": partial(_norm, "group_norm", 1, ["weight", "bias"], num_groups="group"),
    **dict.fromkeys(
        ("native_batch_norm", "cudnn_batch_norm"),
        partial(_norm, "batch_norm", 1, _BATCH_VECTORS, training="training"),
    ),
    **{f"_scaled_dot_product_{name}": _attention for name in _ATTENTIONS},
    **{name: partial(_interpolation, mode) for name, mode in _INTERPOLATIONS.items()},
    "roi_align": partial(_roi, "roi_align", ["sampling_ratio", "aligned"]),
    "ps_roi_align": partial(_roi, "ps_roi_align", ["sampling_ratio"]),
    "roi_pool": partial(_roi, "roi_pool", []),
    "nms": lambda a: ("nms", [a.dets, a.scores], {"iou_threshold": a.iou_threshold}),
    # These two fall apart before they reach ATen, so they are taken from torch.nn.functional.
    "rms_norm": partial(_norm, "rms_norm", -1, ["weight"]),
    "cross_entropy": _cross_entropy,
}

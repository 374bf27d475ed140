"""The catalogue's ops that a model writes out in several ATen calls.

Each is recognised at its last call, by following its operands back. Names of modules play no part.
"""

from collections.abc import Iterator
from itertools import permutations

import torch

from opfuzz.target import Tensor
from opfuzz.targets.torch.aten_calls import Call
from opfuzz.targets.torch.origins import Origin


def calls_ending_in(last: Origin) -> Iterator[Call]:
    for a, b in _operands(last, "mul"):
        yield from _gated(a, b)
        yield from _norm(a, b)
    for a, b in _operands(last, "add"):
        yield from _rope(a, b)


def with_residual(x: Origin | None, weight: Tensor, eps: float) -> Iterator[Call]:
    """For an RMS norm of `x`."""
    for a, b in _operands(x.source, "add")[:1] if x else ():
        if (a.like.shape, a.like.dtype) == (b.like.shape, b.like.dtype):
            yield "add_rms_norm", [a.like, b.like, weight], {"eps": eps}


def unrepeated(x: Origin | None) -> Tensor | None:
    """The keys or values of which these repeat each head, as `repeat_kv` does."""
    if x is None or (merged := x.source).op not in ("view", "_unsafe_view"):
        return None
    wide = merged["self"]
    wide = wide["self"] if wide.op == "clone" else wide
    if (
        wide.op != "expand"
        or wide.like.ndim != 5
        or (narrow := wide["self"].source).op != "unsqueeze"
    ):
        return None
    (batch, heads, group, *rest), own = wide.like.shape, narrow["self"].like
    fits = own.shape == (batch, heads, *rest) and x.like.shape == (batch, heads * group, *rest)
    return own if fits and narrow["dim"] % 5 == 2 and own.dtype == x.like.dtype else None


def _operands(x: Origin, op: str) -> list[tuple[Origin, ...]]:
    """Of a sum or a product of two tensors, in both orders."""
    pair = x["self"], x["other"]
    is_plain = x.op == op and x["alpha"] in (None, 1) and all(isinstance(t, Origin) for t in pair)
    return list(permutations(pair)) if is_plain else []


def _gated(gate: Origin, up: Origin) -> Iterator[Call]:
    if gate.op in ("silu", "gelu") and gate.like.shape == up.like.shape and up.like.ndim:
        both = up.like.new_empty(*up.like.shape[:-1], 2 * up.like.shape[-1])
        attrs = {"approximate": "tanh"} if gate["approximate"] == "tanh" else {}
        yield f"{gate.op}_and_mul", [both], attrs


def _norm(normed: Origin, weight: Origin) -> Iterator[Call]:
    """weight * (x * rsqrt(mean(x ** 2, -1) + eps))"""
    for x, factor in _operands(normed.source, "mul"):
        if factor.op != "rsqrt" or (total := factor["self"]).op != "add" or total["alpha"] != 1:
            continue
        mean, eps = total["self"], total["other"]
        if mean.op != "mean" or not mean["keepdim"] or not isinstance(eps, float):
            continue
        square, last = mean["self"], ([-1], [x.like.ndim - 1])
        is_square = (
            square.op == "pow" and square["exponent"] == 2 and square["self"].source is x.source
        )
        if is_square and mean["dim"] in last and weight.like.shape == x.like.shape[-1:]:
            yield "rms_norm", [x.source.like, weight.source.like], {"eps": eps}
            yield from with_residual(x, weight.source.like, eps)


def _rope(straight: Origin, crossed: Origin) -> Iterator[Call]:
    """x * cos + cat(-second half, first half) * sin"""
    for x, cos in _operands(straight, "mul"):
        for swapped, sin in _operands(crossed, "mul"):
            if x.like.ndim != 4 or not _swaps_halves(swapped, x) or cos.op != "unsqueeze":
                continue
            angles, head_axis = _angles(cos, "cos"), cos["dim"] % 4
            if angles is None or angles is not _angles(sin, "sin") or head_axis not in (1, 2):
                continue
            batch, heads, length, dim = x.like.movedim(head_axis, 1).shape
            positions = _positions(angles)
            if positions is not None and positions.numel() in (length, batch * length):
                positions = positions.reshape(-1, length).expand(batch, length).flatten().long()
                table = x.like.new_empty(int(positions.max()) + 1, dim // 2)
                tensors = [x.like.new_empty(batch * length, heads, dim), positions, table, table]
                yield "rope", tensors, {"interleaved": False}


def _joined(x: Origin) -> list[Origin]:
    """The two tensors that were joined along the last axis."""
    is_pair = x.op == "cat" and len(x["tensors"]) == 2 and x["dim"] in (-1, x.like.ndim - 1)
    return list(x["tensors"]) if is_pair and all(x["tensors"]) else []


def _swaps_halves(swapped: Origin, x: Origin) -> bool:
    def is_half(part: Origin, start: int) -> bool:
        is_slice = part.op == "slice" and part["self"] is x and part["dim"] in (-1, 3)
        is_run = (part["start"] or 0) == start and part["step"] == 1
        return is_slice and is_run and 2 * part.like.shape[3] == x.like.shape[3]

    if not (parts := _joined(swapped)) or parts[0].op != "neg":
        return False
    return is_half(parts[0]["self"], x.like.shape[3] // 2) and is_half(parts[1], 0)


def _angles(table: Origin, function: str) -> Origin | None:
    """What both halves of a table are the cosines or sines of. It may have been scaled."""
    while table.op == "unsqueeze" or (table.op == "mul" and isinstance(table["other"], float)):
        table = table["self"].source
    halves = _joined(table["self"]) if table.op == function else []
    return halves[0] if halves and halves[0] is halves[1] else None


def _positions(angles: Origin, steps: int = 8) -> Tensor | None:
    """The integers that multiply the frequencies."""
    if angles.like.dtype in (torch.int64, torch.int32):
        return angles.like if angles.like.numel() and not angles.like.is_meta else None
    moves = ("mul", "bmm", "_to_copy", "transpose", "unsqueeze", "expand", "view", "_unsafe_view")
    operands = angles.arguments.values() if steps and angles.op in moves else ()
    found = (_positions(x, steps - 1) for x in operands if isinstance(x, Origin))
    return next((positions for positions in found if positions is not None), None)

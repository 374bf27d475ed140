"""Paged attention in Triton, and one that loses a sequence's last page when that page is full.

opfuzz run examples/triton_paged_attention.py
"""

import os

import torch

DEVICE = "cuda" if torch.cuda.is_available() else None
if DEVICE is None:
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

import opfuzz  # noqa: E402


def attention(q, k, v, table, lengths):
    """One query for each sequence. `table` lists the pages that hold its keys and values."""
    group = q.shape[1] // k.shape[2]
    keys, values = (cache[table].flatten(1, 2).repeat_interleave(group, 2) for cache in (k, v))
    scores = torch.einsum("bhd,bshd->bhs", q, keys) / q.shape[2] ** 0.5
    is_past = torch.arange(keys.shape[1], device=q.device) >= lengths[:, None, None]
    return torch.einsum(
        "bhs,bshd->bhd", scores.masked_fill(is_past, -torch.inf).softmax(-1), values
    )


@triton.jit
def decode(
    q, k, v, table, lengths, out, heads, group, blocks, dim, scale,
    BY_REMAINDER: tl.constexpr, GROUP: tl.constexpr, SIZE: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    """One program for each sequence and key head. Its tiles are (group, slot, lane)."""
    sequence, head = tl.program_id(0), tl.program_id(1)
    member = tl.arange(0, GROUP)[:, None, None]
    slot, lane = tl.arange(0, SIZE)[None, :, None], tl.arange(0, DIM)[None, None, :]
    rows = ((sequence * heads + head) * group + member) * dim + lane
    is_own = (member < group) & (lane < dim)
    query, length = tl.load(q + rows, is_own, 0.0) * scale, tl.load(lengths + sequence)
    top, total = tl.full([GROUP, 1, 1], -1e30, tl.float32), tl.full([GROUP, 1, 1], 0, tl.float32)
    result, used = tl.full([GROUP, 1, DIM], 0, tl.float32), (length + SIZE - 1) // SIZE
    for block in range(used):
        filled = length - block * SIZE
        if BY_REMAINDER:
            filled = tl.where(block == used - 1, length % SIZE, SIZE)
        page = tl.load(table + sequence * blocks + block)
        places = ((page * SIZE + slot) * heads + head) * dim + lane
        inside = (slot < filled) & (lane < dim)
        keys, values = tl.load(k + places, inside, 0.0), tl.load(v + places, inside, 0.0)
        scores = tl.where(slot < filled, tl.sum(keys * query, 2, keep_dims=True), -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 1, keep_dims=True))
        shares, kept = tl.exp(scores - higher), tl.exp(top - higher)
        total = total * kept + tl.sum(shares, 1, keep_dims=True)
        result = result * kept + tl.sum(shares * values, 1, keep_dims=True)
        top = higher
    tl.store(out + rows, result / total, is_own)


def launch(q, k, v, table, lengths, by_remainder):
    q, k, v, table, lengths = (tensor.contiguous() for tensor in (q, k, v, table, lengths))
    out, (size, heads, dim) = torch.empty_like(q), k.shape[1:]
    group = q.shape[1] // heads
    sizes = (heads, group, table.shape[1], dim, dim**-0.5)
    tiles = map(triton.next_power_of_2, (group, size, dim))
    decode[len(q), heads](q, k, v, table, lengths, out, *sizes, by_remainder, *tiles)
    return out


CACHE = "pages size heads dim"
paged_kernel = opfuzz.kernel(
    reference=attention, device=DEVICE, empty=False,
    shapes={"q": "batch heads*group dim", "k": CACHE, "v": CACHE,
            "table": "batch blocks", "lengths": "batch"},
    indices={"table": "pages"},
    ranges={"lengths": (1, "blocks*size"), "q": (-4, 4), "k": (-4, 4), "v": (-4, 4)},
    limits={"size": [16, 32], "dim": 128, "batch": 4, "heads": 2, "group": 4, "blocks": 4},
)  # fmt: skip


@paged_kernel
def right_attention(q, k, v, table, lengths):
    return launch(q, k, v, table, lengths, by_remainder=False)


@paged_kernel
def wrong_attention(q, k, v, table, lengths):
    """It takes `length % size` for what the last page holds."""
    return launch(q, k, v, table, lengths, by_remainder=True)

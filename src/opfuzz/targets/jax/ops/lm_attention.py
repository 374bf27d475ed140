"""Language models' attention: dot_product_attention, and the Pallas kernels that JAX ships.

On the CPU the kernels run in Pallas's interpreter.
"""

from typing import Any

import numpy as np

from opfuzz.case import Case
from opfuzz.references.arithmetic import Convention
from opfuzz.target import Implementation, Tensor, binds, several
from opfuzz.targets.attention_calls import (
    EIGHTS,
    FINITE_VALUES,
    HALF,
    NARROW_FLOATS,
    NO_FLOAT64,
    NOT_EMPTY,
    SAME_OFFSETS,
    any_of,
    dim_of,
    lacking,
    lengths_of,
    only_if,
    seen_keys,
)


@binds(
    index_dtypes=("int32", "int64"),
    accepts={
        "index": "`at` drops an update out of range",
        "size:values": "`at` broadcasts its updates",
    },
)
def append_kv(cache: Tensor, values: Tensor, slots: Tensor) -> Tensor:
    rows = cache.reshape(cache.shape[0] * cache.shape[1], *cache.shape[2:])
    return rows.at[slots].set(values, mode="drop", wrap_negative_indices=False).reshape(cache.shape)


def dot_product(way: str, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, **attrs: Any) -> Tensor:
    import jax

    options, window = {"scale": attrs["scale"], "implementation": way}, attrs["window"]
    seen = seen_keys(np.arange, q, k, attrs["is_causal"], window)
    # Its own masks are aligned at the top left.
    if mask is None and q.shape[2] == k.shape[2]:
        reach = window and (window - 1, 0 if attrs["is_causal"] else window - 1)
        options |= {"is_causal": attrs["is_causal"], "local_window_size": reach}
        seen = None
    if mask is not None and mask.dtype != bool:
        options["bias"], mask = mask, mask != -np.inf
    if seen is not None:
        mask = seen[None, None] if mask is None else mask & seen
    by_position = [x.swapaxes(1, 2) for x in (q, k, v)]
    out = jax.nn.dot_product_attention(*by_position, mask=mask, **options).swapaxes(1, 2)
    # It hides a key with a finite number, so a row that sees none is their mean.
    return out if mask is None else jax.numpy.where(mask.any(-1, keepdims=True), out, 0)


def xla_attention(*tensors: Tensor, **attrs: Any) -> Tensor:
    return dot_product("xla", *tensors, **attrs)


def cudnn_attention(*tensors: Tensor, **attrs: Any) -> Tensor:
    return dot_product("cudnn", *tensors, **attrs)


def padded(x: Tensor, axis: int, block: int) -> Tensor:
    import jax.numpy as jnp

    return jnp.pad(x, [(0, -n % block * (a == axis)) for a, n in enumerate(x.shape)])


def mha(q: Tensor, k: Tensor, v: Tensor, segments: Tensor, **attrs: Any) -> Tensor:
    """It takes whole blocks and no groups. Padding is segment 0."""
    import jax
    from jax.experimental.pallas.ops.gpu import attention

    k, v = (x.repeat(q.shape[2] // k.shape[2], 2) for x in (k, v))
    tensors = [None if x is None else padded(x, 1, 32) for x in (q, k, v, segments)]
    blocks, interpret = attention.BlockSizes(*[32] * 6), jax.default_backend() == "cpu"
    out = attention.mha(*tensors, attrs["scale"], attrs["is_causal"], blocks, interpret=interpret)
    return out[:, : q.shape[1]]


def pallas_flash(q: Tensor, k: Tensor, v: Tensor, mask: None, **attrs: Any) -> Tensor:
    segments = np.ones((len(q), q.shape[2]), np.int32) if q.shape[2] % 32 else None
    return mha(q.swapaxes(1, 2), k.swapaxes(1, 2), v.swapaxes(1, 2), segments, **attrs).swapaxes(
        1, 2
    )


def pallas_segments(
    q: Tensor, k: Tensor, v: Tensor, starts: Tensor, same_starts: Tensor, **attrs: Any
) -> Tensor:
    segments = (starts <= np.arange(len(q))[:, None]).sum(1, dtype=np.int32)
    return mha(q[None], k[None], v[None], segments[None], **attrs)[0]


def pallas_decode(q: Tensor, k: Tensor, v: Tensor, mask: None, **attrs: Any) -> Tensor:
    import jax
    from jax.experimental.pallas.ops.gpu.decode_attention import gqa

    keys, window = k.shape[2], attrs["window"]
    caches = [padded(x.swapaxes(1, 2), 1, 64) for x in (k, v)]
    ends = [np.full(len(q), end, np.int32) for end in (max(keys - (window or keys), 0), keys)]
    options = {"block_k": 16, "k_splits": 4, "interpret": jax.default_backend() == "cpu"}
    # It returns float32 for half precision.
    return gqa(q[:, :, 0], *caches, *ends, attrs["scale"], **options)[:, :, None].astype(q.dtype)


def pallas_splash(q: Tensor, k: Tensor, v: Tensor, mask: None, **attrs: Any) -> Tensor:
    import jax
    from jax.experimental.pallas.ops.tpu.splash_attention import make_splash_mha_single_device

    (_, heads, queries, _), keys = q.shape, k.shape[2]
    tensors = [padded(x, 2, 128) for x in (q * attrs["scale"], k, v)]
    seen = seen_keys(np.arange, q, k, attrs["is_causal"], attrs["window"])
    whole = np.zeros((heads, tensors[0].shape[2], tensors[1].shape[2]), bool)
    whole[:, :queries, :keys] = True if seen is None else seen
    # It is undefined for a row that sees no key.
    is_blind = ~whole.any(-1, keepdims=True)
    whole[..., :1] |= is_blind
    options = {"attn_logits_soft_cap": attrs["softcap"], "interpret": True}
    out = jax.vmap(make_splash_mha_single_device(whole, **options))(*tensors)
    return jax.numpy.where(is_blind, 0, out)[:, :, :queries]


def pallas_paged(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, table: Tensor, lengths: Tensor, *, scale: float
) -> Tensor:
    import jax
    from jax.experimental.pallas.ops.gpu.paged_attention import paged_attention

    caches = [x.transpose(2, 0, 1, 3) for x in (k_cache, v_cache)]
    splits, interpret = int(np.gcd(table.shape[1], 4)), jax.default_backend() == "cpu"
    options = {"k_splits": splits, "pages_per_compute_block": 1, "interpret": interpret}
    return paged_attention(q * scale, *caches, table, lengths, **options)


def pallas_tpu_paged(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, table: Tensor, lengths: Tensor, *, scale: float
) -> Tensor:
    from jax.experimental.pallas.ops.tpu.paged_attention import paged_attention
    from jax.experimental.pallas.tpu import force_tpu_interpret_mode

    caches = [x.transpose(2, 0, 1, 3) for x in (k_cache, v_cache)]
    pages = int(np.gcd(table.shape[1], 4))
    with force_tpu_interpret_mode():
        return paged_attention(q * scale, *caches, lengths, table, pages_per_compute_block=pages)


def _is_tile(side: int) -> bool:
    return side >= 16 and side.bit_count() == 1


def _cudnn_declines(case: Case, text: str) -> str | None:
    says_so = "Unsupported sequence length" in text or "cuDNN doesn't support" in text
    return "cuDNN does not take the call" if says_so else None


_PALLAS = any_of(NO_FLOAT64, NOT_EMPTY)
_TRITON = any_of(HALF, only_if("a head size that is a tile", lambda case: _is_tile(dim_of(case))))
_FLASH = any_of(
    _PALLAS,
    lacking("mask", "window", "softcap"),
    only_if("as many queries as keys", lambda case: len({*lengths_of(case)}) == 1),
)
_DECODE = any_of(
    _PALLAS, lacking("mask", "softcap"), only_if("one query", lambda c: lengths_of(c)[0] == 1)
)
_SEGMENTS = any_of(_PALLAS, SAME_OFFSETS, FINITE_VALUES)
_TILED_PAGES = only_if("pages that are tiles", lambda c: _is_tile(c.tensors["k_cache"].shape[1]))
_FEW_PAGES = only_if(
    "few pages, as it is interpreted page by page",
    lambda case: case.tensors["block_table"].size * case.tensors["k_cache"].shape[2] <= 32,
)
_BFLOAT16 = only_if("bfloat16, to which it rounds the cache", lambda case: case.dtype == "bfloat16")
_XLA = Implementation(xla_attention, lacking("softcap"))

BINDINGS = [
    several(
        "grouped_attention",
        {
            "xla": _XLA,
            "pallas flash": Implementation(pallas_flash, _FLASH),
            "pallas decode": Implementation(pallas_decode, _DECODE, differentiable=False),
            "pallas splash": Implementation(
                pallas_splash, any_of(_PALLAS, lacking("mask")), share=0.5
            ),
        },
        conventions=[Convention.FLOAT32_SOFTMAX],
        declines=_cudnn_declines,
        validates=False,
        on_gpu={
            "implementations": {
                "xla": _XLA,
                "cudnn": Implementation(
                    cudnn_attention, any_of(lacking("softcap"), HALF, EIGHTS, NOT_EMPTY)
                ),
                "pallas flash": Implementation(pallas_flash, any_of(_FLASH, _TRITON)),
                "pallas decode": Implementation(
                    pallas_decode, any_of(_DECODE, _TRITON), differentiable=False
                ),
            }
        },
    ),
    several(
        "varlen_attention",
        {"pallas flash": Implementation(pallas_segments, _SEGMENTS)},
        dtypes=NARROW_FLOATS,
        validates=False,
        on_gpu={"refuses": _TRITON},
    ),
    several(
        "paged_attention",
        {
            "pallas paged": Implementation(pallas_paged, _PALLAS),
            "pallas tpu paged": Implementation(
                pallas_tpu_paged, any_of(NOT_EMPTY, _BFLOAT16, _FEW_PAGES)
            ),
        },
        dtypes=NARROW_FLOATS,
        validates=False,
        on_gpu={
            "implementations": {
                "pallas paged": Implementation(pallas_paged, any_of(_PALLAS, _TRITON, _TILED_PAGES))
            }
        },
    ),
]

"""Graphs in JAX."""

from opfuzz.core.dtypes import Array, dtype_name
from opfuzz.core.layout import Layout
from opfuzz.references.graph.evaluation import Computed
from opfuzz.target import Target
from opfuzz.targets.graph.backend import Program
from opfuzz.targets.graph.dialect import GraphBinding, data_literal
from opfuzz.targets.graph.source import OPERATORS, Line, SourceDialect, Spelling
from opfuzz.targets.padding import widths_by_axis

_AS_IN_NUMPY = ("exp", "log", "sqrt", "sin", "tanh", "abs", "maximum", "minimum", "atan2", "where")


def _kept(line: Line) -> str:
    """JAX would add up narrow integers in wider ones."""
    return "" if line.first.is_float else ", dtype={own}"


def _pad(line: Line) -> str:
    widths, mode = widths_by_axis(line.first.ndim, line.attrs["pad"]), line.attrs["mode"]
    if mode == "constant":
        return f"lax.pad({{0}}, jnp.asarray({{value}}, {{own}}), {[(*w, 0) for w in widths]!r})"
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return f"jnp.pad({{0}}, {widths!r}, {mode!r})"


_SPELLINGS: dict[str, Spelling] = {
    **OPERATORS,
    **{name: f"jnp.{name}({{all}})" for name in _AS_IN_NUMPY},
    **{name: f"lax.{name}({{0}})" for name in ("rsqrt", "erf")},
    **{name: f"jax.nn.{name}({{0}})" for name in ("sigmoid", "softplus", "silu", "relu")},
    **{name: f"jax.nn.{name}({{0}}, {{axis}})" for name in ("softmax", "log_softmax")},
    **{name: f"{{0}}.{name}({{axis}}, keepdims={{keepdims}})" for name in ("mean", "max")},
    "gelu": "jax.nn.gelu({0}, approximate={approximate} == 'tanh')",
    "logsumexp": "jax.nn.logsumexp({0}, {axis}, keepdims={keepdims})",
    "sum": lambda line: f"{{0}}.sum({{axis}}, keepdims={{keepdims}}{_kept(line)})",
    "cumsum": lambda line: f"{{0}}.cumsum({{axis}}{_kept(line)})",
    "var": "{0}.var({axis}, ddof={correction}, keepdims={keepdims})",
    "argmax": "{0}.argmax({axis})",
    "clamp": "jnp.clip({0}, {low}, {high})",
    "cast": "{0}.astype({dtype})",
    "bitcast": "lax.bitcast_convert_type({0}, {dtype})",
    "clone": "jnp.copy({0})",
    "reshape": "{0}.reshape({shape})",
    "transpose": "{0}.transpose({perm})",
    "flip": "jnp.flip({0}, {axis})",
    "broadcast": "jnp.broadcast_to({0}, {shape})",
    "split": "jnp.split({0}, {sections}, {axis})",
    "dynamic_slice": lambda line: (
        f"lax.dynamic_slice_in_dim({{0}}, {{1}}, {{size}}, {line.attrs['axis'] % line.first.ndim})"
    ),
    "full": "jnp.full({shape}, {value}, {dtype})",
    "arange": "jnp.arange({start}, {stop}, {step}, {dtype})",
    "concat": "jnp.concatenate([{all}], {axis})",
    "pad": _pad,
    "slice_scatter": "{0}.at[{span}].set({1})",
    "index_put": lambda line: (
        f"{{0}}.at[{{1}}].{'add' if line.attrs['accumulate'] else 'set'}({{2}})"
    ),
    "copy": "{0}.at[...].set({1})",
    "layer_norm": "jax.nn.standardize({0}, -1, epsilon={eps}, algorithm='stable') * {1} + {2}",
    "rms_norm": "{0} * lax.rsqrt(jnp.square({0}).mean(-1, keepdims=True) + {eps}) * {1}",
}


class Jax(SourceDialect):
    backend = "opfuzz.targets.jax.graph_backend:JaxBackend"
    compiler, eager = "XLA", "jax-jit"
    imports = "import jax\nimport jax.numpy as jnp\nfrom jax import lax"
    spellings = _SPELLINGS
    borrowed = (
        *("sort", "topk", "gather", "scatter_add", "batch_norm", "attention"),
        *("conv2d", "conv_transpose2d", "max_pool2d"),
    )
    leading = ("interpolate", "kl_div", "silu_and_mul", "gelu_and_mul")
    promotes = keeps_nan = True
    widen = "lambda t: t.astype(jnp.float64) if jnp.issubdtype(t.dtype, jnp.floating) else t"

    def dtype(self, name: str) -> str:
        return f"jnp.{name}"

    def part(self, text: str, computed: Computed) -> str:
        is_index = computed.node.op != "split" and computed.attrs["part"] == 1
        return f"{text}.astype(jnp.int64)" if is_index else text

    def argument(self, values: Array, layout: Layout | None, target: Target) -> str:
        return f"jnp.array({data_literal(values)}, jnp.{dtype_name(values)})"

    def with_gradients(
        self, call: str, parameters: str, outputs: str, inputs: str, seeds: str
    ) -> str:
        return f"""
    def step({parameters}):
        def forward({inputs}):
            out = {call}
            return [{outputs}], out

        _, pull_back, out = jax.vjp(forward, {inputs}, has_aux=True)
        return *out, *pull_back([{seeds}])
"""

    def setup(self, program: Program, target: Target) -> str:
        exact = "\njax.config.update('jax_default_matmul_precision', 'highest')" * target.is_on_gpu
        return f"import jax\n\njax.config.update('jax_enable_x64', {program.wide}){exact}"

    def runners(self, program: Program, target: Target, threads: int) -> str:
        return "compiled = jax.jit\nunoptimised = precise = lambda f: f"


BINDINGS = [GraphBinding(dialect=Jax(), targets=["jax-jit"])]

"""Graphs in TensorFlow."""

from opfuzz.core.dtypes import Array, dtype_name
from opfuzz.core.layout import Layout
from opfuzz.references.graph.evaluation import Computed
from opfuzz.target import Target
from opfuzz.targets.graph.backend import Program
from opfuzz.targets.graph.dialect import Draw, GraphBinding, data_literal
from opfuzz.targets.graph.source import OPERATORS, Line, SourceDialect, Spelling
from opfuzz.targets.padding import widths_by_axis

_OF_MATH = ("exp", "log", "sqrt", "rsqrt", "sin", "tanh", "erf", "sigmoid", "softplus", "abs")


def _clamp(line: Line) -> str:
    low, high = line.attrs["low"], line.attrs["high"]
    if (low, high) == (0, 6) and not line.computed.node.reads[1:]:
        return "tf.nn.relu6({0})"
    inner = "{0}" if low is None else "tf.maximum({0}, tf.constant({low}, {own}))"
    return inner if high is None else f"tf.minimum({inner}, tf.constant({{high}}, {{own}}))"


def _swap(line: Line) -> list[int]:
    """The order that exchanges the op's axis and the first."""
    order, axis = list(range(line.first.ndim)), line.attrs["axis"]
    order[0], order[axis] = order[axis], order[0]
    return order


def _window(line: Line) -> str:
    start = "tf.minimum(tf.cast({1}, tf.int32), tf.shape({0})[{axis}] - {size})"
    chosen = [int(axis == line.attrs["axis"] % line.first.ndim) for axis in range(line.first.ndim)]
    # After a start that is no constant, -1 would leave a side unknown to the nodes that follow.
    sizes = ("{size}" if on else f"{{0}}.shape[{axis}] or -1" for axis, on in enumerate(chosen))
    return f"tf.slice({{0}}, {start} * {chosen}, [{', '.join(sizes)}])"


def _slice_scatter(line: Line) -> str:
    rows = "tf.range(tf.shape({0})[{axis}])[{start}:{stop}:{step}, None]"
    x, source = (f"tf.transpose({{{place}}}, {_swap(line)})" for place in (0, 1))
    return f"tf.transpose(tf.tensor_scatter_nd_update({x}, {rows}, {source}), {_swap(line)})"


def _index_put(line: Line) -> str:
    rows = "tf.broadcast_to({2}, tf.concat([tf.shape({1}), tf.shape({0})[1:]], 0))"
    how = "add" if line.attrs["accumulate"] else "update"
    return f"tf.tensor_scatter_nd_{how}({{0}}, {{1}}[:, None], {rows})"


def _pad(line: Line) -> str:
    widths = [list(pair) for pair in widths_by_axis(line.first.ndim, line.attrs["pad"])]
    is_zero = line.texts["value"] in ("0", "0.0")
    return f"tf.pad({{0}}, {widths}, {{mode}}{'' if is_zero else ', tf.constant({value}, {own})'})"


_SPELLINGS: dict[str, Spelling] = {
    **OPERATORS,
    **{name: f"tf.math.{name}({{0}})" for name in _OF_MATH},
    **{name: f"tf.{name}({{all}})" for name in ("maximum", "minimum", "atan2", "where", "equal")},
    **{name: f"tf.nn.{name}({{0}})" for name in ("relu", "silu")},
    **{name: f"tf.nn.{name}({{0}}, {{axis}})" for name in ("softmax", "log_softmax")},
    **{
        n: f"tf.reduce_{n}({{0}}, {{axis}}, {{keepdims}})"
        for n in ("sum", "mean", "max", "logsumexp")
    },
    **{name: f"tf.{name}({{0}}, {{axis}})" for name in ("cumsum", "argmax")},
    **{name: f"tf.{name}({{0}}, {{dtype}})" for name in ("cast", "bitcast")},
    "gelu": "tf.nn.gelu({0}, approximate={approximate} == 'tanh')",
    "var": "tf.math.reduce_variance({0}, {axis}, {keepdims})",
    "clamp": _clamp,
    "clone": "tf.identity({0})",
    "reshape": "tf.reshape({0}, {shape})",
    "transpose": "tf.transpose({0}, {perm})",
    "flip": "tf.reverse({0}, [{axis}])",
    "broadcast": "tf.broadcast_to({0}, {shape})",
    "split": "tf.split({0}, {sections}, {axis})",
    "dynamic_slice": _window,
    "full": "tf.fill({shape}, tf.constant({value}, {dtype}))",
    "arange": "tf.cast(tf.range({start}, {stop}, {step}), {dtype})",
    "concat": "tf.concat([{all}], {axis})",
    "pad": _pad,
    "slice_scatter": _slice_scatter,
    "index_put": _index_put,
    "copy": "tf.broadcast_to({1}, tf.shape({0}))",
}


class TensorFlow(SourceDialect):
    backend = "opfuzz.targets.tf.graph_backend:GrapplerBackend"
    compiler, eager = "tf.function", "tf"
    imports = "import tensorflow as tf"
    spellings = _SPELLINGS
    borrowed = (
        *("sort", "topk", "gather", "scatter_add", "layer_norm", "rms_norm", "batch_norm"),
        *("conv2d", "conv_transpose2d", "max_pool2d", "avg_pool2d"),
    )
    leading = ("cross_entropy", "interpolate")
    dynamic, peeks = True, 0.3
    lacks = (
        "Could not find device for node|not in the list of allowed values|No OpKernel|not in list"
    )
    host = "np.array({}.numpy().tolist())"
    widen = "lambda t: tf.cast(t, tf.float64) if t.dtype.is_floating else t"
    jit = ""

    def dtype(self, name: str) -> str:
        return f"tf.{name}"

    def number(self, text: str, computed: Computed) -> str:
        is_operator = computed.node.op in OPERATORS and computed.node.op != "equal"
        return text if is_operator else f"tf.constant({text}, tf.{computed.dtype})"

    def part(self, text: str, computed: Computed) -> str:
        is_index = computed.node.op != "split" and computed.attrs["part"] == 1
        return f"tf.cast({text}, tf.int64)" if is_index else text

    def refuses(self, computed: Computed) -> str | None:
        attrs = computed.attrs
        if computed.node.op == "pad" and (
            min(attrs["pad"]) < 0 or attrs["mode"] not in ("constant", "reflect")
        ):
            return "tf.pad neither crops, replicates nor wraps"
        return (
            "reduce_variance has no correction"
            if attrs.get("correction")
            else super().refuses(computed)
        )

    def can_be_dynamic(self, draw: Draw) -> bool:
        """The bindings ask for sizes while they are traced."""
        ops = {computed.node.op for computed in draw.evaluation.computed.values()}
        return self.dynamic and not draw.case.attrs and ops <= self.spellings.keys() - {"size"}

    def argument(self, values: Array, layout: Layout | None, target: Target) -> str:
        return f"tf.constant({data_literal(values)}, tf.{dtype_name(values)})"

    def with_gradients(
        self, call: str, parameters: str, outputs: str, inputs: str, seeds: str
    ) -> str:
        return f"""
    def step({parameters}):
        with tf.GradientTape() as tape:
            tape.watch([{inputs}])
            out = {call}
        found = tape.gradient([{outputs}], [{inputs}], [{seeds}], unconnected_gradients="zero")
        return *out, *map(tf.convert_to_tensor, found)
"""

    def runners(self, program: Program, target: Target, threads: int) -> str:
        made = f"lambda f: tf.function(f, autograph=False{self.jit})"
        if program.dynamic:
            made = f"lambda f: with_open_sides(f{self.jit})"
        above = "from opfuzz.targets.tf.graph_backend import with_open_sides\n\n" * program.dynamic
        return f"{above}compiled = {made}\nunoptimised = precise = lambda f: f"


class Xla(TensorFlow):
    backend = "opfuzz.targets.tf.graph_backend:XlaBackend"
    lacks = f"{TensorFlow.lacks}|unsupported operations|ops with explicit padding"
    lacks_when_compiled, peeks = True, 0.2
    jit = ", jit_compile=True"


BINDINGS = [
    GraphBinding(dialect=TensorFlow(), targets=["tf-graph"]),
    GraphBinding(dialect=Xla(), targets=["tf-xla"]),
]

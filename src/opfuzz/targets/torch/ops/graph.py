"""Graphs in PyTorch."""

from opfuzz.core.dtypes import Array, dtype_name
from opfuzz.core.layout import Layout, geometry, storage
from opfuzz.target import Target
from opfuzz.targets.graph.backend import Program
from opfuzz.targets.graph.dialect import GraphBinding, data_literal
from opfuzz.targets.graph.source import OPERATORS, Line, SourceDialect, Spelling

_METHODS = ("exp", "log", "sqrt", "rsqrt", "sin", "tanh", "erf", "sigmoid", "abs", "relu", "clone")


def _kept(line: Line) -> str:
    """PyTorch would add up any integers in int64."""
    return "" if line.first.is_float or line.first.dtype == "int64" else ", dtype={own}"


def _tensor(line: Line, place: int) -> str:
    is_tensor = len(line.computed.tensors) > place
    return f"{{{place}}}" if is_tensor else f"{{0}}.new_full((), {{{place}}})"


def _copy(line: Line) -> str:
    return "copy_({1})" if len(line.computed.tensors) == 2 else "fill_({1})"


def _put(line: Line) -> str:
    return f"(({{1}},), {_tensor(line, 2)}, accumulate={{accumulate}})"


def _batch_norm(line: Line) -> str:
    running = "None, None" if line.attrs["training"] else "{1}, {2}"
    return f"F.batch_norm({{0}}, {running}, {{3}}, {{4}}, {{training}}, eps={{eps}})"


def _functional(name: str) -> Spelling:
    return lambda line: f"F.{name}({{all}}{''.join(f', {key}={{{key}}}' for key in line.attrs)})"


def _transpose(line: Line) -> str:
    perm = line.attrs["perm"]
    swapped = [axis - len(perm) for axis in perm if perm[axis] != axis]
    return (
        "{{0}}.transpose({}, {})".format(*swapped[::-1])
        if len(swapped) == 2
        else "{0}.permute({perm})"
    )


_SPELLINGS: dict[str, Spelling] = {
    **OPERATORS,
    **{name: f"{{0}}.{name}()" for name in _METHODS},
    **{name: f"torch.{name}({{all}})" for name in ("maximum", "minimum", "atan2", "where")},
    **{name: f"{{0}}.{name}({{axis}})" for name in ("softmax", "log_softmax", "argmax", "flip")},
    **{name: f"{{0}}.{name}({{axis}}, keepdim={{keepdims}})" for name in ("mean", "logsumexp")},
    **{
        name: _functional(name) for name in ("softplus", "silu", "gelu", "max_pool2d", "avg_pool2d")
    },
    **{name: _functional(name) for name in ("conv2d", "conv_transpose2d")},
    "sum": lambda line: f"{{0}}.sum({{axis}}, keepdim={{keepdims}}{_kept(line)})",
    "cumsum": lambda line: f"{{0}}.cumsum({{axis}}{_kept(line)})",
    "max": "{0}.amax({axis}, keepdim={keepdims})",
    "var": "{0}.var({axis}, correction={correction}, keepdim={keepdims})",
    "sort": "{0}.sort(dim={axis}, descending={descending})",
    "topk": "{0}.topk({k}, {axis}, largest={largest})",
    "clamp": "{0}.clamp({low}, {high})",
    "cast": "{0}.to({dtype})",
    "bitcast": "{0}.view({dtype})",
    "reshape": "{0}.reshape({shape})",
    "transpose": _transpose,
    "broadcast": "{0}.expand({shape})",
    "split": "{0}.chunk({sections}, {axis})",
    "dynamic_slice": (
        "{0}.index_select({axis}, "
        "{1}.clamp(0, {0}.shape[{axis}] - {size}) + torch.arange({size}{placed}))"
    ),
    "full": "torch.full({shape}, {value}, dtype={dtype}{placed})",
    "arange": "torch.arange({start}, {stop}, {step}, dtype={dtype}{placed})",
    "concat": "torch.cat([{all}], {axis})",
    "pad": "F.pad({0}, {pad}, {mode}, {value})",
    "gather": "{0}.gather({axis}, {1})",
    "scatter_add": "{0}.scatter_add({axis}, {1}, {2})",
    "slice_scatter": "{0}.slice_scatter({1}, {axis}, {start}, {stop}, {step})",
    "index_put": lambda line: f"{{0}}.index_put{_put(line)}",
    "copy": lambda line: f"{{0}}.clone().{_copy(line)}",
    "layer_norm": "F.layer_norm({0}, {0}.shape[-1:], {1}, {2}, {eps})",
    "rms_norm": "F.rms_norm({0}, {0}.shape[-1:], {1}, {eps})",
    "group_norm": "F.group_norm({0}, {num_groups}, {1}, {2}, {eps})",
    "batch_norm": _batch_norm,
    "attention": "F.scaled_dot_product_attention({all}, is_causal={is_causal}, scale={scale})",
    "add_": "{0}.add_({1})",
    "subtract_": "{0}.sub_({1})",
    "multiply_": "{0}.mul_({1})",
    "negative_": "{0}.neg_()",
    "relu_": "{0}.relu_()",
    "clamp_": "{0}.clamp_({low}, {high})",
    "copy_": lambda line: f"{{0}}.{_copy(line)}",
    "index_put_": lambda line: f"{{0}}.index_put_{_put(line)}",
}


class Torch(SourceDialect):
    backend = "opfuzz.targets.torch.graph_backend:TorchBackend"
    compiler, eager = "Dynamo", "torch-compile"
    imports = "import torch\nimport torch.nn.functional as F"
    spellings = _SPELLINGS
    leading = (
        *("cross_entropy", "interpolate", "grid_sample", "kl_div"),
        *("silu_and_mul", "gelu_and_mul", "causal_conv1d"),
    )
    writes = dynamic = promotes = keeps_nan = True
    # Each further call may cost a compilation that no other graph shares.
    repeats, pack = 0.015, 32
    screen = "Inductor's lowering and code generation"
    lacks = "not implemented for"
    widen = "lambda t: t.double() if t.is_floating_point() else t"

    def dtype(self, name: str) -> str:
        return f"torch.{name}"

    def placement(self, target: Target) -> str:
        return f", device={target.device!r}" if target.device else ""

    def argument(self, values: Array, layout: Layout | None, target: Target) -> str:
        view = geometry(values.shape, layout)
        data = data_literal(storage(values, view.strides, view.offset) if layout else values)
        made = f"torch.tensor({data}, dtype=torch.{dtype_name(values)}{self.placement(target)})"
        return f"{made}.as_strided({view.shape}, {view.strides}, {view.offset})" if layout else made

    def with_gradients(
        self, call: str, parameters: str, outputs: str, inputs: str, seeds: str
    ) -> str:
        return f"""
    def step({parameters}):
        wanted = [tensor.requires_grad_() for tensor in [{inputs}]]
        out = {call}
        return *out, *torch.autograd.grad([{outputs}], wanted, [{seeds}], materialize_grads=True)
"""

    def entry(self, runner: str, name: str, backward: bool) -> str:
        return f"with_gradients({runner}({name}))" if backward else f"{runner}({name})"

    def runners(self, program: Program, target: Target, threads: int) -> str:
        exact = "torch.backends.cudnn.allow_tf32 = False\n" * target.is_on_gpu
        dynamic = ", dynamic=True" * program.dynamic
        return (
            f"{exact}torch.set_num_threads({threads})\n"
            f"compiled = lambda f: torch.compile(f, fullgraph=True{dynamic})\n"
            "unoptimised = precise = lambda f: f"
        )


BINDINGS = [GraphBinding(dialect=Torch(), targets=["torch-compile"])]

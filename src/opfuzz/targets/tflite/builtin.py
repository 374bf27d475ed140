"""Running a catalogue op as a model. These functions are copied into stand-alone scripts."""

from collections.abc import Callable, Sequence
from typing import Any

from opfuzz.dtypes import Array
from opfuzz.references.graph import Graph, tensor_spec
from opfuzz.targets.tflite.flatbuffer import arena_for, write_model

HOOKS: dict[str, Callable[..., Array]] = {}


def run_builtin(
    op: str,
    inputs: Sequence[Array],
    shape: Sequence[int],
    constants: Sequence[Array] = (),
    dtype: str = "float32",
    order: Sequence[int] = (),
    **options: Any,
) -> Array:
    """A model of one layer, whose operands are `inputs` and then `constants`, or those in `order`.

    Micro infers no shapes, so the model states the output's `shape` and `dtype`.
    """
    tensors = [tensor_spec(f"in{i}", v.dtype.name, v.shape) for i, v in enumerate(inputs)]
    tensors += [tensor_spec(f"c{i}", v.dtype.name, v.shape, v) for i, v in enumerate(constants)]
    operands, result = list(range(len(tensors))), [len(tensors)]
    graph: Graph = {
        "tensors": [*tensors, tensor_spec("out", dtype, tuple(shape))],
        "layers": [
            {"op": op, "inputs": [*(order or operands)], "outputs": result, "options": options}
        ],
        "inputs": operands[: len(inputs)],
        "outputs": result,
    }
    return run_graph(graph, inputs)


def run_graph(graph: Graph, inputs: Sequence[Array]) -> Array:
    import numpy as np

    ops = "+".join(layer["op"] for layer in graph["layers"])
    result = HOOKS["run"](write_model(graph), arena_for(graph), [v.copy() for v in inputs], ops)
    return np.asarray(result)

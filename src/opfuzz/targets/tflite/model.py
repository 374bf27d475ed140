"""The model that a case holds: described by its plan, or whole, as the bytes of a file."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from opfuzz.case import Case
from opfuzz.dtypes import Array, dtype_name
from opfuzz.errors import Unavailable, require
from opfuzz.references.graph import Graph, computed
from opfuzz.references.quantised_model import graph_of
from opfuzz.targets.tflite.flatbuffer import arena_for, load_schema, write_model
from opfuzz.targets.tflite.reading import READABLE, cut, read_graph


@dataclass(frozen=True, eq=False)
class Model:
    graph: Graph
    data: bytes
    inputs: Sequence[Array]
    from_file: bool = False
    skipped: int = 0
    """How many layers came before its first in the model that it was cut from."""

    @cached_property
    def arena(self) -> int:
        return arena_for(self.graph)

    @cached_property
    def results(self) -> list[int]:
        """The tensors that layers write, and that an interpreter can hand out."""
        return [i for i in computed(self.graph) if self.graph["tensors"][i]["dtype"] in READABLE]

    def ends(self, layers: range) -> tuple[list[int], list[int]]:
        """What a run of layers reads from outside itself, and what it hands on."""
        inside = [self.graph["layers"][position] for position in layers]
        read = dict.fromkeys(index for layer in inside for index in layer["inputs"])
        written = [index for layer in inside for index in layer["outputs"]]
        live = {*self.graph["inputs"], *computed(self.graph)}.difference(written)
        outputs = [i for i in written if i not in read or i in self.graph["outputs"]]
        return [index for index in read if index in live], outputs

    def part(self, layers: range) -> bytes:
        return cut(self.data, layers, *self.ends(layers))


def require_schema() -> None:
    try:
        load_schema()
    except KeyError:
        raise Unavailable("a TFLite model needs the extra 'litert' or 'tflm'") from None


def holds_file(case: Case) -> bool:
    return "checksum" in case.plan


def model_of(case: Case) -> Model:
    require_schema()
    if not holds_file(case):
        graph = graph_of(case)
        inputs = [case.tensors[graph["tensors"][index]["name"]] for index in graph["inputs"]]
        return Model(graph, write_model(graph), inputs)
    require("model" in case.tensors, "the tensor `model` is missing")
    data = case.tensors["model"].tobytes()
    # The shrinker zeroes parts of every tensor, and what that leaves is no model.
    require(zlib.crc32(data) == case.plan["checksum"], "the model does not match its checksum")
    graph = read_graph(data)
    inputs = [values for name, values in case.tensors.items() if name != "model"]
    wanted = [(graph["tensors"][i]["dtype"], graph["tensors"][i]["shape"]) for i in graph["inputs"]]
    require([(dtype_name(v), v.shape) for v in inputs] == wanted, f"the model takes {wanted}")
    return Model(graph, data, inputs, True, case.plan.get("skipped", 0))


def with_file(case: Case, data: bytes, inputs: Sequence[Array], skipped: int = 0) -> Case:
    tensors = {f"x{position}": values for position, values in enumerate(inputs)}
    tensors["model"] = np.frombuffer(data, np.uint8)
    return replace(case, tensors=tensors, plan={"checksum": zlib.crc32(data), "skipped": skipped})

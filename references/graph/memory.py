"""Which values of a graph share memory, as they do in PyTorch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from opfuzz.core.dtypes import Array
from opfuzz.core.errors import require
from opfuzz.references.graph.moves import REARRANGEMENTS
from opfuzz.references.graph.nodes import VIEWS, Node
from opfuzz.references.graph.values import Value, moved


@dataclass(frozen=True)
class _Place:
    owner: str
    """The value whose elements it surely shows."""
    family: str
    """The one with which it may share memory, depending on strides that a framework chooses."""
    view: Node | None = None


class Memory:
    def __init__(self) -> None:
        self._places: dict[str, _Place] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._contiguous: set[str] = set()

    def allocate(self, name: str, value: Value, *, contiguous: bool = False) -> None:
        self._places[name], self._shapes[name] = _Place(name, name), value.shape
        if contiguous:
            self._contiguous.add(name)

    def note(self, node: Node, result: Value, operand: Value | None) -> None:
        """`operand` is the node's first."""
        self.allocate(node.name, result)
        if operand is None or (source := self._places.get(str(node.inputs[0]))) is None:
            return
        is_view = node.op in VIEWS or (node.op == "cast" and operand.dtype == result.dtype)
        if node.op == "reshape" and source.owner in self._contiguous:
            is_view = bool((np.diff(self._elements(str(node.inputs[0])).ravel()) == 1).all())
        if is_view:
            self._places[node.name] = _Place(source.owner, source.family, node)
        elif node.op in ("reshape", "bitcast"):
            self._places[node.name] = _Place(node.name, source.family)

    def family(self, name: str) -> str:
        return self._places[name].family

    def _elements(self, name: str) -> Array:
        """For each of its elements, which one of its owner's that is."""
        if (view := self._places[name].view) is None:
            return np.arange(np.prod(self._shapes[name], dtype=int)).reshape(self._shapes[name])
        source = self._elements(str(view.inputs[0]))
        return source if view.op == "cast" else REARRANGEMENTS[view.op](source, **view.attrs)

    def check_write(self, node: Node) -> None:
        """A write that reads what it has already changed has no one right answer."""
        written = self._elements(target := str(node.inputs[0]))
        require(len(np.unique(written)) == written.size, "the elements it writes share memory")
        for other in (name for name in node.inputs[1:] if isinstance(name, str)):
            if other in self._places and self.family(other) == self.family(target):
                same_owner = self._places[other].owner == self._places[target].owner
                read = self._elements(other)
                in_step = np.array_equal(read, written) and len(node.inputs) == 2
                apart = len(node.inputs) == 2 and not np.isin(read, written).any()
                require(same_owner and (in_step or apart), "it reads memory that it writes")

    def after_write(
        self, target: str, new: Value, values: Mapping[str, object]
    ) -> Iterator[tuple[str, Value | None]]:
        """Each value that it changes. None is for one that may or may not have changed."""
        place, written = self._places[target], self._elements(target)

        def write(old: Array, source: Array) -> Array:
            flat = old.flatten()
            flat[written] = source
            return flat

        owner = values[place.owner]
        assert isinstance(owner, Value)
        flat = moved(write, owner, new)
        for name, other in self._places.items():
            if other.owner == place.owner:
                yield name, moved(_taking(self._elements(name)), flat)
            elif other.family == place.family:
                yield name, None


def _taking(elements: Array) -> Callable[[Array], Array]:
    return lambda flat: flat[elements]

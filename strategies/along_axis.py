"""Calls of the ops that work along one axis."""

from hypothesis import strategies as st

from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.shapes import axes, shapes


@st.composite
def along_axis(draw: st.DrawFn, op: str, dtype: str) -> Recipe:
    """`(x, *, axis)`."""
    shape = draw(shapes())
    return Recipe(op, {"x": Input(shape, dtype)}, {"axis": draw(axes(shape))})

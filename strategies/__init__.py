"""What is generated: shapes, dtypes, values, layouts and each op's calls.

`opfuzz.cases("softmax")` gives whole cases to a plain `@given`.
"""

from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.shapes import axes, shapes, sides

__all__ = ["Input", "Recipe", "axes", "shapes", "sides"]

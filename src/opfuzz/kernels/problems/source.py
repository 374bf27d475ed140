"""Reading a problem's file, and running it with other sizes. Scripts copy this."""

import ast
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from opfuzz.core.errors import OpfuzzError

_PARTS = ("Model", "get_inputs", "get_init_inputs")


def parsed(path: str) -> ast.Module:
    try:
        return ast.parse(Path(path).read_bytes(), path)
    except (OSError, SyntaxError, ValueError) as error:
        raise OpfuzzError(f"cannot read the problem {path}: {error}") from None


def check_parts(path: str) -> None:
    names = set()
    for node in ast.walk(parsed(path)):
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.alias):
            names.add(getattr(node, "asname", None) or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    if missing := [part for part in _PARTS if part not in names]:
        raise OpfuzzError(f"{path} is no KernelBench problem, since it defines no {missing[0]}")


def _numbers(name: ast.expr | str, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    """The arithmetic on literals in an assignment, by the name that it gets."""
    label = name if isinstance(name, str) else ast.unparse(name)
    if isinstance(value, ast.Tuple | ast.List):
        names = getattr(name, "elts", [f"{label}[{at}]" for at in range(len(value.elts))])
        for pair in zip(names, value.elts, strict=False):
            yield from _numbers(*pair)
    elif all(isinstance(n, ast.Constant | ast.BinOp | ast.operator) for n in ast.walk(value)):
        yield label, value


@cache
def _compiled(path: str) -> Any:
    """Its code, in which each module-level number goes through `__size__(name, number)`."""
    tree, names = parsed(path), dict[ast.expr, str]()
    for statement in tree.body:
        if isinstance(statement, ast.Assign):
            names |= {n: name for name, n in _numbers(statement.targets[0], statement.value)}
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            names |= {n: name for name, n in _numbers(statement.target, statement.value)}

    class Asking(ast.NodeTransformer):
        def visit(self, node: Any) -> Any:
            if node not in names:
                return self.generic_visit(node)
            return ast.Call(ast.Name("__size__", ast.Load()), [ast.Constant(names[node]), node], [])

    return compile(ast.fix_missing_locations(Asking().visit(tree)), path, "exec")


def run_with(path: str, sizes: Mapping[str, int]) -> dict[str, Any]:
    """The file's globals. `__numbers__` has its whole numbers as they are written."""
    numbers = {}

    def size(name: str, written: object) -> object:
        if type(written) is int:
            numbers[name] = written
        return sizes.get(name, written)

    names = {"__name__": "problem", "__file__": path, "__size__": size, "__numbers__": numbers}
    exec(_compiled(path), names)
    return names

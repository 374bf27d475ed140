"""Graphs written by hand, for tests."""

import ast

import numpy as np

from opfuzz.case import CONSTANTS, Case
from opfuzz.catalogue.graph import single_ops
from opfuzz.references.graph.evaluation import Oracle
from opfuzz.references.graph.nodes import Node, with_nodes


def graph(text, constants=(), **arguments):
    """From lines such as `t = add(a, 1)`, `add_(a, t)` and `return t`. Lists become float32."""

    def operand(tree):
        return tree.id if isinstance(tree, ast.Name) else ast.literal_eval(tree)

    *lines, last = ast.parse(text).body
    nodes = [
        Node(
            line.targets[0].id if isinstance(line, ast.Assign) else f"w{number}",
            line.value.func.id,
            tuple(map(operand, line.value.args)),
            {keyword.arg: operand(keyword.value) for keyword in line.value.keywords},
        )
        for number, line in enumerate(lines)
    ]
    scalars = {name: v for name, v in arguments.items() if isinstance(v, int | float)}
    tensors = {
        name: np.array(v, np.float32) if isinstance(v, list) else v
        for name, v in arguments.items()
        if name not in scalars
    }
    case = Case("graph", tensors, scalars).with_names(CONSTANTS, constants)
    return with_nodes(case, nodes, [each.id for each in getattr(last.value, "elts", [last.value])])


def evaluated(text, **arguments):
    return Oracle(single_ops()).evaluate(graph(text, **arguments))

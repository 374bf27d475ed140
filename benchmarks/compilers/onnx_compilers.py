"""Passes over ONNX models. Each `wrong_` one has a rewrite that forgets one condition."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import opfuzz


class Graph:
    """What a rule asks of a model."""

    def __init__(self, model):
        self.graph = model.graph
        inferred = onnx.shape_inference.infer_shapes(model).graph
        known = (*inferred.input, *inferred.value_info, *inferred.output)
        self.types = {each.name: each.type.tensor_type for each in known}
        self.constants = {c.name: numpy_helper.to_array(c) for c in self.graph.initializer}

    def maker(self, name, *op_types):
        return next(
            (n for n in self.graph.node if name in n.output and n.op_type in op_types), None
        )

    def shape(self, name):
        if name in self.constants:
            return self.constants[name].shape
        if name not in self.types or not self.types[name].HasField("shape"):
            return None
        sides = tuple(side.dim_value for side in self.types[name].shape.dim)
        return sides if all(sides) else None

    def is_float(self, name):
        return name in self.types and self.types[name].elem_type in (1, 10, 11)

    def constant(self, values):
        name = f"made{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        self.constants[name] = np.asarray(values)
        return name


def rewritten(model, *rules):
    """A rule gives the op, the inputs and the attributes that take a node's place."""
    graph = Graph(model)
    for node in model.graph.node:
        for rule in rules:
            if found := rule(graph, node):
                op_type, inputs, attributes = found
                node.CopyFrom(helper.make_node(op_type, inputs, list(node.output), **attributes))
    return model


def plus_zero(graph, node, checks_shape):
    if node.op_type == "Add" and not np.any(graph.constants.get(node.input[1], 1)):
        before, after = graph.shape(node.input[0]), graph.shape(node.output[0])
        if not checks_shape or (before is not None and before == after):
            return "Identity", node.input[:1], {}
    return None


def slices(graph, node, checks_step):
    if node.op_type == "Slice" and (inner := graph.maker(node.input[0], "Slice")):
        parts = [[graph.constants.get(name) for name in each.input[1:]] for each in (inner, node)]
        if all(
            len(part) == 4 and all(v is not None and v.size == 1 for v in part) for part in parts
        ):
            (a, b, axis, step), (c, d, other, stride) = ([v.item() for v in part] for part in parts)
            is_plain = axis == other and min(a, b, c, d) >= 0 and step > 0 and stride > 0
            if is_plain and (step == 1 or not checks_step):
                span = (a + c, min(b, a + d), axis, stride)
                return "Slice", [inner.input[0], *(graph.constant([n]) for n in span)], {}
    return None


def scaled_product(graph, node, checks_axis):
    """(x @ w) * c is x @ (w * c) if c is the same for all rows."""
    if node.op_type == "Mul" and (product := graph.maker(node.input[0], "MatMul")):
        weight, factor = (graph.constants.get(n) for n in (product.input[1], node.input[1]))
        if weight is None or factor is None or weight.dtype != np.float32 or weight.ndim != 2:
            return None
        fits = factor.ndim <= 2 and all(
            n in (1, m) for n, m in zip(factor.shape[::-1], weight.shape[::-1], strict=False)
        )
        if fits and (factor.ndim < 2 or len(factor) == 1 or not checks_axis):
            return "MatMul", [product.input[0], graph.constant(weight * factor)], {}
    return None


def constant_sums(graph, node):
    if node.op_type == "Add" and (inner := graph.maker(node.input[0], "Add")):
        first, second = (graph.constants.get(each.input[1]) for each in (inner, node))
        if first is not None and second is not None and graph.is_float(node.output[0]):
            return "Add", [inner.input[0], graph.constant(first + second)], {}
    return None


@opfuzz.compiler(framework="onnx")
def wrong_plus_zero(model):
    """Zeros may broadcast the other operand."""
    return rewritten(model, lambda graph, node: plus_zero(graph, node, checks_shape=False))


@opfuzz.compiler(framework="onnx")
def wrong_merges_slices(model):
    return rewritten(model, lambda graph, node: slices(graph, node, checks_step=False))


@opfuzz.compiler(framework="onnx")
def wrong_folds_a_factor(model):
    return rewritten(model, lambda graph, node: scaled_product(graph, node, checks_axis=False))


@opfuzz.compiler(framework="onnx")
def wrong_drops_relu_before_clip(model):
    """That needs a lower end of 0 or more."""

    def rule(graph, node):
        relu = node.op_type == "Clip" and graph.maker(node.input[0], "Relu")
        return ("Clip", [relu.input[0], *node.input[1:]], {}) if relu else None

    return rewritten(model, rule)


@opfuzz.compiler(framework="onnx")
def right_onnx_rewrites(model):
    checked = [
        lambda g, n, rule=rule: rule(g, n, True) for rule in (plus_zero, slices, scaled_product)
    ]
    return rewritten(model, *checked, constant_sums)

"""Compilers of PyTorch functions. Each `wrong_` one has a rewrite that forgets one condition."""

from copy import deepcopy

import torch
from torch.fx.experimental.proxy_tensor import make_fx

import opfuzz

aten = torch.ops.aten


def rewriting(function, *rules):
    """Trace to ATen for each new set of arguments, and let each rule replace nodes."""
    traced = {}

    def call(*arguments):
        tensors = [each for each in arguments if torch.is_tensor(each)]
        key = repr([(a.shape, a.stride()) if torch.is_tensor(a) else a for a in arguments])

        def of_tensors(*given):
            rest = iter(given)
            return function(*(next(rest) if torch.is_tensor(a) else a for a in arguments))

        if key not in traced:
            copies = [deepcopy(t.detach()) for t in tensors]
            traced[key] = module = make_fx(of_tensors)(*copies)
            for node in list(module.graph.nodes):
                with module.graph.inserting_before(node):
                    for rule in rules:
                        if (other := rule(module.graph, node)) is not None:
                            other.meta.setdefault("val", node.meta["val"])
                            node.replace_all_uses_with(other)
            module.recompile()
        return traced[key](*tensors)

    return call


def is_op(node, *ops):
    return isinstance(node, torch.fx.Node) and node.target in ops


def value(node):
    return node.meta["val"]


def writes(graph):
    return any(
        getattr(getattr(n.target, "_schema", None), "is_mutable", False) for n in graph.nodes
    )


def common_subexpressions(key):
    def rule(graph, node):
        if node.op != "call_function" or writes(graph) or not torch.is_tensor(node.meta.get("val")):
            return None
        if any(user.op == "output" for user in node.users):
            return None  # two outputs would share memory
        for earlier in graph.nodes:
            if earlier is node:
                return None
            if earlier.target == node.target and key(earlier) == key(node):
                return earlier
        return None

    return rule


def times_one(graph, node):
    return (
        node.args[0]
        if is_op(node, aten.mul.Tensor) and repr(node.args[1]) in ("1", "1.0")
        else None
    )


def reaches_an_output(node):
    views = [user for user in node.users if getattr(user.target, "is_view", False)]
    return any(user.op == "output" for user in node.users) or any(map(reaches_an_output, views))


@opfuzz.compiler(framework="torch")
def wrong_times_one_returns_its_input(function):
    """x * 1 is x, but an output must be a new tensor."""
    return rewriting(
        function, lambda graph, node: None if writes(graph) else times_one(graph, node)
    )


@opfuzz.compiler(framework="torch")
def wrong_drops_clones(function):
    """A clone is needed if something then writes to it or to its source."""

    def rule(graph, node):
        is_inner = is_op(node, aten.clone.default) and not reaches_an_output(node)
        is_for_a_view = node.kwargs.get("memory_format") == torch.contiguous_format
        same = is_inner and value(node).stride() == value(node.args[0]).stride()
        return node.args[0] if same and not is_for_a_view else None

    return rewriting(function, rule)


@opfuzz.compiler(framework="torch")
def wrong_cancels_transposes(function):
    """Two permutations cancel only if one undoes the other."""

    def rule(graph, node):
        swaps = (aten.permute.default, aten.transpose.int)
        if is_op(node, *swaps) and is_op(node.args[0], *swaps):
            source = node.args[0].args[0]
            return source if value(source).shape == value(node).shape else None
        return None

    return rewriting(function, rule)


@opfuzz.compiler(framework="torch")
def wrong_merges_subtractions(function):
    """Operands may be sorted only where the op commutes."""

    def key(node):
        commutes = is_op(node, aten.add.Tensor, aten.mul.Tensor, aten.sub.Tensor)
        return sorted(map(repr, node.args)) if commutes else repr(node.args), node.kwargs

    return rewriting(function, common_subexpressions(key))


@opfuzz.compiler(framework="torch")
def wrong_remembers_scalars(function):
    """A compiled version holds only for the Python numbers that it was traced with."""
    first = {}

    def call(*arguments):
        key = repr([a.shape for a in arguments if torch.is_tensor(a)])
        old = first.setdefault(key, arguments)
        return function(
            *(a if torch.is_tensor(a) else o for a, o in zip(arguments, old, strict=True))
        )

    return call


@opfuzz.compiler(framework="torch")
def wrong_gradient_of_a_square(function):
    """x * x may keep one factor for its backward pass only if it doubles the gradient."""

    def rule(graph, node):
        if is_op(node, aten.mul.Tensor) and node.args[0] is node.args[1]:
            kept = graph.call_function(aten.detach.default, (node.args[0],))
            return graph.call_function(aten.mul.Tensor, (node.args[0], kept))
        return None

    return rewriting(function, rule)


@opfuzz.compiler(framework="torch")
def right_torch_rewrites(function):
    def needless_factor(graph, node):
        return None if writes(graph) or reaches_an_output(node) else times_one(graph, node)

    def reciprocal(graph, node):
        is_by_number = is_op(node, aten.div.Tensor) and isinstance(node.args[1], float)
        if (
            is_by_number
            and 1e-3 < abs(node.args[1]) < 1e3
            and value(node.args[0]).is_floating_point()
        ):
            return graph.call_function(aten.mul.Tensor, (node.args[0], 1 / node.args[1]))
        return None

    def permutations(graph, node):
        if is_op(node, aten.permute.default) and is_op(inner := node.args[0], aten.permute.default):
            order = [inner.args[1][axis] for axis in node.args[1]]
            return graph.call_function(aten.permute.default, (inner.args[0], order))
        return None

    return rewriting(function, needless_factor, reciprocal, permutations)

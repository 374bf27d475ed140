"""The bounds of a node hold for any operands within theirs, and writes reach every view."""

from collections import Counter
from dataclasses import replace
from functools import cache, partial
from random import Random

import numpy as np
import pytest

from graphs import evaluated, graph
from opfuzz.catalogue import catalogue
from opfuzz.catalogue.graph import single_ops
from opfuzz.core.dtypes import cast
from opfuzz.core.errors import InvalidCall
from opfuzz.references.ball import Ball
from opfuzz.references.graph import arithmetic
from opfuzz.references.graph.evaluation import RULES, Oracle
from opfuzz.references.graph.evaluation import tested_share as share_tested
from opfuzz.references.graph.nodes import Node, nodes_of
from opfuzz.references.graph.values import Value
from opfuzz.strategies.graph.draft import Abilities
from opfuzz.strategies.graph.sketches import draw_sketch

ORACLE = Oracle(single_ops())
NO_FLOAT_OPERAND = {"full", "arange", "logical_and", "logical_or", "logical_xor", "logical_not"}


@cache
def drawn():
    return [draw_sketch(Random(seed), Abilities(ORACLE), "float32").case for seed in range(1500)]


@cache
def nodes_by_op():
    found = {}
    for case in drawn():
        if case.elements < 2000 and any(len(found.get(n.op, ())) < 8 for n in nodes_of(case)):
            evaluation = ORACLE.evaluate(case)
            for computed in evaluation.computed.values():
                if computed.tensors and any(value.is_float for value in computed.tensors):
                    found.setdefault(computed.node.op, []).append(computed)
    return found


@pytest.mark.parametrize("op", sorted({*RULES, *arithmetic.CHAINED} - NO_FLOAT_OPERAND))
def test_a_bound_holds_the_result_of_any_operands_within_their_radii(op):
    rng, step = np.random.default_rng(0), ORACLE.evaluate(drawn()[0]).step(op)
    rule, checked = RULES.get(op) or partial(arithmetic.catalogued, op), 0

    def result(computed, change):
        operands = [
            (change(v) if v.is_float else v)
            if isinstance(v, Value)
            else step.scalar(v, computed.dtype)
            for v in computed.operands
        ]
        with np.errstate(all="ignore"):
            return rule(step, *operands, **computed.attrs)

    def radius(value):
        return np.where(np.isfinite(value.ball.mid), 0.01 * value.ball.absolute + 1e-3, 0)

    def wide(value):
        return Value(value.dtype, Ball(value.ball.mid, radius(value), value.ball.arithmetic))

    def point(value):
        ends = rng.choice([-1, 1, 0.3, -0.6], value.shape)
        return Value(
            value.dtype, Ball(value.ball.mid + ends * radius(value), 0.0, value.ball.arithmetic)
        )

    for computed in nodes_by_op()[op][:8]:
        bound = result(computed, wide)
        for _ in range(4):
            seen, sure = result(computed, point), ~bound.doubt
            if bound.is_float:
                near = np.abs(np.nan_to_num(seen.ball.mid) - np.nan_to_num(bound.ball.mid))
                assert (near <= bound.ball.rad * (1 + 1e-9))[sure].all(), computed.node
            else:
                assert (seen.array == bound.array)[sure].all(), computed.node
            checked += sure.sum()
    # The bits of a float that has a radius are never known.
    assert bool(checked) == (op != "bitcast")


@pytest.mark.parametrize("example", [np.nan, np.inf, -np.inf])
def test_no_node_is_sure_of_a_nan_or_an_infinity_that_its_operand_only_may_hold(example):
    sure = set()
    for op in nodes_by_op().keys() & {*RULES, *arithmetic.CHAINED} - NO_FLOAT_OPERAND:
        for computed in nodes_by_op()[op][:4]:
            first, attrs = next(v for v in computed.tensors if v.is_float), computed.attrs
            ball = Ball(np.full(first.shape, example), np.inf, first.ball.arithmetic)
            evaluation = ORACLE.evaluate(graph("t = relu(a); return t", a=[1]))
            names = []
            for place, operand in enumerate(computed.operands):
                evaluation.values[f"x{place}"] = (
                    Value(first.dtype, ball) if operand is first else operand
                )
                names.append(f"x{place}")
            result = evaluation.compute(Node("u", op, tuple(names), attrs)).result
            if result.is_float and (~result.doubt & ~np.isfinite(result.ball.mid)).any():
                sure.add(op)
    assert not sure


def test_a_product_may_add_its_terms_one_by_one_to_what_follows_it():
    a, b = np.full((1, 64), 5e-8, np.float32), np.ones((64, 1), np.float32)
    (out,) = evaluated("t = matmul(a, b); u = add(t, c); return u", a=a, b=b, c=[1]).outputs
    from_the_addend = np.cumsum(np.array([1, *a[0]], np.float32))[-1]
    assert 3e-6 < abs(from_the_addend - out.ball.mid) <= out.ball.rad < 5e-6


def test_an_infinity_beside_an_undecided_element_is_no_sure_result():
    text = "t = multiply(a, b); u = logsumexp(t, axis=0, keepdims=False); return u"
    assert evaluated(text, a=[0, 1], b=[np.inf]).outputs[0].doubt
    assert not evaluated(text, a=[2, 1], b=[np.inf]).outputs[0].doubt


def test_the_negative_of_the_least_integer_is_left_open():
    (result,) = evaluated("t = negative(a); return t", a=np.array([-128, -127], np.int8)).outputs
    assert result.doubt.tolist() == [True, False]


def test_drawn_graphs_have_every_node_and_feature_and_bounds_that_test_something():
    ops = Counter(node.op for case in drawn() for node in nodes_of(case))
    assert {*RULES, *arithmetic.CHAINED, "size", "add_", "copy_", "index_put_"} <= ops.keys()
    assert {key for case in drawn() for key in case.plan} >= {"constants", "later_calls", "dynamic"}
    assert max(v.ndim for case in drawn() for v in case.tensors.values()) >= 7
    assert max(len(v) for case in drawn() for v in case.tensors.values() if v.ndim) > 32_768
    shares = [min(map(share_tested, ORACLE.evaluate(case).outputs)) for case in drawn()[:300]]
    assert np.mean(np.array(shares) < 0.5) < 0.02


def test_steps_that_jump_are_decided_after_an_inexact_node_unless_it_is_close():
    (best,) = evaluated(
        "t = softmax(a, axis=1); u = argmax(t, axis=1); return u", a=[[1, 3, 2], [5, 5, 0]]
    ).outputs
    assert (best.array[0], best.doubt.tolist()) == (1, [False, True])
    (half,) = evaluated(
        "t = softmax(a, axis=0); u = cast(t, dtype='float16'); return u", a=[1, 2]
    ).outputs
    assert (half.ball.rad < 1e-3 * half.ball.mid).all()
    (rest,) = evaluated("t = exp(a); u = remainder(t, 2.0); return u", a=[1, np.log(4)]).outputs
    assert 0 < rest.ball.rad[0] < 1e-5
    assert rest.doubt.tolist() == [False, True]


def test_small_whole_numbers_are_exact_until_a_factor_could_be_moved_into_them():
    text = "t = subtract(a, b); u = equal(t, 0); v = multiply(t, 0.1); return t, u, v"
    difference, is_zero, scaled = evaluated(text, a=[1000, 3], b=[1000, 1]).outputs
    assert not difference.sharp.rad.any()
    assert (is_zero.array.tolist(), is_zero.doubt.any()) == ([True, False], False)
    distributed = np.float32(1000) * np.float32(0.1) - 1000 * np.float64(np.float32(0.1))
    assert 0 < abs(distributed) <= scaled.ball.rad[0] < 1e-4


def test_a_rounding_to_half_precision_may_be_dropped_and_one_to_integers_may_not():
    there_and_back = "t = cast(a, dtype={!r}); u = cast(t, dtype='float32'); return u"
    (kept,) = evaluated(there_and_back.format("bfloat16"), a=[1.003]).outputs
    assert abs(kept.ball.mid - cast(1.003, "bfloat16").astype(float)) <= kept.ball.rad
    (cut,) = evaluated(there_and_back.format("int32"), a=[1.003]).outputs
    assert (cut.ball.mid, cut.sharp.rad) == (1, 0)


def test_narrow_integers_wrap_and_an_overflow_of_wide_ones_is_left_open():
    text = "t = add(a, a); return t"
    (narrow,) = evaluated(text, a=np.array([100], np.int8)).outputs
    (wide,) = evaluated(text, a=np.array([2**30, 2**29], np.int32)).outputs
    assert (narrow.array, narrow.doubt, wide.doubt.tolist()) == (-56, False, [True, False])


def test_a_write_through_a_view_changes_its_base_and_other_views_but_no_earlier_copy():
    text = """
t = transpose(a, perm=(1, 0))
c = clone(a)
r = slice(a, axis=0, start=1, stop=2, step=1)
multiply_(r, 10)
return t, c
"""
    evaluation = evaluated(text, a=[[1, 2], [3, 4]])
    assert [v.array.tolist() for v in evaluation.outputs] == [[[1, 30], [2, 40]], [[1, 2], [3, 4]]]
    assert evaluation.tensor("a").array.tolist() == [[1, 2], [30, 40]]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("t = transpose(a, perm=(1, 0)); add_(a, t); return a", "reads memory that it writes"),
        ("t = broadcast(a, shape=(2, 2, 2)); relu_(t); return t", "share memory"),
        ("t = exp(a); r = reshape(t, shape=(4,)); relu_(r); return t", "a write may change it"),
        ("t = sum(a, axis=2, keepdims=False); return t", "out of range"),
        ("t = add(a, z); return t", "'z' is not defined"),
        ("t = system(a); return t", "there is no op 'system'"),
        ("t = relu(a, hook='x'); return t", "does not take these arguments"),
        ("t = cast(a, dtype='float32); print(1'); return t", "dtype must be one of"),
        ("t = full(shape=(9999, 9999), value=0, dtype='int8'); return t", "at most"),
    ],
)
def test_a_graph_without_one_right_answer_is_refused(text, why):
    with pytest.raises(InvalidCall, match=why):
        catalogue()["graph"].validate(graph(text, a=[[1, 2], [3, 4]]))


@pytest.mark.parametrize(
    "change",
    [
        {"name": "t = print(1); u"},
        {"inputs": [["a"]]},
        {"attrs": {"axis": {"x": 1}}},
        {"attrs": {"axis": ["a"]}},
        {"op": 3},
    ],
)
def test_nothing_but_names_and_plain_data_gets_from_a_case_file_into_a_program(change):
    case = graph("t = relu(a); return t", a=[1])
    damaged = replace(case, plan={**case.plan, "nodes": [case.plan["nodes"][0] | change]})
    with pytest.raises(InvalidCall, match=r"is no (node|name)"):
        catalogue()["graph"].validate(damaged)

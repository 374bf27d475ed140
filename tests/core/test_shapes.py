"""The shape language."""

import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from opfuzz.case import Case
from opfuzz.core.errors import InvalidCall, OpfuzzError
from opfuzz.core.shapes import Pattern, conditions_of, parse_pattern, solve
from opfuzz.core.terms import Term
from opfuzz.op import KernelOp
from opfuzz.strategies.draws import draw_many

NAMES = ["n", "head_dim", "in"]
TERMS = st.recursive(
    st.builds(Term, st.sampled_from(NAMES) | st.integers(1, 4)),
    lambda terms: st.builds(Term, st.sampled_from(["+", "-", "*", "//"]), st.tuples(terms, terms)),
    max_leaves=3,
)
PATTERNS = st.builds(Pattern, st.lists(TERMS, max_size=3).map(tuple), st.booleans())


def patterns_of(**shapes):
    return {name: parse_pattern(name, text) for name, text in shapes.items()}


def zeros(**shapes):
    return {name: np.broadcast_to(0, shape) for name, shape in shapes.items()}


def op_of(**shapes):
    return KernelOp(name="op", reference=lambda *tensors: tensors[0], shapes=shapes)


@given(PATTERNS)
def test_it_parses_what_it_prints(pattern):
    assert parse_pattern("x", str(pattern)) == pattern


@given(PATTERNS, PATTERNS, st.fixed_dictionaries(dict.fromkeys(NAMES, st.integers(0, 9))))
def test_the_solved_lengths_give_the_shapes_back(first, second, lengths):
    patterns = {"x": first, "y": second}
    assume(all(condition.holds(lengths) for condition in conditions_of(patterns)))
    shapes = {name: pattern.shape(lengths, (2, 3)) for name, pattern in patterns.items()}
    solved = solve(patterns, zeros(**shapes))
    assert {name: pattern.shape(*solved) for name, pattern in patterns.items()} == shapes


def test_terms_mean_what_they_do_in_python():
    pattern = parse_pattern("x", "( n + 2*p - k ) // s + 1, n-k-p n//s*s 2*n*3")
    assert pattern.shape({"n": 11, "p": 1, "k": 3, "s": 2}, ()) == (6, 7, 10, 66)


@pytest.mark.parametrize("text", ["n**2", "(b h) n", "n+", "-n", "2n", "n//0", "0*n", "(n"])
def test_it_refuses_what_is_no_term(text):
    with pytest.raises(OpfuzzError, match=r"cannot read .* in the shape of x"):
        parse_pattern("x", text)


def test_a_product_may_come_before_its_factors_and_limits_choose_among_solutions():
    patterns = patterns_of(q="heads*group", k="heads")
    assert solve(patterns, zeros(q=(12,), k=(3,)))[0] == {"heads": 3, "group": 4}
    allowed = {"heads": range(99), "group": [4, 8]}
    assert solve(patterns, zeros(q=(12,)), allowed)[0] == {"heads": 3, "group": 4}
    assert solve(patterns, zeros(q=(0,), k=(0,)), allowed)[0] == {"heads": 0, "group": 4}
    with pytest.raises(InvalidCall, match="group may not be 6"):
        solve(patterns, zeros(q=(12,), k=(2,)), allowed)
    with pytest.raises(InvalidCall, match="the shape of k does not fit"):
        solve(patterns, zeros(q=(70001,), k=(5,)))


@pytest.mark.parametrize(
    "shapes",
    [
        {"q": "total heads*group dim", "k": "total heads dim"},
        {"x": "m+n m*n", "y": "n-m"},
        {"x": "m k", "packed": "n k//2", "scales": "n k//group"},
        {"x": "... a*b*c", "y": "(a+2-k)//stride+1"},
    ],
)
def test_drawn_calls_are_valid_and_in_budget_and_cuts_are_smaller(shapes):
    op, rng, cuts = op_of(**shapes), np.random.default_rng(0), 0
    for recipe in draw_many(op.recipes("float32"), 40, seed=0):
        assert max(math.prod(given.shape) for given in recipe.inputs.values()) <= 300_000
        op.check_rules(case := recipe.build(rng))
        if min(v.size for v in case.tensors.values()) > 0 and case.elements < 3000:
            for cut in op.smaller(case):
                op.check_rules(cut)
                cuts += cut.elements < case.elements
    assert cuts


def test_a_cut_keeps_the_same_members_of_each_group():
    case = Case("op", {"q": np.arange(6.0), "k": np.arange(2.0)})
    cuts = op_of(q="heads*group", k="heads").smaller(case)
    assert [0, 3] in [cut.tensors["q"].tolist() for cut in cuts]

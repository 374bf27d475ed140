"""The later calls of a drawn graph."""

from random import Random

import numpy as np

from graphs import graph
from opfuzz.references.graph.nodes import calls_of, check_form
from opfuzz.strategies.graph.calls import called_again


def test_a_side_that_many_axes_share_grows_only_within_the_limit():
    case = graph("t = negative(a); return t", a=np.zeros((2,) * 8, np.float32))
    sides = set()
    for seed in range(30):
        check_form(again := called_again(case, Random(seed), dynamic=False))
        sides |= {call.tensors["a"].shape[0] for call in calls_of(again)}
    assert sides == {1, 2, 3, 4}

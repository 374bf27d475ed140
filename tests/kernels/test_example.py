"""`example=`."""

import numpy as np
import pytest

import opfuzz
from one_case import trial_of
from opfuzz.core.errors import OpfuzzError
from support import ROOT, assert_passes, needs, run_cli, run_python, search, write

FILE = ROOT / "tests/fixtures/from_examples.py"


def inferred(name, file=FILE):
    return trial_of(name, name, "parity", file).bench.op.spec.inferred


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("square", "{'a': 'a_0 a_1', 'b': 'a_1 b_1'}"),
        ("large", "{'a': 'a_0 a_1', 'b': 'a_1 b_1'}"),
        ("halves", "{'x': 'x_0 2*w_0', 'w': 'w_0'}"),
        ("even", "{'x': 'x_0 x_1'}, multiples={'x_1': 2}, limits={'x_1': 64}"),
        ("grouped", "{'q': 'q_0*k_0', 'k': 'k_0'}"),
        ("tables", "'u': 't_0 t_1', 'i': 'i_0'}, indices={'i': 't_0'}, sentinels={'i': -1}"),
        ("runs", "'w': 'w_0 x_1 w_2', 'starts': 'w_0+1'}, offsets={'starts': 'x_0'}"),
        ("pages", "ranges={'lengths': (1, 'cache_1*table_1')}, distinct=['table']"),
        ("fifth", "{'x': 'x_0 x_1'}, limits={'x_1': (5, "),
        ("told", "{'x': 'x_0 20'}"),
    ],
)
def test_what_is_inferred_makes_valid_calls(name, text):
    assert text in inferred(name)
    assert_passes(result := search(name, name, source=FILE, examples=12))
    assert not [reason for reason in result.unsupported if "could not foresee" in reason]


def test_a_run_says_what_was_inferred_and_it_is_the_same_in_every_process(tmp_path):
    flags = ["--target=shifted", "--property=parity", "--examples=5", "--jobs=1"]
    done = run_cli("run", FILE, *flags, cwd=tmp_path)
    assert "ranges={'s': (" in inferred("shifted")
    assert f"example= gave {inferred('shifted')}" in " ".join(done.stdout.split()), done.stdout


def test_a_bug_that_the_example_hides_is_found(tmp_path):
    name = "wrong_past_a_block"
    finding = search(name, name, source=FILE).findings[0]
    assert finding.failure.kind != "raised" and finding.stored.case.tensors["x"].shape == (1, 33)
    assert "got" in run_python(write(tmp_path / "show.py", finding.script)).stdout


@pytest.mark.parametrize(
    ("module", "text", "expected"),
    [
        (
            "torch",
            """
            from torch import nn, ones
            def make(): return nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 4))
            opfuzz.kernel(reference=make(), example=ones(4, 4).long(), name="mine")(make())
            """,
            "shapes={'input': 'input_0 input_1'}, indices={'input': '9'}",
        ),
        (
            "jax",
            """
            import jax.numpy as jnp
            @opfuzz.kernel(reference=lambda x, i: x[i], example=(jnp.ones(3), jnp.array([0, 1, 1])))
            def mine(x, i): return jnp.take(x, i)
            """,
            "shapes={'x': 'x_0', 'i': 'i_0'}, indices={'i': 'x_0'}",
        ),
        (
            "tensorflow",
            """
            import tensorflow as tf
            @opfuzz.kernel(reference=tf.gather, example=(tf.ones(3), tf.constant([0, 1, 1])))
            def mine(x, i): return tf.gather_nd(x, i[:, None])
            """,
            "shapes={'x': 'x_0', 'i': 'i_0'}, indices={'i': 'x_0'}",
        ),
    ],
    ids=["torch", "jax", "tf"],
)
def test_each_framework(module, text, expected, tmp_path):
    needs(module)
    file = write(tmp_path / f"{module}_example.py", f"\n            import opfuzz{text}")
    assert inferred("mine", file) == expected
    assert_passes(search("mine", "mine", source=file, examples=4))


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"example": (1, 2)}, "must hold a tensor"),
        ({"example": (np.ones(2), print)}, "not builtin_function_or_method"),
        (
            {"example": (np.ones(2),) * 3},
            r"has 3 arguments, but the kernel <lambda> takes \(x, w\)",
        ),
        ({"example": (np.ones(2), None), "optional": "w"}, "must show it as a tensor"),
    ],
)
def test_a_wrong_example_names_its_cause(keywords, cause):
    with pytest.raises(OpfuzzError, match=cause):
        opfuzz.kernel(reference=np.add, **keywords)(lambda x, w: x)


def test_an_example_that_the_reference_refuses_stops_the_run(tmp_path):
    text = """
        import numpy as np, opfuzz
        @opfuzz.kernel(reference=lambda x, w: x + w, example=(np.ones(2), np.ones(3)))
        def unequal(x, w): return x + w
        """
    with pytest.raises(OpfuzzError, match=r"could not run in float64 on its example=.*broadcast"):
        inferred("unequal", write(tmp_path / "unequal.py", text))

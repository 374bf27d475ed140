"""Graphs on the real compilers."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from graphs import graph
from one_case import trial_of
from opfuzz.core.errors import Unsupported
from opfuzz.known_bugs import case_of, known_bugs
from opfuzz.properties.graph.explorer import Explorer, cases_of
from opfuzz.properties.graph.judging import attempt, first_failure
from opfuzz.properties.graph.packs import Pack
from opfuzz.properties.graph.runs import Mode, Runs
from opfuzz.properties.graph.tallies import SCREENED, Rewrite
from opfuzz.references.graph.nodes import nodes_of
from opfuzz.strategies.graph.draft import Sketch
from support import ROOT, assert_passes, needs, script_outcomes, search

BROKEN = ROOT / "tests/fixtures/broken_compilers.py"
MODULES = {
    "jax-jit": "jax",
    "tf-graph": "tensorflow",
    "tf-xla": "tensorflow",
    "litert": "tensorflow",
}


@pytest.mark.parametrize(
    ("target", "prop", "examples"),
    [
        ("onnxruntime", "parity", 300),
        ("jax-jit", "parity", 50),
        ("jax-jit", "gradient", 15),
        ("tf-graph", "parity", 60),
        ("tf-graph", "gradient", 25),
        ("litert", "parity", 20),
        pytest.param("tf-xla", "parity", 30, marks=pytest.mark.slow),
    ],
)
def test_a_compiler_passes_and_tells_of_its_rewrites(target, prop, examples):
    needs(MODULES.get(target, target))
    result = search("graph", target, prop, examples=examples, profile="ci")
    assert_passes(result)
    assert sum(result.unsupported.values()) < result.cases / 5
    assert Rewrite.among(result.counts) or target.startswith("tf")


@pytest.mark.slow
def test_inductor_passes_a_pack_and_screens_further_graphs():
    needs("torch")
    result = search("graph", "torch-compile", "gradient", examples=21, profile="ci")
    assert_passes(result)
    assert result.counts[SCREENED]


def test_tensorflow_knows_the_sides_of_a_window_whose_start_is_an_input():
    needs("tensorflow")
    text = "t = dynamic_slice(a, i, axis=1, size=1); n = size(t, axis=0); u = add(t, n); return u"
    case = graph(text, a=[[1, 2], [3, 4]], i=np.array(1))
    assert trial_of("graph", "tf-graph", "parity").new_failures(case) == []


def test_running_statistics_are_asked_for_no_gradient():
    needs("tensorflow")
    text = "t = batch_norm(a, m, v, w, w, training=False, eps=0.1); return t"
    tensors = {"a": [[1, 2]], "m": [0, 1], "v": [1, 2], "w": [3, 4]}
    trial = trial_of("graph", "tf-graph", "gradient")
    assert trial.new_failures(graph(text, ["m", "v"], **tensors)) == []
    with pytest.raises(Unsupported, match="running statistics"):
        trial.new_failures(graph(text, **tensors))


def test_a_known_bug_that_wakes_another_is_no_new_finding():
    needs("tensorflow")
    text = "t = softplus(a); u = slice_scatter(t, b, axis=0, start=0, stop=1, step=1); return u"
    trial = trial_of("graph", "litert", "parity")
    assert trial.new_failures(graph(text, a=[99, 0], b=[1])) == []
    assert [*trial.known_seen] == ["tflite-softplus-overflows"]


def stored_case(name):
    (bug,) = [bug for bug in known_bugs() if bug.id == name]
    return case_of(bug)


@pytest.mark.parametrize(
    ("name", "blame"),
    [
        ("onnxruntime-relu-clip-fusion-dtypes", "FuseReluClip"),
        ("onnxruntime-norm-fusion-ignores-keepdims", "SimplifiedLayerNormFusion"),
        ("grappler-bias-fusion-drops-axes", "Grappler's remapping"),
        ("xla-merges-dynamic-slices", "XLA's algsimp"),
        ("converter-swaps-operands", "the converter"),
        pytest.param(
            "inductor-attention-ignores-softmax-axis",
            "Inductor's pattern matcher",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_real_bug_is_blamed_on_its_pass_and_has_a_script(name, blame):
    stored = stored_case(name)
    needs(MODULES.get(stored.target, stored.target.removesuffix("-compile")))
    trial = trial_of("graph", stored.target, stored.property, no_known=True)
    if not (failures := trial.new_failures(stored.case)):
        pytest.skip("this release has the fix")
    failure = trial.property.explains(trial.bench, stored.case, failures[0])
    assert failure.facts["details"]["blame"] == blame
    assert "opfuzz" not in trial.property.script(trial.bench, stored.case, failure)


def test_a_script_runs_without_opfuzz_and_compares_three_ways(tmp_path, capfd):
    needs("onnxruntime")
    stored = stored_case("onnxruntime-norm-fusion-ignores-keepdims")
    trial = trial_of("graph", "onnxruntime", "parity")
    script = trial.property.script(trial.bench, stored.case, stored.failure)
    mended = script.replace('"ORT_ENABLE_ALL"', '"ORT_DISABLE_ALL"')
    assert script_outcomes(tmp_path, [script, mended]) == ["fails", "passes"]
    assert all(f'print("{way}' in script for way in ("unoptimised", "compiled", "in float64"))


def test_an_error_of_the_unoptimised_graph_too_is_no_finding():
    needs("torch")
    trial = trial_of("graph", "eager", "gradient", BROKEN)
    with pytest.raises(Unsupported, match="without the compiler too"):
        trial.new_failures(graph("t = exp(a); relu_(t); negative_(t); return t", a=[1, 2]))


def packed(target, mode, graphs):
    runs = Runs(trial_of("graph", target, "parity", BROKEN).bench, mode)
    pack = Pack(runs, graphs)
    return runs, {case: pack.take(case) for cases in graphs for case in cases}


@pytest.mark.parametrize("mode", [Mode(), Mode(backward=True), Mode(again="other")])
def test_each_graph_of_a_pack_gets_its_own_results(mode):
    needs("torch")
    runs, rng = Runs(trial_of("graph", "eager", "parity", BROKEN).bench, mode), Random(0)
    sketches = [Explorer().draw(runs, rng, "float32", learns=False) for _ in range(8)]
    graphs = [cases_of(runs, s, rng, count=2, threads=1, views=True) for s in sketches]
    runs, seen = packed("eager", mode, [cases for cases in graphs if cases])
    taken = {case: found[0] for case, found in seen.items() if found}
    assert len(taken) > 8
    assert not any(first_failure(runs, case, found) for case, found in taken.items())


def test_in_a_pack_a_wrong_graph_fails_alone_and_an_error_spares_the_others():
    needs("torch")
    right = [graph(f"t = add(a, {n}); u = exp(t); return u", a=[1, 2]) for n in range(7)]
    twice = graph("t = negative(a); u = negative(t); return u", a=[1, 2])
    runs, seen = packed("keeps_double_negation", Mode(), [[case] for case in (*right, twice)])
    assert [case for case, (got, _) in seen.items() if first_failure(runs, case, got)] == [twice]
    refused = graph("t = multiply(a, a); u = abs(t); return u", a=[1, 2])
    runs, seen = packed("refuses_abs_of_a_product", Mode(), [[case] for case in (*right, refused)])
    assert [case for case, found in seen.items() if not found] == [right[-1], refused]
    assert attempt(runs, refused).kind == "raised"


def test_the_search_returns_to_a_graph_that_made_a_rare_rewrite_fire():
    needs("torch")
    runs, explorer = Runs(trial_of("graph", "eager", "parity", BROKEN).bench, Mode()), Explorer()
    rare = Sketch(
        graph("t = sin(a); u = sum(t, axis=0, keepdims=True); return u", a=[[1, 2], [3, 4]]), "rare"
    )
    for _ in range(50):
        explorer.note_rewrites(False, [replace(rare, theme="common")], ["common"])
    explorer.note_rewrites(False, [rare], ["rare"])

    def near_misses(learns):
        drawn = [explorer.draw(runs, Random(seed), "float32", learns) for seed in range(60)]
        return [sketch for sketch in drawn if sketch.theme == "rare"]

    found = near_misses(learns=True)
    assert len(found) > 7
    assert all("sin" in [node.op for node in nodes_of(sketch.case)] for sketch in found)
    assert not near_misses(learns=False)

"""The vision ops admit kernels that round differently, and catch those that are off by one."""

from functools import cache

import numpy as np
import pytest

from fixtures import vision_kernels
from opfuzz.case import Case
from opfuzz.catalogue import catalogue
from opfuzz.core.errors import InvalidCall
from opfuzz.properties.compare import judge
from opfuzz.strategies.draws import draw_many
from support import assert_passes, judging_bench, needs, new_findings, search

BUGS = {
    "roi_align": [
        *("open low border", "open high border", "one more sample"),
        *("short clamp", "always one pixel", "first image"),
    ],
    "roi_pool": ["half to even", "one more pixel"],
    "crop_and_resize": ["open border", "half to even"],
    "nms": [">=", "pixel areas", "dropped boxes suppress", "unsorted"],
    "interpolate": ["low at ties", "recomputed scale", "other cubic"],
    "grid_sample": ["half up", "one pixel more"],
}


def failures(case, got, expected=None):
    bench = judging_bench()
    return judge(bench, [got], expected or catalogue()[case.op].evaluate(case))


@cache
def judged_cases(op):
    rng, entry = np.random.default_rng(0), catalogue()[op]
    recipes = draw_many(entry.recipes("float32"), 150, seed=0)
    if op == "grid_sample":
        recipes = [r for r in recipes if not {"bicubic", "reflection"} & set(r.attrs.values())]
    cases = [recipe.build(rng) for recipe in recipes for _ in range(2)]
    return [(case, entry.evaluate(case)) for case in cases]


def first_failure(op, bug=None):
    for case, expected in judged_cases(op):
        with np.errstate(all="ignore"):
            got = getattr(vision_kernels, op)(*case.tensors.values(), **case.attrs, bug=bug)
        if found := failures(case, got, expected):
            return f"{found[0].message} with {case.attrs}"
    return None


@pytest.mark.parametrize("op", BUGS)
def test_a_kernel_that_rounds_differently_passes(op):
    assert first_failure(op) is None


@pytest.mark.parametrize(("op", "bug"), [(op, bug) for op in BUGS for bug in BUGS[op]])
def test_a_small_mistake_is_caught(op, bug):
    assert first_failure(op, bug)


def one_sample(centre, scale):
    """A roi_align of ones, whose only sample lies at x = `centre`."""
    box = np.array([[0, (centre - 1) / scale, 0, (centre + 1) / scale, 1]], np.float32)
    attrs = {"output_size": (1, 1), "spatial_scale": scale, "sampling_ratio": 1, "aligned": False}
    return Case("roi_align", {"x": np.ones((1, 1, 2, 2), np.float32), "rois": box}, attrs)


@pytest.mark.parametrize(
    ("centre", "scale", "right"),
    [(-1, 0.5, [1]), (2, 0.5, [1]), (-1.25, 0.5, [0]), (-1, 0.3, [0, 1]), (2, 0.3, [0, 1])],
)
def test_a_sample_on_the_border_goes_either_way_only_if_it_is_rounded(centre, scale, right):
    case = one_sample(centre, scale)
    assert [v for v in (0, 1) if not failures(case, np.full((1, 1, 1, 1), v, "f4"))] == right


def test_a_box_too_far_out_for_the_kernels_arithmetic_is_undecided():
    case = one_sample(1, 1.0)
    case.tensors["rois"][0, 1::2] = 3e38
    case.attrs["sampling_ratio"] = 0
    assert not any(failures(case, np.full((1, 1, 1, 1), v, "f4")) for v in (0, 1))


@pytest.mark.parametrize(("width", "threshold", "right"), [(5, 0.5, [2]), (3, 0.3, [1, 2])])
def test_an_iou_at_the_threshold_goes_either_way_only_if_it_is_rounded(width, threshold, right):
    boxes, scores = np.array([[0, 0, 10, 1], [0, 0, width, 1]], "f4"), np.array([2, 1], "f4")
    case = Case("nms", {"boxes": boxes, "scores": scores}, {"iou_threshold": threshold})
    assert [count for count in (1, 2) if not failures(case, np.arange(count))] == right


def test_a_nan_is_required_where_it_has_weight_and_nowhere_far_from_it():
    x = np.array([[[[np.nan, 1, 1, 1, 1, 1]]]], np.float32)
    attrs = {"size": (1, 3), "scale_factor": None, "mode": "bilinear", "align_corners": False}
    case = Case("interpolate", {"x": x}, attrs)
    kinds = [
        [failure.kind for failure in failures(case, np.array([[[row]]], np.float32))]
        for row in ([np.nan, 1, 1], [1, 1, 1], [np.nan, 1, np.nan])
    ]
    assert kinds == [[], ["lost-nan"], ["wrong-value"]]


@pytest.mark.parametrize(
    ("index", "rule"), [(1, "batch index"), (0.5, "batch"), (np.nan, "finite")]
)
def test_a_roi_must_name_an_image(index, rule):
    case = one_sample(1, 1.0)
    case.tensors["rois"][0, 0] = index
    with pytest.raises(InvalidCall, match=rule):
        catalogue()["roi_align"].evaluate(case)


@pytest.mark.parametrize("target", ["torch", "onnxruntime"])
def test_the_workloads_and_drawn_calls_pass(target):
    assert_passes(search("roi_align", target, examples=60))


@pytest.mark.slow
def test_both_of_torchvisions_segfaults_are_found_and_shrunk():
    needs("torchvision")
    result = search("roi_align", "torch", "errors", examples=80, first=False, no_known=True)
    crashes = [f for f in new_findings(result) if f.stored.failure.kind == "crash"]
    smallest = {f.stored.case.plan["fault"]: f.text for f in crashes if f.stored.case.elements == 6}
    for fault in ("index", "non-finite"):
        assert f"rois ({fault})" in smallest[fault]

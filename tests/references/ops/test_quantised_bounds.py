"""The bounds of the quantisers and of the products in few bits."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

from opfuzz.case import Case
from opfuzz.catalogue import catalogue
from opfuzz.core.dtypes import FLOAT8S, cast
from opfuzz.core.packing import unpacked
from opfuzz.properties.compare import judge
from opfuzz.references.arithmetic import Arithmetic, Convention
from opfuzz.strategies.draws import draw_many
from support import ROOT, assert_passes, judging_bench, new_findings, search

KERNELS = ROOT / "benchmarks/kernels"


def passes(case, *outputs, **declared):
    expected = catalogue()[case.op].evaluate(case, partial(Arithmetic, **declared))
    return not judge(judging_bench(), outputs, expected)


def drawn(op, dtype, count):
    rng = np.random.default_rng(0)
    return [recipe.build(rng) for recipe in draw_many(catalogue()[op].recipes(dtype), count, 0)]


def product(a, b):
    one = np.ones((1, 1), np.float32)
    a, b = (cast(factor, "float8_e4m3fn") for factor in (a, b))
    tensors = {"a": a, "b": b, "a_scales": one, "b_scales": one}
    return Case("scaled_matmul", tensors, {"out_dtype": "float32"})


def on_tensor_cores(a, b, bits=14):
    """32 products and the accumulator are cut at their largest exponent, and then so is the sum."""

    def exponents(x):
        normal = np.frexp(float(ml_dtypes.finfo(x.dtype).smallest_normal))[1]
        return np.where(x == 0, -500, np.maximum(np.frexp(x.astype(float))[1], normal) - 1)

    def cut(values, exponent):
        return np.ldexp(np.trunc(np.ldexp(values, bits - 1 - exponent)), exponent + 1 - bits)

    total = np.zeros((len(a), 1, b.shape[1]))
    for start in range(0, len(b), 32):
        p, q = a[:, start : start + 32, None], b[start : start + 32]
        top = (exponents(p) + exponents(q)).max(1, keepdims=True)
        top = np.maximum(top, np.where(total == 0, -500, np.frexp(total)[1] - 1))
        total = cut(total, top) + cut(p.astype(float) * q.astype(float), top).sum(1, keepdims=True)
        total = cut(total, np.frexp(total)[1] - 1)
    return total[:, 0]


@pytest.mark.parametrize("dtype", FLOAT8S)
def test_fp8_sums_in_14_bits_pass_unless_the_target_sums_in_float32(dtype):
    lossy = 0
    for case in drawn("scaled_matmul", dtype, 60):
        a, b = case.tensors["a"][:4], case.tensors["b"][:, :8]
        if np.isfinite(a).all() and np.isfinite(b).all():
            case, got = product([[0]], [[0]]).with_tensors(a=a, b=b), on_tensor_cores(a, b)
            assert passes(case, cast(got, "float32"))
            strict = frozenset([Convention.FLOAT32_FP8_SUMS])
            lossy += not passes(case, cast(got, "float32"), conventions=strict)
    assert lossy >= 5


def test_one_dropped_term_shows_in_a_long_fp8_sum_of_whole_numbers():
    case = product(np.ones((1, 4096)), np.ones((4096, 1)))
    assert passes(case, np.float32([[4096]]))
    assert not passes(case, np.float32([[4095]]))


def test_an_fp8_accumulator_of_11_bits_fails():
    case = product([[64, *[0.25] * 31]], [[4], *[[0.5]] * 31])
    a, b, *_ = case.tensors.values()
    assert passes(case, cast(on_tensor_cores(a, b), "float32"))
    assert not passes(case, cast(on_tensor_cores(a, b, bits=11), "float32"))


@pytest.mark.parametrize(
    ("values", "right"),
    [([127, 2, -4], True), ([127, 3, -4], True), ([127, 2, -3], False), ([126, 2, -4], False)],
)
def test_only_a_tie_may_be_quantised_either_way(values, right):
    x = np.float32([[254, 5, -7.01]])
    case = Case("quantize", {"x": x}, {"dtype": "int8", "group_size": 3})
    assert passes(case, np.int8([values]), np.float32([[2]])) is right


@pytest.mark.parametrize(
    ("size", "scale", "value", "right"),
    [
        *[(500, 127, 448, True), (500, 128, 256, True), (500, 127, np.nan, False)],
        *[(400, 127, 384, True), (400, 128, 192, False), (400, 127, 416, False)],
        *[(0, 0, 0, True), (0, 127, 0, True), (0, 255, 0, False)],
    ],
)
def test_a_microscale_may_double_only_where_values_would_saturate(size, scale, value, right):
    case = Case("mx_quantize", {"x": np.full((1, 32), size, "float32")}, {"dtype": FLOAT8S[0]})
    assert passes(case, cast(np.full((1, 32), value), FLOAT8S[0]), np.uint8([[scale]])) is right


@pytest.mark.parametrize("dtype", [*FLOAT8S, "float4_e2m1fn"])
def test_microscaled_values_are_those_of_ml_dtypes_for_every_float16(dtype):
    largest = float(ml_dtypes.finfo(getattr(ml_dtypes, dtype)).max)
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = np.resize(every[np.abs(every) <= largest], (2100, 31))
    x = np.pad(x, ((0, 0), (0, 1)), constant_values=largest)
    case = Case("mx_quantize", {"x": x}, {"dtype": dtype})
    values, scales = catalogue()["mx_quantize"].evaluate(case).example
    values = unpacked(values, dtype) if values.dtype == np.uint8 else values
    assert (scales == 127).all()
    assert (values.astype(float) == x.astype(getattr(ml_dtypes, dtype)).astype(float)).all()


def test_jaxs_microscaling_passes():
    source = ROOT / "tests/fixtures/jax_microscaling.py"
    assert_passes(search("mx_quantize", "jax_mxfp8", source=source, examples=48))


@pytest.mark.parametrize("op", ["scaled_matmul", "grouped_matmul"])
def test_jaxs_products_pass(op):
    assert_passes(search(op, "jax-jit", examples=40))


def test_a_zero_point_that_is_rounded_on_its_own_needs_rounds_steps():
    x, scales = cast([[1, 0]], "bfloat16"), cast([[0.3]], "bfloat16")
    tensors = {"x": x, "packed": np.uint8([[15]]), "scales": scales, "zeros": np.uint8([[15]])}
    case = Case("int4_matmul", tensors, {"group_size": 2})
    offset = 7 * scales.astype(float)
    got = cast(offset - cast(offset, "bfloat16").astype(float), "bfloat16")
    assert passes(case, got, rounds_steps=True)
    assert not passes(case, got)


@pytest.mark.parametrize(
    ("op", "kernel", "most_elements"),
    [
        ("quantize", "quantize_truncates_int8", 2),
        ("mx_quantize", "mx_quantize_ties_away_from_zero", 32),
        ("scaled_matmul", "scaled_matmul_scales_never_advance", 262),
        ("int4_matmul", "int4_matmul_zero_point_wraps", 5),
        ("int8_matmul", "int8_matmul_tile_passes_the_row", 6),
        ("grouped_matmul", "grouped_matmul_store_overhangs", 6),
    ],
)
def test_a_slip_is_found_and_shrunk(op, kernel, most_elements):
    (finding, *_) = new_findings(search(op, kernel, source=KERNELS / "wrong_lm_quantised.py"))
    assert finding.stored.case.elements <= most_elements, finding.text

"""The baseline of detection.py: the property test that a kernel's author would write by hand.

It draws finite, contiguous tensors with `hypothesis.extra.numpy`, and compares outputs and
gradients with a float64 reference through `torch.testing.assert_close`.
"""

import contextlib
import functools
import importlib
import math
import multiprocessing
import os
import time
import warnings

import numpy as np
import torch
from hypothesis import HealthCheck, Phase, find, given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from opfuzz.core.shapes import axes_of, parse_pattern
from opfuzz.targets.torch import TORCH

TOLERANCES = {"default": {}, "1e-2": {"rtol": 1e-2, "atol": 1e-2}}
# The longest side, by how many sides there are; tensors stay under about 100,000 elements.
LONGEST = {1: 4096, 2: 300, 3: 100}
LARGEST_VALUE = 100
HANG_SECONDS = 10

_AXIS = {"axis": st.sampled_from([0, 1, -1])}
_REDUCTION = {**_AXIS, "keepdims": st.booleans()}
_IMAGE = "n c h+4 w+4"
_PAIRS = {
    name: st.tuples(*[st.integers(*ends)] * 2)
    for name, ends in [("stride", (1, 3)), ("padding", (0, 1))]
}
_POOL = {**_PAIRS, "kernel_size": st.tuples(*[st.integers(2, 4)] * 2), "ceil_mode": st.booleans()}
_CONV = {**_PAIRS, "dilation": st.tuples(*[st.integers(1, 2)] * 2), "groups": st.just(2)}
CALLS = {
    **dict.fromkeys(["exp", "gelu", "sigmoid", "softplus", "tanh"], (["m n"], {})),
    **dict.fromkeys(["floor_divide", "minimum"], (["m n", "m n"], {})),
    **dict.fromkeys(["softmax", "log_softmax", "cumsum", "argmax"], (["m n"], _AXIS)),
    **dict.fromkeys(["sum", "mean", "max", "logsumexp"], (["m n"], _REDUCTION)),
    "matmul": (["m k", "k n"], {}),
    "layer_norm": (["m n", "n", "n"], {"eps": st.sampled_from([1e-5, 1e-6])}),
    "attention": (
        ["1 2 m d", "1 2 n d", "1 2 n d"],
        {"is_causal": st.booleans(), "scale": st.none()},
    ),
    "conv2d": (["n 2*c h+4 w+4", "2*o c 3 3", "2*o"], _CONV),
    "max_pool2d": ([_IMAGE], _POOL),
    "avg_pool2d": ([_IMAGE], {**_POOL, "count_include_pad": st.booleans()}),
}


def can_draw(target):
    """Offsets, lengths and the like would each need a strategy of their own."""
    spec = target.spec
    others = (
        s.keyword != "indices" or s.distinct or s.sentinel
        for s in (spec and spec.structures.values()) or ()
    )
    return not (spec and (any(others) or spec.optional or spec.prepare or spec.example))


@st.composite
def calls(draw, target):
    (binding,), spec = target.bindings.values(), target.spec
    if spec:
        patterns, attrs, indices, ranges = spec.patterns, spec.attrs, spec.structures, spec.ranges
    else:
        shapes, attrs = CALLS[binding.op]
        patterns = {i: parse_pattern("", text) for i, text in enumerate(shapes)}
        indices = ranges = {}
    sides = sorted(axes_of(patterns))
    longest, lengths = LONGEST.get(len(sides), 12), {}
    for side in sides:
        allowed = spec.lengths[side] if spec else range(longest + 1)
        allowed = allowed if allowed[0] else allowed[1:]
        lengths[side] = allowed[draw(st.integers(0, min(longest, len(allowed)) - 1))]
    dtype, tensors = getattr(torch, draw(st.sampled_from(binding.dtypes))), []
    for name, pattern in patterns.items():
        shape = pattern.shape(lengths, ())
        if name in indices:
            elements = st.integers(0, indices[name].high.value(lengths))
            tensors.append(torch.tensor(draw(hnp.arrays(np.int64, shape, elements=elements))))
        else:
            elements = st.floats(*ranges.get(name, (-LARGEST_VALUE, LARGEST_VALUE)), width=32)
            values = draw(hnp.arrays(np.float32, shape, elements=elements))
            tensors.append(torch.tensor(values).to(dtype))
    return tensors, draw(st.fixed_dictionaries(attrs))


def _listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def _cotangent(out):
    drawn = torch.randn(out.shape, generator=torch.Generator().manual_seed(0))
    return drawn.bfloat16().to(out.dtype)


def numpy_results(function, tensors, attrs, wanted):
    return [torch.tensor(np.array(function(*(t.numpy().copy() for t in tensors), **attrs)))]


def torch_results(function, tensors, attrs, wanted):
    """The outputs, then the gradients through the first one of the tensors at `wanted`."""
    given = [t.clone().requires_grad_(index in wanted) for index, t in enumerate(tensors)]
    outputs = _listed(function(*given, **attrs))
    if not wanted:
        return outputs
    leaves = [given[index] for index in wanted]
    grad = _cotangent(outputs[0])
    return [*outputs, *torch.autograd.grad(outputs[0], leaves, grad, materialize_grads=True)]


def jax_results(function, tensors, attrs, wanted):
    import jax

    jax.config.update("jax_enable_x64", True)

    def to_jax(tensor):
        return jax.numpy.from_dlpack(tensor.contiguous())

    def call(leaves):
        outputs = _listed(function(*(given | leaves).values(), **attrs))
        return outputs[0], outputs

    given = dict(enumerate(map(to_jax, tensors)))
    first, pull_back, found = jax.vjp(call, {index: given[index] for index in wanted}, has_aux=True)
    found += pull_back(to_jax(_cotangent(torch.from_dlpack(first))))[0].values()
    return list(map(torch.from_dlpack, found))


def _wanted(target, tensors):
    (binding,) = target.bindings.values()
    if isinstance(binding.differentiable, bool):
        return [
            i for i, t in enumerate(tensors) if binding.differentiable and t.is_floating_point()
        ]
    return [list(target.spec.patterns).index(name) for name in binding.differentiable]


def _search(target, seconds, number, found):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    (binding,), spec = target.bindings.values(), target.spec
    reference = spec.reference if spec else TORCH.bindings[binding.op].function
    others = {"numpy": numpy_results, "jax": jax_results}
    results = next((others[name] for name in target.requires if name in others), torch_results)
    started = time.monotonic()

    @seed(number)
    @settings(
        max_examples=10**9,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(calls(target))
    def test(call):
        tensors, attrs = call
        wide = [t.double() if t.is_floating_point() else t for t in tensors]
        wanted = _wanted(target, tensors)
        with _float_means_double():
            expected = (results if spec else torch_results)(reference, wide, attrs, wanted)
        try:
            got = results(binding.function, tensors, attrs, wanted)
        except Exception:
            got = None
        for index, tolerance in enumerate(TOLERANCES.values()):
            if found[index] == math.inf and not _close(got, expected, tolerance):
                found[index] = time.monotonic() - started
        if max(found) < math.inf or time.monotonic() - started > seconds:
            os._exit(0)

    test()


@contextlib.contextmanager
def _float_means_double():
    """The references upcast with `.float()`."""
    torch.Tensor.float = torch.Tensor.double
    try:
        yield
    finally:
        del torch.Tensor.float


def _close(got, expected, tolerance):
    if got is None:
        return False
    expected = [e.to(g.dtype) for g, e in zip(got, expected, strict=True)]
    try:
        torch.testing.assert_close(got, expected, equal_nan=True, **tolerance)
    except AssertionError:
        return False
    return True


@functools.cache
def _warm_up():
    """Pay for the libraries' lazy imports once, outside the measured time."""
    importlib.import_module("torch.fx.experimental.symbolic_shapes")
    torch.testing.assert_close(torch.ones(1), torch.ones(1))
    find(hnp.arrays(np.float32, 2), np.any, settings=settings(database=None))


def first_failures(target, seconds, number):
    """Seconds to the first failure at each tolerance, or None. A crash or a hang is a failure."""
    _warm_up()
    context = multiprocessing.get_context("fork")
    found = context.Array("d", [math.inf] * len(TOLERANCES), lock=False)
    process = context.Process(target=_search, args=(target, seconds, number, found))
    started = time.monotonic()
    process.start()
    process.join(seconds + HANG_SECONDS)
    ended = math.inf if process.exitcode == 0 else time.monotonic() - started
    if process.exitcode == 1:
        raise RuntimeError(f"the baseline itself failed on {target.name}")
    process.kill()
    process.join()
    times = (min(first, ended) for first in found)
    return {name: t if t < math.inf else None for name, t in zip(TOLERANCES, times, strict=True)}

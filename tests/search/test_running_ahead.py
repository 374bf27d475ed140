"""The calls of a user's kernel, and of its reference, travel together once they are known quick."""

from collections import Counter

import pytest

from opfuzz.search.pace import Pace
from opfuzz.worker.client import Worker
from support import assert_passes, new_findings, search, write

KERNELS = """
import ctypes, numpy as np, opfuzz

def doubled(x):
    assert x.size
    return 2 * x

def declared(function):
    shapes, limits = {"x": "n"}, {"n": (0, 3)}
    return opfuzz.kernel(
        reference=doubled, shapes=shapes, limits=limits, framework="numpy"
    )(function)

@declared
def right(x):
    if not x.size:
        open(__file__ + ".refused", "w")
    return x + x

@declared
def crashes(x):
    if x.size == 3 and x[2] == x[1] > x[0]:
        ctypes.string_at(0)
    return x + x

@opfuzz.kernel("tanh", framework="numpy", where=lambda case: case.elements < 9)
def catalogued(x):
    return np.tanh(x)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write(tmp_path_factory.mktemp("ahead") / "travelling.py", KERNELS)


@pytest.fixture
def messages(monkeypatch):
    """By routine, the messages and the calls in them. No clock decides what is quick."""
    sent, calls, send, record = Counter(), Counter(), Worker._send, Pace.record

    def counting(worker, request):
        routine = request.get("routine", "").partition(":")[2]
        sent[routine] += bool(request.get("each"))
        calls[routine] += len(request.get("each", ()))
        send(worker, request)

    monkeypatch.setattr(Worker, "_send", counting)
    monkeypatch.setattr(Pace, "record", lambda pace, case, _: record(pace, case, 0.001))
    return sent, calls


@pytest.mark.parametrize(
    ("op", "kernel", "routines"),
    [("tanh", "catalogued", ["forward"]), ("right", "right", ["forward", "truth_of"])],
)
def test_calls_share_messages_and_none_is_made_twice(op, kernel, routines, source, messages):
    result = search(op, kernel, source=source, examples=150)
    assert_passes(result)
    sent, calls = messages
    assert result.cases <= calls["forward"] < result.cases + 12
    assert all(sent[routine] < 0.7 * calls[routine] for routine in routines)
    assert not source.with_suffix(".py.refused").exists(), "it got what its reference refuses"


def test_a_crash_among_them_is_laid_to_its_own_case(source, messages):
    (finding,) = new_findings(search("crashes", "crashes", source=source, examples=3000))
    x = finding.stored.case.tensors["x"]
    assert finding.failure.kind == "crash" and x[2] == x[1] > x[0]
    assert not finding.stored.history and finding.stored.tries == 1


def test_a_slow_kernel_is_called_case_by_case(source, messages, monkeypatch):
    monkeypatch.setattr("opfuzz.search.pace._NEGLIGIBLE_SECONDS", 0.0005)
    assert_passes(search("right", "right", source=source, examples=40))
    sent, calls = messages
    assert sent["forward"] == calls["forward"] == 40

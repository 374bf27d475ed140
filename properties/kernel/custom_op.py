"""custom_op: a PyTorch custom op's fake function and schema say what the op really does."""

from typing import Any

from opfuzz.bench import Bench
from opfuzz.case import Case
from opfuzz.core.errors import Unsupported
from opfuzz.findings.failure import Failure
from opfuzz.op import Op
from opfuzz.properties.base import Property
from opfuzz.properties.kernel.layout import why_contiguous_only, with_drawn_layouts
from opfuzz.properties.schedule import Schedule
from opfuzz.repro.scripts import forward_script, program
from opfuzz.strategies.values import Generator
from opfuzz.target import Target
from opfuzz.targets import torch

_WATCHER = f"{torch.__name__}.custom_ops"
_KINDS = ("wrong-fake", "wrong-schema")
_CHECK = f"""
from {_WATCHER} import claims_of

for op, topic, subject, declared, real in claims_of(lambda: call(inputs))["claims"]:
    assert declared == real, f"{{op}}: {{subject}}: {{real}}, but it declares {{declared}}"
"""


def declarations_hold(bench: Bench, case: Case) -> list[Failure]:
    bench.expect(case)
    # The first fake call of a process imports much of the compiler.
    seen = bench.call(f"{_WATCHER}:watched_call", case=case, timeout=max(bench.target.timeout, 30))
    if failures := [_failure(*claim) for claim in seen["claims"] if claim[-2] != claim[-1]]:
        return failures
    for name in seen["without_fake"]:
        raise Unsupported(f"{name} has no fake function")
    if not seen["claims"]:
        raise Unsupported("the call reaches no custom op")
    return []


def _failure(op: str, topic: str, subject: str, declared: Any, real: Any) -> Failure:
    if topic in ("write", "alias"):
        message = f"{subject}, which the schema of {op} does not say"
        return Failure("wrong-schema", message, f"{op} {subject}")
    message = f"the fake function of {op} gives {declared} as {subject}, and the real one {real}"
    if topic == "raised":
        message = f"the fake function of {op} raises {declared}, and the real one returns"
    return Failure("wrong-fake", message, f"{op} {subject}")


def _is_custom_op(value: Any) -> bool:
    """By its class's name, so that no framework is imported."""
    kinds = {kind.__name__ for kind in type(value).__mro__}
    if kinds & {"OpOverload", "OpOverloadPacket"}:
        return not str(value).startswith("aten.")
    return "CustomOpDef" in kinds


def _applies(op: Op, target: Target) -> bool:
    """The kernel is such an op, or a function that names one."""
    if not (target.is_kernel and "torch" in target.requires):
        return False
    function: Any = target.bindings[op.name].function
    while not _is_custom_op(function) and "__wrapped__" in getattr(function, "__dict__", ()):
        function = function.__wrapped__
    if _is_custom_op(function):
        return True
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    through_ops = {"torch", "ops"} <= set(names) and "aten" not in names
    return through_ops or any(_is_custom_op(function.__globals__.get(name)) for name in names)


def _prepare(bench: Bench, case: Case, rng: Generator) -> Case | None:
    if why_contiguous_only(bench.op, bench.target) or rng.random() < 0.5:
        return case
    return with_drawn_layouts(bench, case, rng) or case


def _script(bench: Bench, case: Case, failure: Failure) -> str | None:
    if failure.kind in _KINDS:
        return program(bench, failure, _CHECK, inputs=case)
    return forward_script(bench, case, failure)


PROPERTIES = [
    Property(
        name="custom_op",
        check=declarations_hold,
        applies=_applies,
        prepare=_prepare,
        script=_script,
        schedule=Schedule(share=0.5),
        tame=True,
        cost=2,
    )
]

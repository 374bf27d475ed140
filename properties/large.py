"""Judging a large call by what its worker measured on the device."""

import math
from collections.abc import Sequence

from opfuzz.bench import Bench
from opfuzz.findings.failure import Facts, Failure
from opfuzz.properties.compare import output_name, wrong_form
from opfuzz.properties.mismatch import wrong_element
from opfuzz.references.large import Comparison


def judge_large(bench: Bench, seen: Comparison, gradients: Sequence[str] = ()) -> list[Failure]:
    """Of the outputs, or of the gradients of the named tensors."""
    if len(seen.got) != len(seen.expected):
        return [Failure("wrong-shape", f"{len(seen.got)} outputs, expected {len(seen.expected)}")]
    bench.count("size:judged on the device")
    failures = []
    for index, (got, expected) in enumerate(zip(seen.got, seen.expected, strict=True)):
        name = f"grad_{gradients[index]}" if gradients else output_name(index)
        dtype = got.dtypes[0] if got.dtypes[0] in expected.dtypes else expected.dtypes[0]
        if failure := wrong_form(got.shape, got.dtypes[0], expected.shape, dtype, name):
            failures.append(failure)
        found = seen.deviations[index]
        bench.decided[name] = found.decided
        if found.count:
            facts: Facts = {"output": name, "index": list(found.index), "got": found.got}
            facts |= {"expected": found.expected, "bound": found.bound}
            failures.append(
                wrong_element(facts | {"count": found.count, "size": math.prod(got.shape)})
            )
    return failures

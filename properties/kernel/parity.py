"""parity: a valid call returns the right shape, dtype and values."""

from opfuzz.bench import Bench
from opfuzz.case import Case
from opfuzz.findings.failure import Failure
from opfuzz.properties.base import Property
from opfuzz.properties.compare import judge
from opfuzz.properties.large import judge_large
from opfuzz.properties.schedule import Schedule
from opfuzz.repro.scripts import forward_script


def outputs_match_reference(bench: Bench, case: Case) -> list[Failure]:
    if seen := bench.compare_large(case):
        return judge_large(bench, seen)
    expected = bench.expect(case)
    return judge(bench, bench.run(case), expected)


PROPERTIES = [
    Property(
        name="parity",
        check=outputs_match_reference,
        primary=True,
        runs_workloads=True,
        schedule=Schedule(share=3, delay=0.3),
        script=forward_script,
        forward=True,
        production_size=True,
    )
]

"""`opfuzz bisect`."""

from typing import Any

from opfuzz import api
from opfuzz.findings.render import printable


def bisect(case: str, **options: Any) -> int:
    given = {name: value for name, value in options.items() if value is not None}
    found = api.bisect(case, progress=lambda line: print(printable(line), flush=True), **given)
    change, earlier = ("is fixed", "fails") if found.fixed else ("first fails", "passes")
    where = found.first or f"{', '.join(found.candidates[:-1])} or {found.candidates[-1]}"
    print(f"The case {change} in {found.package} {where}. It {earlier} in {found.before}.")
    if not found.first:
        print("The skipped releases leave open which it is.")
    return 0 if found.first else 2

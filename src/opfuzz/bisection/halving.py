"""Finding where a row of releases changes, when some of them cannot be tried."""

from collections.abc import Callable


def narrow(count: int, has_changed: Callable[[int], bool | None]) -> tuple[int, int]:
    """The last place known to be like the first, and the first known to be like the last.

    Neither end is asked about. Every place between the two results answered None.
    """
    low, high, skipped = 0, count - 1, set[int]()
    while untried := sorted(set(range(low + 1, high)) - skipped):
        middle = untried[len(untried) // 2]
        if (changed := has_changed(middle)) is None:
            skipped.add(middle)
        else:
            low, high = (low, middle) if changed else (middle, high)
    return low, high

"""Clocks that the benchmarks share."""

import contextlib

import psutil


def children_seconds():
    """The CPU time of every process below this one, also of those that they have waited for."""
    total = 0.0
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += sum(child.cpu_times()[:4])
    return total

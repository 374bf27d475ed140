"""A nightly campaign that is killed three times at random, and resumed.

    python benchmarks/campaign.py [--minutes 20] [--out DIR] [flags for opfuzz run]

It prints whether findings or processes were lost, the time against the budget, and the memory
(proportional set size of all its processes) early and late.
"""

import argparse
import contextlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from opfuzz.campaign.store import Store
from opfuzz.worker.watchdog import MEGABYTE, own_memory


def family(pid):
    with contextlib.suppress(psutil.Error):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def megabytes(processes):
    return sum(own_memory(process.pid) for process in processes) / MEGABYTE


def is_alive(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def findings_in(out):
    with contextlib.closing(Store(out)) as store:
        return set(store.load(store.runs()[0].id).by_id)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--out", type=Path, default=Path(tempfile.mkdtemp()))
    options, flags = parser.parse_known_args()
    budget, out = options.minutes * 60, options.out
    command = [sys.executable, "-m", "opfuzz", "run", "--profile=nightly", f"--time={budget}s"]
    command += ["--resume", f"--out={out}", f"--json={out}/run.json", *flags]
    kills = sorted(random.uniform(0.05, 0.95) * budget for _ in range(3))
    print("kills at", ", ".join(f"{at:.0f} s" for at in kills), flush=True)
    elapsed, samples, before_kills, killed = 0.0, [], set(), []
    for kill_at in [*kills, float("inf")]:
        started = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
            while run.poll() is None and (now := elapsed + time.monotonic() - started) < kill_at:
                samples.append((now, now - elapsed, megabytes(family(run.pid))))
                with contextlib.suppress(subprocess.TimeoutExpired):
                    run.wait(5)
            killed += family(run.pid)
            run.kill()
        elapsed += time.monotonic() - started
        before_kills |= findings_in(out)
    final = json.loads((out / "run.json").read_text())
    lost = before_kills - {finding["id"] for finding in final["findings"]}
    print(f"{final['cases']:,} cases, {len(final['findings'])} findings, {len(lost)} lost")
    print(f"{sum(map(is_alive, killed))} processes outlived a kill")
    print(f"{elapsed:.0f} s of {budget:.0f} s: {elapsed / budget - 1:+.1%}")
    # Each resume starts its frameworks anew, so each has a warm-up.
    warm = [(at, size) for at, since_start, size in samples if since_start > budget / 10]
    early = statistics.mean(size for at, size in warm if at < warm[0][0] + budget / 4)
    late = statistics.mean(size for at, size in warm if at > warm[-1][0] - budget / 4)
    print(f"memory: {early:.0f} MB early, {late:.0f} MB late: {late / early - 1:+.1%}")
    (out / "memory.json").write_text(json.dumps(samples))


if __name__ == "__main__":
    main()

"""Confirming known bugs without opfuzz, for `ledger.py --scripts`."""

import ast
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

from opfuzz.campaign.executor import visible_gpus
from opfuzz.catalogue import catalogue
from opfuzz.findings import casefile
from opfuzz.findings.failure import gist
from opfuzz.findings.render import printable
from opfuzz.registry import find_target
from opfuzz.repro.scripts import ACCEPTED
from opfuzz.search.cells import why_unavailable
from opfuzz.search.explain import script_of
from opfuzz.search.slice import Cell
from opfuzz.search.trial import Trial
from opfuzz.worker.environment import cpu_flags
from opfuzz.worker.pool import shared_pool
from opfuzz.worker.watchdog import Watchdog

WITHOUT_OPFUZZ = (
    "import runpy, sys; sys.modules['opfuzz'] = None; sys.argv.pop(0); "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
STUCK_SECONDS = 150
CONFIRMED = "confirmed"
OTHER_CPU, NO_GPU, FIXED = "needs another CPU", "needs a GPU", "fixed in this release"


def run_capped(python, script, megabytes):
    """How it ended (passed, failed, crash, hang or out-of-memory), and what it printed."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        command = [python, "-u", "-c", WITHOUT_OPFUZZ, script]
        process = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT, cwd=script.parent)
        watchdog, stall = Watchdog(process, STUCK_SECONDS, megabytes), None
        while process.poll() is None and not (stall := watchdog.verdict()):
            time.sleep(0.1)
        if stall:
            for member in [*process.children(recursive=True), process]:
                member.kill()
        code = process.wait()
        log.seek(0)
        ending = "passed" if code == 0 else "crash" if code < 0 else "failed"
        return stall[0] if stall else ending, log.read()


def _is_wrong_answer(case, failure, output):
    """A script knows only one of the right answers, so its own verdict is not enough."""
    if not (line := re.search(r"^got\b(.*)", output, re.MULTILINE)):
        return False
    judged = failure.evidence["got"]
    answer = np.array([ast.literal_eval(word) for word in line[1].split()], judged.dtype)
    if np.array_equal(answer, judged.ravel()):
        return True
    # An answer that comes from stray memory is another in each run.
    expected = catalogue()[case.op].evaluate(case)
    whole = len(expected.example) == 1 and answer.size == judged.size
    return whole and expected.objection([answer.reshape(judged.shape)]) is not None


def shows(case, failure, ending, output):
    """Whether a script ended as `failure` did, and not from a mistake of its own."""
    if ending != "failed":
        return ending == failure.kind
    if failure.kind == "raised":
        words = gist(failure.facts["text"]).split()
        return failure.facts["exception"] in output and all(word in output for word in words)
    if "objection" in failure.facts:
        return _is_wrong_answer(case, failure, output)
    marks = {
        "accepted-invalid": ACCEPTED,
        "crash": "CUDA error" if "device faulted" in failure.message else "DataLoader worker (pid",
        "hang": "Timeout (",
    }
    return marks.get(failure.kind, "\nAssertionError") in output


def confirm(bug, folder, settings):
    """The outcome, and a line of evidence."""
    stored = casefile.load(Path(bug.case))
    target = find_target(stored.target)
    if not bug.shows_on(cpu_flags()):
        return OTHER_CPU, bug.needs
    if target.device and not visible_gpus():
        return NO_GPU, ""
    if missing := why_unavailable(target, stored.case.op, settings):
        return "not installed", missing
    trial = Trial.of(Cell(stored.case.op, target.label, stored.property), shared_pool())
    if trial.is_fixed(bug):
        return FIXED, bug.fixed_in
    if not (source := script_of(trial, stored.case, stored.failure, stored.history, stored.tries)):
        return "no script", ""
    script = folder / f"{bug.id}.py"
    script.write_text(source)
    python = settings.python.get(target.name, sys.executable)
    ending, output = run_capped(python, script, settings.memory)
    script.with_suffix(".log").write_text(output)
    # A race may crash in one run and hang in the next.
    is_race = {ending, stored.failure.kind} == {"crash", "hang"} <= set(bug.kind)
    if is_race or shows(stored.case, stored.failure, ending, output):
        return CONFIRMED, ""
    last_line = printable(output.strip().rpartition("\n")[2])
    return "passes" if ending == "passed" else "fails otherwise", f"{ending}: {last_line[:100]}"


def confirm_all(bugs, folder, settings):
    """Whether every bug that this machine can show was confirmed."""
    folder.mkdir(parents=True, exist_ok=True)
    shared_pool().begin(settings)
    outcomes = Counter()
    for bug in bugs:
        outcome, detail = confirm(bug, folder.absolute(), settings)
        outcomes[outcome] += 1
        print(f"{bug.id:50}{outcome:23}{detail}".rstrip(), flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    return outcomes.keys() <= {CONFIRMED, OTHER_CPU, NO_GPU, FIXED}

"""Runs that are killed, resumed, repeated and shared out."""

import contextlib
import json
import random
import resource
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

from opfuzz.campaign.first_looks import FirstLooks
from opfuzz.campaign.planner import Planner
from opfuzz.campaign.results import CellResult, Results
from opfuzz.campaign.store import Store
from opfuzz.core.settings import Settings
from opfuzz.search.cells import Candidate
from opfuzz.search.slice import Cell, SliceResult
from support import ROOT, run_cli

EXAMPLE = ROOT / "examples/blocked_softmax.py"
QUICK = ["--property=parity", "--jobs=1", "--seed=0", "--out=night", "--json=run.json"]


def start(*arguments, cwd):
    command = [sys.executable, "-m", "opfuzz", "run", *map(str, arguments)]
    return subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, text=True)


def wait_for_finding(run):
    assert any("Reproduce with" in line for line in iter(run.stdout.readline, ""))


def summary(folder):
    return json.loads((folder / "run.json").read_text())


def test_a_killed_run_resumes_with_its_findings_and_its_count(tmp_path):
    with start(EXAMPLE, "--examples=1000", *QUICK, cwd=tmp_path) as run:
        wait_for_finding(run)
        refused = run_cli("run", "--resume", "--out=night", cwd=tmp_path)
        run.kill()
    assert "still going" in refused.stderr or run.returncode == 1
    (case_file,) = tmp_path.glob("night/findings/*.json")
    case_file.unlink()
    assert (
        run_cli("run", "--resume", "--out=night", "--json=run.json", cwd=tmp_path).returncode == 1
    )
    assert summary(tmp_path)["cases"] == 1000
    assert [finding["id"] for finding in summary(tmp_path)["findings"]] == [case_file.stem]
    assert case_file.exists()


def test_the_next_run_says_what_is_still_there_and_what_is_fixed(tmp_path):
    kernel = shutil.copy(EXAMPLE, tmp_path / "mine.py")
    assert "NEW softmax" in run_cli("run", kernel, "--examples=300", *QUICK, cwd=tmp_path).stdout
    again = run_cli("run", kernel, "-v", "--examples=1", *QUICK, cwd=tmp_path)
    assert again.returncode == 1
    assert "STILL THERE softmax" in again.stdout
    assert "blocked_softmax now: numpy" in again.stdout
    kernel.write_text(kernel.read_text().replace("BLOCK = 128", "BLOCK = None"))
    mended = run_cli("run", kernel, "--examples=20", *QUICK, cwd=tmp_path)
    assert mended.returncode == 0
    assert "FIXED softmax" in mended.stdout
    assert "FIXED" not in run_cli("run", kernel, "--examples=1", *QUICK, cwd=tmp_path).stdout
    assert not list(tmp_path.glob("night/findings/*"))


def test_two_runs_share_a_folder(tmp_path):
    runs = [start(EXAMPLE, "--examples=400", *QUICK, cwd=tmp_path) for _ in range(2)]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [1, 1]
    store = Store(tmp_path / "night")
    assert [store.load(run.id).cases for run in store.runs()] == [400, 400]


def test_a_full_disk_ends_the_run_with_its_cause_and_loses_nothing(tmp_path):
    run_cli("run", EXAMPLE, "--examples=1", *QUICK, cwd=tmp_path)

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    options = ["--resume", "--examples=300", "--out=night"]
    full = run_cli("run", *options, cwd=tmp_path, preexec_fn=no_room)
    assert full.returncode != 0
    assert "cannot" in full.stderr
    assert "Traceback" not in full.stderr
    run_cli("run", *options, "--json=run.json", cwd=tmp_path)
    assert summary(tmp_path)["findings"][0]["elements"] == 129


def test_a_newer_campaign_is_refused(tmp_path):
    with sqlite3.connect(tmp_path / "campaign.db") as database:
        database.execute("PRAGMA user_version = 99")
    assert "version 99" in run_cli("report", ".", cwd=tmp_path).stderr


def test_old_runs_are_forgotten(tmp_path):
    for _ in range(15):
        store = Store(tmp_path)
        store.begin({}, Results())
        store.close()
    assert len(Store(tmp_path).runs()) == 10


def test_junit_and_markdown(tmp_path):
    flags = ["--examples=200", "--seed=0", "--junit=j.xml", "--markdown=s.md"]
    run_cli(
        "run",
        EXAMPLE,
        "--property=parity",
        "--property=purity",
        "--property=errors",
        *flags,
        cwd=tmp_path,
    )
    suites = ElementTree.parse(tmp_path / "j.xml").getroot()
    assert [suites[0].get(name) for name in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert set(suites.attrib) == {"name", "time", "tests", "failures", "errors"}  # Jenkins's schema
    assert "129 of 129" in suites.find(".//failure").text
    assert (tmp_path / "s.md").read_text().startswith("## opfuzz: 1 new")


def test_time_goes_to_what_is_new_and_not_to_what_keeps_failing():
    cells = {name: Cell(name, "torch", "parity") for name in ("quiet", "fresh", "failing")}
    results = Results(cells={cell: CellResult(cell) for cell in cells.values()})
    planner = Planner([Candidate(c, "not-run") for c in cells.values()], Settings(), results, None)
    rng, slices = random.Random(0), Counter()
    for _ in range(200):
        work = planner.next_slice(0, None)
        result = SliceResult(cell=work.cell, cases=10, classes=1)
        if work.cell.op == "fresh":
            result.classes = sum({1 << rng.randrange(1024) for _ in range(5)})
        if work.cell.op == "failing":
            result.repeats = {"cause": {"float32": 9}}
        results.absorb(result)
        planner.finish(work, result, 1.0)
        slices[work.cell.op] += 1
    assert slices["fresh"] > 3 * slices["quiet"] > 15 * slices["failing"] > 0


def test_a_run_of_slow_cells_alone_looks_at_each():
    cells = [Cell(f"op{n}", "tf-xla", "parity") for n in range(60)]
    results = Results(cells={cell: CellResult(cell) for cell in cells})
    planner = Planner(
        [Candidate(c, "not-run", slow=True) for c in cells], Settings(), results, None
    )
    seen = []
    for _ in range(120):
        work = planner.next_slice(0, None)
        results.absorb(result := SliceResult(cell=work.cell, cases=10))
        planner.finish(work, result, 1.0)
        seen.append(work.cell)
    assert set(seen[:60]) == set(seen[60:]) == set(cells)


def test_slow_cells_wait_their_turn_and_none_is_left_out():
    cells = [Cell(f"op{n}", "target", "parity") for n in range(200)]
    unseen = {cell: Candidate(cell, "not-run", slow=n % 2 == 0) for n, cell in enumerate(cells)}
    looks = FirstLooks(list(unseen.values()), (), seed=0, brief=False)
    seconds = Counter()
    while cell := looks.take(0, lambda cell: True):
        looks.charge(unseen[cell], cost := 10 if unseen[cell].slow else 1)
        seconds[unseen[cell].slow] += cost
    assert seconds == {False: 100, True: 50}
    rest = list(iter(lambda: looks.take(0, lambda cell: True, idle=True), None))
    assert len(rest) == 95 and not looks.waiting


def test_a_report_can_be_written_while_the_run_is_going(tmp_path):
    with start(EXAMPLE, "--time=10m", *QUICK, cwd=tmp_path) as run:
        wait_for_finding(run)
        done = run_cli("report", "night", cwd=tmp_path)
        run.terminate()
    assert done.returncode == 0
    page = (tmp_path / "night/report.html").read_text()
    assert "still running" in page
    assert "129 of 129" in page


def test_a_campaign_of_format_version_1_opens_whole(tmp_path):
    """The dump is what the first release wrote in two runs. It is never regenerated."""
    kernel = shutil.copy(EXAMPLE, tmp_path / "mine.py")
    (tmp_path / "night").mkdir()
    dump = (ROOT / "tests/fixtures/campaign-v1.sql").read_text()
    with contextlib.closing(sqlite3.connect(tmp_path / "night/campaign.db")) as database:
        database.executescript(dump.replace("<project>", str(tmp_path)))
    assert run_cli("report", "night", cwd=tmp_path).returncode == 0
    assert "129 of 129" in (tmp_path / "night/report.html").read_text()
    run_cli("run", "--resume", "--out=night", "--json=run.json", cwd=tmp_path)
    (finding,) = summary(tmp_path)["findings"]
    assert (summary(tmp_path)["cases"], finding["age"]) == (200, "still there")
    assert run_cli("replay", finding["case"], "--kernels", kernel, cwd=tmp_path).returncode == 1

"""A real Dask scheduler and two workers on loopback."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial

import pytest

from opfuzz.campaign.store import FILE, Store
from support import ROOT, needs, run_cli, write

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(tmp_path):
    needs("distributed")
    home = tmp_path / "cluster"
    home.mkdir()
    with contextlib.ExitStack() as stack:

        def start(module, *arguments, **variables):
            local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
            command = [sys.executable, "-m", f"distributed.cli.{module}", *local, *arguments]
            process = subprocess.Popen(
                command, cwd=home, stderr=subprocess.DEVNULL, env=os.environ | variables
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start("dask_scheduler", "--port=0", "--scheduler-file=s.json")
        for _ in range(600):
            with contextlib.suppress(OSError, ValueError):
                address = json.loads((home / "s.json").read_text())["address"]
                break
            time.sleep(0.1)
        yield address, partial(start, "dask_worker", address, "--nthreads=1", "--no-nanny")


def wait_until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.1)


def test_a_campaign_outlives_a_worker_and_shares_no_files(cluster, tmp_path):
    address, start_worker = cluster
    workers = [start_worker(), start_worker()]
    project = tmp_path / "project"
    write(project / "sizes.py", "from plain_folder.inner import tiles\nBLOCK = tiles.BLOCK")
    write(project / "plain_folder/inner/tiles.py", "from ..widths import BLOCK")
    write(project / "plain_folder/widths.py", "BLOCK = 128")
    source = (ROOT / "examples/blocked_softmax.py").read_text()
    write(project / "mine.py", source.replace("BLOCK = 128", "from sizes import BLOCK"))
    flags = ["--scheduler", address, "--examples=1500", "--seed=0", "--json=run.json"]
    properties = [f"--property={name}" for name in ("parity", "layout", "purity")]
    command = [sys.executable, "-m", "opfuzz", "run", "mine.py", *flags, *properties]
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) as run:
        assert any("--kernels mine.py" in line for line in iter(run.stdout.readline, ""))
        workers[0].kill()
        # From here on, a worker that read the coordinator's files would find none.
        for name in ("mine.py", "sizes.py", "plain_folder"):
            shutil.move(project / name, project / f"{name}.moved")
        run.communicate(timeout=300)
    result = json.loads((project / "run.json").read_text())
    assert (run.returncode, result["errors"]) == (1, [])
    assert [cell["cases"] for cell in result["cells"]] == [1500] * 3
    assert [finding["elements"] for finding in result["findings"]] == [129]

    refused = run_cli("run", "--target=jax:gpu", "--op=exp", "--scheduler", address, cwd=project)
    assert (refused.returncode, "GPU=1" in refused.stderr) == (2, True)


def test_device_cells_wait_for_a_gpu_worker_and_hold_up_no_others(cluster, tmp_path):
    import distributed

    address, start_worker = cluster
    start_worker()
    gpu_worker = start_worker("--resources=GPU=1")
    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
    out = tmp_path / "night"

    def cases():
        with contextlib.closing(Store(out)) as store:
            cells = [cell for run in store.runs() for cell in store.load(run.id).cells.values()]
        return {
            label: sum(cell.cases for cell in cells if cell.cell.target == label)
            for label in labels
        }

    # A NumPy kernel takes any device's name, so the routing is real though no GPU is.
    labels = host, device = "blocked_softmax", "blocked_softmax:cuda"
    command = [sys.executable, "-m", "opfuzz", "run", ROOT / "examples/blocked_softmax.py"]
    command += [f"--target={label}" for label in labels] + ["--seed=0", "--examples=500"]
    # As many device cells as there are slots, so that they could fill them all.
    command += ["--property=purity", "--property=determinism", "--scheduler", address, "--out", out]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as run:
        try:
            wait_until((out / FILE).exists)
            gpu_worker.kill()
            wait_until(lambda: cases()[host] == 1000)
            assert cases()[device] < 1000
            start_worker("--resources=GPU=1")
            assert run.wait(120) == 0
        finally:
            run.kill()
    assert cases() == {host: 1000, device: 1000}


def test_a_file_that_needs_the_gpu_to_be_imported_goes_to_the_workers_that_have_one(
    cluster, tmp_path
):
    import distributed

    address, start_worker = cluster
    needs_gpu = "import os\nassert os.environ.get('HAS_GPU'), 'no GPU'\n"
    path = write(tmp_path / "k.py", needs_gpu + (ROOT / "examples/blocked_softmax.py").read_text())
    flags = ["--scheduler", address, "--examples=1", "--seed=0"]
    start_worker()
    refused = run_cli("run", path, *flags, cwd=tmp_path)
    assert (refused.returncode, "no GPU" in refused.stderr, "GPU=1" in refused.stderr) == (2, 1, 1)
    start_worker("--resources=GPU=1", HAS_GPU="1")
    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
    done = run_cli("run", path, *flags, cwd=tmp_path)
    assert done.returncode in (0, 1) and not done.stderr

import math
import os
from collections import Counter

import hypothesis
import pytest


def pytest_configure(config):
    # Hypothesis parses every module of an editable install once for each folder that it runs in.
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(config.rootpath / ".hypothesis"))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    config.option.loadscopereorder = False  # xdist's own order leaves long files for the end
    if not config.getoption("hypothesis_profile"):
        hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None)
        hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """Under xdist the short files go last, so that all processes end together."""
    if hasattr(config, "workerinput"):
        sizes = Counter(item.path for item in items)
        slow = {item.path for item in items if item.get_closest_marker("slow")}
        items.sort(key=lambda item: (item.path not in slow, -sizes[item.path]))


@pytest.fixture(scope="session")
def searching_process():
    """This process does a job's work. Its imports come late, after the variables above."""
    from opfuzz.campaign.job_process import tune_for_search
    from opfuzz.worker import pool

    tune_for_search()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "_WEIGH_SECONDS", math.inf)  # once after each file is enough
        yield pool.shared_pool()


@pytest.fixture(scope="module", autouse=True)
def templates_outlive_files(searching_process):
    """A file's kernels end with it, which leaves the memory to the imported frameworks."""
    import psutil

    from opfuzz.core.settings import Settings

    yield
    for worker in searching_process._workers.values():
        if worker.target.source:
            worker.stop()
    processes = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    megabytes = psutil.virtual_memory().total // 2**20
    searching_process.begin(Settings(idle_memory=megabytes // 3 // processes))
    searching_process._trim()

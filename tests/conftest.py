import os

import hypothesis


def pytest_configure(config):
    # Hypothesis parses every module of an editable install once for each folder that it runs in.
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(config.rootpath / ".hypothesis"))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if not config.getoption("hypothesis_profile"):
        hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None)
        hypothesis.settings.load_profile("seeded")

import hypothesis


def pytest_configure(config):
    if not config.getoption("hypothesis_profile"):
        hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None)
        hypothesis.settings.load_profile("seeded")

import os

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(SOT_MIN_GRAPH_SIZE="0", SOT_STRICT_MODE="1", SOT_VERIFY="1", SOT_NUM_THREADS="2")

import sot

settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=1000, derandomize=False)
settings.load_profile("quick")
pytest.register_assert_rewrite("harness")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the leak checks at their full length")


@pytest.fixture(autouse=True, scope="session")
def empty_disk_cache(tmp_path_factory):
    """So that each run of the suite compiles every distinct graph."""
    os.environ["SOT_CACHE_DIR"] = str(tmp_path_factory.mktemp("disk_cache"))


@pytest.fixture(autouse=True)
def fresh_compiler():
    sot.reset()
    before = sot.stats().internal_errors
    yield
    assert sot.stats().internal_errors == before

import pytest

from sot.passes import rules


@pytest.fixture(autouse=True)
def no_registered_passes():
    yield
    rules.REGISTERED.clear()

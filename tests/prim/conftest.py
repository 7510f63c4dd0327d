import pytest

from sot.ops import switches


@pytest.fixture(autouse=True)
def restored_switches():
    before, registered = switches.current(), dict(switches.REGISTERED)
    yield
    switches.update(lambda _: before)
    switches.REGISTERED.clear()
    switches.REGISTERED.update(registered)

import pytest
from differences import check
from flow_programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_derivatives_match_differences(name):
    function, args = PROGRAMS[name]
    check(function, *args)

import pytest
from differences import check_first_order, check_second_order
from flow_programs import PROGRAMS

# Between them they have each kind of tape.
TWICE = (
    "writes_through_views", "swaps_buffers", "one_element_at_a_time", "triangular_loops", "newton", "keeps_the_best",
    "breaks_and_continues", "shrinks_an_array", "scatters_in_a_loop", "masks_in_a_loop", "carries_a_view",
)  # fmt: skip


@pytest.mark.parametrize("name", PROGRAMS)
def test_first_derivatives(name):
    function, args = PROGRAMS[name]
    check_first_order(function, *args, backends=["llvm"])


@pytest.mark.parametrize("name", TWICE)
def test_second_derivatives(name):
    function, args = PROGRAMS[name]
    check_second_order(function, *args, backends=["llvm" if name == "newton" else "numpy"])

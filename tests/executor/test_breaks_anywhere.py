"""Forces a graph break at one instruction after another, so that every kind of symbolic value gets rebuilt."""

import itertools
import os

import pytest
import test_containers
import test_effects
import test_functions
import test_generators
import test_objects
from harness import check

from sot.executor.executor import Executor
from sot.utils.errors import unsupported
from sot.utils.settings import ENV_MIN_GRAPH_SIZE

STRIDE = int(os.environ.get("TEST_BREAK_STRIDE", "0"))  # By default, a few places in each program.
MODULES = (test_containers, test_effects, test_functions, test_generators, test_objects)
PROGRAMS = pytest.mark.parametrize(
    ("function", "args", "options"), [each for module in MODULES for each in module.case.entries]
)


@PROGRAMS
def test_small_graphs_are_left_to_cpython(function, args, options):
    with ENV_MIN_GRAPH_SIZE.guard(ENV_MIN_GRAPH_SIZE.default):
        check(function, *args, **options | {"breaks": None, "backends": ("numpy",)})


@PROGRAMS
def test_break_anywhere(function, args, options, monkeypatch):
    run_instruction = Executor._run_instruction
    places, chosen = {}, None

    def run_or_break(ex):
        place = ex.flow.code, ex.path.position
        places[place] = None
        if place == chosen:
            raise unsupported("a forced break")
        return run_instruction(ex)

    monkeypatch.setattr(Executor, "_run_instruction", run_or_break)
    options = options | {"breaks": None, "backends": ("numpy",)}
    check(function, *args, **options)
    stride = STRIDE or len(places) // 2 + 1
    for chosen in itertools.islice(list(places), stride // 2, None, stride):  # noqa: B007
        check(function, *args, **options)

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

STRIDE = int(os.environ.get("SOT_TEST_BREAK_STRIDE", "0"))  # By default, a few places in each program.
MODULES = (test_containers, test_effects, test_functions, test_generators, test_objects)


@pytest.mark.parametrize(("function", "args", "options"), [each for module in MODULES for each in module.case.entries])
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
    stride = STRIDE or len(places) // 3 + 1
    for chosen in itertools.islice(list(places), stride // 2, None, stride):  # noqa: B007
        check(function, *args, **options)

"""Random functions agree with CPython. TEST_SEEDS=1000:2000 tries others."""

import os

import pytest
from harness import check_calls
from program_generator import load, write_calls, write_program

SEEDS = range(*map(int, os.environ.get("TEST_SEEDS", "0:24").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed):
    source = write_program(seed)
    print(source)
    check_calls(load(source), write_calls(seed), breaks=None, native=False)

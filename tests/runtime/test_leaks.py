"""Nothing grows with use. `pytest --long` runs these with a million calls and a thousand compilations."""

import contextlib
import gc
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import counting, ramp

import sot


class Counter:
    calls = 0


def returns(x, counter, index):
    y = x[1:] * 2.0
    counter.calls += 1
    return x, y[::2], [x[index], 1.5], np.sort(y)


def exits(x, counter, index):
    y = x[1:] * 2.0
    with contextlib.suppress(IndexError):
        y[0] = pick(x, index + 99)
    return y, id(counter)


def pick(x, index):
    return x[index] + 1.0


def resident_bytes():
    statm = Path("/proc/self/statm")
    return int(statm.read_text().split()[1]) * 4096 if statm.exists() else 0


def growth_over(count, step, watched):
    """In references to the watched objects, Python's blocks and resident bytes, after as many steps to warm up."""
    readings = []
    for steps in (min(count, 5_000), count):
        for _ in range(steps):
            step()
        while gc.collect():
            pass
        readings.append((sum(map(sys.getrefcount, watched)), sys.getallocatedblocks(), resident_bytes()))
    growth = [after - before for before, after in zip(*readings, strict=True)]
    print(f"{count:,} steps: {growth[0]} references, {growth[1]} blocks, {growth[2]:,} bytes")
    return growth


@pytest.mark.parametrize("function", [returns, exits])
def test_calls_and_side_exits(function, request):
    count = 1_000_000 if request.config.option.long else 20_000
    translated, arguments = sot.symbolic_translate(function), (ramp(9), Counter(), np.int64(1))
    watched = (*arguments, function, function.__code__, arguments[0].dtype, Counter)
    with counting() as counted:
        references, blocks, resident = growth_over(count, lambda: translated(*arguments), watched)
    assert counted.native_runs >= count
    assert references == 0 and blocks < 100 and resident < 1 << 20


def test_compiling_and_discarding(request):
    count = 1_000 if request.config.option.long else 8
    arguments = ramp(9), Counter(), np.int64(1)

    def cycle():
        sot.symbolic_translate(returns)(*arguments)
        sot.reset()

    with counting() as counted, sot.utils.disk_cache_guard(False):
        references, blocks, resident = growth_over(count, cycle, (*arguments, returns, returns.__code__, Counter))
    assert counted.translations == counted.native_runs == 2 * count
    assert references == 0 and blocks < 500 and resident < 4 << 20

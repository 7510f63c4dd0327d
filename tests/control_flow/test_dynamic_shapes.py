"""Sizes and ints turn symbolic at their second value, and the settings that change that."""

import random

import numpy as np
import pytest
from harness import check_calls, ramp

import sot
from sot import utils


def elementwise(a, x):
    return a * x + 1


def looping(a, x):
    total = 0.0
    for i in range(len(a)):
        if a[i] > x:
            total += a[i]
    return total


def sliced(a, x):
    out = np.zeros(len(a))
    out[1:] = (a[1:] - a[:-1]) * x
    return out, a[: len(a) // 2].sum()


def two_arrays(a, x):
    return np.where(a > x, a, a[::-1]) + np.arange(a.size)


def stencil(a, x):
    return (a[2:] * x + a[:-2]).sum(), a[4:] - a[2:-2] + a[:-4]


def smoothed_in_place(a, x):
    for _ in range(3):
        a[1:-1] = (a[2:] + a[:-2]) * x


ORDERS = {
    "rising": range(200),
    "falling": range(199, -1, -1),
    "shuffled": random.Random(0).sample(range(200), 200),
    "one first": [1, 0, *range(2, 200)],
    "small ones between": [5, 0, 1, *range(6, 200), 2, 3, 4],
    "two long ones first": [50, 60, *range(198)],
    "an empty one second": [50, 0, *range(198, 0, -1)],
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("function", [elementwise, looping, sliced, two_arrays, stencil, smoothed_in_place])
def test_200_lengths_cause_at_most_3_translations(function, order):
    calls = [(ramp(size), size / 8 - 3) for size in ORDERS[order]]
    assert check_calls(function, calls, backends=["llvm"]).translations <= 3


def binned(a, x):
    return np.histogram(a[2:] * x, 4, (-9, 9))[0], np.ones((2, len(a))) @ np.outer(a, np.ones(20))


def chunked(a, x):
    total = 0.0
    for start in range(2, len(a), 16):
        total += a[start : start + 16].sum() * x
    return total


@pytest.mark.parametrize("order", ["falling", "shuffled", "two long ones first"])
@pytest.mark.parametrize("function", [binned, chunked])
def test_short_lengths_share_a_translation_that_assumes_nothing(function, order):
    calls = [(ramp(size), 0.5) for size in ORDERS[order]]
    assert check_calls(function, calls, backends=["llvm"], native=False).translations <= 3


def test_lengths_too_short_for_the_slices_share_one_more_translation():
    assert check_calls(stencil, [(ramp(size), 2.0) for size in (9, 8, 4, 30)]).translations == 2
    assert check_calls(stencil, [(ramp(size), 2.0) for size in (9, 8, 3, 1, 30, 0, 2)]).translations == 3


def test_floats_never_cause_a_translation():
    values = [0.0, 1.0, -0.0, 2.5, float("inf"), float("nan")]
    assert check_calls(looping, [(ramp(5), x) for x in values]).translations == 1


def test_an_int_turns_symbolic_at_its_second_value():
    def count(a, n):
        for i in range(n):
            a[i % 5] += n

    assert check_calls(count, [(ramp(5), n) for n in (3, 3, 8, 0, 1, -4, 100)]).translations == 2


def test_each_axis_turns_symbolic():
    calls = [(ramp(*shape), 2.0) for shape in [(2, 3), (4, 3), (5, 3), (5, 6), (7, 2), (3, 3), (9, 8)]]
    assert check_calls(elementwise, calls).translations == 3


def test_a_symbolic_size_of_one_still_broadcasts():
    calls = [(ramp(left), ramp(right)) for left, right in [(3, 3), (4, 4), (1, 5), (5, 1), (1, 1), (2, 3), (6, 6)]]
    check_calls(elementwise, calls, native=False)


def test_dynamic_shapes_can_be_turned_off(monkeypatch):
    calls = [(ramp(size), 1.0) for size in (2, 3, 4, 5, 3)]
    with utils.allow_dynamic_shape_guard(False):
        assert check_calls(looping, calls).translations == 4
    monkeypatch.setenv("SOT_ALLOW_DYNAMIC_SHAPE", "0")
    assert check_calls(looping, calls).translations == 4


@pytest.mark.parametrize(("numbers", "translations"), [("no", 2), ("0", 3), ("01", 4)])
def test_specialized_dim_numbers(numbers, translations):
    with utils.specialized_dim_numbers_guard(numbers):
        assert check_calls(looping, [(ramp(size), 1.0) for size in (5, 6, 0, 1, 7)]).translations == translations


def test_without_control_flow_a_data_dependent_branch_breaks(monkeypatch):
    def choose(a):
        b = a * 2
        return b + 1 if b[0] > 0 else b - 1

    calls = [(ramp(4),), (-ramp(4),)]
    with utils.with_control_flow_guard(False):
        check_calls(choose, calls, breaks=1)
        check_calls(looping, [(ramp(size), 1.0) for size in (3, 100)], breaks=None)
        with pytest.raises(sot.BreakGraphError, match="SOT_WITH_CONTROL_FLOW"):
            sot.to_static(choose)(ramp(4))
    check_calls(choose, calls)
    monkeypatch.setenv("SOT_WITH_CONTROL_FLOW", "0")
    check_calls(choose, calls, breaks=1)


def test_without_control_flow_a_branch_on_a_size_is_guarded():
    def choose(a):
        return a + 1 if len(a) > 4 else a - 1

    with utils.with_control_flow_guard(False):
        check_calls(choose, [(ramp(size),) for size in (3, 5, 4, 6, 2)])

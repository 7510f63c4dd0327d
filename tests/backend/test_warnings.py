"""Floating-point faults in fused, in-place, threaded and scalar code."""

import warnings

import numpy as np
import pytest
from harness import check, check_calls, counting, ramp

import sot

SIZES = [3, 37, 400_001]


def messages(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*args)
    return sorted({(str(each.message), each.filename, each.lineno) for each in caught})


def several_faults(x):
    ratio = 1.0 / x
    root = np.sqrt(x)
    return np.where(x > 0, root + ratio * 1e308 * 10, np.log(x))


def in_place(x):
    x /= x
    x *= 2.0


def discarded_arm(x):
    return np.where(x > 0, np.sqrt(x), 0.0).sum()


def unused(x):
    np.log(x)
    return x + 1


def sliced_away(x):
    return (1.0 / x)[2:] * 2


def sliced_away_later(x):
    return (-(1.0 / x))[2:] * 2


def differenced(x):
    flux = 1.0 / x
    return flux[1:] - flux[:-1]


def of_constants(x):
    return np.ones(x.shape) / 0.0, np.zeros(3) / np.zeros(3)


def overflowing_sum(x):
    return np.add.reduce(np.abs(x) * 1e307 + 9e307)


def scalars(x):
    total = 0.0
    for i in range(3):
        if x[i + 1 - 1] / x[1] > 1:
            pass
        total += np.float64(1.0) / 0.0
    return total


def integer_division(x):
    return x.astype(np.int32) // x.astype(np.int32)


FAULTY = [
    several_faults,
    in_place,
    discarded_arm,
    unused,
    sliced_away,
    sliced_away_later,
    differenced,
    of_constants,
    overflowing_sum,
    scalars,
    integer_division,
]


def data(size):
    x = ramp(size)
    x[1] = 0.0
    return x


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("function", FAULTY)
def test_warnings_name_the_op_and_its_line(function, size):
    expected = messages(function, data(size))
    translated = sot.symbolic_translate(function)
    with counting() as growth:
        assert expected and all(messages(translated, data(size)) == expected for _ in range(12))
    assert growth.native_runs >= 12


@pytest.mark.parametrize("mode", ["ignore", "raise"])
@pytest.mark.parametrize("function", FAULTY)
def test_errstate_is_obeyed(function, mode):
    with np.errstate(all=mode):
        check(function, data(37), ulps=16)


def stores_then_faults(x, out):
    out[0] = 1.0
    late = np.sqrt(x)
    out[1] = 2.0
    out[2:] = late[2:] / x[2:]


@pytest.mark.parametrize("function", [stores_then_faults, lambda x, out: in_place(x)])
def test_a_warning_that_is_an_error_comes_before_later_writes(function):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_calls(function, [(np.abs(data(37)) + 1, np.zeros(37)), (data(37), np.zeros(37))])


@pytest.mark.parametrize("size", SIZES)
def test_nan_and_infinity_in_the_input_do_not_warn(size):
    def quiet(x, out):
        out += np.where(x > 0, x * 2.0, np.maximum(x, 1.0)) + 1.0
        return min(x[0], x[1]) + 1.0, np.abs(x).sum(), x.max()

    x = ramp(size)
    x[0], x[2] = np.nan, np.inf
    assert float("inf") - float("inf") != 0  # Leaves the processor's invalid flag set.
    check(quiet, x, np.zeros(size))


def test_faults_of_numpys_own_loops():
    def function(huge, zeros):
        np.float_power(zeros, -1.0, out=zeros)
        return -np.ldexp(huge, 2), np.logaddexp(huge, -huge)

    check(function, np.full(3, 1e308), np.zeros(3), ulps=4)
    check(lambda huge: np.logaddexp(huge, -huge), np.full(3, 1e308), ulps=4)
    check(lambda huge: np.logaddexp(huge[0], -huge[0]), np.full(3, 1e308), ulps=4)


def test_underflow_is_reported_when_asked_for():
    def tiny(x):
        return (x * 1e-200 * 1e-200 + 1.0).sum(), x[0] * 1e-200 * 1e-200 + 1.0

    with np.errstate(under="warn"):
        assert messages(sot.symbolic_translate(tiny), ramp(37)) == messages(tiny, ramp(37)) != []
    check(tiny, ramp(37))


def test_a_loop_that_always_warns_stays_native():
    def wraps(x):
        state = x[0]
        for _ in range(100_000):
            state = state * np.uint32(1664525) + np.uint32(1013904223)
        return state

    assert check(wraps, np.ones(1, np.uint32), backends=["llvm"]).native_runs < 10

"""A library call that fails after its effect has begun is not made a second time."""

import random
import warnings

import numpy as np
import pytest
from harness import check


def multiplies_at(a):
    a += 1
    np.multiply.at(a, np.array([1, 0, 1]), 10.0)
    return a + 1


def writes_to_out(a):
    np.float_power(a, 2, out=a, where=a > 0)


def helper(a):
    np.add.at(a, np.array([1, 0, 0]), 1e308)


def handles_it(a):
    before = a.astype(np.complex128)
    try:
        helper(a)
    except (FloatingPointError, RuntimeWarning) as error:
        return before, str(error)
    return before + 1


def draws(a):
    return np.random.multivariate_normal(a[1:3], np.array([[1.0, 2.0], [2.0, 1.0]])) + 1


def shuffles_wrongly(a):
    a[0] = 1
    return np.random.choice(a, 9, replace=False)


@pytest.mark.parametrize("function", [multiplies_at, writes_to_out, handles_it, draws, shuffles_wrongly])
def test_its_effect_happens_once_and_its_error_is_raised_at_its_line(function):
    with np.errstate(all="raise"):
        check(function, np.array([1e308, 2, 3, 4]), breaks=None)
    with warnings.catch_warnings(action="error"):
        check(function, np.array([1e308, 2, 3, 4]), breaks=None)


def test_draws_of_the_standard_library_stay_in_the_graph():
    def function(x, upper):
        for i in range(len(x)):
            x[i] += random.random() * random.uniform(0.0, 2.0) + random.gauss(0.0, 1.0) + random.randrange(upper)

    check(function, np.zeros(20), 5)
    check(function, np.zeros(20), 0, breaks=None)

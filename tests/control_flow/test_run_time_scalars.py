"""Branches, arithmetic and failures that depend on run-time values.

PYTEST_DONT_REWRITE: the functions under test have asserts of their own.
"""

import math

import numpy as np
import pytest
from harness import check_calls, ramp
from one_graph import check_one_graph

VECTORS = [(ramp(size),) for size in (7, 9, 30)]


def test_short_circuit_protects_an_index():
    def skip(a):
        i = 0
        while i < len(a) and not (a[i] > 100 or a[i] < -100):
            i += 1
        return i == len(a) or a[i]

    check_one_graph(skip, *VECTORS, (ramp(9) * 10,))


def test_chained_comparison_stops_early():
    def rising(a):
        count = 0
        for i in range(len(a)):
            count += 0 < i < len(a) - 1 > a[i + 1] >= a[i - 1]
        return count

    check_one_graph(rising, *VECTORS)


def test_comparisons_with_nan():
    def classify(a):
        return 1 if a[0] < a[1] else 2 if not a[0] >= a[1] else 3, bool(a[0]), max(a[0], a[1]), min(a[0], a[1])

    check_one_graph(classify, *((np.array(pair),) for pair in [(1.0, 2), (np.nan, 2), (2, np.nan), (3.0, 2)]))


def test_truth_of_an_array():
    def test(a, n):
        return 1 if a[: n[0]] else 0

    check_calls(test, [(ramp(5), np.array([n])) for n in (1, 2, 0)])


def test_raise_in_mid_loop():
    def scale(a):
        for i in range(len(a)):
            if a[i] > 13:
                raise ValueError(f"element {i} is {a[i]}")
            a[i] *= 2

    check_one_graph(scale, *VECTORS)


def positive(value):
    assert value > -8, ("too small", value)
    return value


def test_assert_in_a_callee():
    def total_of(a):
        total = 0.0
        for value in a[1:]:
            total += positive(value)
        return total

    check_calls(total_of, VECTORS)


def test_exception_handled_inside_the_loop():
    def invert(a):
        misses = 0
        for i in range(len(a)):
            try:
                a[i] = 1 / float(a[i])
            except ZeroDivisionError:
                misses += 1
        return misses

    check_calls(invert, [(ramp(7),), (ramp(60),)])


def factorial(n):
    product = 1
    for i in range(1, n):
        product *= i
    return product


def fibonacci(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


def shifted(n):
    value = -1
    while n:
        value, n = value << 1, n - 1
    return -value, abs(value), value // -1


def powers(n):
    total = 0
    for i in range(n):
        total = (total + 3**i) % 1000003
    return total


@pytest.mark.parametrize("function", [factorial, fibonacci, shifted, powers])
def test_int_overflow_in_mid_loop(function):
    check_calls(function, [(10,), (21,), (63,), (64,), (120,), (12,)], breaks=None)


@pytest.mark.parametrize(
    "divide", [lambda x: 7 // x, lambda x: 7 % x, lambda x: 7 / x, lambda x: 7.0 // x, lambda x: divmod(7, x)[1]]
)
def test_zero_division_in_mid_loop(divide):
    def fill(a, pole):
        for i in range(len(a)):
            a[i] = divide(i - pole)

    check_one_graph(fill, (ramp(6), 9), (ramp(6), 3), (ramp(6), -2))


def test_index_error_in_mid_loop():
    def scatter(a, places):
        for i in places:
            a[i] += 1

    check_one_graph(scatter, *((ramp(4), np.array(places)) for places in [(0, -1, -4), (1, 4, 2), (3, -5, 0)]))


def test_scalar_functions():
    def mix(a):
        total = 0.0
        for i in range(len(a)):
            value = a[-1 - i].item()
            whole, rest = divmod(int(value), -3)
            total += math.sqrt(abs(value)) + round(value / 2) + math.floor(value / 3) + value % -2.5
            total += min(whole, rest, i) * max(value, 1) + math.isnan(value)
        return total

    check_one_graph(mix, *VECTORS)


def test_math_domain_error_in_mid_loop():
    def roots(a):
        for i in range(1, len(a)):
            a[i] = math.sqrt(a[i] + 3)

    check_one_graph(roots, (ramp(4),), (ramp(9),))

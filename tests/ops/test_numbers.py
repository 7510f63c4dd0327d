import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from programs import check_lines

from sot.ops.registry import FUNCTIONS

INTS = [3, 7, -7, 0, 1, -1, 2, 62, 64, 2**31, 2**53 + 1, 2**63 - 1, -(2**63), 2**64]
FLOATS = [1.5, -2.5, 0.5, 0.0, -0.0, 1.0, -1.0, 3.0, 710.0, 1e308, 5e-324, 2.0**63, math.inf, -math.inf, math.nan]
COMPLEXES = [1 + 2j, -0.5j, 0j, complex(-0.0, 1), 1e308 + 1e308j, complex(math.inf, 1), complex(1, math.nan)]
ARITHMETIC = ["a + b", "a - b", "a * b", "a / b", "a // b", "a % b", "a < b, a <= b, a > b, a >= b, a == b, a != b"]
BITWISE = ["a & b, a | b, a ^ b", "a >> b", "a << b % 70", "divmod(a, b)"]
MATH = sorted(each.__name__ for each in FUNCTIONS if getattr(each, "__module__", "") == "math")
BINARY_MATH = ("pow", "fmod", "hypot", "atan2", "copysign")


def check_values(line, *columns, ulps=0):
    """The first calls must be native; the extremes among the others may leave the step to CPython."""
    calls = list(itertools.product(*columns))
    check_lines([line], calls[0], ulps=ulps, breaks=None, backends=["llvm"])
    check_lines([line], *calls, ulps=ulps, native=False, breaks=None)


@pytest.mark.parametrize("line", ARITHMETIC + BITWISE)
def test_ints(line):
    check_values(line, INTS, INTS)


@pytest.mark.parametrize(
    "line",
    [
        "-a, +a, ~a, abs(a), not a, bool(a), float(a), int(a), complex(a), round(a), math.floor(a), operator.index(a)",
        "a // 4, a % 4, a // 3, a % 3, a // -3, a % -4, a >> 2, a >> 70, a & 255, a & -2, a | 1, 7 // (a | 1)",
        "a ** 0, a ** 2, a ** 3",
        "a ** -1",
        "a << 3, 2 ** (a % 70), (a + 1) - 1, a * a // 2",
        "(a % 5) ** (a % 4), a + 2**70, a < 2**70, a * 0.5, a == 2.0**53",
        "a.real, a.imag, np.int64(a % 100) * a",
    ],
)
def test_one_int(line):
    check_values(line, INTS)


@pytest.mark.parametrize("line", [*ARITHMETIC, "a ** b"])
def test_floats(line):
    check_values(line, FLOATS, [*FLOATS, 2, 0, 3, 2**53 + 1, True], ulps=4 * ("**" in line))


@pytest.mark.parametrize(
    "line",
    ["-a, +a, abs(a), not a, complex(a, a), a.real, a.imag", "int(a)", "round(a)", "round(a, 1)", "a ** 2", "a ** 0.5"],
)
def test_one_float(line):
    check_values(line, FLOATS, ulps=4 * ("**" in line))


@pytest.mark.parametrize("line", ["a + b, b - a", "a * b", "a / b", "b / a", "a == b", "abs(a), -a, a.imag", "a ** 2"])
def test_complex_numbers(line):
    check_values(line, COMPLEXES, [*COMPLEXES, 2.0, -0.0, 3, np.float64(2)], ulps=4)


def test_bools():
    line = "a & b, a | b, a ^ b, a + b, a - b, a * b, -a, +a, abs(a), a < b, a << b, a * 1.5, int(a), round(a), a.real"
    check_values(line, [True, False], [True, False, 3])


@pytest.mark.parametrize("name", MATH)
def test_math(name):
    if name in BINARY_MATH:
        check_values(f"math.{name}(a, b)", FLOATS, FLOATS, ulps=4)
    else:
        check_values(f"math.{name}(a)", [1.5 if name == "acosh" else 0.5, *FLOATS, 2, np.float32(0.3)], ulps=4)


def test_conversions_of_numpy_values():
    values = [np.float32(2.5), np.uint64(2**64 - 1), np.int8(-3), np.True_, np.array(1.5), np.ones(1), np.complex64(1j)]
    lines = [
        "float(a)",
        "int(a)",
        "complex(a)",
        "bool(a)",
        "a.item()",
        "round(a)",
        "operator.index(a)",
        "math.floor(a)",
    ]
    check_lines(lines, *[(value,) for value in values], alone=True, native=False, breaks=None)


def test_numbers_of_operands():
    check_lines(["pow(a, 2, 5)", "operator.neg(a, a)", "operator.add(a)"], (3,), (4,), native=False, breaks=None)


def test_constants_too_large_for_a_float():
    check_lines(["math.atan2(a, 10**400)", "a * 10**400", "complex(a, 10**400)", "np.float64(a) * 10**400"], (1.5,))


def _combinations(operands):
    binary = st.sampled_from(["+", "-", "*", "//", "%", "&", "|", "^", ">>", "<", "==", ">="])
    unary = st.sampled_from(["(-{})", "abs({})", "({} << 3)", "({} ** 2)", "(1 << {} % 66)", "(~+{})"])
    return st.builds("({} {} {})".format, operands, binary, operands) | st.builds(str.format, unary, operands)


leaves = st.sampled_from(["a", "b", "a", "b", "c[0].item()", "0", "1", "(-1)", "3", "8", "(-5)", "(2**62)"])
ints = st.sampled_from(INTS[:-1]) | st.integers(-9, 9)


@given(st.recursive(leaves, _combinations, max_leaves=7), st.lists(st.tuples(ints, ints, ints), min_size=5, max_size=8))
def test_int_expressions(line, values):
    calls = [(a, b, np.array([c])) for a, b, c in [(2, 3, 4), *values]]
    check_lines([line], *calls, native=False, breaks=None)

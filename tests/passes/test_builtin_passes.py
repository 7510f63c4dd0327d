import subprocess
import sys

import numpy as np
import pytest
from harness import check, check_calls, observe, ramp

import sot
from sot.ir.graph import nodes

X = np.abs(ramp(10, 10)) / 8 + 1
MATRIX = X + 30 * np.eye(10)
SPECIAL = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 1.7e308, -3.3, 3e-308])


def explained(function, *args):
    reports = []
    observe(lambda *own: reports.append(sot.explain(function, *own)), args, {})
    return reports[0]


def count(name, function, *args):
    return sum(str(node.op).startswith(name) for node in nodes(explained(function, *args).graphs[0].body))


@pytest.mark.parametrize(
    ("function", "x", "names"),
    [
        (lambda x: 1 * x - 0, X.astype(int), ["multiply_by_one", "subtract_zero"]),
        (lambda x: 1 * x / 1.0 - 0.0, SPECIAL, []),
        (lambda x: x / 4.0 + x / -8, SPECIAL, ["divide_by_power_of_two"] * 2),
        (lambda x: x / np.sqrt(16.0), X.astype(np.float32), ["divide_by_power_of_two"]),
        (lambda x: x / 2, X.astype(np.float32), ["divide_by_power_of_two"]),
        (lambda x: np.negative(-x), SPECIAL, ["double_negation"]),
        (lambda x: ~~x, X > 2, ["double_inversion"]),
        (lambda x: ((x + 0) | 0) << 0, ramp(5, dtype=np.int8), ["add_zero", "or_zero", "shift_by_zero"]),
        (lambda x: x.T.T, X, ["transpose_of_transpose"]),
        (lambda x: x.transpose(1, 2, 0).swapaxes(0, 1).T + 1, ramp(2, 3, 4), ["transpose_of_transpose"] * 2),
        (lambda x: (x[::2] * 1)[1:].T, X.astype(int), ["multiply_by_one"]),
        (lambda x: (x + 0.0, x - -0.0, x * 0.0, x / 3.0, 1 / x, x / 0.5), SPECIAL, []),
        (lambda x: (x * 1.0, x / 1, x / 4), ramp(5, dtype=np.int64), []),
        (lambda x: x * np.float64(1), X.astype(np.float32), []),
        (lambda x: x * 1, SPECIAL.astype(complex), []),
        (lambda x: x * 1, X > 2, []),
    ],
)
def test_algebra(function, x, names):
    check(function, x)
    assert [each.name for each in explained(function, x).rewrites] == names


def test_an_identity_still_makes_a_new_array():
    def function(x):
        before, same = x * 1, x * 1
        x += 1
        same[0] = 7
        return before + x, same

    check(function, X.astype(int))


@pytest.mark.parametrize(
    "function",
    [lambda x: x * 1, lambda x: x / 1, lambda x: x - 0, lambda x: -1 * x, lambda x: x + -0.0, lambda x: x[1] * 1],
)
def test_a_neutral_operand_quiets_a_signalling_nan(function):
    x = np.full(20, 0x7FF0_0000_0000_0001).view(float)
    check(function, x)
    with np.errstate(invalid="ignore"):
        assert sot.symbolic_translate(function)(x).tobytes() == function(x).tobytes()


def test_a_reciprocal_warns_as_a_division():
    with np.errstate(under="warn"), pytest.warns(RuntimeWarning, match="underflow encountered in divide"):
        sot.symbolic_translate(lambda x: x / 4)(SPECIAL)


def test_constants_are_folded_unless_they_warn():
    def function(x):
        return x * (1 / np.sqrt(2.0)) + np.exp(np.float32(1)), x[0, 0] + np.log(0.0), np.int8(100) + np.int8(100)

    check(function, X, ulps=4)
    assert [count(name, function, X) for name in ("sqrt", "exp", "log")] == [0, 0, 1]


def written_between(x):
    first = x.sum()
    x[0, 0] = 5
    return first, x.sum()


def written_through_alias(x, y):
    first = x.sum()
    y[0] = 5
    return first, x.sum()


def one_is_written(x):
    first, second = np.exp(x), np.exp(x)
    first[0] = 0
    return first + second


def written_in_loop(x):
    total = x.sum()
    for i in range(5):
        total += x.sum()
        x[i] = 0
    return total


def in_branches(x):
    first = x.sum() if x[0, 0] > 9 else 0.5
    return first + x.sum()


def both_reach_a_break(x):
    first, second = np.exp(x), np.exp(x)
    print(first is second, end="")
    first += 1
    return second


def muted_first(x):
    with np.errstate(all="ignore"):
        quiet = np.log(x - 2)
    return quiet + np.log(x - 2)


@pytest.mark.parametrize(
    ("function", "name", "left"),
    [
        (lambda x: np.exp(-x) / (1 + np.exp(-x)), "exp", 1),
        (lambda x: np.exp(x * 2).sum() + np.exp(x * 2).max(), "multiply", 1),
        (lambda x: (x + 1) * (x + 1), "add", 1),
        (lambda x: (x - x.mean()) / x.std(), "reduce", 2),
        (lambda x: x.T @ x + (x.T @ x).T, "matrixproduct", 1),
        (lambda x: np.linalg.inv(x) @ x[0] + np.linalg.inv(x) @ x[1], "inv", 1),
        (lambda x: np.sort(x) - np.median(x) * np.sort(x) / np.median(x), "call", 2),
        (lambda x: ((x + 1).sum(), (x + 1).max()), "add", 2),
        (lambda x: (np.exp(x), np.exp(x)), "exp", 2),
        (lambda x: (np.sort(x), np.sort(x)[0]), "call", 2),
        (lambda x: np.sort(x, 0) + np.sort(x, 1), "call", 2),
        (lambda x: np.shares_memory(np.exp(x), np.exp(x)), "exp", 2),
        (lambda x: x + np.random.rand(10) - np.random.rand(10), "draw", 2),
        (lambda x: np.copysign(np.exp(x), 0.0) + np.copysign(np.exp(x), -0.0), "copysign", 2),
        (written_between, "reduce", 2),
        (one_is_written, "exp", 2),
        (written_in_loop, "reduce", 2),
        (in_branches, "reduce", 2),
        (both_reach_a_break, "exp", 2),
        (muted_first, "log", 2),
    ],
)
def test_common_subexpressions(function, name, left):
    check(function, MATRIX, ulps=64, breaks=None)
    assert count(name, function, MATRIX) == left


def test_arguments_that_overlap_later_get_their_own_code():
    check_calls(written_through_alias, [(X, X[0].copy()), (X, X[0])], ulps=64)
    assert count("reduce", written_through_alias, X, X[0].copy()) == 1


def overwritten(x, y):
    x[0, 0] = 1
    x[1] = 2
    x[0, 0] = y[0, 0]
    x[1, :] = y[1] * 2


def tiled(x, y):
    out = np.zeros_like(x)
    out[0], out[-1] = 1, 2
    out[1:-1] = y[2:] - y[:-2]
    return out


def partly_tiled(x, y):
    out = np.zeros_like(x)
    out[0] = 1
    out[1:-1] = y[2:] - y[:-2]
    return out


def read_between(x, y):
    x[:] = 1
    y[0] = x[0] + 1
    x[:] = x[::-1] * 3


def may_raise_between(x, y):
    x[:] = 1
    x[:] = y[int(y[0, 0])]


def never_read(x, y):
    scratch = np.empty(3)
    scratch[0] = x[0, 0]
    return x + y


@pytest.mark.parametrize(
    ("function", "name", "left"),
    [
        (overwritten, ("store", "assign"), 2),
        (tiled, "zeros", 0),
        (partly_tiled, "zeros", 1),
        (read_between, "assign", 3),
        (may_raise_between, "assign", 2),
        (never_read, ("store", "empty"), 0),
    ],
)
def test_dead_stores(function, name, left):
    check_calls(function, [(X, X + 1), (X, X + 50), (X, X), (X[:5], X[5:]), (X[:7], X[3:])])
    assert count(name, function, X, X + 1) == left


def test_a_store_before_a_fault_that_raises_is_kept():
    def function(x, y):
        x[:] = 1
        x[:] = 1 / y

    with np.errstate(all="raise"):
        check(function, X, X * 0)


def test_a_plain_function_imports_no_rule():
    program = "import sys, numpy, sot; sot.symbolic_translate(lambda x: x * 3 + x)(numpy.ones(9)); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "sot.passes.algebra" in modules and "sot.passes.patterns" not in modules

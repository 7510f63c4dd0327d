"""inv, solve, det and cholesky: inline when tiny, otherwise through NumPy's loops."""

import numpy as np
import pytest
from harness import check, check_calls, ramp

import sot
from sot.ir.graph import nodes


def all_four(a, b):
    symmetric = a @ np.conj(np.swapaxes(a, -1, -2))
    return np.linalg.inv(a), np.linalg.solve(a, b), np.linalg.det(a), np.linalg.cholesky(symmetric)


def matrices(shape, dtype):
    rng = np.random.default_rng(shape[-1])
    shuffled = rng.permutation(np.eye(shape[-1])) * 4 * shape[-1] + rng.uniform(-2, 2, shape)  # So that rows swap.
    return (shuffled + 1j * rng.random(shape) if np.dtype(dtype).kind == "c" else shuffled).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.complex128])
@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (3, 3), (6, 6), (20, 20), (5, 3, 3), (2, 9, 9)])
def test_results_agree(shape, dtype):
    a = matrices(shape, dtype)
    right = a[..., :2] if len(shape) == 3 else a[0]
    check(all_four, np.swapaxes(a, -1, -2), right, ulps=64)
    (graph,) = sot.explain(all_four, a, right).graphs
    assert not any(str(node.op).startswith("call") for node in nodes(graph.body))


def test_sizes_that_vary():
    check_calls(all_four, [(matrices((n, n), float), np.ones(n)) for n in (3, 4, 8, 1)], ulps=64)


HARD = [
    np.zeros((3, 3)),
    np.arange(9.0).reshape(3, 3),
    np.arange(1.0, 10.0).reshape(3, 3),
    np.diag([1.0, 1e-12, 1e12]),
    np.eye(3) * 1e200,
    -np.eye(3),
    np.array([[1, 0, 0], [0, np.nan, 0], [0, 0, 1]]),
    np.array([[1, np.inf, 0], [0, 1, 0], [0, 0, 1]]),
]


@pytest.mark.parametrize("name", ["inv", "det", "cholesky", "solve"])
def test_hard_cases_get_numpys_own_result_or_error(name):
    function = getattr(np.linalg, name)

    def use(a, log):
        log[0] += 1
        return function(a, log) if name == "solve" else function(a)

    check_calls(use, [(each, np.ones(3)) for each in HARD], ulps=4)


@pytest.mark.parametrize("stack", [(3, 20, 30), (3, 4, 1, 30), (0, 2, 30)])
@pytest.mark.parametrize("other", [(30, 40), (30,)])
def test_stack_times_one_operand(stack, other):
    check(lambda a, b: (a @ b, np.dot(a, b)), ramp(*stack), ramp(*other), ulps=64)

"""Composites among writes, loops, errors and threads."""

import numpy as np
import pytest
from composite_forms import REGROUPED, ops_of
from harness import check, check_calls, ramp


def test_a_periodic_stencil_updates_its_own_source():
    def function(u, shifts):
        for shift in shifts:
            u += 0.25 * (np.roll(u, shift, 0) + np.roll(u, -shift, 1) - 2 * u)
            u[:] = np.roll(u, (1, shift), (0, 1))

    shifts = np.array([1, -1, 0, 40, -(2**63) + 1])
    check_calls(function, [(ramp(*shape), shifts) for shape in [(5, 37), (9, 8), (300, 400)]])
    assert "call" not in ops_of(function, ramp(5, 37), shifts)


def test_results_are_read_before_their_operands_are_written():
    def function(a, b):
        parts = np.roll(a, 1), np.pad(a, 2, "reflect"), np.tile(a, 2), np.diff(a), np.triu(b), np.nan_to_num(a)
        a[:] = np.cumsum(a)[::-1]
        a[:] = np.concatenate([a[3:], a[:3]])
        a[:] = np.pad(a, 1, "wrap")[2:]
        b[...] = np.diag(b[0]) + np.trace(b)
        return [part + 1 for part in parts]

    check_calls(function, [(ramp(size), ramp(size, size)) for size in (9, 37, 20)])


def test_an_array_grows_in_a_loop():
    def function(rows):
        history, totals = rows[:1].copy(), np.zeros(0)
        for row in rows:
            history = np.vstack([history, row - history[-1]])
            totals = np.append(totals, history[-1].argmax())
        return history, totals

    check_calls(function, [(ramp(30, 4),), (ramp(50, 5),)])
    assert "call" not in ops_of(function, ramp(30, 4))


def test_parts_whose_sizes_depend_on_the_data():
    def function(a):
        low, high = a[a < 0], a[a > 9]
        return np.concatenate([low, high]), np.roll(high, 3), np.diff(high), np.cumsum(low), high.argmin()

    check_calls(function, [(ramp(40),), (ramp(40) / 4,), (abs(ramp(40)),), (ramp(4),)])


@pytest.mark.parametrize("shape", [(400_000,), (4000, 100)])
def test_scans_keep_their_order_when_threads_could_share_them(shape):
    check(lambda a: (np.cumsum(a / 7, axis=-1), np.cumprod(1 + a * 1e-7)), ramp(*shape))


@pytest.mark.parametrize("policy", ["warn", "raise", "ignore"])
@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.cumsum(a),
        lambda a: np.cumprod(a),
        lambda a: np.diff(a),
        lambda a: np.round(a, 2),
        lambda a: np.isclose(a, a[::-1]),
        lambda a: np.vdot(a, a),
        lambda a: np.inner(a, a),
        lambda a: np.einsum("i,i", a, a),
        lambda a: np.concatenate([a * 2, a], dtype=np.float32),
        lambda a: np.roll(np.log(a), 1)[1:],
        lambda a: np.triu(np.log(np.stack([a[::-1], a])), 3),
        lambda a: np.linspace(a[0], a[-1], 5),
    ],
)
def test_faults_are_reported_as_in_numpy(function, policy):
    with np.errstate(all=policy):
        check(function, np.array([1e308, 1e308, np.inf, np.inf, 1, -1e308]), native=False)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda a, b: np.vstack([a, b]), (ramp(3), ramp(3)), (ramp(3), ramp(4))),
        (lambda a: np.append(a, 0.1), (ramp(3),), (ramp(3, dtype=np.float32),)),
        (lambda a: a.argmax(), (ramp(3),), (ramp(0),)),
        (lambda a, w: np.average(a, weights=w), (ramp(2), np.ones(2)), (ramp(2), np.array([1.0, -1.0]))),
        (lambda a, n: np.repeat(a, n), (ramp(3), 2), (ramp(3), -1)),
        (lambda a, n: np.pad(a, n), (ramp(3), 2), (ramp(3), -1)),
        (lambda x, n: np.linspace(0, x, n), (1.0, 4), (1.0, -1)),
        (lambda x, n: np.linspace(0, x, n), (1.0, 40), (5e-324, 40)),
        (lambda a, x: np.allclose(a, a, atol=x), (ramp(3), 0.1), (ramp(3), np.inf)),
    ],
)
def test_a_call_that_numpy_rejects_or_treats_apart_after_one_that_compiled(function, good, bad):
    check_calls(function, [good, bad, good], native=False, breaks=None)


def test_einsum_gives_a_matrix_product_to_blas():
    def function(a, b):
        return np.einsum("ij,kj->ik", a, b)

    check(function, ramp(40, 30), ramp(50, 30), ulps=REGROUPED)
    assert "matrixproduct" in [name.lower().replace("_", "") for name in ops_of(function, ramp(40, 30), ramp(50, 30))]


@pytest.mark.parametrize("summed", [0, 1])
def test_einsum_keeps_numpys_memory_order_when_a_summed_axis_shrinks(summed):
    calls = [(ramp(size, 3, 4),) for size in (2, 5, summed)]
    check_calls(lambda a: np.einsum("ijk->kj", a), calls)

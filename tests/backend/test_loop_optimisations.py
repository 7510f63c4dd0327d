"""Loops that threads share, loops that become array statements, and bands, at the sizes for which they are meant."""

import math
import signal
from unittest import mock

import numpy as np
import pytest
from eagerly import eagerly
from harness import check, check_calls, counting, ramp

import sot
from sot import utils
from sot.backends.llvm import engine, tasks, vectorising
from sot.ir.graph import nodes
from sot.ops.primitives import Store

RNG = np.random.default_rng(0)


def graph_of(function, *args):
    return sot.explain(function, *(each.copy() if isinstance(each, np.ndarray) else each for each in args)).graphs[0]


def task_count(function, *args):
    return engine.lower(graph_of(function, *args)).frame.module.text().count("call i64 @sot_run_task")


def is_vectorised(function, *args):
    return not any(
        isinstance(node.op, Store) for node in nodes(vectorising.vectorise_loops(graph_of(function, *args), []).body)
    )


def escape_times(out, points):
    for i in range(len(points)):
        z, steps = 0.0, 0
        while abs(z) < 2 and steps < 50:
            z, steps = z * z + points[i], steps + 1
        out[i] += steps


def sparse_rows(starts, columns, x):
    y = np.zeros(len(starts) - 1)
    for i in range(len(y)):
        y[i] = x[columns[starts[i] : starts[i + 1]]].sum()
    return y


def mirrored(a):
    out = np.zeros((len(a), len(a)))
    for i in range(len(a)):
        out[i, i:] = out[i:, i] = a[i:] @ a[i]
    return out


def flattened(a, n):
    for i in range(n):
        for j in range(n):
            if a[i * n + j] > 0:
                a[i * n + j] = math.sqrt(a[i * n + j])


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (escape_times, (ramp(5000), np.linspace(-2, 1, 5000))),
        (sparse_rows, (np.arange(0, 30_000, 3), RNG.integers(0, 50, 30_000), ramp(50))),
        (mirrored, (ramp(200, 40),)),
        (flattened, (ramp(200 * 200), 200)),
    ],
)
def test_independent_iterations_are_shared(function, args):
    check(function, *args)
    assert task_count(function, *args) == 1


def test_iterations_that_meet_are_not_shared():
    def running(a):
        for i in range(1, len(a)):
            a[i] = math.sin(a[i - 1]) + math.cos(a[i])

    def tally(counts, labels):
        for i in range(len(labels)):
            counts[labels[i]] += math.sin(i)

    def copied(a, b):
        for i in range(len(a)):
            a[i] = math.sin(b[i])

    shared = ramp(50_001)
    check(copied, shared[1:], shared[:-1], ulps=4)
    for function, *args in [(running, ramp(50_000)), (tally, ramp(9), RNG.integers(0, 9, 50_000))]:
        check(function, *args, ulps=4)
        assert task_count(function, *args) == 0


@pytest.mark.parametrize("start", [np.zeros, np.ones])
def test_an_error_leaves_only_the_earlier_iterations_writes(start):
    def looked_up(table, picks):
        out = start(len(picks))
        try:
            for i in range(len(picks)):
                out[i] = math.sin(table[picks[i]])
        except IndexError:
            return "stopped", out
        return "done", out

    def checked(out, x):
        for i in range(len(x)):
            if x[i] < 0:
                raise ValueError(f"element {i} is negative")
            out[i] = math.log1p(x[i]) + math.sin(x[i])

    picks = np.zeros(50_000, int)
    assert task_count(looked_up, ramp(5), picks) == task_count(checked, start(50_000), picks * 1.0) == 1
    picks[[20_000, 40_000]] = -7
    check(looked_up, ramp(5), picks, ulps=4)
    check(checked, start(50_000), picks * 1.0, ulps=4)


@pytest.mark.parametrize("mode", ["warn", "raise", "ignore"])
@pytest.mark.parametrize("place", [0, -1])
def test_faults_on_any_thread(mode, place):
    def rows(out, a):
        for i in range(len(a)):
            out[i] = np.sqrt(1 / a[i]).max()

    def elements(out, a):
        for i in range(len(a)):
            if a[i, 0] < 5:
                out[i] = np.tanh(1 / a[i, 0])

    def scaled(out, a):
        a /= a.sum(1, keepdims=True)
        out[:] = a.max(1)

    a = np.ones((20_000, 20))
    a[place] = 0
    for function in (rows, elements, scaled):
        assert task_count(function, np.zeros(len(a)), a + 1) == 1
        with np.errstate(all=mode):
            check(function, np.zeros(len(a)), a, ulps=4, backends=["llvm"])


def test_a_signal_puts_back_what_the_threads_wrote():
    def spin(out, limits):
        for i in range(len(out)):
            x = 0.0
            while x < limits[i]:
                x += 1.0
            out[i] = x

    def stop(*_):
        raise KeyboardInterrupt

    out, limits, fast = np.full(10_000, -1.0), np.full(10_000, 5.0), sot.symbolic_translate(spin)
    fast(out.copy(), limits)
    limits[3] = np.inf
    previous = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    with pytest.raises(KeyboardInterrupt):
        fast(out, limits)
    signal.signal(signal.SIGVTALRM, previous)
    assert (out[3:] == -1).all()
    assert task_count(spin, out, np.ones(10_000)) == 1


def triangular(a, b):
    for i in range(len(b)):
        for j in range(b.shape[1]):
            b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])


def swapped(u, v):
    for _ in range(3):
        for i in range(1, len(u) - 1):
            for j in range(1, len(u) - 1):
                v[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) + j
        u, v = v, u


def multiplied(a, b):
    out = np.zeros(a.shape)
    for i in range(len(a)):
        for j in range(len(a)):
            total = 0
            for k in range(len(a)):
                total += a[i, k] * b[k, j]
            out[i, j] = total
    return out


@pytest.mark.parametrize("function", [triangular, swapped, multiplied])
def test_loops_along_memory_become_array_statements(function):
    calls = [(ramp(size, size) / 64, ramp(size, size) / 3) for size in (20, 13, 1, 0)]
    check_calls(function, calls, ulps=64 * (function is triangular))
    assert is_vectorised(function, *calls[0])


def softmax(x):
    shifted = np.exp(x - x.max(-1, keepdims=True))
    return shifted / shifted.sum(-1, keepdims=True)


def there_and_back(a):
    return (a @ a[0]) @ a, a.max()


def swept(a):
    for k in range(1, a.shape[-1]):
        a[..., k] += a[..., k - 1] * 0.5
    return a + 1


def iterated(a):
    z = np.zeros_like(a)
    for _ in range(20):
        z[:] = np.minimum(z * z + a, 2)
    return z


BANDED = [(softmax, (900, 301)), (softmax, (2, 3, 400, 201)), (there_and_back, (700, 501)), (swept, (90, 70, 90))]


@pytest.mark.parametrize(("function", "shape"), [*BANDED, (iterated, (100_003,))])
def test_a_run_of_nests_is_one_task(function, shape):
    others = [(shape[0] + 7, *shape[1:]), (1, *shape[1:]), (*shape[:-1], 2)]
    check_calls(function, [(RNG.random(each),) for each in (shape, *others)], ulps=64, backends=["llvm"])
    assert task_count(function, RNG.random(shape)) == 1


def test_totals_have_the_same_bits_for_any_number_of_threads():
    a, results = RNG.random((3000, 200)), []
    for count in (1, 3, 2):
        sot.reset()
        with utils.ENV_NUM_THREADS.guard(count):
            results.append(sot.symbolic_translate(lambda a: (a.sum(0), a[:, 0] @ a, (a * a).sum()))(a))
    assert len({b"".join(each.tobytes() for each in result) for result in results}) == 1


def test_a_total_that_overflows_after_a_loop_raises():
    def scaled(a, b, n):
        for _ in range(n):
            a *= b
        return a.sum()

    with np.errstate(over="raise"), eagerly():
        check(scaled, np.full(3000, 1e305), np.ones(3000), 20, backends=["llvm"])


def test_a_loop_over_empty_arrays_still_raises():
    def shifted(a, n):
        for k in range(n):
            a[2:] += 1 / (k - 30)

    with eagerly():
        check_calls(shifted, [(ramp(3000), 20), (ramp(3001), 21), (ramp(2), 40), (ramp(2), 20)], backends=["llvm"])


def averaged(out, a, steps):
    for j in range(len(a)):
        total = a[j]
        for _ in range(steps):
            total = total * 0.5 + a[j]
        out[j] = total


def decayed(out, a, steps):
    for _ in range(steps):
        out[:] = out * 0.5 + a


@pytest.mark.parametrize(("function", "length", "steps"), [(averaged, 4000, 50_000), (decayed, 200_000, 2000)])
def test_loops_that_start_over_get_past_a_periodic_signal(function, length, steps):
    out, a, fast = np.zeros(length), np.ones(length), sot.symbolic_translate(function)
    previous = signal.signal(signal.SIGVTALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.004, 0.004)
    try:
        with utils.ENV_NUM_THREADS.guard(2), counting() as growth:
            fast(out, a, steps)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert (out == 2).all() and growth.native_runs and not growth.internal_errors
    assert growth.translations > 2  # The entry, the place after the first signal, and the loop as it was written.


def test_a_temporary_of_unrelated_length_is_not_made_for_all_iterations_at_once():
    def unrelated(out, a, x):
        for j in range(len(out)):
            weights = np.exp(x * a[0, j])
            out[j] = weights @ x + weights.max() + a[:, j] @ a[:, j]

    def related(out, a, x):
        for j in range(len(out)):
            a[:, j] += x * out[j]
            out[j] = 0

    def is_vectorised_for_any_size(function, length):
        calls = [(ramp(40 + more), ramp(50 + more, 40 + more), ramp(length + more) / 64) for more in (0, 1)]
        with mock.patch.object(engine, "vectorise_loops", wraps=vectorising.vectorise_loops) as spy:
            check_calls(function, calls, ulps=64, backends=["llvm"])
        _, replaced = spy.call_args.args
        return bool(replaced)

    assert not is_vectorised_for_any_size(unrelated, 5)
    assert is_vectorised_for_any_size(related, 50)


def test_a_task_whose_arrays_have_grown_too_large_to_copy_is_given_up(monkeypatch):
    monkeypatch.setattr(tasks, "_MOST_SAVED", 50_000)
    calls = [(ramp(length), np.linspace(-2, 1, length)) for length in (5000, 5001, 20_000)]
    assert check_calls(escape_times, calls[:2], backends=["llvm"]).translations == 2
    assert check_calls(escape_times, calls, backends=["llvm"]).translations > 2


def test_iterations_after_an_error_do_not_warn():
    def rows(out, a, picks):
        for i in range(len(picks)):
            out[i] = (1 / np.tanh(a[picks[i]])).sum()

    a, picks = np.ones((2, 50_000)), np.zeros(400, int)
    a[1], picks[190], picks[201] = 0, 9, 1
    earlier = picks.copy()
    earlier[100] = 1
    with utils.ENV_NUM_THREADS.guard(2):
        for each in (picks, earlier):
            check(rows, np.zeros(400), a, each, ulps=64, backends=["llvm"])
    assert task_count(rows, np.zeros(400), a, picks * 0) == 1

"""The thread pool, the GIL, fork and signals."""

import os
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import counting, ramp

import sot


def sums(a):
    return np.sin(a).sum(), (a * a).sum(axis=0), (a * 0.1).sum(axis=1)


def test_results_have_the_same_bits_for_any_number_of_threads():
    a = np.random.default_rng(0).random((700, 900))
    results = []
    for count in (1, 2, 5):
        sot.reset()
        with sot.utils.ENV_NUM_THREADS.guard(count):
            results.append([each.tobytes() for each in sot.symbolic_translate(sums)(a)])
    assert results[0] == results[1] == results[2]


def test_threads_compile_and_call_one_function_at_once():
    translated = sot.symbolic_translate(lambda x, k: (x * k + 1).sum())
    arrays = [ramp(300_000, dtype=dtype) for dtype in (np.int32, np.int64, np.float64)] * 2
    with counting() as growth, ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda x: [translated(x, k) for k in range(20)], arrays))
    assert results == [[(x * k + 1).sum() for k in range(20)] for x in arrays]
    assert growth.native_runs > 100


def test_a_native_loop_lets_other_threads_run():
    @sot.symbolic_translate
    def work_until_told(flag, x):
        while flag.sum() == 0:
            x *= 1.0

    flag = np.zeros(100_000)
    timer = threading.Timer(0.3, flag.fill, [1.0])
    timer.start()
    with counting() as growth:
        work_until_told(flag, np.ones(3))
    timer.join()
    assert (growth.native_runs, growth.breaks) == (1, 0)


def test_a_forked_child_has_its_own_pool_and_compiler():
    x, translated = ramp(600_000), sot.symbolic_translate(lambda x: (x * 2 + 1).sum())
    expected = translated(x)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        with counting() as growth:
            agrees = translated(x) == translated(x.astype(np.int64)) == expected
        os._exit(0 if agrees and growth.native_runs == 2 else 1)
    assert os.waitpid(child, 0)[1] == 0


def spin_natively(x):
    while x[0] >= 0:
        x[0] += 1.0


def spin_in_library_calls(x):
    while x[0] >= 0:
        x[0] += np.median(x)


@pytest.mark.parametrize("function", [spin_natively, spin_in_library_calls])
def test_the_exception_of_a_signal_handler_is_not_lost(function):
    def time_out(*_):
        raise TimeoutError

    translated = sot.symbolic_translate(function)
    translated(-np.ones(3))
    previous = signal.signal(signal.SIGALRM, time_out)
    try:
        for _ in range(5):
            with pytest.raises(TimeoutError):
                signal.setitimer(signal.ITIMER_REAL, 0.15)
                translated(np.ones(3))
    finally:
        signal.signal(signal.SIGALRM, previous)

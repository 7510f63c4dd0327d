"""Forks, resets, exits and failed allocations at the worst moments."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import check_calls, counting, ramp

import sot


def run(program):
    ended = subprocess.run([sys.executable, "-W", "ignore", "-c", program], capture_output=True, text=True, timeout=300)
    return ended.returncode, ended.stdout, ended.stderr


def make_function(number):
    def function(x):
        total = 0.0
        for step in range(3):
            total += (x * step + number).sum()
            id(total)
        return total

    function.__code__ = function.__code__.replace()
    return function


def test_threads_compile_call_and_reset_at_once():
    functions, x = [make_function(number) for number in range(3)], ramp(200_000)
    translated = list(map(sot.symbolic_translate, functions))

    def work(number):
        results = []
        for turn in range(12):
            results.append(translated[number % 3](x))
            if turn == number and number % 4 == 1:
                sot.reset()
        return set(results)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with counting() as growth, ThreadPoolExecutor(8) as pool:
            assert list(pool.map(work, range(8))) == [{functions[number % 3](x)} for number in range(8)]
    finally:
        sys.setswitchinterval(interval)
    assert growth.native_runs > 8 * 12


def test_reset_from_another_thread_leaves_running_code_alone():
    @sot.symbolic_translate
    def wait(flags, x):
        while flags[1:].sum() == 0:
            flags[0] = 1.0
        return x * 2.0

    flags = np.zeros(100_000)
    with counting() as growth, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(wait, flags, ramp(5))
        while not (flags[0] or waiting.done()):
            threading.Event().wait(0.01)
        sot.reset()
        sot.symbolic_translate(make_function(0))(ramp(5))  # It would get the memory of code that had been freed.
        flags[1] = 1.0
        np.testing.assert_array_equal(waiting.result(), ramp(5) * 2.0)
    assert growth.native_runs > 1


def test_a_fork_while_other_threads_compile_and_use_the_pool():
    program = """if True:
        import os, signal, threading, numpy as np, sot
        x, compiling, done = np.ones(600_000), threading.Event(), threading.Event()
        busy = sot.symbolic_translate(lambda x: (x * 2.0).sum())
        def compile_on():
            while not done.is_set():
                compiling.set()
                sot.symbolic_translate(eval(f"lambda x: x * {sot.stats().translations}.5"))(x)
        def run_on():
            while not done.is_set():
                busy(x)
        threads = [threading.Thread(target=target) for target in (compile_on, run_on)]
        for thread in threads:
            thread.start()
        for _ in range(3):
            compiling.clear(), compiling.wait(), done.wait(0.005)
            if not (child := os.fork()):
                signal.alarm(120)
                runs = sot.stats().native_runs
                agrees = busy(x) == sot.symbolic_translate(lambda x: (x + 1.0).sum())(x) == 1_200_000
                os._exit(0 if agrees and sot.stats().native_runs == runs + 2 else 1)
            print(os.waitpid(child, 0)[1])
        done.set()
    """
    assert run(program) == (0, "0\n0\n0\n", "")


@pytest.mark.parametrize("step", ["x[1] += 1.0", "x[1:] = np.sqrt(x[1:] * 0.5 + 1.0)", "x[1] += np.median(x[:9])"])
def test_the_interpreter_exits_while_daemon_threads_are_in_native_code(step):
    program = f"""if True:
        import threading, time, numpy as np, sot
        @sot.symbolic_translate
        def spin(x):
            while x[0] >= 0:
                x[0] = 1.0
                {step}
        arrays = [np.zeros(600_000) for _ in range(3)]
        for x in arrays:
            threading.Thread(target=spin, args=[x], daemon=True).start()
        while not all(x[0] for x in arrays):
            time.sleep(0.01)
        print(sot.stats().translations, sot.stats().breaks)
    """
    assert run(program) == (0, "1 0\n", "")


def test_a_failed_allocation_in_a_loop_keeps_earlier_effects_and_reaches_the_handler():
    def function(log, sizes):
        kept = log * 2.0
        try:
            for index, size in enumerate(sizes):
                log[index] = 1.0
                kept = np.full((size, size), kept.sum())
        except MemoryError:
            return kept, index
        return kept

    check_calls(function, [(np.zeros(4), np.array([2, 3, size, 2])) for size in (4, 2**24, 5)], breaks=None)

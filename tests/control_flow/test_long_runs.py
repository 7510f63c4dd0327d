"""Loops that run for long use constant memory and can be interrupted. Each test has a process of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

import sot


def run(script):
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(os.path.dirname(sot.__file__))}
    command = [sys.executable, "-c", textwrap.dedent(script)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/statm")
def test_a_million_allocating_iterations_use_constant_memory():
    run("""
        import resource, numpy as np, sot

        def churn(a, n):
            kept = a
            for i in range(n):
                part = np.zeros(i % 50 + 20) + a[0]
                if i % 3 == 0:
                    kept = part[1:]
                    continue
                a = a * 0.5 + kept[0] * 0.25
                if i % 100 == 1:
                    a = np.sort(a)
            return a

        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

        fast = sot.to_static(churn)
        for n in (1000, 2000):
            np.testing.assert_array_equal(fast(np.ones(100), n), churn(np.ones(100), n))
        before, peak = resident(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        fast(np.ones(100), 1_000_000)
        assert resident() - before < 4 << 20
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak < 4 << 10
    """)


def test_ctrl_c_stops_endless_loops():
    run("""
        import os, signal, threading, time, numpy as np, sot

        def scalars(a, n):
            i = 0
            while i != n:
                a[0] = i = (i + 1) % 1000

        def arrays(a, n):
            while a[0] != n:
                a[:] = (a + 1) % 1000

        def counted(a, n):
            for i in range(n if n > 0 else 10**18):
                a[0] = (a[0] + 1) % 1000

        def nested(a, n):
            for i in range(n if n > 0 else 10**9):
                for j in range(i):
                    scalars(a, 5)

        def interrupt_once_running(a):
            while not a[0]:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for loop in (scalars, arrays, counted, nested):
            fast, a = sot.symbolic_translate(loop), np.zeros(4)
            threading.Thread(target=interrupt_once_running, args=(a,)).start()
            try:
                fast(a, -1)
            except KeyboardInterrupt:
                before = sot.stats().native_runs
                fast(a := np.zeros(4), 5)
                assert a[0] == 5 and sot.stats().native_runs > before
            else:
                raise AssertionError("the loop ended")
    """)


def test_a_loop_goes_on_after_a_signal_handler_returns():
    run("""
        import signal, numpy as np, sot

        def wait(flag):
            turns = 0
            while flag[0] < 5:
                turns += 1
            return turns

        def tick(*_):
            flag[0] += 1

        flag, fast = np.zeros(1), sot.symbolic_translate(wait)
        fast(flag + 5)
        signal.signal(signal.SIGALRM, tick)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        fast(flag)
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert flag[0] >= 5 and not sot.stats().breaks
    """)

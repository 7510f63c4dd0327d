"""Heat spreading through a plate: plain NumPy, timed with and without sot."""

import contextlib
import io
import time

import numpy as np

import sot


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1]


def simulate(size, steps):
    u = np.zeros((size, size))
    u[0, :] = 100.0
    new = u.copy()
    for step in range(1, steps + 1):
        new[1:-1, 1:-1] = u[1:-1, 1:-1] + 0.2 * laplacian(u)
        u, new = new, u
        if step % 500 == 0:
            print(f"step {step}: mean temperature {u.mean():.3f}")
    return u


def timed(function):
    with contextlib.redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        result = function(300, 2000)
        return result, time.perf_counter() - start


if __name__ == "__main__":
    fast = sot.symbolic_translate(simulate)
    expected, numpy_time = timed(simulate)
    _, first_time = timed(fast)
    result, sot_time = timed(fast)
    assert np.array_equal(result, expected)

    print(f"NumPy            {numpy_time * 1e3:7.1f} ms")
    print(f"sot, first call  {first_time * 1e3:7.1f} ms")
    print(f"sot              {sot_time * 1e3:7.1f} ms  ({numpy_time / sot_time:.1f}x, the same bits)")
    print()
    print(sot.explain(simulate, 300, 1000))

"""Times pattern matching, and the built-in passes, on graphs of 1,000 and 10,000 nodes.

The target: a node costs at most twice as much in the larger graph.
"""

import gc
import sys
import time

import numpy as np

import sot
from sot import passes
from sot.executor import executor
from sot.ir.graph import nodes

SIZES = (1_000, 10_000)
REPEATS = 3


@passes.RegisterPass
def shifted_log():
    return lambda x: np.log(x + 1.0), lambda x: np.log1p(x)


@passes.RegisterPass
def shared_factor():
    return lambda x, u, v: (x * u, x * v), lambda x, u, v: (x + u, x + v)


# The pass, and a statement of four nodes that is repeated.
CASES = {
    "near misses": (shifted_log, "y = np.log(y + 2.0) * x - x"),
    "a match in every four nodes": (shifted_log, "y = np.log(y + 1.0) * x - x"),
    "two outputs, one input shared by all": (shared_factor, "y = x * y - x * np.sqrt(x)"),
    "built-in passes": (None, "y = np.exp(x) - np.abs(y / 4.0)"),
}


def time_passes(user_pass, statement, size):
    """Seconds for each node, in the user's pass or else in all the others."""
    namespace = {"np": np}
    exec("def chain(x, y):\n" + f"    {statement}\n" * (size // 4) + "    return y", namespace)
    pipeline, seconds = passes.pipeline, []

    def timed(stage):
        def run(graph):
            assert seconds or len(list(nodes(graph.body))) == size
            start = time.perf_counter()
            rewrites = stage(graph)
            seconds.append(time.perf_counter() - start)
            return rewrites

        return run

    passes.pipeline = lambda frame: list(map(timed, pipeline(frame)))
    gc.collect()
    gc.disable()
    try:
        with np.errstate(all="ignore"):
            translated = sot.symbolic_translate(namespace["chain"], backend="numpy", passes=user_pass)
            translated(np.ones(8), np.ones(8))
    finally:
        gc.enable()
        passes.pipeline = pipeline
    return (seconds[0] if user_pass else sum(seconds)) / size


def main():
    executor.MAX_NODES = 2 * max(SIZES)
    print(f"{'microseconds for each node':40}{SIZES[0]:>8,}{SIZES[1]:>8,}")
    worst = 0
    for name, case in CASES.items():
        small, large = (min(time_passes(*case, size) for _ in range(REPEATS)) for size in SIZES)
        print(f"{name:40}{small * 1e6:8.1f}{large * 1e6:8.1f}")
        worst = max(worst, large / small)
    return worst > 2


if __name__ == "__main__":
    sys.exit(main())

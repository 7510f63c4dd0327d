"""Times NumPy, sot and whichever peers are installed, and checks their results.

    python benchmarks/run.py [program or group ...]

Each first call is made in a new process with no disk cache, so it includes loading LLVM, but not the import. In the
steady state an engine and NumPy take turns in one process, and the fastest run of each counts.
"""

import contextlib
import copy
import importlib.util
import json
import os
import subprocess
import sys
import time
import timeit
import types
from collections import defaultdict
from statistics import geometric_mean

import numpy as np
from programs import PROGRAMS

ENGINES = ("sot", "numba", "jax")
ROUNDS = 5
SECONDS_PER_ROUND = 0.08


def decorated(function, decorator):
    """As if the decorator stood above the definition, so that recursive calls go through it too."""
    namespace = dict(function.__globals__)
    namespace[function.__name__] = decorator(
        types.FunctionType(function.__code__, namespace, None, function.__defaults__)
    )
    return namespace[function.__name__]


def prepare(engine, program):
    """The function to time, and what turns arguments into its own. None if the engine has no version."""
    if engine == "sot":
        import sot

        return decorated(program.function, sot.symbolic_translate), copy.deepcopy
    if engine == "numba" and program.numba_can_try:
        import numba

        return decorated(program.function, numba.njit), copy.deepcopy
    if engine == "jax" and program.jax_port:
        import jax

        jax.config.update("jax_enable_x64", True)
        port = jax.jit(program.jax_port(jax.numpy))
        return lambda *args: port(*args).block_until_ready(), jax.device_put
    return None


def steady_times(*calls):
    timers = [timeit.Timer("function(*args)", globals={"function": function, "args": args}) for function, args in calls]
    best = [timer.timeit(1) for timer in timers]
    for _ in range(ROUNDS):
        for index, timer in enumerate(timers):
            number = max(1, int(1e-3 / best[index]))
            repeats = max(1, int(SECONDS_PER_ROUND / (number * best[index])))
            best[index] = min(best[index], min(timer.repeat(repeats, number)) / number)
    return best


def agree(actual, expected, tolerance):
    if isinstance(expected, tuple):
        return all(agree(*pair, tolerance) for pair in zip(actual, expected, strict=True))
    floor = tolerance / 1000 * max(1, np.max(np.abs(expected)))
    return np.shape(actual) == np.shape(expected) and np.allclose(actual, expected, rtol=tolerance, atol=floor)


def measure(engine, name):
    program = PROGRAMS[name]
    prepared = prepare(engine, program)
    if not prepared:
        return None
    function, convert = prepared
    arguments = program.make_arguments(np.random.default_rng(1))
    own = convert(arguments)
    start = time.perf_counter()
    result = function(*own)
    first = time.perf_counter() - start
    if not agree(result, program.function(*copy.deepcopy(arguments)), program.tolerance):
        raise SystemExit(f"{engine} gives a wrong result for {name}")
    plain, steady = steady_times((program.function, arguments), (function, own))
    return {"first": first, "steady": steady, "numpy": plain}


def measure_apart(engine, name):
    environment = {
        key: value for key, value in os.environ.items() if key not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    done = subprocess.run(
        [sys.executable, __file__, "--one", engine, name],
        env=environment | {"SOT_DISK_CACHE": "off"} | PROGRAMS[name].environment,
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


def duration(seconds):
    scale, unit = next((each for each in ((1, "s"), (1e-3, "ms"), (1e-6, "us")) if seconds >= each[0]), (1e-9, "ns"))
    return f"{seconds / scale:.3g} {unit}"


def main(wanted):
    unknown = set(wanted) - set(PROGRAMS) - {program.group for program in PROGRAMS.values()}
    if unknown:
        raise SystemExit(f"no program or group is called {', '.join(sorted(unknown))}; there are {', '.join(PROGRAMS)}")
    engines = [engine for engine in ENGINES if importlib.util.find_spec(engine)]
    speedups = defaultdict(lambda: defaultdict(list))
    print(f"{'':28}{'numpy':>9}" + "".join(f"{engine:>12}{'speed-up':>9}{'first':>9}" for engine in engines))
    for name, program in PROGRAMS.items():
        if wanted and name not in wanted and program.group not in wanted:
            continue
        results = {engine: measure_apart(engine, name) for engine in engines}
        row = f"{name:28}{duration(results['sot']['numpy']):>9}"
        for engine, result in results.items():
            if not result:
                row += f"{'-':>12}{'':18}"
                continue
            speedup = results["sot"]["numpy"] / result["steady"]
            speedups[program.group][engine].append(speedup)
            row += f"{duration(result['steady']):>12}{speedup:>8.2f}x{duration(result['first']):>9}"
        print(row.rstrip(), flush=True)
    print("\nGeometric mean of the speed-up over NumPy")
    for group, by_engine in speedups.items():
        print(
            f"{group:14}"
            + "".join(f"{engine:>8} {geometric_mean(values):7.2f}x" for engine, values in by_engine.items())
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):  # Programs print their progress.
            measured = measure(*sys.argv[2:])
        print(json.dumps(measured))
    else:
        main(sys.argv[1:])

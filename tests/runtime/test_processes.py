"""Translated functions under pickle, multiprocessing, joblib and Dask, and under a type checker."""

import copy
import gc
import os
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from harness import counting, ramp

import sot

cloudpickle = pytest.importorskip("cloudpickle")
ROOT = Path(__file__).parents[2]


def energy(x, scale=2.0):
    """Some words."""
    return (x * x * scale).sum()


@sot.to_static
def static_energy(x):
    return (x * x).sum()


def run_script(path, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    return subprocess.check_output([sys.executable, path, *arguments], env=environment, text=True, timeout=300)


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
@pytest.mark.parametrize("translate", [sot.symbolic_translate, sot.to_static, sot.autograd.grad])
def test_a_function_that_was_translated_under_another_name_arrives_translated(translate, pickler):
    original = translate(energy)
    original.unit = "joule"
    arrived = pickler.loads(pickler.dumps(original))
    with counting() as growth:
        result = arrived(ramp(5))
    np.testing.assert_array_equal(result, original(ramp(5)))
    assert (arrived.__name__, arrived.__doc__, arrived.unit, growth.native_runs) == (
        "energy",
        "Some words.",
        "joule",
        1,
    )


def test_names_and_options_are_kept():
    assert pickle.loads(pickle.dumps(static_energy)) is static_energy
    reference = sot.symbolic_translate(energy, backend="numpy")
    assert copy.copy(reference) is copy.deepcopy(reference) is reference
    with counting() as growth:
        assert pickle.loads(pickle.dumps(reference))(ramp(5)) == energy(ramp(5))
    assert (growth.translations, growth.native_runs) == (1, 0)


def test_a_closure_travels_by_value_and_its_code_is_freed_with_it():
    offset = ramp(5)
    arrived = cloudpickle.loads(cloudpickle.dumps(sot.symbolic_translate(lambda x: x * 2.0 + offset)))
    with counting() as growth:
        np.testing.assert_array_equal(arrived(offset), offset * 3.0)
    code = weakref.ref(arrived.__wrapped__.__code__)
    del arrived
    gc.collect()
    assert (growth.native_runs, code()) == (1, None)


SCRIPT = """
import functools, multiprocessing, os, pickle, sys
import joblib, numpy as np, sot

@sot.symbolic_translate
def total(x, depth=1):
    return (x * 2.0 + 1.0).sum() if depth == 0 else total(x + 1.0, depth - 1)

def work(function):
    runs = sot.stats().native_runs
    count_threads = lambda: len(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else 0
    threads = count_threads()
    result = function(np.ones(1_000_000))
    return function.__qualname__, float(result), sot.stats().native_runs > runs, count_threads() - threads

if __name__ == "__main__":
    assert pickle.loads(pickle.dumps(total)) is total
    work(total)
    if sys.argv[1] == "joblib":
        print(set(joblib.Parallel(max(2, joblib.cpu_count()))(map(joblib.delayed(work), [total] * 2))))
    else:
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            print(set(pool.map(work, [total] * 2)))
"""


@pytest.mark.parametrize("workers", ["fork", "spawn", "joblib"])
def test_workers_run_a_scripts_function_natively_and_start_no_threads(workers, tmp_path):
    pytest.importorskip("joblib")
    (tmp_path / "script.py").write_text(SCRIPT)
    assert run_script(tmp_path / "script.py", workers) == "{('total', 5000000.0, True, 0)}\n"


def test_the_cluster_example():
    pytest.importorskip("distributed")
    _, agreement, *workers = run_script(ROOT / "examples/cluster.py").splitlines()
    assert agreement == "Same as NumPy: True"
    assert [line.endswith("threads: 1") for line in workers] == [True, True]
    assert not all(line.startswith("native runs: 0") for line in workers)


@pytest.mark.parametrize(("own", "openmp", "expected"), [("", "1", 1), ("", " 1,4", 1), ("3", "1", 3), ("", "x", None)])
def test_openmps_limit_is_the_default_thread_count(own, openmp, expected, monkeypatch):
    monkeypatch.setenv("SOT_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert sot.utils.ENV_NUM_THREADS.get() == (expected or sot.utils.ENV_NUM_THREADS.default)

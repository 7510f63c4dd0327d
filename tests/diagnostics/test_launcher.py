"""python -m sot, against python itself."""

import os
import py_compile
import subprocess
import sys
from pathlib import Path

import pytest

import sot

INTROSPECTION = """
import atexit, pickle, sys
class Thing: pass
atexit.register(lambda: print(pickle.loads(pickle.dumps(Thing())).__class__))
print(__name__, __file__, __package__, __spec__ and __spec__.name, type(__loader__).__name__, sys.argv, sys.path[0])
print(sys.modules["__main__"].__dict__ is globals(), sys.stdin.read())
def fail(how):
    for _ in range(2):
        exec(how)
fail(sys.argv[1])
"""
HOT = """
import functools
import numpy as np
import sot

def cold(x):
    return x * x + 1.0

def step(u, _):
    return u * 0.5 + np.sqrt(u)

def total(u):
    result = 0.0
    for each in u:
        result += each
    return result

def idle(number):
    return number

def runs():
    return sot.stats().native_runs

u = cold(np.arange(50.0))
list(map(idle, range(3000)))
assert runs() == 0
u = functools.reduce(step, range(300), u)
print(u.sum().round(6), total(u).round(6), runs() > 100)
"""
TOP_LEVEL = """
import traceback, numpy as np, sot
def peek():
    return i, total
if __name__ == "__main__":
    u, total = np.arange(400.0).reshape(20, 20), 0
    for i in range(20):
        for j in range(20):
            total += u[i, j] * 2
    print(sot.stats().native_runs > 0)
    for i in range(2):
        import os.path
        print(peek(), (lambda: 0).__qualname__, [(last := each) for each in "ab"], [i for i in "cd"], i)
    else:
        del j
    for name in "ab":
        print(name in locals(), "peek" in dir())
    try:
        for row in range(30):
            u[row, 0] = -1
    except IndexError:
        traceback.print_exc()
    print(row, last, u.sum(), sorted(globals()))
    while True:
        i += 1
        total += u[i, i]
"""
THREADS = """
import threading, sot
from concurrent.futures import ThreadPoolExecutor
def halves(count):
    total = 0.0
    for i in range(count):
        total += i * 0.5
    return total
print(*ThreadPoolExecutor(2).map(halves, [100, 100]), sot.stats().native_runs)

ticks = stop = 0
def tick():
    global ticks
    while not stop:
        ticks += 1
threading.Thread(target=tick).start()
spins = 0
while ticks < 10**8:
    spins += 1
stop = 1
"""


def run(folder, *arguments, **variables):
    environment = {**os.environ, "PYTHONPATH": str(Path(sot.__file__).parents[1]), **variables}
    del environment["SOT_MIN_GRAPH_SIZE"]
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=environment,
        input="typed",
        capture_output=True,
        text=True,
        timeout=60,
    )
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["package/tool.py", "sys.exit(3)", "--report", "-m", "--", "-h"],
        ["package/tool.py", "1 / 0"],
        ["package/tool.py", "raise KeyboardInterrupt"],
        ["-m", "package.tool", "sys.exit('told')", "--help"],
        ["-m", "package", "1 / 0"],
        ["-mpackage.tool", "pass", "--report", "page"],
        ["package", "pass"],
        ["tool.pyc", "pass"],
        ["-m", "missing"],
        ["missing.py"],
        ["broken.py"],
    ],
    ids=" ".join,
)
def test_a_program_sees_and_does_what_it_would_under_python(tmp_path, arguments):
    (tmp_path / "package").mkdir()
    for name in ("tool.py", "__main__.py"):
        (tmp_path / "package" / name).write_text(INTROSPECTION)
    py_compile.compile(tmp_path / "package" / "tool.py", tmp_path / "tool.pyc")
    (tmp_path / "broken.py").write_text("def f(:\n")
    assert run(tmp_path, "-m", "sot", *arguments) == run(tmp_path, *arguments)


@pytest.mark.parametrize("program", [["hot.py"], ["-m", "hot"]])
def test_hot_functions_are_compiled_and_reported(tmp_path, program):
    (tmp_path / "hot.py").write_text(HOT + "import os; os.chdir('/'); raise SystemExit(4)")
    code, output, errors = run(
        tmp_path, "-m", "sot", "--report", "page.html", *program, SOT_COLLECT_INFO="compile_count"
    )
    assert (code, output) == (4, "200.0 200.0 True\n")
    assert " step (" in errors and " total (" in errors and " cold (" not in errors
    assert "return u * 0.5 + np.sqrt(u)" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("program", [["top.py"], ["-m", "top"]])
def test_top_level_loops_are_compiled_and_do_what_they_did(tmp_path, program):
    (tmp_path / "top.py").write_text(TOP_LEVEL)
    code, output, errors = run(tmp_path, *program)
    assert output.startswith("False") and errors.count("IndexError") == 2
    assert run(tmp_path, "-m", "sot", *program) == (code, output.replace("False", "True", 1), errors)


def test_threads_are_compiled_and_can_wait_for_each_other(tmp_path):
    (tmp_path / "threads.py").write_text(THREADS)
    assert run(tmp_path, "-m", "sot", "threads.py") == (0, "2475.0 2475.0 2\n", "")


def test_the_whole_program_is_one_step(tmp_path):
    (tmp_path / "hot.py").write_text(HOT)
    errors = run(tmp_path, "-m", "sot", "hot.py", SOT_ENABLE_STEP_PROFILER="1", SOT_COLLECT_INFO="subgraph_info")[2]
    assert errors.count("[sot] hot.py, first step: native code") == 1 and "(total): " in errors


def test_a_callback_of_a_talkative_library_gets_hot(tmp_path):
    program = """
import heapq, inspect, numpy as np, sot
def cost(x):
    inspect.signature(cost)
    return (x * x + x).sum()
heapq.nsmallest(3, np.arange(3000.0).reshape(-1, 3), key=cost)
print(sot.stats().native_runs > 500)
"""
    (tmp_path / "callback.py").write_text(program)
    assert run(tmp_path, "-m", "sot", "callback.py") == (0, "True\n", "")


def test_disable_leaves_the_program_to_cpython(tmp_path):
    (tmp_path / "hot.py").write_text(HOT)
    assert run(tmp_path, "-m", "sot", "hot.py", SOT_DISABLE="1") == (0, "200.0 200.0 False\n", "")


@pytest.mark.parametrize(
    ("arguments", "told"),
    [([], "give a script"), (["--report", "hot.py", "data"], "--report needs"), (["-u", "hot.py"], "come first")],
)
def test_misuse_is_explained(tmp_path, arguments, told):
    code, _, errors = run(tmp_path, "-m", "sot", *arguments)
    assert code == 2 and told in errors

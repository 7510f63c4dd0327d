"""SOT_EXPORT."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from harness import check, ramp

import sot
from sot.utils import export_guard


def relax(u, tolerance):
    for sweep in range(50):
        new = 0.5 * (u[2:] + u[:-2])
        change = np.abs(new - u[1:-1]).max()
        u[1:-1] = new
        if change < tolerance:
            return sweep
    return -1


def interrupted(x):
    half = np.empty(2 * len(x))
    half[::2] = np.sort(x)
    print('it\'s "halfway"')
    half[1::2] = x
    return half


def shifted(a, b):
    a += b
    return a.sum()


def drawn(x, stream):
    return [x + stream.normal(size=3), np.random.rand(2), stream.permutation(4)]


def collected(x, graph, check):
    found = []
    for each in x:
        if each > graph:
            found.append(each * check)
    return found


def bodies():
    class Body:
        def __init__(self, mass):
            self.mass = mass

    return [Body(float(mass)) for mass in range(100)]


def total_mass(bodies, x):
    total = 0.0
    for body in bodies:
        total += body.mass
    return x * total


def widened(x):
    return np.tanh(x * x).sum().astype(np.float64)


def named_like_a_function(x, random):
    return x * random + np.random.random(3)


OVERLAPPING = ramp(20)
PROGRAMS = [
    (relax, ramp(30), 1e-3),
    (interrupted, ramp(5)),
    (shifted, OVERLAPPING[2::2], OVERLAPPING[-2:1:-2]),
    (drawn, ramp(3), np.random.default_rng(1)),
    (named_like_a_function, ramp(3), 2.0),
    (total_mass, bodies(), ramp(3)),
    (widened, np.linspace(0, 1, 999, dtype=np.float32)),
    (collected, ramp(90), 1.0, 2.0),
    (shifted, np.sqrt(np.arange(50_000.0)), 1.0),
]


def export(folder, function, *args):
    with export_guard(folder):
        check(function, *args, breaks=None, ulps=2**32, backends=["llvm"])
    return sorted(folder.glob("SIR_*.py"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program[0].__name__)
def test_an_exported_graph_runs_and_agrees_with_native_code(tmp_path, capsys, program):
    files = export(tmp_path / "new folder", *program)
    assert files
    for file in files:
        runpy.run_path(str(file), run_name="__main__")
        assert capsys.readouterr().out.startswith("ok: NumPy agrees")
        assert "define void @entry" in file.with_suffix(".ll").read_text()


def test_the_file_needs_no_sot_and_notices_a_wrong_result(tmp_path):
    (file,) = export(tmp_path, *PROGRAMS[0])
    without_sot = f"import runpy, sys; sys.modules['sot'] = None; runpy.run_path({str(file)!r}, run_name='__main__')"
    subprocess.run([sys.executable, "-c", without_sot], check=True, cwd=tmp_path)
    file.write_text(file.read_text().replace("0.5 *", "0.4 *"))
    with pytest.raises(AssertionError):
        runpy.run_path(str(file), run_name="__main__")


def test_a_failed_export_is_logged_and_the_program_goes_on(tmp_path, caplog):
    (tmp_path / "taken").write_text("")
    assert not export(tmp_path / "taken", *PROGRAMS[0])
    assert len(caplog.records) == 1 and "ExportError" in caplog.text


def test_the_code_of_a_static_function_is_the_same_while_exporting(tmp_path):
    spec = [sot.InputSpec([None]), 0.1]
    with export_guard(tmp_path):
        code = sot.to_static(relax, spec).code
    assert code == sot.to_static(relax, spec).code and list(tmp_path.glob("*.py"))

"""Debuggers, coverage tools, profilers and other frame hooks."""

import cProfile
import ctypes
import io
import pdb
import pstats
import sys

import numpy as np
import pytest
from harness import counting, ramp

import sot


def helper(x):
    return x * 2.0


def function(x):
    y = helper(x)
    for _ in range(2):
        y = y + 1.0
    return y


def stops_itself(x):
    y = x + 1.0
    breakpoint()
    z = y * 2.0
    return z - 1.0


def calls_after_a_break(x, callback):
    y = x + 1.0
    callback(y)
    return y * 2.0


@pytest.fixture(autouse=True)
def as_users_run_it():
    with sot.utils.strict_mode_guard(False):
        yield


@pytest.fixture
def compiled():
    """Its code is in the cache, and is used again after the test."""
    translated = sot.symbolic_translate(function)
    translated(1.0)
    yield translated
    with counting() as growth:
        assert translated(1.0) == 4.0
    assert (growth.native_runs, growth.translations) == (1, 0)


def debugger(*commands):
    typed = io.StringIO("\n".join([*commands, "continue\n"]))
    return pdb.Pdb(stdin=typed, stdout=io.StringIO(), nosigint=True, readrc=False)


def test_pdb_stops_at_a_line_of_an_inlined_helper(compiled):
    session = debugger(f"break {__file__}:{helper.__code__.co_firstlineno + 1}", "continue", "p f'x is {x}'")
    try:
        assert session.runcall(compiled, 1.0) == 4.0
    finally:
        session.clear_all_breaks()
    assert "x is 1.0" in session.stdout.getvalue()


def test_pdb_steps_on_from_a_breakpoint(monkeypatch):
    session = debugger("until " + str(stops_itself.__code__.co_firstlineno + 4), "p f'z is {z}'")
    monkeypatch.setattr(sys, "breakpointhook", sot.not_to_static(lambda: session.set_trace(sys._getframe(1))))
    assert sot.symbolic_translate(stops_itself)(1.0) == 3.0
    assert "z is 4.0" in session.stdout.getvalue()


def test_coverage_sees_every_line(compiled):
    coverage = pytest.importorskip("coverage")

    def lines_run_by(callee):
        measuring = coverage.Coverage(data_file=None, config_file=False, include=[__file__])
        with measuring.collect():
            callee(1.0)
        return {line for line in measuring.get_data().lines(__file__) if line < stops_itself.__code__.co_firstlineno}

    assert lines_run_by(compiled) == lines_run_by(function) != set()


def test_a_gradient_is_compiled_under_a_tracer():
    sys.settrace(lambda *_: None)
    try:
        assert sot.autograd.grad(helper)(1.0) == 2.0
    finally:
        sys.settrace(None)


def test_cprofile_leaves_code_compiled_and_counts_what_cpython_runs():
    translated, callback = sot.symbolic_translate(calls_after_a_break), sot.not_to_static(lambda _: None)
    translated(ramp(3), callback)
    with counting() as growth, cProfile.Profile() as profile:
        results = [translated(ramp(3), callback) for _ in range(5)]
    np.testing.assert_array_equal(results, [(ramp(3) + 1.0) * 2.0] * 5)
    assert pstats.Stats(profile).get_stats_profile().func_profiles["<lambda>"].ncalls == "5"
    assert growth.native_runs == 10


def test_an_earlier_frame_hook_sees_cpythons_frames_and_stays_installed():
    testing = pytest.importorskip("_testinternalcapi")
    api = ctypes.PyDLL(None)
    api.PyInterpreterState_Get.restype = api._PyInterpreterState_GetEvalFrameFunc.restype = ctypes.c_void_p

    def installed():
        return api._PyInterpreterState_GetEvalFrameFunc(ctypes.c_void_p(api.PyInterpreterState_Get()))

    @sot.not_to_static
    def callback(_):
        return None

    translated, names = sot.symbolic_translate(calls_after_a_break), []
    testing.set_eval_frame_record(names)
    try:
        before = installed()
        with counting() as growth:
            result = translated(1.0, callback)
        after = installed()
    finally:
        testing.set_eval_frame_default()
    assert (result, growth.native_runs, names.count("callback"), after) == (4.0, 2, 1, before)

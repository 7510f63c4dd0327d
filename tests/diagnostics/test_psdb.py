"""sot.psdb and no_eval_frame."""

import pdb

import numpy as np
import pytest
from harness import counting, ramp

import sot
from sot import psdb, utils


def helper(x):
    return x * 2.0, psdb.in_sot()


def test_in_sot_and_assert_true_tell_compiled_code_from_cpython():
    def function(x):
        psdb.assert_true(psdb.in_sot())
        psdb.assert_true(x.sum() > 0)

    with utils.min_graph_size_guard(1000), counting() as growth:
        sot.symbolic_translate(function)(np.ones(3))
    assert growth.native_runs == 1 and not growth.breaks
    for failing in (lambda: function(np.ones(3)), lambda: sot.symbolic_translate(function)(-np.ones(3))):
        with pytest.raises(AssertionError):
            failing()


@pytest.mark.parametrize("backend", ["llvm", "numpy"])
def test_print_stays_in_the_graph(capsys, backend):
    def function(x):
        for step in range(2):
            x += 1.0
            psdb.print(f"step {step}", step, x, sep="|")

    function(np.zeros(1))
    with counting() as growth:
        sot.symbolic_translate(function, backend=backend)(np.zeros(1))
    lines = ["|step 0|0|[1.]", "|step 1|1|[2.]"]
    assert capsys.readouterr().out.splitlines() == [
        prefix + line for prefix in ("[Dygraph]", "[SOT]") for line in lines
    ]
    assert not growth.breaks


def test_breakpoint_stops_in_the_users_frame(monkeypatch):
    def function(x):
        y = x + 1.0
        psdb.breakpoint()
        return y

    seen = []
    monkeypatch.setattr(
        pdb.Pdb, "set_trace", lambda self, frame: seen.append((frame.f_code.co_name, frame.f_locals["y"]))
    )
    report = sot.explain(function, 1.0)
    assert seen == [("function", 2.0)] and report.result == 2.0
    assert utils.PsdbBreakReason in [each.kind for each in report.breaks]


@pytest.mark.parametrize("recursive", [False, True])
@pytest.mark.parametrize("is_nested", [False, True])
def test_fallback_leaves_the_frame_and_if_recursive_its_callees(recursive, is_nested):
    def function(x):
        first = helper(x)[1]
        psdb.fallback(recursive=recursive)
        return psdb.in_sot(), first

    translated = sot.symbolic_translate((lambda x: function(x)) if is_nested else function)
    with pytest.raises(utils.FallbackError, match="psdb") as raised:
        translated(ramp(3))
    assert raised.value.disable_eval_frame == recursive
    with utils.strict_mode_guard(False), counting() as growth:
        assert translated(ramp(3)) == translated(ramp(3)) == (False, not recursive)
    assert growth.fallbacks == 1


def test_the_checks_raise_only_where_they_are_broken():
    @psdb.check_no_breakgraph
    @psdb.check_no_fallback
    def picky(x, step):
        step()
        return x + 1.0

    def noisy(x, step):
        print("outside")
        return picky(x, step)

    with utils.strict_mode_guard(False):
        assert sot.symbolic_translate(noisy)(1.0, psdb.in_sot) == 2.0
        with pytest.raises(utils.InnerError, match="picky should not break the graph"):
            sot.symbolic_translate(noisy)(1.0, psdb.breakgraph)
        with pytest.raises(utils.InnerError, match="picky should not fall back"):
            sot.symbolic_translate(picky)(1.0, psdb.fallback)
    with pytest.raises(TypeError, match="functions written in Python"):
        psdb.check_no_fallback(3)


def test_no_eval_frame_hides_a_function_and_its_callees():
    def plain(x):
        return psdb.in_sot(), helper(x)[1]

    hidden, marked = utils.no_eval_frame(plain), sot.not_to_static(lambda x: (psdb.in_sot(), helper(x)[1]))
    report = sot.explain(lambda x: (hidden(x), marked(x), plain(x)), ramp(3))
    assert report.result == ((False, False), (False, True), (True, True))
    assert report.breaks[0].kind is utils.ForceBreak and hidden.__name__ == "plain"

"""Each break has a class, a line, its inlined calls and a hint; each recompilation names the guard that failed."""

import io
import logging
import pickle
import random

import numpy as np
import pytest
from harness import ramp

import sot
from sot import psdb, utils


@sot.not_to_static
def marked(x):
    return x


def falling_back(x):
    psdb.fallback()
    return x


def countdown(x):
    return x if x.sum() < 0 else countdown(x - 10.0)


class Loud:
    def __rsub__(self, x):
        print("subtracting")
        return x


class Writing:
    def __add__(self, x):
        x[0] = 1.0
        return x


def over_lines(x, file):
    for line in file:
        x = x + len(line)
    return x


CASES = {
    utils.BuiltinFunctionBreak: lambda x: print(x * 2),
    utils.UnknownCallBreak: lambda x: logging.getLevelName(10) and x,
    utils.UnsupportedNumPyAPIBreak: lambda x: np.apply_along_axis(np.sum, 0, x),
    utils.UnsupportedRandomAPIBreak: lambda x, stream=random.SystemRandom(): x + stream.random(),  # noqa: B008
    utils.ForceBreak: lambda x: marked(x) + 1,
    utils.UnsupportedValueBreak: lambda x, masked=np.ma.ones(4): x + masked,  # noqa: B008
    utils.UnsupportedIteratorBreak: lambda x: over_lines(x, FILE),
    utils.DataDependencyOperationBreak: lambda x: f"{x + 1}",
    utils.DataDependencyDynamicShapeBreak: lambda x: ("a", "b", None, ())[int(x.argmax())],
    utils.SideEffectBreak: lambda x, left=Writing(): (left + x, 1),  # noqa: B008
    utils.FallbackInlineCallBreak: lambda x: falling_back(x) + 1,
    utils.OtherInlineCallBreak: lambda x: countdown(x + 20),
    utils.InferMetaBreak: lambda x: x.astype(np.float16),
    utils.PsdbBreakReason: lambda x: psdb.breakgraph(),
    utils.BreakGraphInlineCallBreak: lambda x, left=Loud(): 1.0 - left,  # noqa: B008
}
FILE = io.StringIO("a\nb\n")


@pytest.mark.parametrize("kind", CASES)
def test_a_break_has_the_class_of_its_cause(kind):
    with utils.strict_mode_guard(False):
        found = sot.explain(CASES[kind], ramp(4)).breaks
    assert kind in [each.kind for each in found], found
    assert all(each.filename == __file__ and each.lineno and each.hint and each.reason for each in found)


def test_a_branch_that_cannot_be_captured_is_a_control_flow_break():
    with utils.with_control_flow_guard(False):
        (found,) = sot.explain(lambda x: x if x.sum() > 0 else -x, ramp(4)).breaks
    assert found.kind is utils.DataDependencyControlFlowBreak


def test_the_hierarchies_are_paddles():
    assert issubclass(utils.HasNoAttributeError, utils.InnerError)
    assert issubclass(utils.ConditionalFallbackError, utils.FallbackError)
    for error in (
        utils.InnerError,
        utils.FallbackError,
        utils.BreakGraphError,
        utils.ExportError,
        utils.SotCapturedException,
    ):
        assert issubclass(error, utils.SotErrorBase)
    assert issubclass(utils.DataDependencyControlFlowBreak, utils.DataDependencyBreak)
    assert issubclass(utils.ForceBreak, utils.UnsupportedOperationBreak)
    assert issubclass(utils.UnsupportedIteratorBreak, utils.SideEffectBreak)
    assert len({member.kind for member in utils.Reason}) == len(utils.Reason.__members__)


def test_a_break_error_takes_a_reason_object_and_survives_pickling():
    error = pickle.loads(pickle.dumps(utils.BreakGraphError(utils.ForceBreak("why", "model.py", 3))))
    assert (error.reason, error.detail, error.filename, error.lineno) == (utils.Reason.FORCED, "why", "model.py", 3)
    assert error.hint == utils.ForceBreak.hint and "because" in str(utils.BreakGraphError("because"))


def inner(x):
    print("inner")
    return x * 2.0


def middle(x):
    return inner(x) + 1.0


def outer(x):
    print("once")
    for step in range(10):
        x = middle(x)
        if step % 4 == 0:
            print("sometimes")
    return x


def test_breaks_are_ranked_and_tell_their_inlined_calls():
    report = sot.explain(outer, ramp(4))
    assert [each.times_taken for each in report.breaks] == [10, 3, 1]
    calls = [(call.function, call.lineno) for call in report.breaks[0].calls]
    assert calls == [("outer", outer.__code__.co_firstlineno + 3), ("middle", middle.__code__.co_firstlineno + 1)]
    assert "called from middle" in str(report) and "taken 10 times" in str(report)


def test_a_break_that_leaves_its_loop_to_cpython_comes_first():
    def tally(x):
        print((x * x * x + x * x - x).sum())
        for step in range(50):
            logging.debug(step)

    with utils.min_graph_size_guard(2):
        report = sot.explain(tally, ramp(4))
    assert "logging.debug" in report.breaks[0].reason and "leaves its whole loop to CPython" in str(report)


def test_a_pandas_argument_is_named_with_its_remedy():
    pandas = pytest.importorskip("pandas")

    def score(table, weight):
        return (table["a"] * weight).sum()

    table = pandas.DataFrame({"a": ramp(5)})
    (found,) = sot.explain(score, table, 2.0).breaks
    assert "table is a pandas DataFrame" in found.reason and ".to_numpy()" in found.hint
    report = sot.explain(score, {"a": table["a"].to_numpy()}, 2.0)
    assert report.graphs and not report.breaks


def make_class():
    class Options:
        factor = 2.0

    return Options()


def flexible(x, extra):
    if isinstance(extra, tuple | str):
        return x * len(extra)
    if isinstance(extra, dict):
        return x * sum(extra.values())
    return extra(x) if callable(extra) else x * extra.factor


@pytest.mark.parametrize(
    ("first", "second", "told", "advice"),
    [
        ((ramp(3), ()), (ramp(3, dtype=np.int32), ()), "x: expected dtype float64, got int32", "one dtype"),
        ((ramp(3), ()), (ramp(3, 3), ()), "x: expected 1 dimensions, got 2", "one rank"),
        ((ramp(3), ()), (ramp(4), ()), "x: expected size 3 along axis 0, got 4", "nothing to change"),
        ((ramp(3), ()), (ramp(6)[::2], ()), "x: expected strides (8,), got (16,)", "ascontiguousarray"),
        ((ramp(3), ()), (2.0, ()), "x: expected an array, got 2.0", "same type"),
        ((ramp(3), (1,)), (ramp(3), (1, 2)), "extra: expected length 1, got 2", "pass an array"),
        ((ramp(3), "a"), (ramp(3), "bc"), "extra: expected 'a', got 'bc'", "each value"),
        ((ramp(3), {"a": 1.0}), (ramp(3), {"b": 1.0}), "extra: expected the keys ('a',), got ('b',)", "keys"),
        ((ramp(3), np.sin), (ramp(3), np.cos), "extra: expected function sin, got function cos", "each value"),
        ((ramp(3), make_class()), (ramp(3), make_class()), "extra: its class Options was defined anew", "once"),
    ],
)
def test_a_recompilation_names_the_guard_that_failed(first, second, told, advice):
    translated = sot.symbolic_translate(flexible, backend="numpy")
    translated(*first)
    translated(*second)
    report = sot.explain(translated, *second)
    (recompile,) = report.recompiles
    assert recompile.reason == told and advice in recompile.hint and told in str(report)


def counting(x):
    global calls
    calls += 1
    return x * calls


def test_a_global_that_is_written_goes_by_its_name():
    translated = sot.symbolic_translate(counting, backend="numpy")
    for start in (1, 1.5):
        globals()["calls"] = start
        translated(ramp(3))
    assert sot.explain(translated, ramp(3)).recompiles[0].reason.startswith("calls: expected")


@pytest.mark.parametrize(("dtype", "advice"), [("f2", "astype"), (object, "astype"), ("f8,f8", "fields")])
def test_an_array_of_another_dtype_gets_its_own_hint(dtype, advice):
    x = np.ones(3, dtype)
    (found,) = sot.explain(lambda x: x[1:], x).breaks
    assert found.reason == f"x has dtype {x.dtype}, which is not compiled" and advice in found.hint


def test_a_broken_relation_between_sizes_is_spelt_out():
    translated = sot.symbolic_translate(lambda a, b: a.sum() + b.sum(), backend="numpy")
    for sizes in ((2, 2), (3, 3), (4, 5)):
        translated(*map(ramp, sizes))
    reason = sot.explain(translated, ramp(2), ramp(2)).recompiles[-1].reason
    assert "a.shape[0] == b.shape[0]" in reason or "b.shape[0] == a.shape[0]" in reason


def test_the_fallback_after_too_many_translations_names_what_kept_changing():
    translated = sot.symbolic_translate(flexible, backend="numpy")
    with pytest.raises(utils.FallbackError, match=r"class Options was defined anew.*define the class once"):
        for _ in range(40):
            translated(ramp(3), make_class())

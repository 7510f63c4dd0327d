"""Every setting's effect, and how settings are read."""

import logging
import threading
import warnings

import numpy as np
import pytest
from harness import check, check_calls, counting, ramp

import sot
from sot import translator, utils
from sot.guards import checking
from sot.guards.records import Kind
from sot.utils import settings

SCALE = 2


def scaled(x):
    return np.sqrt(x * x) * SCALE


def chatty(x):
    y = x * 2.0
    print("halfway")
    return y + 1.0


def native_runs(function, *args):
    with counting() as growth:
        function(*args)
    return growth.native_runs


@pytest.mark.parametrize("name", settings.SETTINGS)
def test_each_setting_has_help_its_names_and_a_guard(name):
    setting, stem = settings.SETTINGS[name], name.removeprefix("SOT_")
    assert name.startswith("SOT_") and setting.help
    assert getattr(utils, f"ENV_{stem}") is getattr(utils, f"ENV_{name}") is setting
    assert getattr(utils, f"{stem.lower()}_guard") == setting.guard
    if setting.default is not None:
        with setting.guard(setting.default):
            assert setting.get() == setting.default


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("SOT_DISABLE", " Yes\r\n", True),
        ("SOT_ENABLE_GUARD_TREE", "OFF", False),
        ("SOT_FORCE_FALLBACK_SIR_IDS", "1, 3 - 5,", (range(1, 2), range(3, 6))),
        (
            "SOT_COLLECT_INFO",
            " Compile_Count , subgraph_info[ Details ]\n",
            {"compile_count": [], "subgraph_info": ["details"]},
        ),
        ("SOT_FORCE_FALLBACK_SIR_IDS", "SIR_1,sir_3-SIR_5", (range(1, 2), range(3, 6))),
        ("SOT_COLLECT_INFO", "compile_count subgraph_info;", {"compile_count": [], "subgraph_info": []}),
        ("SOT_EXPORT", " My Graphs ", "My Graphs"),
    ],
)
def test_values_are_read_as_people_type_them(monkeypatch, name, text, value):
    monkeypatch.setenv(name, text)
    assert settings.SETTINGS[name].get() == value


@pytest.mark.parametrize(
    ("name", "text", "told"),
    [
        ("SOT_DISABLE", "maybe", "one of 1, true"),
        ("SOT_LOG_LEVEL", "-1", "a whole number from 0"),
        ("SOT_FORCE_FALLBACK_SIR_IDS", "5-3", "such as 1,3-5"),
        ("SOT_COLLECT_INFO", "compile_cuont", "did you mean compile_count"),
        ("SOT_COLLECT_INFO", "subgraph_info[all]", "has no option all"),
        ("SOT_COLLECT_INFO", "subgraph_info[", "separated by commas"),
    ],
)
def test_a_bad_value_names_the_variable_and_what_it_accepts(monkeypatch, name, text, told):
    with pytest.raises(ValueError, match=f"{name} must be .*{told}"), settings.SETTINGS[name].guard(text):
        pass
    monkeypatch.setenv(name, text)
    with pytest.raises(ValueError, match=f"{name} must be .*{told}"):
        sot.symbolic_translate(scaled)(ramp(3))


@pytest.mark.parametrize(("typed", "meant"), [("SOT_STRICT_MOD", "SOT_STRICT_MODE"), ("sot_export", "SOT_EXPORT")])
def test_a_misspelt_name_gives_one_warning_with_the_nearest(monkeypatch, typed, meant):
    monkeypatch.setenv(typed, "1")
    with warnings.catch_warnings(record=True, action="always") as caught:
        sot.symbolic_translate(scaled)(ramp(3))
        sot.symbolic_translate(scaled)(ramp(3, 3))
    (warning,) = caught
    assert typed in str(warning.message) and f"did you mean {meant}?" in str(warning.message)


def test_guards_of_two_threads_do_not_mix():
    translated, barrier, seen = sot.symbolic_translate(scaled), threading.Barrier(2, timeout=10), {}
    translated(ramp(3))

    def work(size):
        with utils.min_graph_size_guard(size), utils.disable_guard(size == 7):
            barrier.wait()
            seen[size] = utils.ENV_MIN_GRAPH_SIZE.get()
            translated(ramp(3))
            barrier.wait()

    threads = [threading.Thread(target=work, args=[size]) for size in (7, 9)]
    with counting() as growth:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert seen == {7: 7, 9: 9} and growth.native_runs == 1 and utils.ENV_MIN_GRAPH_SIZE.get() == 0


def test_none_is_no_folder():
    with utils.export_guard("graphs"), utils.export_guard(None):
        assert utils.ENV_EXPORT.get() == ""


def test_set_changes_the_variable(monkeypatch):
    monkeypatch.setenv("SOT_MIN_GRAPH_SIZE", "0")
    utils.ENV_MIN_GRAPH_SIZE.set(1000)
    assert native_runs(sot.symbolic_translate(scaled), ramp(3)) == 0
    with utils.min_graph_size_guard(0):
        assert native_runs(sot.symbolic_translate(scaled), ramp(3, 3)) == 1


def test_disable_runs_plain_python_also_after_compiling(monkeypatch):
    translated = sot.symbolic_translate(scaled)
    for _ in range(2):
        with utils.disable_guard(True), counting() as growth:
            np.testing.assert_array_equal(translated(ramp(3)), scaled(ramp(3)))
        assert growth.translations == growth.native_runs == 0
        assert native_runs(translated, ramp(3)) == 1
    monkeypatch.setenv("SOT_DISABLE", "1")
    assert sot.symbolic_translate(scaled) is scaled
    report = sot.explain(scaled, ramp(3))
    assert not report.graphs and "SOT_DISABLE is on" in str(report)


@pytest.mark.parametrize(
    ("level", "wanted", "unwanted"),
    [
        (0, "", "graph break"),
        (1, "graph break", "translating"),
        (2, "x: expected dtype float64, got float32", "LOAD_FAST"),
        (3, "LOAD_FAST", "variables"),
        (4, "variables: x = an object of type ndarray", "\0"),
    ],
)
def test_log_levels_go_through_logging(caplog, level, wanted, unwanted):
    with utils.log_level_guard(level):
        for dtype in "df":
            sot.symbolic_translate(chatty)(ramp(3, dtype=dtype))
    assert wanted in caplog.text and unwanted not in caplog.text
    assert all(record.name == "sot.translation" for record in caplog.records)


def test_without_handlers_the_log_goes_to_stderr(monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger("sot.translation"), "propagate", False)
    with utils.log_level_guard(1):
        sot.symbolic_translate(chatty)(ramp(3))
    printed = capsys.readouterr()
    assert printed.out == "halfway\n" and "a call of print" in printed.err


def test_without_control_flow_a_branch_is_a_break():
    def rectified(x):
        return x if x.sum() > 0 else -x

    check(rectified, ramp(3))
    with utils.with_control_flow_guard(False):
        check(rectified, ramp(3), breaks=1)


def test_without_dynamic_shapes_each_size_is_translated():
    calls = [[ramp(size)] for size in (3, 4, 5, 6)]
    assert check_calls(scaled, calls).translations == 2
    with utils.allow_dynamic_shape_guard(False):
        assert check_calls(scaled, calls).translations == 4


@pytest.mark.parametrize(("constants", "translations"), [("no", 2), ("0", 3), ("01", 4)])
def test_specialised_sizes_get_their_own_translations(constants, translations):
    with utils.specialized_dim_numbers_guard(constants):
        assert check_calls(scaled, [[ramp(size)] for size in (3, 4, 1, 0)]).translations == translations


def test_empty_arrays_are_compiled_unless_their_fallback_is_on():
    check(scaled, ramp(0))
    sot.reset()
    translated = sot.symbolic_translate(scaled)
    with utils.enable_0_size_fallback_guard(True), utils.specialized_dim_numbers_guard("no"):
        with pytest.raises(utils.ConditionalFallbackError, match="x is empty"):
            translated(ramp(0))
        with utils.strict_mode_guard(False), counting() as growth:
            assert [native_runs(translated, ramp(size)) for size in (3, 4, 0, 5, 0)] == [1, 1, 0, 1, 0]
    assert growth.fallbacks == 1


def test_a_symbol_that_must_be_constant_is_pinned_or_breaks():
    def picked(x, index):
        return x * len(("a", "bc", "def")[index])

    calls = [[ramp(3), index] for index in (0, 1, 2)]
    assert check_calls(picked, calls).translations == 3
    with utils.ENV_BREAK_GRAPH_ON_GET_SYMBOLIC_VALUE.guard(True):
        check_calls(picked, calls, breaks=1)


def test_without_tracing_numpy_its_functions_break():
    check(scaled, ramp(3))
    with utils.ENV_SOT_TRACE_NUMPY.guard(False):
        check(scaled, ramp(3), breaks=1)
        check(lambda x: (x * x).max(), ramp(3))


@pytest.mark.parametrize("limit", ["MAX_SECONDS_FOR_CODE", "MAX_SECONDS"])
def test_past_the_time_limit_nothing_is_translated_again(monkeypatch, limit):
    monkeypatch.setattr(translator, limit, 0)
    for is_limited, runs in ((True, [1, 0, 1]), (False, [1, 1, 1])):
        sot.reset()
        with utils.ENV_ENABLE_COMPILE_TIME_LIMIT.guard(is_limited), utils.strict_mode_guard(False):
            assert [native_runs(sot.symbolic_translate(scaled), ramp(3, dtype=code)) for code in "dfd"] == runs


def test_listed_graphs_are_left_to_cpython():
    following = sot.explain(chatty, ramp(3)).translations[-1].number + 1
    with utils.ENV_FORCE_FALLBACK_SIR_IDS.guard(following + 1):
        report = sot.explain(chatty, ramp(3))
    np.testing.assert_array_equal(report.result, chatty(ramp(3)))
    assert [each.is_compiled for each in report.translations][:2] == [True, False]
    assert f"SIR_{following + 1}" in report.fallbacks[0].reason


class Model:
    def __init__(self, mode, weights):
        self.mode, self.weights = mode, weights


def varied(model, x, out, options, count):
    total = x * len(options) * count if model.mode == "scale" else x + sum(options.values())
    out[...] = total + model.weights[0]
    return model.weights is x


def varied_calls():
    x = ramp(4)
    usual = {"model": Model("scale", (1.0, 2.0)), "x": x, "out": ramp(4), "options": {"a": 1.0}, "count": 2}
    changes = [
        {},
        {"count": 3},
        {"count": 2**40},
        {"options": {"b": 1.0}},
        {"model": Model("shift", (1.0,))},
        {"model": Model("shift", x)},
        {"out": x},
        {"x": ramp(8)[::2]},
        {"x": ramp(4, dtype=np.float32)},
        {"x": np.broadcast_to(1.0, 4)},
        {"x": ramp(2, 4), "out": ramp(2, 4)},
        {"x": ramp(5), "out": ramp(5)},
    ]
    return [list((usual | change).values()) for change in changes * 2]


@pytest.mark.parametrize(
    ("setting", "value", "uses_python"),
    [
        (utils.ENV_ENABLE_GUARD_TREE, False, False),
        (utils.ENV_ENABLE_FASTER_GUARD, False, True),
        (utils.ENV_ENABLE_STRICT_GUARD_CHECK, True, True),
    ],
)
def test_every_way_of_checking_guards_finds_the_same_entries(monkeypatch, setting, value, uses_python):
    expected = check_calls(varied, varied_calls(), backends=["llvm"])
    with setting.guard(value):
        assert check_calls(varied, varied_calls(), backends=["llvm"]).translations == expected.translations
    asked = []
    holds, own_check = checking.holds, translator.Entry.check_in_c
    monkeypatch.setattr(checking, "holds", lambda *args: asked.append("Python") or holds(*args))
    monkeypatch.setattr(translator.Entry, "check_in_c", lambda *args: asked.append("C") or own_check(*args))
    sot.symbolic_translate(varied)(*varied_calls()[0])
    assert asked and ("Python" in asked) == uses_python


def test_the_strict_check_notices_a_disagreement(monkeypatch):
    monkeypatch.setattr(checking, "holds", lambda step, registers: step.kind is not Kind.IS_ARRAY)
    assert native_runs(sot.symbolic_translate(scaled), ramp(3)) == 1
    sot.reset()
    with utils.ENV_ENABLE_STRICT_GUARD_CHECK.guard(True), pytest.raises(utils.InnerError, match="C says True"):
        sot.symbolic_translate(scaled)(ramp(3))


@pytest.mark.parametrize(("is_unsafe", "calls", "factor"), [(False, 40, 3), (True, 31, 3), (True, 32, 2)])
def test_the_unsafe_fast_path_stops_checking_globals_but_not_arguments(monkeypatch, is_unsafe, calls, factor):
    translated = sot.symbolic_translate(scaled)
    with utils.ENV_UNSAFE_CACHE_FASTPATH.guard(is_unsafe):
        for _ in range(calls):
            translated(np.ones(3))
        monkeypatch.setitem(globals(), "SCALE", 3)
        assert translated(np.ones(3)).tolist() == [factor] * 3
        assert translated(np.ones((2, 1), np.float32)).tolist() == [[3], [3]]

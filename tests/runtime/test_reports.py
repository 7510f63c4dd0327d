"""explain, stats, settings and the ways of falling back."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from harness import counting, ramp

import sot
from sot import translator
from sot.utils import ENV_MIN_GRAPH_SIZE, ENV_STRICT_MODE, FallbackError, InnerError, strict_mode_guard

ROOT = Path(__file__).parents[2]


def chatty(x):
    y = x * 2.0
    print(f"the sum is {y.sum()}")
    return y + 1.0


def test_explain_gives_the_result_the_graphs_and_each_break_by_line():
    sot.symbolic_translate(chatty)(ramp(4))
    report = sot.explain(sot.symbolic_translate(chatty), x=ramp(4))
    np.testing.assert_array_equal(report.result, ramp(4) * 2 + 1)
    (found,) = report.breaks
    assert (found.filename, found.lineno) == (__file__, chatty.__code__.co_firstlineno + 2)
    assert "print" in found.reason and found.hint and not report.fallbacks
    assert "multiply" in str(report.graphs[0]) and "add" in str(report.graphs[-1])
    assert 'print(f"the sum is' in str(report) and "1 graph break," in str(report)


def test_small_graphs_stay_in_python_by_default(monkeypatch):
    monkeypatch.delenv("SOT_MIN_GRAPH_SIZE")
    cases = [
        (lambda x: x + 1, 3, 1),
        (lambda x: len(x) + 1, 3, 0),
        (lambda x: str(x + 1), 3, 0),
        (lambda x: str(x * x + 1), 3, 1),
        (lambda x: str(x + 1), 100_000, 1),
    ]
    for function, size, runs in cases:
        with counting() as growth:
            np.testing.assert_array_equal(sot.symbolic_translate(function)(ramp(size)), function(ramp(size)))
        assert growth.native_runs == runs


def test_code_that_yields_no_graph_stops_being_translated(monkeypatch):
    def count_words(lines):
        counts = {}
        for line in lines:
            for word in line.split():
                counts[word] = counts.get(word, 0) + 1
        return counts

    monkeypatch.delenv("SOT_MIN_GRAPH_SIZE")
    lines, translated = [f"word{i} other{i % 7}" for i in range(500)], sot.symbolic_translate(count_words)
    assert translated(lines) == translated(lines) == count_words(lines)
    with counting() as growth:
        translated(lines)
    assert growth.translations == growth.native_runs == 0


def numbers(x):
    yield x + 1


def test_a_fallback_is_counted_and_in_strict_mode_raises():
    with pytest.raises(FallbackError, match="generator"):
        sot.symbolic_translate(numbers)(1)
    with strict_mode_guard(False), counting() as growth:
        assert list(sot.symbolic_translate(numbers)(1)) == [2]
        assert "generator" in sot.explain(numbers, 1).fallbacks[0].reason
    assert growth.fallbacks == 2


def test_past_the_limit_old_entries_keep_working(monkeypatch):
    monkeypatch.setattr(translator, "MAX_ENTRIES", 2)
    translated = sot.symbolic_translate(lambda x: x + x)
    with strict_mode_guard(False), counting() as growth:
        for dtype in "bhilbh":
            assert translated(np.ones(2, dtype)).dtype == dtype
    assert (growth.translations, growth.fallbacks, growth.native_runs) == (2, 1, 4)


def test_an_internal_error_is_counted_and_the_function_still_runs(monkeypatch):
    monkeypatch.setattr(translator, "graph_size", None)
    monkeypatch.setattr(translator.COUNTS, "internal_errors", 0)
    with strict_mode_guard(False):
        assert sot.symbolic_translate(lambda x: x + 1.0)(1.0) == 2.0
    with pytest.raises(InnerError):
        sot.symbolic_translate(lambda x: x + 2.0)(1.0)
    assert sot.stats().internal_errors == 2
    monkeypatch.undo()


@pytest.mark.parametrize(
    ("text", "value"), [("1", True), (" TRUE\r\n", True), ("On", True), ("no", False), ("", False)]
)
def test_booleans_take_the_usual_spellings(monkeypatch, text, value):
    monkeypatch.setenv("SOT_STRICT_MODE", text)
    assert ENV_STRICT_MODE.get() is value


@pytest.mark.parametrize(
    ("name", "text"), [("SOT_NUM_THREADS", "0"), ("SOT_MIN_GRAPH_SIZE", "few"), ("SOT_STRICT_MODE", "2")]
)
def test_a_bad_setting_is_named(monkeypatch, name, text):
    monkeypatch.setenv(name, text)
    with pytest.raises(ValueError, match=f"{name} must be .* not '{text}'"):
        sot.symbolic_translate(lambda x: x)(1)


def test_a_guard_overrides_the_environment_within_its_block():
    with ENV_MIN_GRAPH_SIZE.guard(7):
        assert ENV_MIN_GRAPH_SIZE.get() == 7
    assert ENV_MIN_GRAPH_SIZE.get() == 0


def test_the_readme_example_runs_native_code(monkeypatch, tmp_path):
    monkeypatch.delenv("SOT_MIN_GRAPH_SIZE")
    script = tmp_path / "example.py"
    script.write_text(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1])
    with counting() as growth:
        runpy.run_path(str(script))
    assert growth.native_runs and not growth.breaks


def test_the_example_prints_times_and_a_report(capsys):
    runpy.run_path(str(ROOT / "examples" / "heat.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "NumPy" in output and "the same bits" in output and "1 graph break" in output


def test_a_graph_that_keeps_saving_nothing_is_given_up(monkeypatch):
    def count_matches(a, b):
        total = np.zeros(1)
        for i in range(len(a)):
            for j in range(len(b)):
                total[0] += 1
                if j >= 0 and len(a[i] + b[j]) == 2:
                    total[0] += 1
        return total

    monkeypatch.delenv("SOT_MIN_GRAPH_SIZE")
    translated, words = sot.symbolic_translate(count_matches), ("abcdefghij" * 9, "klmnopqrst" * 9)
    assert translated(*words) == translated(*words) == count_matches(*words)
    with counting() as growth:
        translated(*words)
    assert growth.native_runs < len(words[0]) * len(words[1]) / 10


def test_a_key_that_keeps_changing_causes_few_translations():
    def remember(table, key, x):
        table[key] = x * 2.0

    translated, table = sot.symbolic_translate(remember), {}
    with counting() as growth:
        for key in range(100):
            translated(table, key, np.ones(3))
    assert list(table) == list(range(100)) and growth.translations < 12

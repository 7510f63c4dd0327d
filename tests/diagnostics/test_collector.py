"""The info collector and the step profiler."""

import base64
import json
import re
import time

import numpy as np
import pytest
from harness import ramp

import sot
from sot import utils
from sot.diagnostics.steps import PROFILER
from sot.utils import InfoCollector, collect_info_guard


def two_parts(x, y):
    z = x * 2.0 + 1.0
    sot.psdb.breakgraph()
    return z * y


@pytest.fixture(autouse=True)
def empty_collector():
    yield
    InfoCollector().clear()
    PROFILER.print_totals()


def step(dtype="d"):
    result = sot.symbolic_translate(two_parts)(ramp(3, dtype=dtype), ramp(3))
    np.testing.assert_array_equal(result, (ramp(3) * 2 + 1) * ramp(3))


def test_by_default_nothing_is_printed_or_kept(capfd):
    step()
    assert capfd.readouterr() == ("", "") and InfoCollector().generate_report() == ""
    assert InfoCollector() is InfoCollector() and not InfoCollector().need_collect(utils.SubGraphInfo)


def test_reports_for_the_exit_count_translations_and_give_reasons():
    with collect_info_guard("compile_count,breakgraph_reason,recompile_reason"):
        step("d")
        step("f")
    report = InfoCollector().generate_report()
    assert re.search(r"compile_count\):\n +4  two_parts", report)
    assert f"PsdbBreakReason (1):\n    {__file__}:{two_parts.__code__.co_firstlineno + 2}: psdb" in report
    assert "x: expected dtype float64, got float32" in report


def test_subgraph_info_follows_each_step_also_of_code_that_is_compiled(capsys):
    step()
    with collect_info_guard("subgraph_info"):
        step()
        step()
    printed = capsys.readouterr()
    assert printed.err.count("2 graphs with 3 ops") == 2 and "multiply" not in printed.err and not printed.out
    with collect_info_guard({"subgraph_info": ["details"]}):
        step("f")
    assert "multiply" in capsys.readouterr().err


def test_the_relation_is_drawn_for_new_graphs_and_the_hit_rate_for_each_step(capsys):
    with collect_info_guard("subgraph_relation,new_symbol_hit_rate"):
        step()
        step()
    printed = capsys.readouterr().err
    assert printed.count("digraph") == 1 and printed.count("1 of the 2 arrays") == 2
    assert re.search(r'"SIR_\d+ \(two_parts\)" -> "SIR_\d+ \(two_parts\)" \[label="z: float64\[3\]"\]', printed)
    assert re.search(r'"Python" -> "SIR_\d+ \(two_parts\)" \[label="y: ', printed)


def test_every_report_can_be_restored_from_its_record():
    collector = InfoCollector()
    with collect_info_guard(list(utils.INFO_KEYS)):
        collector.attach(utils.CompileCountInfo, "f", "a.py", 1)
        collector.attach(utils.RecompileReasonInfo, "f", "a.py", 1, "x: </sot>", "é")
        collector.attach(utils.BreakGraphReasonInfo, utils.ForceBreak("a: b\nc", "C:\\a.py", 7))
        collector.attach(utils.SubGraphInfo, "graph", 3, "SIR_0")
        collector.attach(utils.SubGraphRelationInfo, None, "SIR_0", 'x["a"]')
        collector.attach(utils.NewSymbolHitRateInfo, 1, 2)
    plain = collector.generate_report()
    with utils.ENV_SERIALIZE_INFO.guard(True):
        restored = utils.restore_from_string(collector.generate_report())
    assert len(restored) == 6 and collector.generate_report({type(each): [each] for each in restored}) == plain
    with pytest.raises(ValueError, match="not a <sot> record"):
        utils.SubGraphInfo.restore_from_string("<sot>?</sot>")


def test_records_are_found_in_a_log_that_was_wrapped():
    infos = [utils.SubGraphInfo("graph", 3, "SIR_0")]
    record = utils.SubGraphInfo.json_report(infos)
    log = f"heading:\r\n{record[:30]}\r\n  {record[30:]}\r\n" * 2
    assert utils.restore_from_string(log) == utils.SubGraphInfo.restore_from_string(log) == infos * 2
    with pytest.raises(ValueError, match="cut off"):
        utils.restore_from_string(log[:-12])
    with pytest.raises(ValueError, match="holds subgraph_info, not compile_count"):
        utils.CompileCountInfo.restore_from_string(log)


@pytest.mark.parametrize("data", [[], {"subgraph_info": 3}, {"compile_count": [{"a": 1}]}, {"breakgraph_reason": {}}])
def test_a_record_of_the_wrong_form_is_refused(data):
    with pytest.raises(ValueError, match="not a <sot> record"):
        utils.restore_from_string(f"<sot>{base64.b64encode(json.dumps(data).encode()).decode()}</sot>")


def test_the_debug_mode_prints_two_reports_as_records(capsys):
    with utils.ENV_CE_DEBUG_MODE.guard(True):
        step()
        text = capsys.readouterr().err + InfoCollector().generate_report()
    records = re.findall("<sot>(.*?)</sot>", text)
    graphs, reasons = (json.loads(base64.b64decode(each)) for each in records)
    assert [each["OpNum"] for each in graphs["subgraph_info"]] == [2, 1]
    assert reasons["breakgraph_reason"]["count"] == {"PsdbBreakReason": 1}
    assert [each.op_num for each in utils.SubGraphInfo.restore_from_string(records[0])] == [2, 1]


def three_ways(x):
    y = np.sort(x * x)
    time.sleep(0.02)
    return y + 1.0


def test_the_profiler_prints_the_first_step_at_once_and_the_others_together(capsys):
    translated = sot.symbolic_translate(three_ways)
    with utils.sot_step_profiler_guard(True):
        for _ in range(3):
            translated(ramp(100))
    translated(ramp(100))
    (first,) = capsys.readouterr().err.splitlines()
    assert re.search(
        r"three_ways, first step: native code .* 2 runs\), library calls .* 1 call\), Python .*compiling", first
    )
    PROFILER.print_totals()
    assert re.search(r"2 later steps: .* 4 runs.* 2 calls\), Python [^;]*\n", capsys.readouterr().err)


def test_time_goes_to_the_side_that_spends_it():
    times = sot.explain(three_ways, ramp(100)).times
    assert times.python >= 0.02 and times.native > 0 and times.library > 0 and times.compiling > 0


def test_a_step_that_raises_is_still_reported(capsys):
    with utils.sot_step_profiler_guard(True), pytest.raises(IndexError):
        sot.symbolic_translate(lambda x: (x * 2.0)[5])(ramp(3))
    assert "first step" in capsys.readouterr().err

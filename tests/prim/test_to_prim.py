import numpy as np
import pytest
from call_nodes import calls_in
from harness import check_calls, ramp
from usual_forms import FORMS, program

import sot
from sot import passes, prim
from sot.ir.verifier import verify


def normalise(x):
    total = 0.0
    for row in x:
        if row.mean() > 0:
            total += np.linalg.norm(np.clip(row, 0, 5)[1:])
    return (x - x.mean(axis=0)) / x.std(), total, np.median(x)


def whole_graph(function, *args):
    with prim.prim_guard(False):
        (graph,) = sot.explain(function, *args).graphs
    return graph


@pytest.fixture
def expanded_afterwards(monkeypatch):
    """Graphs are traced with their composites whole, and go through `to_prim` on their way to the back end."""
    prim.disable_prim()
    pipeline = passes.pipeline

    def expand(graph):
        prim.to_prim(graph)

    monkeypatch.setattr(passes, "pipeline", lambda frame: [expand, *pipeline(frame)])


def test_expands_in_place():
    graph = whole_graph(normalise, ramp(4, 5))
    assert sorted(calls_in(graph)) == ["clip", "mean", "mean", "median", "norm", "std"]
    assert prim.to_prim(graph, skip=["std"]) is graph
    assert calls_in(graph) == ["std", "median"]
    verify(prim.to_prim(graph))
    assert calls_in(graph) == ["median"] and "reduce[add" in str(graph)


def test_forms_without_a_rule_stay():
    def function(x, out):
        return np.linalg.norm(x, "nuc") + np.mean(x, axis=0, out=out)

    assert calls_in(prim.to_prim(whole_graph(function, ramp(4, 5), np.zeros(5)))) == ["norm", "mean"]


def test_takes_a_graph():
    with pytest.raises(TypeError, match="graphs"):
        prim.to_prim(sot.explain(normalise, ramp(4, 5)))


def test_expanded_graphs_run_on_any_size(expanded_afterwards):
    check_calls(normalise, [(ramp(4, 5),), (ramp(6, 3),), (ramp(7, 9),), (ramp(3, 4).T,)], ulps=16)


@pytest.mark.parametrize("name", sorted(FORMS.keys() & prim.composites()))
def test_expanded_composites_agree_with_numpy(expanded_afterwards, name):
    for form in FORMS[name][:2]:
        function, args = program(form)
        check_calls(function, [args], ulps=64)

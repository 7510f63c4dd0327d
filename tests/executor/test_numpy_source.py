"""NumPy functions that are inlined from NumPy's own Python, and forms of calls that they need."""

import numpy as np
import pytest
from harness import check_calls, ramp

import sot
from sot.executor.numpy_source import INLINED
from sot.ir.graph import Location, nodes
from sot.ops.faults import caller_at

FORMS = [
    "np.gradient(a), np.gradient(a, x, axis=1, edge_order=2), np.gradient(a[0], np.arange(a.shape[1]) ** 2.0)",
    "np.trapezoid(a), np.trapezoid(a, dx=x, axis=0), np.trapezoid(a[0], a[1])",
    "np.angle(a + 1j), np.sinc(a * x), np.iscomplexobj(a), np.isrealobj(x)",
    "np.linalg.matmul(a, a.T), np.ptp(a), np.ptp(a, axis=1)",
    "np.cov(a), np.cov(a[0], a[1])",
    "np.linalg.multi_dot([a, a.T, a[:, 0]])",
    "a[np.ix_([0, 2], [1, 1])], np.take_along_axis(a, a.argmax(1)[:, None], 1)",
    "np.indices(a.shape), np.tri(len(a)), np.resize(a, 7), np.atleast_3d(a)",
    "np.result_type(a, x, np.int8), np.array(a, copy=True), np.array(a, copy=None), np.asarray(a, order='C')",
    "a.T.ravel(), a[:, 1].ravel(), np.size(a, 1), [x, 2.0] - a[0, 0]",
    "np.linalg.norm(a, 'fro'), np.linalg.norm(a[0], np.inf), np.mean(a.ravel().tolist())",
]


def compiled(form):
    return eval(f"lambda a, x: ({form})", {"np": np})


def test_every_inlined_function_has_a_form():
    assert all(f".{function.__name__}(" in "".join(FORMS) for function in INLINED)


@pytest.mark.parametrize("form", FORMS)
def test_usual_arguments(form):
    check_calls(compiled(form), [(ramp(4, 5), 0.5), (ramp(6, 3), 2.0), (ramp(7, 9), 3.0)], ulps=64)


@pytest.mark.parametrize("form", FORMS)
def test_unusual_arguments(form):
    arrays = ramp(4, 5, dtype=np.int8), ramp(5, 4).T, ramp(1, 1), ramp(3, 0), ramp(3, 3) * np.nan, ramp(4) * 1j
    check_calls(compiled(form), [(a, 0.0) for a in arrays], ulps=64, native=False, breaks=None, backends=["llvm"])


def test_a_gradient_has_no_library_call():
    (graph,) = sot.explain(compiled("np.gradient(a, x)[0] * 2"), ramp(4, 5), 0.5).graphs
    assert not [node for node in nodes(graph.body) if node.op.is_opaque]


def test_a_keyword_that_is_not_a_name_stays_text():
    call = caller_at(Location("file", 1, {}), 0, 2, ("a) or (b", "class"))
    assert call(dict, 1, 2) == {"a) or (b": 1, "class": 2}

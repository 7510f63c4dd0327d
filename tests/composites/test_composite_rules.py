"""Every composite against NumPy."""

import numpy as np
import pytest
from composite_forms import FORMS, LEFT_TO_NUMPY, ops_of
from harness import check, check_calls, ramp
from hypothesis import given, settings
from hypothesis import strategies as st

from sot.ops import comparisons, composites, contractions, joining, matrices, rearranging, scans, searching, splitting
from sot.ops.registry import FUNCTIONS

MODULES = (comparisons, composites, contractions, joining, matrices, rearranging, scans, searching, splitting)
ALL_FORMS = [form for own in FORMS.values() for form in own]
DTYPES = [np.float64, np.float32, np.int64, np.int8, np.uint8, np.uint64, bool, np.complex128]
SPECIAL = [np.nan, np.inf, -np.inf, -0.0, 0.0, 0.5, 2.5, 1e-7]

each_form = pytest.mark.parametrize("form", ALL_FORMS, ids=lambda form: form.source)


def usual_arguments(shape, n=2, x=2.5):
    return ramp(*shape), np.roll(ramp(*shape), 3).copy(), n, x


@st.composite
def arrays(draw, shape, has_special_values):
    dtype, order = draw(st.sampled_from(DTYPES)), draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2])) for _ in shape]
    random = np.random.default_rng(draw(st.integers(0, 99)))
    memory = random.integers(-8, 15, [shape[axis] * abs(steps[axis]) for axis in order]).astype(dtype)
    if memory.dtype.kind == "c":
        memory.imag = random.integers(-1, 2, memory.shape)
    if has_special_values and memory.dtype.kind == "f" and draw(st.booleans()):
        np.copyto(memory, random.choice(SPECIAL, memory.shape), where=random.random(memory.shape) < 0.3)
    return memory.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]


def test_every_rule_has_a_form():
    names = {module.__name__ for module in MODULES}
    assert {function for function, rule in FUNCTIONS.items() if rule.__module__ in names} <= FORMS.keys()


@each_form
def test_usual_forms_are_native_for_constant_and_symbolic_sizes(form):
    function = form.compile()
    calls = [
        usual_arguments(shape[-form.rank :], n, x)
        for shape, n, x in [((3, 4, 5), 2, 2.5), ((4, 6, 19), -23, 0.1), ((5, 3, 8), 0, -3.0)]
    ]
    check_calls(function, calls, ulps=form.ulps)
    assert "call" not in ops_of(function, *calls[0])


@each_form
@settings(max_examples=settings().max_examples // 8)
@given(data=st.data())
def test_any_operands(form, data):
    rank = data.draw(st.sampled_from([form.rank] * 8 + [0, 1, 2, 3]))
    shapes = st.tuples(*[st.sampled_from([4, 3, 3, 5, 2, 1, 0, 19])] * rank)
    calls = []
    for shape in data.draw(st.lists(shapes, min_size=1, max_size=2)):
        a, b = (data.draw(arrays(shape, has_special_values=not form.ulps)) for _ in range(2))
        calls.append((a, b, data.draw(st.integers(-30, 300)), data.draw(st.sampled_from([*SPECIAL, 1e300]))))
    check_calls(form.compile(), calls, ulps=form.ulps, native=False, breaks=None)


@pytest.mark.parametrize("form", LEFT_TO_NUMPY, ids=lambda form: form.source)
def test_other_forms_stay_in_the_graph(form):
    check(form.compile(), *usual_arguments((4, 5)))

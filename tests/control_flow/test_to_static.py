"""`to_static` and its companions."""

import functools
import inspect
import sys
import types

import numpy as np
import pytest
import test_carried_values as carried
import test_loop_forms as loops
import test_whole_kernels as kernels
from harness import assert_same, counting, observe, ramp

import sot
from sot import InputSpec
from sot.executor import skipping

OFFSETS = ramp(4)
calls_made = 0


def scale(a, factor=2.0):
    for i in range(len(a)):
        if a[i] > 0:
            a[i] *= factor
    return a[1:-1].sum()


def noisy(a):
    a = a + 1
    print(a)
    return a


class Model:
    def __init__(self):
        self.weights = ramp(4)

    @sot.to_static(input_spec=[InputSpec([None, 4])])
    def forward(self, a):
        return a * self.weights

    @sot.to_static(input_spec=[InputSpec([None])])
    @staticmethod
    def double(a):
        return a * 2

    @sot.to_static
    @classmethod
    def triple(cls, a):
        return a * 3


@pytest.mark.parametrize("backend", ["llvm", "numpy"])
def test_one_graph(backend):
    static = sot.to_static(scale, backend=backend)
    assert static(ramp(9), factor=3.0) == scale(ramp(9), 3.0)
    assert (static.__name__, inspect.signature(static)) == ("scale", inspect.signature(scale))
    assert len(sot.explain(static, ramp(9)).graphs) == 1


@pytest.mark.parametrize("function", [noisy, lambda a: noisy(a) * 2])
def test_a_break_is_an_error_with_its_line_and_a_hint(function, capsys):
    static = sot.to_static(function)
    for _ in range(2):
        with pytest.raises(sot.BreakGraphError, match=r"test_to_static.py, line \d+: .*print.*hint") as caught:
            static(ramp(3))
        assert caught.value.lineno == noisy.__code__.co_firstlineno + 2
    assert not capsys.readouterr().out


def test_raise_arms_are_not_breaks():
    @sot.to_static
    def checked(a):
        for i, value in enumerate(a):
            if value > 10:
                raise ValueError(f"element {i} is {value:.1f}, in {a!r}")
        return a[int(a[0])]

    assert checked(np.ones(3)) == 1
    with pytest.raises(ValueError, match=r"element 3 is 13\.0"):
        checked(ramp(5))
    with pytest.raises(IndexError, match="index -8 is out of bounds"):
        checked(ramp(3))


@pytest.mark.parametrize("n", [30, 3000])
def test_leaving_native_code_at_run_time_is_not_a_break(n):
    def factorial(n):
        product = 1
        for i in range(1, n):
            product *= i
        return product

    assert sot.to_static(factorial)(n) == factorial(n)


def test_input_spec_compiles_ahead_for_any_size():
    static = sot.to_static(scale, [InputSpec([None], "float32"), 1.0])
    with counting() as growth:
        for size in (5, 50, 17):
            assert static(ramp(size, dtype=np.float32), 0.5) == scale(ramp(size, dtype=np.float32), 0.5)
    assert (growth.translations, growth.native_runs) == (0, 3)


def test_free_sizes_are_independent():
    static = sot.to_static(lambda a, b: a @ b[0], [InputSpec([None, None]), (InputSpec([-1, None]),)])
    with counting() as growth:
        np.testing.assert_array_equal(static(ramp(30, 20), (ramp(20, 40),)), ramp(30, 20) @ ramp(20, 40))
    assert growth.translations == 0


def test_arguments_outside_the_spec_are_translated_anew():
    assert sot.to_static(scale, InputSpec([3], np.int64))(ramp(5)) == scale(ramp(5))


def test_input_spec_reports_a_break_at_once():
    with pytest.raises(sot.BreakGraphError):
        sot.to_static(noisy, [InputSpec([3])])


def test_methods():
    model = Model()
    np.testing.assert_array_equal(model.forward(ramp(2, 4)), ramp(2, 4) * ramp(4))
    assert "self.weights" in model.forward.code
    assert (model.double(ramp(1)), Model.double(ramp(1)), model.triple(ramp(1))) == (-16, -16, -24)


def test_other_callables():
    assert sot.to_static(functools.partial(scale, factor=3.0), [InputSpec([None])])(ramp(5)) == scale(ramp(5), 3.0)
    assert sot.to_static(types.MethodType(scale, ramp(5)), [1.0])(3.0) == scale(ramp(5), 3.0)
    assert sot.to_static(sot.symbolic_translate(scale))(ramp(5)) == scale(ramp(5))


def test_a_static_function_is_inlined_by_its_caller():
    inner = sot.to_static(scale)
    assert sot.to_static(lambda a: inner(a) + 1)(ramp(5)) == scale(ramp(5)) + 1


def test_reset_keeps_a_static_function_usable():
    static = sot.to_static(scale, [InputSpec([None])])
    sot.reset()
    assert static(ramp(5)) == scale(ramp(5))


def assert_code_agrees(function, *args, ulps=0):
    static = sot.to_static(function)
    observe(static, args, {})
    namespace = {}
    exec(static.code, namespace)
    seen, wanted = observe(namespace[function.__name__], args, {}), observe(function, args, {})
    assert seen.error is wanted.error is None
    assert_same(seen.state, wanted.state, ulps)


@pytest.mark.parametrize(
    "function",
    [
        scale, loops.jumps_at_depth, loops.else_continues_the_outer_loop, loops.returns_in_a_callee, loops.while_else,
        loops.over_growing_list, loops.over_rows, carried.swapped, carried.growing, carried.none_until_found,
        carried.text_as_state, carried.state_in_a_dict,
    ],
)  # fmt: skip
def test_code_runs(function):
    assert_code_agrees(function, ramp(20))


@pytest.mark.parametrize("kernel", kernels.KERNELS)
def test_code_of_kernels_runs(kernel):
    assert_code_agrees(kernel, *kernels.KERNELS[kernel](9), ulps=64)


def test_code_keeps_the_signature_and_reaches_other_inputs():
    def update(unused, box, max, /, *rest, gain=0.5, **options):
        global calls_made
        calls_made = 1
        box.total = np.maximum(box.data[: int(max)], OFFSETS[0]).sum() * gain + rest[0]
        return (1, "two"), box

    assert_code_agrees(update, None, types.SimpleNamespace(data=ramp(5)), np.float64(3), 1.5)


def test_code_is_readable():
    assert sot.to_static(scale, [InputSpec([None])]).code.splitlines() == [
        "import numpy as np",
        "",
        "",
        "# For a: float64[?], factor: float",
        "def scale(a, factor=2.0):",
        "    assert a.shape[0] - 2 >= 0",
        "    for i in range(a.shape[0]):",
        "        if a[i] > 0:",
        "            a[i] = a[i] * factor",
        "    return np.add.reduce(a[1:a.shape[0] - 1], axis=(0,), dtype=np.float64)",
    ]


def test_code_before_any_translation():
    with pytest.raises(RuntimeError, match="call the function first"):
        _ = sot.to_static(scale).code


@pytest.mark.parametrize("mark", [sot.not_to_static, sot.not_to_static()])
def test_not_to_static(mark):
    @mark
    def helper(a):
        return a + 1

    def caller(a):
        return helper(a * 2)

    report = sot.explain(caller, ramp(3))
    assert len(report.breaks) == 1 and all(graph.name == "caller" for graph in report.graphs)
    with pytest.raises(sot.BreakGraphError, match="helper"):
        sot.to_static(caller)(ramp(3))


def test_ignore_module(monkeypatch):
    monkeypatch.setattr(skipping, "ignored_modules", set())
    assert not sot.explain(lambda a: loops.over_elements(a), ramp(3)).breaks
    sot.ignore_module([loops])
    assert len(sot.explain(lambda a: loops.over_elements(a), ramp(3)).breaks) == 1


@pytest.mark.parametrize(("level", "has_breaks", "has_translations"), [(0, 0, 0), (1, 1, 0), (2, 1, 1), (9, 1, 1)])
def test_set_verbosity(level, has_breaks, has_translations, capsys):
    sot.set_verbosity(level)
    try:
        sot.explain(noisy, ramp(3))
    finally:
        sot.set_verbosity(0)
    log = capsys.readouterr().err
    assert ("graph break" in log, "translating noisy" in log) == (has_breaks, has_translations)


@pytest.mark.parametrize(("level", "shown"), [(0, [0]), (1, [1]), (100, [0, 1]), (None, [])])
def test_set_code_level(level, shown, capsys):
    sot.set_code_level(level, also_to_stdout=True)
    try:
        sot.to_static(scale)(ramp(3))
    finally:
        sot.set_code_level(None)
    output = capsys.readouterr()
    assert output.out == output.err
    assert [number for number in (0, 1) if f"After {number} (" in output.out] == shown


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: InputSpec(3), ValueError, "sequence of sizes"),
        (lambda: InputSpec([2.5]), ValueError, "sequence of sizes"),
        (lambda: InputSpec([-2]), ValueError, "sequence of sizes"),
        (lambda: InputSpec([2], "flaot"), TypeError, "flaot"),
        (lambda: InputSpec([2], object), ValueError, "arrays of object"),
        (lambda: sot.to_static(3), TypeError, "not int"),
        (lambda: sot.to_static(scale, 3), TypeError, "input_spec is a list"),
        (lambda: sot.to_static(scale, []), TypeError, r"does not fit scale\(\): missing"),
        (lambda: sot.to_static(scale, [1, 2, 3]), TypeError, r"does not fit scale\(\): too many"),
        (lambda: sot.to_static(scale, backend="cinn"), ValueError, "backend must be one of"),
        (lambda: sot.not_to_static(len), TypeError, "written in Python"),
        (lambda: sot.ignore_module("json"), TypeError, "takes modules"),
        (lambda: sot.ignore_module([sys, 3]), TypeError, "takes modules"),
        (lambda: sot.set_verbosity(-1), ValueError, "whole number"),
        (lambda: sot.set_code_level("all"), ValueError, "whole number"),
    ],
)
def test_bad_arguments(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()

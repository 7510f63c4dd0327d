"""The wrapper, the guard tree and the trampoline."""

import functools
import gc
import inspect
import itertools
import pickle
import sys
import tracemalloc
import types
import weakref

import numpy as np
import pytest
from harness import check, check_calls, counting, ramp

import sot
from sot import native
from sot.guards.entries import add_path
from sot.guards.records import GuardSet, Kind


@sot.symbolic_translate
def documented(a, b=2.0):
    """Some words."""
    return a * b + a


def test_a_cached_call_runs_no_python_frame():
    a = ramp(8)
    documented(a, a), documented(a), documented(b=3.0, a=a)
    frames = []
    with counting() as growth:
        sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
        documented(a, a), documented(a), documented(b=3.0, a=a)
        sys.setprofile(None)
    assert (frames, growth.native_runs, growth.translations) == ([], 3, 0)


def test_the_wrapper_looks_like_its_function():
    assert (documented.__name__, documented.__doc__) == ("documented", "Some words.")
    assert str(inspect.signature(documented)) == "(a, b=2.0)"
    assert pickle.loads(pickle.dumps(documented)) is documented


def every_kind(a, /, b, c=3.0, *rest, d, e=5.0, **more):
    return a * b + c * d - e + len(rest) + len(more)


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [((1.0,), {"d": 2.0}), ((), {"b": 1.0, "d": 2.0, "a": 0}), ((1.0, 2.0, 3, 4), {"d": 1.0, "e": 2.0, "z": 1})],
)
def test_arguments_bind_as_in_python(args, kwargs):
    check(every_kind, ramp(5), *args, kwargs=kwargs)


@pytest.mark.parametrize(("args", "kwargs"), [((), {"d": 1}), ((1.0,), {}), ((1.0,), {"b": 1, "d": 1})])
def test_bad_arguments_get_pythons_own_error(args, kwargs):
    check(every_kind, ramp(5), *args, kwargs=kwargs, native=False)


class Model:
    gain = 3.0

    @sot.symbolic_translate
    def method(self, x):
        return x * self.gain

    @sot.symbolic_translate
    @classmethod
    def of_class(cls, x):
        return x * cls.gain

    @sot.symbolic_translate
    @staticmethod
    def static(x):
        return x * 3.0

    def __call__(self, x):
        return x * self.gain


def test_methods_and_other_callables():
    model, x = Model(), ramp(5)
    others = [model, model.__call__, functools.partial(np.multiply, 3.0), model.method]
    for function in [model.method, model.of_class, Model.static, *map(sot.symbolic_translate, others)]:
        with counting() as growth:
            np.testing.assert_array_equal(function(x), x * 3.0)
        assert (growth.native_runs, growth.breaks) == (1, 0)


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="'llvm', 'numpy', not 'gpu'"):
        sot.symbolic_translate(backend="gpu")
    with pytest.raises(TypeError, match="not int"):
        sot.symbolic_translate(3)
    assert sot.symbolic_translate(backend=" NumPy ")(lambda x: x + 1)(1.0) == 2.0


def test_entries_share_the_prefix_of_their_guards():
    tree = native.GuardTree()
    shared = []
    for second in (1, 2, 1.5):
        guards = GuardSet(every_kind, ("first", second), ("a", "b"))
        guards.check(guards.roots[1], Kind.EQUALS, "first")
        guards.check_type(guards.roots[2])
        guards.add(Kind.EQUALS, second, 2)
        shared.append(add_path(tree, guards.steps(), None))
    assert shared == [0, 2, 1]


def test_reset_forgets_code_even_during_a_call():
    def function(x):
        for _ in range(3):
            x = x * 2.0 + 1.0
            sot.reset()
        return x

    translated = sot.symbolic_translate(function)
    with counting() as growth:
        for _ in range(2):
            np.testing.assert_array_equal(translated(ramp(4)), ramp(4) * 8 + 7)
    assert growth.translations == growth.native_runs == 2


def divide_after_write(a, b, k):
    a[0] = 9.0
    a[1] = b[k]
    a += b


def test_a_bad_index_or_shape_raises_at_the_users_line_after_earlier_writes():
    calls = [(ramp(4), ramp(size), k) for size, k in [(4, 1), (4, 4), (4, -5), (5, 0), (4, np.int64(9)), (4, 2)]]
    check_calls(divide_after_write, calls)


def test_both_sides_of_a_break_are_compiled():
    def function(x):
        y = x * 2.0
        print(y)
        return y + 1.0

    assert check(function, ramp(3), breaks=1).native_runs == 4


def test_the_hook_compiles_a_helper_behind_a_library_call():
    def helper(total, x):
        return total + x * x

    def function(rows):
        return np.apply_along_axis(helper, 1, rows, rows[0])

    assert check(function, ramp(6, 4), breaks=1).native_runs >= 10


def test_frames_outside_a_translated_call_are_left_alone():
    def function(x):
        print(end="")
        return x + 1

    sot.symbolic_translate(function)(ramp(3))
    with counting() as growth:
        function(ramp(3))
    assert growth.native_runs == growth.translations == 0


def test_a_million_breaks_use_constant_stack_and_memory():
    depths = set()

    def function(x, opaque, count):
        total = 0.0
        for i in range(count):
            total += x[i % 4] * 2.0
            opaque(i)
        return total

    @sot.not_to_static
    def measure_depth(_):
        depths.add(len(inspect.stack(0)))

    translated = sot.symbolic_translate(function)
    for count in (20, 30):
        translated(np.ones(4), measure_depth, count), translated(np.ones(4), id, count)
    tracemalloc.start()
    with counting() as growth:
        assert translated(np.ones(4), id, 1_000_000) == 2e6
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(depths) == 1 and peak < 100_000 and growth.native_runs >= 1_000_000


def test_calls_leak_no_references():
    def function(x, k):
        y = x[1:] * 2.0
        return x, y[::2], id(y), x[k]

    translated, x = sot.symbolic_translate(function), ramp(9)
    counts = []
    for _ in range(3):
        for k in [1, 99] * 20:
            try:
                base = weakref.ref(translated(x, np.int64(k))[1].base)
            except IndexError:
                assert base() is None
        gc.collect()
        counts.append((sys.getrefcount(x), sys.getrefcount(function), sys.getrefcount(x.dtype)))
    assert counts[1] == counts[2]


@pytest.mark.parametrize("size", [5, 500, 500_000])
def test_results_are_ordinary_arrays(size):
    result = documented(ramp(size))
    assert type(result) is np.ndarray and result.base is None and result.flags.owndata and result.flags.aligned
    result.resize(2 * size, refcheck=False)
    np.testing.assert_array_equal(result, np.concatenate([ramp(size) * 3, np.zeros(size)]))


def test_an_allocation_that_fails_raises_memory_error():
    def function(log, size):
        log[0] = 1.0
        return np.ones((size, size)) * 2.0

    check_calls(function, [(np.zeros(1), size) for size in (2, 3, 2**24)])


@sot.symbolic_translate
def countdown(x, depth):
    return x if depth == 0 else countdown(x + 1.0, depth - 1)


class Walker:
    @sot.symbolic_translate
    def descend(self, x, depth):
        return x if depth == 0 else self.descend(x + 1.0, depth - 1)


@pytest.mark.parametrize("function", [countdown, Walker().descend])
def test_recursion_goes_as_deep_as_in_python(function):
    assert function(np.zeros(2), 800)[0] == 800
    with pytest.raises(RecursionError):
        function(np.zeros(2), -1)


def test_a_raised_recursion_limit_does_not_overflow_the_c_stack():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(200_000)
    try:
        assert countdown(np.zeros(2), 100_000)[0] == 100_000
        with pytest.raises(RecursionError):
            Walker().descend(np.zeros(2), -1)
    finally:
        sys.setrecursionlimit(limit)


@sot.symbolic_translate
def letters(word):
    return 0 if not word else 1 + letters(word[1:])


def test_a_recursive_function_that_stays_in_python_sees_its_name_rebound(monkeypatch):
    translated = letters
    with sot.utils.min_graph_size_guard(2), sot.utils.strict_mode_guard(False):
        assert all(translated("x" * 50) == 50 for _ in range(20))
        monkeypatch.setitem(globals(), "letters", lambda word: 100)
        assert translated("xyz") == 101


def test_compiling_pauses_while_its_allowance_is_spent(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now, thread_time=itertools.count(0, 7).__next__)
    monkeypatch.setattr(sot.utils.allowance, "time", clock)

    def relax(x, tick):
        for step in range(400):
            x = x * 0.5 + 1
            tick(step)
        return x

    translations = {}

    @sot.not_to_static
    def tick(step):
        clock.now += 10 * (step == 300)
        translations[step] = sot.stats().translations

    with sot.utils.strict_mode_guard(False), counting() as growth:
        result = sot.symbolic_translate(relax)(np.arange(4.0), tick)
    assert translations[0] == translations[300] < translations[399]
    assert growth.native_runs > 50
    assert np.array_equal(result, relax(np.arange(4.0), int))


def test_a_point_of_re_entry_survives_a_first_visit_without_work():
    def smooth(frames, log):
        previous = None
        for frame in frames:
            log(frame)
            if previous is not None:
                frame = 0.25 * previous + 0.5 * frame + 0.25 * frame[::-1]
            log(previous := frame)
        return previous

    with sot.utils.min_graph_size_guard(2):
        assert check_calls(smooth, [(ramp(50, 8), id)], breaks=None).native_runs >= 49

"""Exceptions, context managers, effects and identity, within a graph and across breaks.

PYTEST_DONT_REWRITE: an assert statement is under test.
"""

import contextlib
import re
import types

import numpy as np
import pytest
from catalogue import Catalogue, opaque
from harness import check, counting, ramp

import sot

case = Catalogue()
INDICES = pytest.mark.parametrize("index", [np.int64(1), np.int64(99)])


def handled(x, index, log):
    try:
        x += 1
        log.append("try")
        y = x[index]
    except IndexError as error:
        log.append(str(error))
        y = -1
    else:
        log.append("else")
    finally:
        x *= 2
    return x + y


def pick(x, index, log):
    log.append("pick")
    try:
        return x[index]
    finally:
        log.append("picked")


def handled_by_the_caller(x, index, log):
    try:
        return x * pick(x + 1, index, log)
    except LookupError:
        return x - 1


def unhandled(x, index, log):
    state = types.SimpleNamespace(a=1)
    log.append(state)
    x[0] = 5
    state.a = pick(x, index, log)
    state.b = 2


def chained(x, index, log):
    try:
        x[index] = 0
    except IndexError as error:
        raise ValueError("no room") from error


def handled_in_a_loop(x, index, log):
    for i in range(20):
        try:
            x[i % 3 * index] += 1
        except IndexError:
            log.append(i)
            continue
        finally:
            x[5] += 1


class Scope:
    def __init__(self, log, swallows=False):
        self.log, self.swallows = log, swallows

    def __enter__(self):
        self.log.append("enter")
        return 2.0

    def __exit__(self, kind, error, traceback):
        self.log.append(kind and kind.__name__)
        return self.swallows


def managed(x, index, log):
    with Scope(log, swallows=True) as k, Scope(log):
        x *= k
        x[index] = 0
    return x + 1


@INDICES
@pytest.mark.parametrize("function", [handled, handled_by_the_caller, unhandled, chained, handled_in_a_loop, managed])
def test_exceptions(function, index):
    check(function, ramp(6), index, [], breaks=0 if index < 6 else None)


@INDICES
def test_break_inside_blocks(index):
    def function(x, index, log):
        try:
            with Scope(log):
                x += 1
                print(x[0])
                x[index] *= 2
        except IndexError:
            x -= 3
        finally:
            log.append(x.sum())
        return x * 2

    check(function, ramp(6), index, [], breaks=1 if index < 6 else None)


@case()
def raised_and_caught(x):
    try:
        if x[0] < 0:
            raise ValueError(f"negative: {x[0]:.1f}")
    except ValueError as error:
        return x + 1, str(error)


@case()
def failed_assertion(x):
    x += 1
    assert x.min() > 0, "not positive"


@case()
def finally_overrides(x):
    for value in x:
        try:
            if value > 0:
                break
        finally:
            x[0] += 1
    return x * 2


@case()
def errors_ignored(x):
    with np.errstate(divide="ignore", invalid="ignore"):
        y = x / (x - x)
    return y, np.sqrt(x)


@case(breaks=None)
def errors_ignored_across_a_break(x):
    with np.errstate(divide="ignore"), np.errstate(invalid="ignore"):
        y = x / 0
        print(np.geterr())
        z = np.sqrt(x)
    return y, z, np.geterr(), x * 1e308 * 10


@case(ramp(6), np.int64(99))
def errstate_is_left_by_an_exception(x, index):
    try:
        with np.errstate(all="ignore"):
            x /= 0
            x[index] = 1
    except IndexError:
        return np.geterr()


@pytest.mark.parametrize("mode", ["raise", "warn"])
def test_other_error_modes(mode):
    def function(x):
        with np.errstate(divide=mode):
            x += 1
            y = x / (x - x)
            x += 1
        return y

    check(function, ramp(6), breaks=None)


@contextlib.contextmanager
def noted(log):
    log.append("in")
    yield
    log.append("out")


@case(ramp(6), [], breaks=None)
def library_context_managers(x, log):
    with noted(log), contextlib.suppress(IndexError):
        x += 1
        x[10] = 1
    return x * 2


@case(ramp(6), types.SimpleNamespace(items=[1.0]))
def identity_survives(x, holder):
    y = x + 1
    shared = [y, x]
    holder.a = holder.b = shared
    return y, x, shared, (y, holder.items), y is x, shared[0] is y, np.asarray(x) is x, y[:2]


@case(breaks=1)
def aliases_survive_a_break(x):
    y = x + 1
    view, items = y[1:], [y]
    table = {"items": items}
    opaque()
    view *= 2
    items.append(view)
    return table, y


def noisy(x):
    y = x * 2
    print("inside", y[0])
    return y + 1


@case(breaks=1)
def print_in_a_callee(x):
    return noisy(x + 1) * noisy(x)


class Loud:
    def __init__(self, x):
        self.x = x + 1
        print("made")

    @property
    def value(self):
        print("read")
        return self.x * 2

    def __add__(self, other):
        print("added")
        return self.x + other


@case(breaks=None)
def print_in_special_methods(x):
    made = Loud(x)
    return made.value.sum() + made.value + (made + 1)


@case(breaks=None)
def print_in_comprehensions(x):
    return [noisy(x + i) for i in range(2)], sum(noisy(x + i) for i in range(2))


class Finalised:
    def __del__(self):
        print("gone")


@case(breaks=None)
def finalizers_run_in_order(x):
    kept = Finalised()
    x += 1
    print("before")
    kept = None
    x += 1
    print("after", kept)


test_matches_python = case.as_test()


def test_breaks_in_functions_without_locals():
    x = ramp(6)
    check(lambda: (opaque(1), opaque(ramp(6)) * 2, opaque(3)), breaks=None)
    check(lambda: (opaque(1), opaque(x) * 2, opaque(x) + x), breaks=None)


def test_method_of_an_extension_type_is_rebuilt():
    check(lambda pattern, x: (x + 1, bool(pattern.match("a"))), re.compile("a"), ramp(6), breaks=None)


@pytest.mark.parametrize("every", [1, 100])
def test_print_leaves_the_loop_compiled(every):
    def simulate(x):
        for step in range(300):
            x = x * 0.5 + 1
            if step % every == 0:
                print(f"step {step}: {x[0]:.3f}")
        return x

    growth = check(simulate, ramp(6), breaks=1)
    assert growth.translations <= 5
    assert 600 // every <= growth.native_runs <= 1200 // every + 4


def test_helpers_behind_a_break_are_compiled():
    def helper(x):
        return x * 2 + 1

    def through_c(x):
        return sorted([x, x], key=lambda each: helper(each).sum())

    with counting() as growth:
        sot.symbolic_translate(through_c)(ramp(6))
    assert growth.native_runs >= 3

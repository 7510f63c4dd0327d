"""What variables may hold from one iteration, or one arm of a branch, to the next."""

import types

import numpy as np
import pytest
from harness import check_calls, ramp
from one_graph import check_one_graph

VECTORS = [(ramp(size),) for size in (6, 9, 1)]


def rebound(a):
    for _ in range(len(a) - 1):
        a = a * 0.5 + a[::-1]
    return a


def swapped(a):
    old, new = a, np.zeros_like(a)
    for _ in range(len(a)):
        new[1:-1] = old[2:] + old[:-2]
        old, new = new, old
    return old, new


def shrinking(a):
    while len(a) > 1:
        a = a[1:] - a[:-1]
    return a


def growing(a):
    kept = np.zeros(0)
    for i in range(len(a)):
        if a[i] > 0:
            kept = np.concatenate((kept, a[: i + 1]))
    return kept


def ever_sparser_view(a):
    view = a
    while len(view) > 1:
        view = view[::2]
        view += 1
    return view


def transposed(a):
    table = a[:, None] * np.ones(3)
    for _ in range(len(a)):
        table = table.T
        table[0] += 1
    return table


def dtype_widens(a):
    total = np.zeros(2, dtype=np.int32)
    for value in a:
        if value > 0:
            total = total + value
    return total


def scalar_becomes_array(a):
    total = 0
    for i in range(1, len(a)):
        total = total + a * i
    return total


def int_becomes_numpy_float(a):
    best = 0
    for value in a:
        if value > best:
            best = value
    return best


def none_until_found(a):
    best = None
    for i in range(len(a)):
        if a[i] > 0 and (best is None or a[i] < best[1]):
            best = i, a[i]
    return best


def types_rotate(a):
    first, second, third = 1, 2.0, a[0]
    for _ in range(len(a)):
        first, second, third = second, third, first
    return first, second, third


def text_as_state(a):
    state = "start"
    for value in a:
        if state == "start" and value > 0:
            state = "rising"
        elif state == "rising" and value < 0:
            state = "done"
    return state


def function_as_state(a):
    step = np.negative if a[-1] > 0 else np.abs
    return step(a)


def bound_on_one_path(a):
    for value in a:
        if value > 0:
            found = value
    return found


def deleted_on_one_path(a):
    kept = a[0]
    if a[-1] > 0:
        del kept
    return kept


def previous_outlives_a_write(a):
    total = 0.0
    for i in range(len(a)):
        before = a * 2
        a[i] = 100
        total += before[i]
    return total


def alias_on_one_path(a):
    b = a if a[-1] > 0 else a.copy()
    b[0] = 50
    return a[0], b


def identity_on_one_path(a):
    b = a if a[-1] > 0 else a.copy()
    return b is a


def state_in_a_dict(a):
    state = {"total": 0, "count": 0}
    for value in a:
        if value > 0:
            state["total"] += value
            state["count"] += 1
    return state


def state_in_a_cell(a):
    total = 0

    def add(value):
        nonlocal total
        total += value

    for value in a:
        add(value)
    return total


@pytest.mark.parametrize(
    "function",
    [
        rebound, swapped, shrinking, growing, ever_sparser_view, transposed, dtype_widens, scalar_becomes_array,
        int_becomes_numpy_float, none_until_found, types_rotate, text_as_state, function_as_state, bound_on_one_path,
        deleted_on_one_path, previous_outlives_a_write, alias_on_one_path, state_in_a_dict, state_in_a_cell,
    ],
)  # fmt: skip
def test_carried(function):
    check_one_graph(function, *VECTORS)


def test_identity_of_a_merged_array():
    check_calls(identity_on_one_path, VECTORS, breaks=None)


def test_attributes_written_in_a_loop():
    def simulate(body, a):
        for force in a:
            body.speed += force
            body.trail = body.trail * 0.5 + body.speed
            if body.speed > 12:
                body.escaped = True
                return 1 // int(force - 13)
        return None

    body = types.SimpleNamespace(speed=3, trail=np.zeros(2))
    check_one_graph(simulate, (body, ramp(3)), (body, ramp(9)), (body, ramp(9) + 1))


def test_run_time_slice_bounds():
    def cut(a, bounds):
        start, stop = bounds
        a[start:stop] += 1
        return a[start:stop], a[:stop:2], a[start::-1], a[stop:start:-2]

    ends = (-9, -2, 0, 3, 9)
    check_one_graph(cut, *((ramp(6), np.array([start, stop])) for start in ends for stop in ends))


def test_rank_that_keeps_growing_breaks_the_graph():
    def deepen(a, n):
        for _ in range(n[0]):
            a = a[None]
        return a

    check_calls(deepen, [(ramp(2), np.array([n])) for n in (3, 9)], breaks=None)

"""Every kind of loop, and every way of leaving one."""

import itertools

import numpy as np
import pytest
from harness import check_calls, ramp
from one_graph import check_one_graph
from program_generator import load, opaque

import sot

VECTORS = [(ramp(size),) for size in (7, 9, 30, 1)]


def test_range_with_run_time_bounds():
    def walk(bounds):
        total = 0
        for i in range(bounds[0], bounds[1], bounds[2]):
            total = total * 3 % 1001 + i
        return total

    spans = [(0, 9, 1), (2, 9, 3), (9, 2, 1), (9, -3, -2), (2, 9, -1), (-5, 5, 100), (0, 0, 1), (1, 5, 0)]
    check_one_graph(walk, *((np.array(span),) for span in spans))


def test_range_with_int_arguments():
    def walk(start, stop, step):
        total = 0
        for i in range(start, stop, step):
            total += i * i
        return total

    check_one_graph(walk, (0, 9, 1), (2, 19, 3), (9, -3, -2), (2, 9, -1), (3, 3, 2))


def test_range_near_the_ends_of_int64():
    def walk(start, stop, step):
        last = None
        for i in range(start, stop, step):
            last = i
        return last

    top = 2**63 - 1
    calls = [(0, 5, 1), (top - 9, top, 4), (-top, top, 2**62), (top, -top, -(2**62)), (top - 2, top + 3, 2)]
    check_calls(walk, calls, breaks=None, native=False)


def over_elements(a):
    total = 0.0
    for value in a:
        total = total * 0.5 + value
    return total


def over_rows(a):
    table = a[:, None] * a
    for row in table:
        row -= row[0]
    return table


def over_reversed(a):
    total = 0.0
    for value in reversed(a):
        total = total * 0.5 + value
    for i in reversed(range(1, len(a), 2)):
        total = total * 0.5 + i
    return total


def over_enumerate_and_zip(a):
    for i, (left, right, j) in enumerate(zip(a, a[::-1], range(2, 20)), start=1):  # noqa: B905
        a[i - 1] = left - right * j


def over_strict_zip(a):
    total = 0.0
    for left, right in zip(a, a[::-1], strict=True):
        total += left * right
    return total


def over_count(a):
    for i in itertools.count(1, 2):
        if i >= len(a) or a[i] > 12:
            return i
    return None


def over_ndindex(a):
    table = a[:, None] * a[:4]
    for i, j in np.ndindex(table.shape):
        table[i, j] += table[i - 1, j] * j
    return table


def over_product(a):
    total = 0.0
    for i, j, k in itertools.product(range(len(a)), range(len(a) - 1, 0, -2), range(1, 3)):
        total += a[i] * j - k
    for left, right in itertools.product((1, a[0]), repeat=2):
        total = total * left + right
    return total


def over_dict_that_is_written_meanwhile(a):
    state = {"first": 1, "second": 2.0}
    for key, value in state.items():
        state["second"] = a[-1] * 2
        a = a + value * len(key)
    return a


def over_tuple_of_unlike_items(a):
    for item in (1, 2.5, a[0], a[::-1]):
        a = a + item
    return a


def over_growing_list(a):
    found = []
    for value in a:
        if value > 0:
            found.append(value)
    total = 0.0
    for value in found:
        total = total * 0.5 + value
    return found, total


def over_list_that_grows_meanwhile(a):
    queue = [len(a)]
    for size in queue:
        if size > 1:
            queue.append(size // 2)
    return queue


def comprehension(a):
    return [value * 2 for value in a if value > 0]


def generator_expression(a):
    return sum(i * i for i in range(len(a)) if a[i] > 0), any(value > 12 for value in a)


def for_else(a):
    for i in range(len(a)):
        if a[i] == 2:
            break
    else:
        return -1
    return i


def while_else(a):
    i = 0
    while i < len(a):
        if a[i] == 2:
            break
        i += 1
    else:
        i = -1
    return i


def else_continues_the_outer_loop(a):
    for i in range(len(a)):
        for j in range(i):
            if a[i] == a[j] + 1:
                break
        else:
            continue
        break
    return i


def jumps_at_depth(a):
    total = 0
    for i in range(len(a)):
        j = 0
        while j < i:
            j += 1
            if a[j] < 0:
                continue
            for k in range(j):
                if a[k] > 12:
                    break
                if total > 3000:
                    return total, k
                total += k + j
            if j > 8:
                break
    return total, None


def first_above(a, limit):
    for i in range(len(a)):
        if a[i] < 0:
            continue
        if a[i] > limit:
            return i
    return -1


def returns_in_a_callee(a):
    total = 0
    for value in a:
        place = first_above(a, value)
        if place < 0:
            continue
        total += place
    return total


def index_rebound_in_the_body(a):
    total = 0
    for i in range(len(a)):
        if a[i] > 0:
            i = i * 2
        total += i
    return total, i


def bound_rebound_in_the_body(a):
    n = len(a)
    for _ in range(n):
        n -= 2
    for value in a:
        a = a[1:]
        n += value
    return n, a


def jumps_through_finally(a):
    total = 0.0
    for value in a:
        try:
            if value < 0:
                continue
            if value > 13:
                break
        finally:
            total += value
    return total


def walrus_in_the_test(a):
    i = 0
    while i < len(a) and (value := a[i]) < 10:
        a[i] = value * 2
        i += 1
    return i


def loop_within_errstate(a):
    total = 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        for value in a:
            if value > 13:
                break
            total += 1 / (value - value)
    return total


@pytest.mark.parametrize(
    "function",
    [
        over_elements, over_rows, over_reversed, over_enumerate_and_zip, over_strict_zip, over_tuple_of_unlike_items,
        over_count, over_ndindex, over_product, over_dict_that_is_written_meanwhile,
        over_growing_list, over_list_that_grows_meanwhile, comprehension, generator_expression, for_else, while_else,
        else_continues_the_outer_loop, jumps_at_depth, returns_in_a_callee, index_rebound_in_the_body,
        bound_rebound_in_the_body, jumps_through_finally, walrus_in_the_test, loop_within_errstate,
    ],
)  # fmt: skip
def test_loop(function):
    check_one_graph(function, *VECTORS)


@pytest.mark.parametrize("container", [list, tuple])
def test_loop_over_a_sequence_argument(container):
    check_one_graph(over_elements, *((container(ramp(size).tolist()),) for size in (3, 5, 40, 300, 0)))


def test_loop_over_a_list_of_arrays():
    def total_of(arrays):
        total = np.zeros(3)
        for array in arrays:
            total += array
        return total

    check_one_graph(total_of, *((list(ramp(size, 3)),) for size in (2, 5, 40)))


def test_strict_zip_of_unequal_lengths():
    def dot(a, b):
        for i, (left, right) in enumerate(zip(a, b, strict=True)):
            a[i] = left * right

    check_calls(dot, [(ramp(4), ramp(4)), (ramp(5), ramp(3)), (ramp(3), ramp(5))], breaks=None, native=False)


def test_iterators_survive_a_break_in_the_body():
    def walk(a, table):
        seen = []
        for i, j in np.ndindex(2, len(a)):
            seen.append(opaque(a[j]) + i)
        for i, value in zip(itertools.count(5, -2), a):
            seen.append(opaque(value) * i)
        for key, value in table.items():
            opaque(table).update(last=value + 1)
            seen.append((key, value * a[0]))
        return seen

    check_calls(walk, [(ramp(size), {"first": 1.0, "last": 9.0}) for size in (2, 3)], breaks=None)


@pytest.mark.parametrize("reach", [lambda table: table, opaque])
def test_dict_that_grows_during_iteration(reach):
    def grow(table, a):
        for key in table:
            a += 1
            reach(table)[key * 2] = 0

    a = ramp(2)
    with pytest.raises(RuntimeError, match="dictionary changed size during iteration"):
        sot.symbolic_translate(grow)({"a": 1, "b": 2}, a)
    np.testing.assert_array_equal(a, ramp(2) + 1)


def test_enumerate_past_int64():
    def last_number(a, start):
        for i, value in enumerate(a, start):
            a[0] = value + i % 7
        return i

    check_calls(last_number, [(ramp(5), start) for start in (0, 1, 2**63 - 2)], breaks=None, native=False)


def test_nested_short_loops_that_append_stay_loops():
    def cube(a):
        found = []
        for i in range(12):
            for j in range(12):
                for k in range(12):
                    found.append(a[0] * i + j * k)
        return np.array(found)

    check_one_graph(cube, (ramp(2),))


def test_long_chain_of_branches():
    arms = "".join(f"    elif a[0] == {k}:\n        b = a[1] * {k}\n" for k in range(120))
    source = f"def main(a):\n    if a[0] < 0:\n        b = a[0]\n{arms}    else:\n        b = a[1]\n    return b + 1"
    check_one_graph(load(source), (ramp(2),), (ramp(2) + 100,))


class Body:
    def __init__(self, index):
        self.place, self.speed = np.array([index, index * index % 7, 1.0]), np.zeros(3)


def attract(bodies):
    for body in bodies:
        force = np.zeros(3)
        for other in bodies:
            offset = other.place - body.place
            force += offset / (1.0 + offset * offset)
        body.speed = body.speed + force * 0.01


@pytest.mark.parametrize("count", [16, 30])
def test_nested_loops_over_many_objects_compile_their_body_once(count):
    bodies = [Body(index) for index in range(count)]
    check_calls(attract, [(bodies,)], breaks=0)
    report = sot.explain(attract, bodies)
    assert sum(len(str(graph).splitlines()) for graph in report.graphs) < 100


def test_nested_loops_over_few_objects_are_one_graph():
    check_calls(attract, [([Body(index) for index in range(4)],)], breaks=0)


def test_to_static_unrolls_whatever_it_takes():
    expected, actual = ([Body(index) for index in range(16)] for _ in range(2))
    attract(expected)
    sot.to_static(attract, backend="numpy")(actual)
    np.testing.assert_array_equal([each.speed for each in actual], [each.speed for each in expected])

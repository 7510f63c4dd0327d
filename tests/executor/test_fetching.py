"""Objects, lists and dicts that a graph finds inside long containers, and changes in place."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest
from harness import check, check_calls, ramp

import sot


@dataclass
class Body:
    position: np.ndarray
    mass: float
    force: float = 0.0

    @property
    def weight(self):
        return 9.8 * self.mass

    def move(self, dt):
        self.position += dt * self.force


class Slotted:
    __slots__ = ("mass", "next")

    def __init__(self, mass, next=None):
        self.mass, self.next = mass, next


def bodies(count=70):
    return [Body(ramp(3) + index, 1.0 + index) for index in range(count)]


def attract(group):
    for first in group:
        first.force = 0.0
        for second in group:
            if first is not second:
                first.force += float(first.position[0] - second.position[1]) * second.weight
    for body in group:
        body.move(1e-3)


@pytest.mark.parametrize("count", [20, 70])
def test_nested_loops_over_one_list_are_translated_once(count):
    assert check(attract, bodies(count)).translations == 1


def test_an_item_that_is_also_an_argument():
    def feed(favourite, group):
        seen = []
        for body in group:
            body.mass += 1
            favourite.force += body.force + 1
            seen.append(favourite.mass)
        return seen

    group = bodies()
    check_calls(feed, [(bodies()[0], group), (group[5], group), (group[-1], group)], breaks=None)


def test_a_new_object_that_is_changed_through_its_list():
    def grow(group):
        newest = Body(ramp(3), 5.0)
        group.append(newest)
        for body in group:
            body.mass *= 2
        return newest.mass

    check(grow, bodies(), breaks=None)


@pytest.mark.parametrize(
    "odd", [Body(ramp(4), 1.0), Body(ramp(3), 2), Body(ramp(3), None), Slotted(3.0), None, {"mass": 1.0}]
)
def test_an_item_that_is_unlike_the_others(odd):
    def total(group):
        result = 0.0
        for body in group:
            body.force = result = result + body.mass * body.position.sum()
        return result

    check_calls(total, [(bodies(),), ([*bodies(), odd, *bodies()],)], breaks=None)


def test_an_instance_that_shadows_a_method():
    def move_all(group):
        for body in group:
            body.move(0.5)

    group = bodies()
    group[7].move = print
    check(move_all, group, breaks=None)


def test_the_best_item_keeps_its_identity():
    def heaviest(group):
        best = previous = group[0]
        for body in group:
            if body.mass % 7 > best.mass % 7 and body is not previous:
                best = body
            previous = body
        return best, best is group[5], previous

    check(heaviest, bodies())


def test_linked_objects_with_slots():
    def link(items):
        for index in range(1, len(items)):
            items[index].next = items[index - 1]
            items[index].mass += items[index].next.mass
        return items[-1].mass

    check(link, [Slotted(float(index)) for index in range(80)])


def test_lists_of_lists():
    def common_length(a, b):
        table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
        for i in range(len(a)):
            for j in range(len(b)):
                table[i + 1][j + 1] = table[i][j] + 1 if a[i] == b[j] else max(table[i][j + 1], table[i + 1][j])
        return table

    def cluster(x):
        groups = [[] for _ in range(3)]
        for index, value in enumerate(x):
            groups[int(value) % 3].append(index)
        return groups, [x[group].sum() for group in groups]

    check(common_length, ramp(30), ramp(25) + 1)
    check(cluster, ramp(100))


def test_a_row_that_is_also_an_argument():
    def shift(row, rows):
        row[0] = 100.0
        for each in rows:
            each[1] += each[0]
        return row[1]

    rows = [[1.0, float(index)] for index in range(80)]
    check_calls(shift, [([0.0, 0.0], rows), (rows[3], rows)], breaks=None)


def test_lists_of_dicts():
    def update(records):
        for record in records:
            record["mean"] = record["values"].max() + record.get("offset", 1.0)

    check(update, [{"values": ramp(4) * index} for index in range(80)])


def test_dicts_and_sets_with_run_time_keys():
    def histogram(x, counts, seen):
        for index in range(len(x)):
            key = int(x[index]), index % 2
            counts[key] = counts.get(key, 0) + 1
            if key in seen and counts[key] > 2:
                x[index] = counts.pop(key)
            seen.add(key)
        return len(counts), len(seen), counts[0, 0]

    growth = check_calls(histogram, [(ramp(300), {(0, 0): 0}, set()), (-ramp(300) - 20, {(1, 1): 5}, {(2, 0)})])
    assert growth.translations <= 2


def test_a_dict_that_keeps_growing_is_not_translated_for_each_size():
    def search(limit):
        frontier, total = {0: 1.0}, 0.0
        while len(frontier) < limit:
            key = max(frontier)
            total += frontier[key]
            frontier[key + 3] = total / 2
        return total

    assert check(search, 200, breaks=None).translations < 16


@pytest.mark.parametrize("length", [5, 40])
@pytest.mark.parametrize(
    "source",
    [
        "items.index(min(items)), items.count(x), x in items",
        "items.index(x + 0.5)",
        "items.pop(), items.pop(0), items.insert(1, x), items.reverse(), items",
        "items.remove(max(items)), items.sort(reverse=True), items",
        "sorted(items), items + [x], [None] * len(items)",
        "copy.copy(items), copy.deepcopy(np.array(items)[::-1]), copy.deepcopy(x), items.clear(), items",
    ],
)
def test_list_methods_on_run_time_values(source, length):
    function = eval(f"lambda items, x: ({source})", {"np": np, "copy": copy})
    check_calls(function, [(ramp(length).tolist(), x) for x in (-1.0, 6.0, np.nan)])


def test_numbers_of_every_kind_are_stored():
    def record(x, box, index):
        log = []
        for value in x:
            for each in (value, np.float32(value), value * 1j, float(value), int(value), value > 0, bool(value), 2**70):
                log.append(each)
                box[0].mass = each
            log[index] = value
        return log

    check_calls(record, [(ramp(30), bodies(), index) for index in (0, -2, 9)], breaks=None)


def test_slices_of_lists_are_assigned():
    def splice(short, long, x):
        short[1:] = [x, x + 1]
        long[:2] = short
        del long[-1]

    check(splice, [1.0, 2.0], ramp(40).tolist(), 0.5)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: range(3, 400, 2),
        lambda x: x,
        lambda x: x.tolist(),
        lambda x: zip(x, range(999)),  # noqa: B905
        lambda x: enumerate(zip(x, x), 5),  # noqa: B905
    ],
)
def test_a_loop_that_cpython_began_is_taken_over(make):
    def total(x, source):
        result = 0.0
        for item in make(x) if 1 / source[0] else ():
            result += weigh(item)
        return result

    # The division warns, so the graph exits before the loop.
    assert check(total, ramp(200), np.zeros(1)).native_runs <= 6


def test_an_iterator_that_is_shared_stays_as_it_is():
    def first_few(x):
        items = iter(x.tolist())
        for item in enumerate(items):
            if item[0] == 5:
                print(x * item[1])
                break
        return next(items)

    check(first_few, ramp(30), breaks=None)


def weigh(item):
    return sum(map(weigh, item)) if isinstance(item, tuple) else item * 0.5


def test_helpers_made_by_eval_in_a_loop_do_not_cause_a_storm():
    def apply_formulas(x):
        for power in range(100):
            x = np.apply_along_axis(eval(f"lambda x: x * 0.5 + {power}"), 0, x)
        return x

    with sot.utils.min_graph_size_guard(2):
        assert check(apply_formulas, ramp(5), breaks=None, native=False).translations < 40


def test_assertions_of_numpy_stay_in_the_graph():
    def normalise(x, error):
        shares = x / x.sum()
        np.testing.assert_allclose(shares.sum() + error, 1, err_msg=f"off by {error}")
        np.testing.assert_almost_equal(shares * x.sum() + error, x, decimal=9)
        return shares

    for error in (0.0, 1e-8, 1e-3, np.nan):
        check(normalise, ramp(8) + 9, error, ulps=16)
    assert not sot.explain(normalise, ramp(8) + 9, 0.0).breaks

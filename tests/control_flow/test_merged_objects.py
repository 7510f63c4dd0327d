"""Identity, key order and iterators stay right where paths meet, even if that takes a graph break."""

from types import SimpleNamespace

import pytest
from harness import check_calls, ramp
from one_graph import check_one_graph

CALLS = [(a, {"old": 1}, [1.0, 2.0, 3.0, 4.0]) for a in (ramp(7), -ramp(7), ramp(30), -ramp(20))]


def keys_added_in_either_order(a, table, items):
    if a[0] > 0:
        table["x"], table["y"] = 1, 2
    else:
        table["y"], table["x"] = 1, 2
    a += 1


def keys_added_as_the_data_says(a, table, items):
    for value in a:
        table["x" if value > 0 else "y"] = value


def key_removed_and_added_again(a, table, items):
    own = alias = {"p": 1, "q": 2}
    for value in a:
        if value > 0 and "p" in own:
            del own["p"]
        elif value < -3:
            own["p"] = value
    return own, alias


def object_shared_until_replaced(a, table, items):
    current = first = SimpleNamespace(total=0)
    for value in a:
        current.total += value
        if value > 5:
            current = SimpleNamespace(total=1)
    return current, first


def list_shared_with_the_previous_iteration(a, table, items):
    current, previous = [0], [1]
    for value in a:
        previous, current = current, [value] if value > 0 else current
        current[0] += 1
    return current, previous


def same_row_appended_again(a, table, items):
    rows, row = [], [0]
    for value in a:
        rows.append(row)
        row[0] = value
    return rows


def lists_swapped(a, table, items):
    others = [1.0]
    for value in a:
        items.append(value)
        items, others = others, items
    return items, others


def list_shrinks_while_walked(a, table, items):
    total = 0
    for value in items:
        total += value
        if a[0] > 0:
            items.pop()
    return total


def iterator_zipped_with_itself(a, table, items):
    numbered = enumerate(a)
    return list(zip(numbered, numbered))  # noqa: B905


def iterator_resumed(a, table, items):
    numbered, total = enumerate(a), 0
    for _ in range(len(a)):
        for i, value in numbered:
            total += i * value
            if value > 0:
                break
    return total


@pytest.mark.parametrize(
    "function",
    [
        keys_added_in_either_order, keys_added_as_the_data_says, key_removed_and_added_again,
        object_shared_until_replaced, list_shared_with_the_previous_iteration, same_row_appended_again, lists_swapped,
        list_shrinks_while_walked, iterator_zipped_with_itself, iterator_resumed,
    ],
)  # fmt: skip
def test_agrees_with_python(function):
    check_calls(function, CALLS, breaks=None)


def test_loop_over_one_of_several_sources():
    def total_of(a, table, items):
        total = 0
        for value in a if a[0] > 0 else items if a[0] > -9 else range(len(a)):
            total += value
        for value in items if a[0] > 0 else [a[0]]:
            total += value
        return total

    check_one_graph(total_of, *CALLS)

"""An iterator remembers the length that its list had when it was made."""

import pytest
from harness import check, ramp


def shrink_then_walk(iterator, items):
    items.append(100)
    return [each for each in iterator]  # noqa: C416


def as_argument(x):
    items = [1, 2, 3]
    return shrink_then_walk(reversed(items), items), x * 2


def in_a_container(x):
    items = [1, 2, 3]
    box = {"walk": (reversed(items),)}
    items.append(4)
    return list(box["walk"].__getitem__(0)), x * 2


def over_a_dict(x):
    table = {"a": 1}
    pair = zip(table, range(5)), x * 2  # noqa: B905
    table["b"] = 2
    return list(pair[0])


@pytest.mark.parametrize("function", [as_argument, in_a_container, over_a_dict])
def test_a_change_of_length_is_seen_as_in_python(function):
    check(function, ramp(3), breaks=None)

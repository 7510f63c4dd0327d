"""Fields that are reached both through an object and through its `__dict__`, or through two objects that share one."""

import numpy as np
import pytest
from harness import counting

import sot


class Point:
    def __init__(self):
        self.x = 0.0


class Other:
    pass


def through_dict(points, fields, out):
    for i, point in enumerate(points):
        point.x += 1
        out[i] = fields["x"]
        fields["x"] += 2
    return out.sum(), points[1].x


def through_twin(points, twin, out):
    for i, point in enumerate(points):
        twin.x += 1
        out[i] = point.x
    return out.sum(), points[1].x


def twin_of(point, cls):
    twin = cls()
    twin.__dict__ = vars(point)
    return twin


@pytest.mark.parametrize("count", [3, 200])
@pytest.mark.parametrize(
    ("function", "alias"),
    [(through_dict, vars), *[(through_twin, lambda point, cls=cls: twin_of(point, cls)) for cls in (Point, Other)]],
)
def test_a_write_shows_through_the_alias(function, alias, count):
    def arguments(is_shared):
        points = [Point() for _ in range(count)]
        return points, alias(points[1] if is_shared else Point()), np.zeros(count)

    translated = sot.symbolic_translate(function)
    with counting() as growth:
        for is_shared in (False, True, False):
            assert translated(*arguments(is_shared)) == function(*arguments(is_shared))
    assert growth.native_runs

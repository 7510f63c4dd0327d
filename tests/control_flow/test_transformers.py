"""One test for what each transformer of Paddle's dynamic-to-static converter allows.

PYTEST_DONT_REWRITE: the functions under test have asserts of their own.
"""

import functools

import numpy as np
from harness import check, ramp
from one_graph import check_one_graph

from sot.autograd import grad, register_hook

WEIGHTS = ramp(6)
BOTH_SIGNS = [(ramp(6) + 20,), (ramp(6) - 20,), (ramp(6),)]


def test_type_hints():
    def hinted(a: np.ndarray, scale: float = 2.0) -> float:
        def twice(value: float) -> float:
            return 2 * value

        total: float = 0.0
        unset: int  # noqa: F842
        for value in a:
            total += twice(value) * scale
        return total

    check_one_graph(hinted, *BOTH_SIGNS)


class Base:
    def forward(self, a):
        return a + 1 if a[0] > 0 else a - 1


class Derived(Base):
    def forward(self, a):
        for _ in range(len(a)):
            a = super().forward(a)
        return a


def test_bare_super():
    check_one_graph(Derived.forward, *((Derived(), *args) for args in BOTH_SIGNS))


def test_early_return():
    def guarded(a):
        if a[0] > 0:
            return a * 2
        if a[1] > -5:
            return None
        return a - 1

    check_one_graph(guarded, *BOTH_SIGNS)


def test_size_attribute():
    def sized(a):
        return a[: int(a[1]) % 4].size + a.size

    check_one_graph(sized, *BOTH_SIGNS, (ramp(9),))


def test_shape_with_run_time_sizes():
    def shaped(a):
        part = a[: int(a[1]) % 4]
        return np.ones((part.shape[0], a.shape[0])), part.shape

    check_one_graph(shaped, *BOTH_SIGNS, (ramp(9),))


def test_break_and_continue():
    def scan(a):
        total = 0.0
        for value in a:
            if value < 0:
                continue
            if total > 30:
                break
            total += value
        return total

    check_one_graph(scan, *BOTH_SIGNS)


def test_nested_returns():
    def find(a):
        for i in range(len(a)):
            for j in range(i):
                if a[i] + a[j] == 5:
                    return i, j
                if a[i] > 30:
                    return "large"
        return -1

    check_one_graph(find, *BOTH_SIGNS)


def test_logical_operators():
    def logic(a):
        return a[0] > 0 and a[1] > 0, a[0] > 0 or a[2], not a[3], a[0] and a[1]

    check_one_graph(logic, *BOTH_SIGNS, (np.zeros(6),))


def test_names_first_bound_in_a_branch_or_loop():
    def late(a):
        if a[0] > 0:
            sign = 1
        for value in a:
            last = value
        return last * sign if a[0] > 0 else last

    check_one_graph(late, *BOTH_SIGNS)


def test_loops():
    def halve(a):
        steps = 0
        while np.abs(a).max() > 1:
            a = a / 2
            for _ in range(steps):
                a[0] *= 0.5
            steps += 1
        return a, steps

    check_one_graph(halve, *BOTH_SIGNS)


def test_if_else():
    def choose(a, is_doubled=True):
        if a.sum() > 100:
            b = a + 1
        elif a.sum() > 0:
            b = a[:3]
        else:
            b = -a
        return b * 2 if is_doubled else b

    check_one_graph(choose, *BOTH_SIGNS)


def test_assert_keeps_its_message():
    def checked(a):
        assert a[0] > 0, f"{a[0]} is not positive"
        return a * 2

    check_one_graph(checked, *BOTH_SIGNS)


def clipped(value, limit):
    return limit if value > limit else value


def test_calls():
    def caller(a):
        total = 0.0
        for i, (left, right) in enumerate(zip(a, a[1:])):  # noqa: B905, RUF007
            for _ in range(len(a) - i):
                total += clipped(left, right)
        return total

    check_one_graph(caller, *BOTH_SIGNS)


def test_print_in_a_branch():
    def report(a):
        for i in range(len(a)):
            if a[i] > 10:
                print(i, a[i])
            a[i] += 1

    check(report, ramp(6), breaks=1)


def test_casts():
    def cast(a):
        return bool(a[0]), int(a[1] / 2), float(a[2]), complex(a[3]), a[4].item(), bool(a[:1])

    check_one_graph(cast, *BOTH_SIGNS)


def repeated(function):
    @functools.wraps(function)
    def wrapper(a, *args, **kwargs):
        while a[0] < 40:
            a = function(a, *args, **kwargs)
        return a

    return wrapper


def test_gradient_hooks():
    def hooked(a):
        b = 2 * a
        early = b.sum()
        register_hook(b, lambda g: 10 * g)
        return early + b[0]

    check_one_graph(hooked, *BOTH_SIGNS)
    assert grad(hooked)(ramp(3)).tolist() == [40, 20, 20]


def test_decorators():
    @repeated
    def grow(a, step=7):
        return a + step

    check_one_graph(grow, *BOTH_SIGNS)


def test_global_and_captured_arrays():
    bias = ramp(6) / 2

    def affine(a):
        if a[0] > WEIGHTS[0]:
            return a * WEIGHTS
        return a + bias

    check_one_graph(affine, *BOTH_SIGNS)


def test_leading_break():
    def count(a):
        i = 0
        while True:
            if i == len(a) or a[i] > 10:
                break
            i += 1
        return i

    check_one_graph(count, *BOTH_SIGNS)

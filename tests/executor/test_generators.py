import numpy as np
import pytest
from catalogue import Catalogue, opaque
from harness import check, ramp

case = Catalogue()
LONG = ramp(40)


def differences(x, scale=1):
    previous = x[0]
    for value in x[1:]:
        yield (value - previous) * scale
        previous = value


def two_values(x):
    yield x + 1
    yield x * 2


@case(LONG)
def generator_functions(x):
    first, second = two_values(x)
    return sum(differences(x, scale=2)), np.array(list(differences(x))), first, second


def guarded(x, log):
    try:
        yield x[0]
        yield x[1]
    finally:
        log.append("closed")


@case(ramp(6), [], breaks=None)
def abandoned_generator_cleans_up(x, log):
    return any(guarded(x + 1, log))


@case(breaks=None)
def generator_used_twice(x):
    values = (v for v in x + 1)
    return sum(values), sum(values)


@case(breaks=None)
def generator_is_lazy(x):
    values = (v for v in x)
    x += 1
    return list(opaque(values))


def batches(x, size):
    for start in range(0, len(x), size):
        yield x[start : start + size]


def halvings(value):
    while True:
        yield value
        value = value / 2


def positives(x):
    for row in x.reshape(4, -1):
        for value in row:
            if value > 0:
                yield value


@case(LONG)
def loop_over_a_generator(x):
    total = np.zeros(4)
    for batch in batches(x, 4):
        total += batch
    return total


@case(LONG)
def generator_sees_the_loops_writes(x):
    for i, step in enumerate(differences(x)):
        x[(i + 2) % 40] += step
    return x


@case()
def endless_generator(x):
    for value in halvings(x):
        if value.max() < 0.01:
            break
    return value


@case()
def several_yields(x):
    for value in two_values(x):
        x = x + value
    return x


@case(LONG)
def pipeline(x):
    k = x[0]
    total = sum(v * k for v in differences(x) if v > 0)
    for value in map(abs, (v + k for v in x if v > 0)):
        total += value
    return total, [i * v for i, v in enumerate(differences(x))]


@case(LONG, breaks=None)
def nested_loops_in_a_generator(x):
    total = 0.0
    for value in positives(x):
        total = total * 0.5 + value
    return total


@pytest.mark.parametrize("make", [differences, positives, two_values, lambda x: (v * len(x) for v in x)])
@pytest.mark.parametrize("moment", [0, 1, 5])
def test_break_in_a_loop_over_a_generator(make, moment):
    def function(x):
        total = 0.0
        for i, value in enumerate(make(x)):
            total = total + value
            if i == moment:
                print(total)
        return total

    check(function, LONG, breaks=None)


def lookups(x, indices):
    for index in indices:
        yield x[index]


@case(ramp(6), np.array([0, 1, 2, 9, 3]), breaks=None)
def generator_fails_midway(x, indices):
    for value in lookups(x, indices):
        x += value


def counting_up(x):
    for _ in range(3):
        x += 1
        yield x[0]


@case(ramp(6), [], breaks=None)
def generators_with_effects(x, log):
    for value in counting_up(x):
        x *= value
    for value in guarded(x, log):
        log.append(value)
        break


def delegating(x):
    yield from differences(x)
    yield from x


@case(LONG)
def delegation(x):
    total = sum(delegating(x + 1))
    for value in delegating(x):
        total = total * 0.5 + value
    return total, any(delegating(x))


@case(LONG, breaks=None)
def delegation_across_a_break(x):
    for i, value in enumerate(delegating(x)):
        if i == 3:
            print(value)
        x[0] += value


def relaying(x):
    yield (yield from differences(x))


@case(breaks=None)
def result_of_a_delegation(x):
    return list(relaying(x + 1))


class Doubling:
    def __init__(self, x):
        self.x = x

    def __iter__(self):
        for value in self.x:
            yield value * 2


class Wrapping(Doubling):
    def __iter__(self):
        return iter(self.x)


@case(Doubling(LONG), Wrapping([1.0, LONG]))
def iterable_objects(doubling, wrapping):
    total = 0.0
    for value in doubling:
        total += value
    for value in wrapping:
        total += value
    return total


@case(LONG)
def first_match(x):
    return next(v for v in x if v > 10), next((v for v in x if v > 99), None), next(iter(x))


@case(LONG, breaks=None)
def no_match(x):
    x += 1
    return next(v for v in x if v > 99)


@case(breaks=None)
def explicit_iterator(x):
    values = iter(x + 1)
    first = next(values)
    return first, [pair for pair in zip(values, values, strict=False)], list(values)  # noqa: C416


@case(breaks=None)
def one_iterator_twice(x):
    numbered = enumerate(x + 1)
    return list(zip(numbered, numbered, strict=False))


test_matches_python = case.as_test()

import functools
import numbers
import operator

import numpy as np
import pytest
from catalogue import Catalogue, opaque
from harness import check, check_calls, ramp

import sot

case = Catalogue()


def everything(a, b=2, /, c=3, *rest, d, e=5, **more):
    return a * b + c, rest, d, e, more


def plain(a, b=2):
    return a + b


@case()
def ways_of_passing(x):
    options = {"d": 1, "a": 9}
    return (
        everything(x, d=4),
        everything(x, 1, 2, 3, 4, d=x, z=1),
        everything(*(x, 1), c=x, **options),
        everything(*[x], *x[:2], **options, **{"e": 0}),  # noqa: PIE804
        plain(b=x, a=1),
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda x: plain(),
        lambda x: plain(x, 1, 2),
        lambda x: plain(x, a=1),
        lambda x: plain(x, c=1),
        lambda x: everything(x),
        lambda x: plain(x, **{"b": 1}, **{"b": 2}),  # noqa: PIE804
        lambda x: plain(x, **{1: 1}),
        lambda x: plain(*1),
        lambda x: x(),
        lambda x: len(x, x),
        lambda x: operator.iadd(x),
        lambda x: abs(x, x),
        lambda x: slice(1, 2, 3, 4),
        lambda x: zip(x[0], strict=False),
        lambda x: range(x[0]),
    ],
)
def test_bad_calls(call):
    def attempt(x):
        x += 1
        call(x)
        x += 1

    check(attempt, ramp(6), breaks=None)


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [((), {"d": 1}), ((1, 2, 3, 4), {"d": 1, "a": 2, "z": ramp(2)}), ((3,), {"e": 0, "c": 1, "d": 0})],
)
def test_arguments_of_the_translated_function(args, kwargs):
    check(everything, ramp(6), *args, kwargs=kwargs)


@case(kwargs={"gain": 2.0, "b": 1})
def keywords_are_popped(x, **options):
    return plain(x * options.pop("gain", 1), **options)


@case()
def closures(x):
    total = 0

    def add(value, scale=2, *, shift=x[0]):
        nonlocal total
        total = total + value * scale + shift

    for value in x:
        add(value)
    late = [lambda: k for k in range(3)]  # noqa: B023
    return total, [each() for each in late]


@case(breaks=1)
def closure_outlives_a_break(x):
    count = 0

    def tick(step: int = 1, *, by=2) -> int:
        """Counts."""
        nonlocal count
        count += step * by
        return tick

    tick()
    same = opaque(tick)
    same()
    return x + count, same() is tick, count


@case(breaks=None)
def rebuilt_function_is_complete(x):
    def inner(a: int, b=x + 1, *, c=2) -> float:
        """Text."""

    made = opaque(inner)
    return made.__qualname__, made.__doc__, made.__defaults__, made.__kwdefaults__, made.__annotations__


@case()
def unbound_variable(x):
    if x[0] > 0:
        y = x
    x[0] += 1
    return y


@case()
def deleted_variable(x):
    y = x + 1
    del y
    return y  # noqa: F821


@case()
def unknown_name(x):
    x[0] += 1
    return nowhere  # noqa: F821


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@twice
@sot.symbolic_translate
def decorated(x, k=1):
    return x + k


PARTIAL = functools.partial(everything, 2.0, d=1, e=2)


@case()
def decorators_and_partials(x):
    local = functools.partial(plain, b=x)
    return decorated(x, k=3), PARTIAL(x, e=7), local(1), functools.partial(np.multiply, 2)(x), (lambda v, k=2: v * k)(x)


@case(breaks=1)
def partial_outlives_a_break(x):
    made = opaque(functools.partial(plain, x + 1, b=2))
    return made(), made.args, made.keywords, made.func


@case()
def reductions_by_function(x):
    return functools.reduce(operator.add, [x, x, x]), functools.reduce(lambda a, b: a * 2 + b, x, 0.0)


def power(x, n):
    return 1 if n == 0 else x * power(x, n - 1)


@case()
def shallow_recursion(x):
    return power(x, 3)


@case(breaks=None)
def deep_recursion(x):
    return power(x / 8, 30)


def test_runaway_recursion():
    with pytest.raises(RecursionError):
        sot.symbolic_translate(power)(np.ones(2), -1)


class Circle:
    __match_args__ = ("radius",)

    def __init__(self, radius):
        self.radius = radius


def matching(subject, x):
    match subject:
        case None | True:
            return x + 1
        case np.ndarray(ndim=1):
            return x + subject
        case "double":
            return x * 2
        case int(k) if k > 2:
            return x * k
        case [first, *others]:
            return x * first, others
        case {"gain": gain, **others}:
            return x * gain, others
        case Circle(radius):
            return x * radius
        case _:
            return -x


@pytest.mark.parametrize(
    "subject", [None, True, "double", "other", 3, 1, [2.0, 3], (4,), {"gain": 2, "a": 1}, {}, Circle(2.0), ramp(6), 1.5]
)
def test_match(subject):
    check(matching, subject, ramp(6))


@case(2.5, 7, ramp(6))
def number_builtins(t, n, x):
    return (
        (
            abs(-t),
            round(t),
            round(x[0]),
            int(t),
            float(n),
            bool(t),
            complex(t, 1),
            pow(t, 2),
            pow(n, 2, 5),
            divmod(n, 2),
        ),
        (min(t, n), max(x[0], x[1], t), min([n, 3]), max(x, key=abs), sum((t, n), 1), len(x), type(t), type(x) is list),
    )


def checked(value):
    if not isinstance(value, (numbers.Number, np.ndarray, list)) or hasattr(value, "tocsr"):
        raise TypeError(f"expected numbers, not {type(value).__name__}")
    assert not callable(value), "no functions"
    if np.isscalar(value) or isinstance(value, int | float):
        value = [value]
    value = np.atleast_2d(np.asarray(value, dtype=float))
    if value.shape[0] != 1:
        raise ValueError(f"bad shape {value.shape} for {value.dtype}")
    return value * 2


@pytest.mark.parametrize("value", [2, 2.5, np.float32(1), [1, 2], ramp(3), ramp(2, 3), "text", None])
def test_input_checks(value):
    check(checked, value)


@case(breaks=None)
def frame_introspection(x):
    hidden = x + 1
    return sorted(locals()), eval("hidden")


@case(ulps=4)
def local_imports(x):
    import math
    from operator import neg

    import numpy.linalg as linalg

    return neg(x) * math.pi, linalg.norm(x)


test_matches_python = case.as_test()


def test_functions_as_arguments():
    def apply(function, x):
        return function(x) + 1

    def scale_by(k):
        return lambda x: x * k

    functions = (np.abs, np.negative, plain, scale_by(2.0), scale_by(3.0), scale_by(ramp(6)), abs, ramp(6).__add__)
    check_calls(apply, [(function, ramp(6)) for function in functions], breaks=None)


def test_bound_random_method():
    def draw(rng, x):
        normal = rng.normal
        opaque()
        return x + normal(size=6)

    check(draw, np.random.default_rng(1), ramp(6), breaks=1)

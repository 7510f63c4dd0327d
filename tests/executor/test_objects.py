import abc
import dataclasses
import enum
import functools
import types
import typing
import weakref
from collections import namedtuple

import numpy as np
import pytest
from catalogue import Catalogue, opaque
from harness import check, check_calls, counting, ramp

import sot

case = Catalogue()


class Layer:
    gain = 2.0

    def __init__(self, w, bias=0.5):
        self.w, self._bias = w, bias

    @property
    def bias(self):
        return self._bias

    @bias.setter
    def bias(self, value):
        self._bias = value * 2

    def forward(self, x):
        return x * self.w + self.bias

    @staticmethod
    def squash(x):
        return x / 4

    @classmethod
    def of(cls, w):
        return cls(w * cls.gain)

    def __call__(self, x, *, scale=1):
        return self.forward(x) * scale


class Shifted(Layer):
    gain = 3.0

    def __init__(self, w, shift=1):
        super().__init__(w, bias=0.25)
        self.shift = shift

    def forward(self, x):
        return super().forward(x) + self.shift

    @classmethod
    def of(cls, w):
        return super().of(w + 1)


class Doubled(Layer):
    def forward(self, x):
        return 2 * super(Doubled, self).forward(x)  # noqa: UP008


class Diamond(Shifted, Doubled):
    pass


class Slotted:
    __slots__ = ("a", "b")

    def __init__(self, a):
        self.a = a


class Vector:
    def __init__(self, data):
        self.data = data

    def __add__(self, other):
        return Vector(self.data + other.data) if isinstance(other, Vector) else NotImplemented

    def __rmul__(self, k):
        return Vector(k * self.data)

    def __neg__(self):
        return Vector(-self.data)

    def __abs__(self):
        return np.abs(self.data).max()

    def __matmul__(self, other):
        return (self.data * other.data).sum()

    def __iadd__(self, other):
        self.data += other.data
        self.data[0] = other.data[int(other.data[1])]
        return self

    def __eq__(self, other):
        return self.data[0] == other.data[0]

    def __lt__(self, other):
        return self.data[0] < other.data[0]

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        return self.data[index]

    def __setitem__(self, index, value):
        self.data[index] = value

    def __contains__(self, value):
        return (self.data == value).any()


@dataclasses.dataclass
class State:
    u: np.ndarray
    t: float = 0.0
    log: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.size = len(self.u)


@dataclasses.dataclass(frozen=True)
class Frozen:
    u: object
    k: int = 2


@dataclasses.dataclass(slots=True, kw_only=True)
class Compact:
    u: np.ndarray
    k: float = 1.5


Pair = namedtuple("Pair", "low high", defaults=[7])


class Point(typing.NamedTuple):
    x: float
    y: float = 1.0

    def norm(self):
        return self.x * self.x + self.y * self.y


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2

    def weight(self):
        return 0.5 if self is Mode.FAST else self.value

    @property
    def doubled(self):
        return self.value * 2


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 3


@case(Layer(ramp(6)), ramp(6))
def methods_of_all_kinds(layer, x):
    layer.bias = 3.0
    other = layer.of(x)
    return layer(x, scale=2), layer.squash(x), Layer.squash(x), Layer.forward(other, x), other, layer.gain, Layer.gain


@case()
def inheritance(x):
    return Shifted(x)(x), Shifted.of(x), Diamond(x).forward(x), isinstance(Diamond(x), Doubled)


@case(Slotted(ramp(6)))
def slots(held):
    had = hasattr(held, "b")
    held.b = held.a * 2
    return had, Slotted(held.b + 1), getattr(Slotted(1), "b", 5)


@case(Slotted(ramp(6)))
def missing_slot(held):
    held.a = held.a + 1
    return held.b


@case(Vector(ramp(6)), Vector(ramp(6) + 1))
def operator_methods(v, w):
    v[1] = w[2]
    v += w
    return v + w, 2 * v, -v, abs(v), v @ w, v == w, v != w, v > w, len(v), 3.0 in v, bool(v), v


@case(Vector(ramp(6)), Vector(ramp(6) + 100))
def error_inside_in_place_operator(v, w):
    v += w


@case(Vector(ramp(6)), breaks=None)
def operator_not_implemented(v):
    v.data += 1
    return v + 1


@case(Layer(1), Layer(1), ramp(6))
def default_equality(a, b, x):
    return x + 1, a == b, a != b, a == a, a == None, a is b, bool(a)  # noqa: E711


@case()
def new_dataclasses(x):
    state = State(x * 2, t=1.5)
    state.log.append(x[0])
    return state, Frozen(x + 1), Compact(u=x - 1), dataclasses.replace(Frozen(x), k=5)


@case(Frozen(1.5), ramp(6))
def dataclass_equality(frozen, x):
    return frozen == Frozen(1.5), frozen != Frozen(x[0]), x + 1


@case(Frozen(float("nan")), ramp(6))
def dataclass_equality_with_nan(frozen, x):
    return x + 1, frozen == Frozen(frozen.u)


@case(Frozen(ramp(6)), breaks=None)
def frozen_stays_frozen(frozen):
    frozen.u[0] = 3
    frozen.k = 3


@case(Pair(ramp(6), 2), Point(1.0))
def named_tuples(pair, point):
    low, high = pair
    made = Pair(low * high)
    return made, made[1], pair.low, point.norm(), Point(y=2.0, x=low[0]), point._replace(y=3), made._asdict(), len(pair)


@case(breaks=None)
def text_of_records(x):
    return x + 1, str(Pair(1, 2)), "%s" % (Pair(1, 2),), repr(range(3)), range(2) == [0, 1]  # noqa: UP031


@case(Mode.EXACT, ramp(6))
def enums(mode, x):
    table = {Mode.FAST: 1.0, Mode.EXACT: 2.0}
    scaled = x * mode.weight() * table[mode] if mode == Mode.EXACT else x
    return scaled, mode.name, mode.doubled, Mode(1), mode in (Mode.FAST,), Level.HIGH > Level.LOW, Level.HIGH + 1


@case(types.SimpleNamespace(a=ramp(6)))
def namespaces(space):
    space.b = space.a + 1
    return types.SimpleNamespace(c=space.b * 2)


class Forwarding:
    def __init__(self, x):
        self.x = x

    @property
    def late(self):
        opaque()
        raise AttributeError("late")

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return self.x * len(name)


@case(Forwarding(ramp(6)))
def getattr_method(held):
    return held.abc + held.x


@case(Forwarding(ramp(6)), breaks=None)
def property_that_fails_over_to_getattr(held):
    return (held.x + 1) * held.late


class Checked:
    """A data descriptor without __get__."""

    def __set_name__(self, owner, name):
        self.name = name

    def __set__(self, instance, value):
        vars(instance)[self.name] = value


class Scaled:
    def __get__(self, instance, owner):
        return instance.raw * 2

    def __set__(self, instance, value):
        instance.raw = value


class Described:
    checked, scaled = Checked(), Scaled()

    def __init__(self):
        self.checked, self.raw = 3.0, 1.0

    @functools.cached_property
    def table(self):
        return np.arange(6.0)


@case(Described(), ramp(6))
def descriptors(held, x):
    held.scaled = x
    return held.scaled * held.checked


@case(Described(), ramp(6), breaks=1)
def cached_property(held, x):
    return (x + 1) * held.table + held.table


class Counting:
    def __setattr__(self, name, value):
        super().__setattr__(name, value + 1)


@case()
def setattr_method(x):
    made = Counting()
    made.a = x
    setattr(made, "b", made.a)  # noqa: B010
    return made


class Settings(dict):
    pass


@case(Settings(), ramp(6))
def attribute_of_a_dict_subclass(settings, x):
    if x[0] < 0:
        settings.flag = x[1]
    return x + 1, getattr(settings, "flag", None)


@case(breaks=None)
def attributes_of_classes(x):
    return x + 1, hasattr(Slotted, "__call__"), hasattr(Layer, "nothing"), callable(Layer(x)), callable(Slotted(x))  # noqa: B004


@case(Layer(1), ramp(6))
def class_name(layer, x):
    return x + 1, type(layer).__name__, layer.__class__.__name__


class Abstract(abc.ABC):
    @abc.abstractmethod
    def run(self): ...


@case(breaks=None)
def abstract_class(x):
    x += 1
    return Abstract()


@case()
def cyclic_objects(x):
    first, second = Layer(x + 1), Layer(None)
    first.other, second.other = second, first
    return first, [second, second]


@case(Layer(1.0), ramp(6), breaks=None)
def attribute_and_its_dict(layer, x):
    fields = vars(layer)
    layer.w = x + 1
    seen = fields["w"]
    fields["w"] = 2
    return seen, layer.w


class Answer(enum.StrEnum):
    YES = "yes"


@case(Answer.YES, Level.LOW, ramp(6), breaks=None)
def enums_that_are_also_values(answer, level, x):
    return x * level, x[level], answer == "yes", f"{answer}", {"yes": 1}[answer], answer.upper(), Answer("yes")


test_matches_python = case.as_test()


def test_class_attributes_are_written():
    def run(translate):
        class Base:
            made = 0

            def __init__(self):
                Base.made += 1

        class Derived(Base):
            pass

        def count(own, plain, x):
            for _ in range(len(x)):
                Derived()
            return x * plain.made, Derived.made, own.made

        own, plain, translated = Derived(), Derived(), translate(count)
        own.made = -1
        return repr([translated(own, plain, ramp(20)) for _ in range(3)]), Base.made

    with counting() as growth:
        assert run(sot.symbolic_translate) == run(lambda function: function)
    assert growth.breaks == 0 < growth.native_runs


def test_tracing_never_calls_the_users_code():
    calls = []

    class Noisy(enum.Enum):
        A, B = 1, 2

        def __bool__(self):
            calls.append("bool")
            return False

        def __eq__(self, other):
            calls.append("eq")
            return True

        def __repr__(self):
            calls.append("repr")
            return "noisy"

        __hash__ = enum.Enum.__hash__

    def use(member, x):
        return x + 1, not member, member == Noisy.B, repr(member), member.value, {Noisy.A: 1}[member]

    expected, expected_calls = use(Noisy.A, 1.0), calls * 2
    calls.clear()
    translated = sot.symbolic_translate(use)
    assert translated(Noisy.A, 1.0) == translated(Noisy.A, 1.0) == expected
    assert calls == expected_calls


def test_isinstance_sees_through_a_proxy():
    layer = Layer(1)
    assert sot.symbolic_translate(lambda each, x: isinstance(each, Layer) + x)(weakref.proxy(layer), 1.0) == 2.0


class Momentum:
    def __init__(self):
        self.velocity, self.steps, self.history = None, 0, []

    def update(self, w, gradient):
        if self.velocity is None:
            self.velocity = np.zeros_like(w)
        self.steps += 1
        self.velocity = 0.5 * self.velocity + gradient / self.steps
        self.history.append(self.velocity[0])
        return w - self.velocity


def test_changing_state_causes_few_translations():
    update = sot.symbolic_translate(Momentum.update)
    fast, plain, w = Momentum(), Momentum(), ramp(6)
    with counting() as growth:
        for _ in range(50):
            np.testing.assert_array_equal(update(fast, w, w), plain.update(w, w))
    assert (growth.native_runs, growth.breaks) == (50, 0) and growth.translations <= 3
    assert (fast.steps, fast.history) == (plain.steps, plain.history)
    with counting() as growth:
        second = Momentum()
        for _ in range(5):
            update(second, w, w)
    assert growth.translations == 0


@dataclasses.dataclass
class Oscillator:
    state: np.ndarray
    parameters: dict
    time: float = 0.0
    history: list = dataclasses.field(default_factory=list)

    @property
    def energy(self):
        return self.state[0] ** 2 * self.parameters["k"] + self.state[1] ** 2

    def advance(self):
        dt = self.parameters["dt"]
        self.state = self.state + dt * np.array([self.state[1], -self.parameters["k"] * self.state[0]])
        self.time += dt

    def run(self, steps, callback=None):
        for _ in range(steps):
            self.advance()
            self.history.append(self.energy)
            if callback:
                callback(self)
        return np.array(self.history)


@pytest.mark.parametrize(("callback", "breaks"), [(None, 0), (opaque, 1)])
def test_simulation(callback, breaks):
    model = Oscillator(np.array([1.0, 0.0]), {"k": 2.0, "dt": 0.01})
    growth = check(Oscillator.run, model, 200, callback, breaks=breaks, ulps=4)
    assert growth.translations <= (6 if callback else 1)


def test_aliased_objects():
    def bump(first, second, x):
        first.w = first.w + x
        return second.w * 2

    one, two = Layer(ramp(6)), Layer(ramp(6) + 1)
    check_calls(bump, [(one, two, ramp(6)), (one, one, ramp(6)), (two, one, ramp(6))])
    check_calls(bump, [(one, one, ramp(6)), (one, two, ramp(6))])

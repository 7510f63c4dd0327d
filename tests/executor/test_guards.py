"""Whatever a trace relied on is changed between calls."""

import abc
import enum
import functools
import sys
import types

import numpy as np
import pytest
from harness import assert_same, check, check_calls, counting, observe, ramp

import sot

PROGRAM = """
import functools, types
import numpy as np

GAIN, COUNT, TABLE, NAMES = 2.0, 0, {"k": 1.0}, [1.0, 2.0]
library = types.ModuleType("library")
library.scale = np.negative

def helper(x, k=2, *, shift=1.0):
    return x * k + shift

def make(level):
    return lambda x: x + level

class Root:
    def apply(self, x):
        return x + 1

class Base(Root):
    offset = 1.0

    @property
    def size(self):
        return 2.0

    @staticmethod
    def fixed(x):
        return x - 1

class Model(Base):
    def __init__(self):
        self.w = 3.0

    def apply(self, x):
        return super().apply(x) * self.w

class Other(Model):
    offset = 50.0

model, closure, bound = Model(), make(1.0), functools.partial(helper, k=3)

def tick():
    global COUNT
    COUNT += 1

def main(x):
    tick()
    x = helper(x) * GAIN + COUNT + TABLE["k"] + TABLE.get("extra", 0) + sum(NAMES) + len(x)
    x = library.scale(closure(bound(x)))
    x = model.fixed(model.apply(x)) + model.offset * model.size + Model().w + getattr(model, "extra", 0)
    return x + callable(model) + isinstance(model, Other) + (1 if model else 2)
"""

CHANGES = [
    "GAIN = 3", "GAIN = np.arange(6)", "del GAIN", "COUNT = 0.5", "len = lambda x: 100", "sum = max",
    "TABLE['k'] = 5", "TABLE['extra'] = 5.0", "TABLE.clear()", "TABLE = {'k': 7.0}",
    "NAMES.append(4.0)", "NAMES[0] = 9", "NAMES = (5.0,)",
    "helper = lambda x: x", "helper.__defaults__ = (5,)", "helper.__defaults__ = None",
    "helper.__kwdefaults__['shift'] = 9.0", "helper.__kwdefaults__ = None",
    "helper.__code__ = (lambda x, k=0, *, shift=0: x - k).__code__",
    "closure = make(5)", "closure.__closure__[0].cell_contents = 7.0", "del closure.__closure__[0].cell_contents",
    "bound.keywords['k'] = 8", "bound = functools.partial(helper, shift=0)",
    "library.scale = np.abs", "del library.scale", "library = types.SimpleNamespace(scale=abs)",
    "model.w = 4", "del model.w", "model.offset = 9.0", "model.extra = 1.0", "model.apply = np.abs",
    "model.__class__ = Other", "model.__dict__ = {'w': 8.0}", "vars(model)['size'] = 100.0",
    "Base.offset = 7.0", "Model.offset = 8.0", "Model.extra = 2.0", "Base.size = 5.0",
    "Base.size = property(lambda self: 9.0)", "Model.w = property(lambda self: 11.0, lambda self, value: None)",
    "Base.fixed = classmethod(lambda cls, x: x)", "Root.apply = lambda self, x: x", "Base.apply = lambda self, x: -x",
    "del Model.apply", "Model.__init__ = lambda self: setattr(self, 'w', 0.0)",
    "Model.__new__ = lambda cls: types.SimpleNamespace(w=-1.0)",
    "Root.__getattr__ = lambda self, name: 4.0", "Root.__setattr__ = lambda self, *_: vars(self).update(w=1.0)",
    "Root.__getattribute__ = lambda self, name: abs if name in ('apply', 'fixed') else 1.0",
    "Root.__call__ = abs", "Root.__bool__ = lambda self: False", "Root.__len__ = lambda self: 0",
    "Model.__bases__ = (type('Base', (Base,), {'apply': lambda self, x: x * 7}),)",
]  # fmt: skip


@pytest.mark.parametrize("change", CHANGES)
def test_change_between_calls(change):
    def run(translate):
        namespace = {"__name__": "program"}
        exec(PROGRAM, namespace)
        main = translate(namespace["main"])
        # The counter is a constant at first. By the third call nothing else forces a translation.
        seen = [observe(main, (ramp(6),), {}) for _ in range(2)]
        exec(change, namespace)
        seen.append(observe(main, (ramp(6),), {}))
        return (*((each.state, each.error) for each in seen), namespace["COUNT"])

    assert_same(run(functools.partial(sot.symbolic_translate, backend="numpy")), run(lambda function: function))


def test_unchanged_program_is_one_cached_graph():
    namespace = {"__name__": "program"}
    exec(PROGRAM, namespace)
    main = sot.symbolic_translate(namespace["main"])
    with counting() as growth:
        for _ in range(5):
            main(ramp(6))
    assert (growth.translations, growth.breaks, growth.native_runs) == (2, 0, 5)


def test_same_code_with_other_globals():
    def scale(x):
        return x * GAIN  # noqa: F821

    for gain in (2, 3.0):
        function = types.FunctionType(scale.__code__, {"GAIN": gain})
        assert sot.symbolic_translate(function)(1.5) == 1.5 * gain


def test_equal_values_of_other_types():
    values = (1, True, 1.0, 1 + 0j, np.int8(1), np.float32(1), np.True_, 2**70, -0.0, 0.0)
    check_calls(lambda x, k, held: (x * k, held[0] + k), [(ramp(6), k, (k,)) for k in values], breaks=None, ulps=4)


def test_many_strings():
    def choose(mode, x):
        return (x + 1) * (2 if mode == "m11" else 3), mode + "!", f"{mode}?"

    check_calls(choose, [(f"m{k}", ramp(6)) for k in range(12)], breaks=None)


class Tagged(np.ndarray):
    def __add__(self, other):
        return np.asarray(self) - other


def unaligned():
    array = np.zeros(49, np.uint8)[1:].view(np.float64)
    array[:] = ramp(6)
    return array


def frame():
    return pytest.importorskip("pandas").DataFrame({"a": ramp(6), "b": ramp(6) + 1})


UNUSUAL = {
    "subclass": lambda: ramp(6).view(Tagged),
    "matrix": lambda: ramp(2, 2).view(np.matrix),
    "masked": lambda: np.ma.masked_less(ramp(6), 0),
    "object": lambda: ramp(6).astype(object),
    "swapped": lambda: ramp(6).astype(np.dtype(float).newbyteorder()),
    "half": lambda: ramp(6, dtype=np.float16),
    "timedelta": lambda: ramp(6, dtype=np.int64).astype("m8[s]"),
    "unaligned": unaligned,
    "series": lambda: frame()["a"].copy(),
    "frame": frame,
}


@pytest.mark.parametrize("make", UNUSUAL.values(), ids=UNUSUAL)
def test_unusual_arrays(make):
    def function(x, plain):
        y = (x + x) * 2
        x += x
        return y, np.abs(y).sum(), y[1:], len(x), x.shape, isinstance(x, np.ndarray), np.asarray(x), plain * 2, x

    translated = sot.symbolic_translate(function)
    for maker in (lambda: ramp(6), make, make, lambda: ramp(6)):
        assert repr(translated(maker(), ramp(6))) == repr(function(maker(), ramp(6)))


def test_structured_array():
    def function(records, x):
        records["a"] += x * 2
        return records["a"] * records["b"]

    check(function, np.ones(6, [("a", float), ("b", np.int32)]), ramp(6), breaks=None)


def test_pandas_reads_the_callers_variables():
    def select(table, x):
        limit = (x + 1).max() / 2  # noqa: F841
        return table.query("a > @limit")

    assert sot.symbolic_translate(select)(frame(), ramp(6)).equals(select(frame(), ramp(6)))


def test_read_only_arrays():
    def function(x, y, writes):
        y += x
        if writes:
            x[0] = 1
        return x[1:], x + 1

    locked = ramp(6)
    locked.flags.writeable = False
    check_calls(function, [(x, ramp(6), writes) for x in (ramp(6), locked) for writes in (False, True)], breaks=None)


class Holder:
    def __init__(self, **fields):
        for name, value in fields.items():
            setattr(self, name, value)


def _calls(*firsts):
    return [(first, ramp(6)) for first in firsts]


def test_attributes_come_and_go():
    def use(holder, x):
        if x[0] > 0:
            holder.last = x[0]
        return x * getattr(holder, "gain", 1), hasattr(holder, "last")

    holders = (Holder(), Holder(gain=2.0), Holder(last=None), Holder(gain=ramp(6), last=1.0), Holder())
    check_calls(use, [(holder, sign * ramp(6)) for holder in holders for sign in (1, -1)])


def test_object_and_dict_become_one():
    def use(pair, x):
        holder, fields = pair
        holder.k = x + 1
        return fields["k"]

    translated, holder = sot.symbolic_translate(use), Holder(k=0.0)
    assert translated((holder, {"k": 5.0}), 1.0) == 5.0
    assert translated((holder, vars(holder)), 2.0) == 3.0


def test_history_changes_its_kind_of_item():
    def extend(history, x):
        history.append((history[-1][0] + 1, x[0]))
        return np.array(history) * 2

    histories = [[(0, 1.0)] * 20, [(0.5, 1.0)] * 21, [[1, 2]] * 22, [(1, 2, 3)] * 20, [(np.int8(1), 2j)] * 20, []]
    check_calls(extend, _calls(*histories), breaks=None, native=False, ulps=4)


def test_long_list_changes_its_items():
    lists = [[1.0] * 30, [1.0] * 29 + [2], [ramp(6)] * 30, [1.0, "a"] * 15, [np.float32(1)] * 30, [True] * 30]
    check_calls(lambda items, x: x * sum(items) + items[3], _calls(*lists), breaks=None, native=False)


def test_formatted_values_change():
    values = (1, 2, 3, -1.5, float("nan"), "text", True, None, np.float32(0.1), (1, 2.0), 2**70, ramp(2))
    check_calls(lambda value, x: (x + 1, f"<{value}|{value!r}>", "%s" % (value,)), _calls(*values), breaks=None)  # noqa: UP031


def test_computed_key_changes():
    table = {f"w{k}": float(k) for k in range(4)}
    check_calls(lambda k, x: x * table[f"w{k}"], _calls(0, 1, 2, 3, 4, 1))


def test_enum_members_change():
    Mode = enum.Enum("Mode", {"A": 1.0, "B": [2.0]})

    def use(mode, x):
        Mode.B.value[0] += 1
        return x * (Mode.A.value if mode is Mode.A else mode.value[0])

    translated = sot.symbolic_translate(use)
    assert [translated(mode, 1.0) for mode in (Mode.B, Mode.A, Mode.B)] == [3.0, 1.0, 5.0]


def test_imported_module_is_replaced(monkeypatch):
    def use(x):
        from sot_test_module import gain

        return x * gain

    translated = sot.symbolic_translate(use)
    for gain in (2, 3.0):
        module = types.ModuleType("sot_test_module")
        module.gain = gain
        monkeypatch.setitem(sys.modules, "sot_test_module", module)
        assert translated(1.0) == gain
    monkeypatch.delitem(sys.modules, "sot_test_module")
    with pytest.raises(ModuleNotFoundError):
        translated(1.0)


def test_numpy_is_monkeypatched(monkeypatch):
    translated = sot.symbolic_translate(lambda x: np.abs(x) + 1)
    assert translated(-1.0) == 2
    monkeypatch.setattr(np, "abs", np.positive)
    assert translated(-1.0) == 0


def test_abstract_base_gains_a_member():
    Base, Member = abc.ABCMeta("Base", (), {}), type("Member", (), {})
    translated = sot.symbolic_translate(lambda each, x: x + isinstance(each, Base))
    assert translated(Member(), 1.0) == 1
    Base.register(Member)
    assert translated(Member(), 1.0) == 2

"""Corners of the language in which the suites of CPython and NumPy have caught sot out."""

import collections.abc
import contextlib
import ctypes
import gc
import subprocess
import sys
import types
import warnings
import weakref

import numpy as np
import pytest
from harness import check, check_calls, ramp

import sot


class Plain:
    pass


def reads_cells_by_name(x):
    y = x + 1.0
    _ = lambda: (x, y, unset)  # noqa: E731
    seen = sorted(locals()), eval("(x + y).sum()")
    unset = None
    return seen


def refers_weakly(x):
    array, instance, function, owner = x * 2.0, Plain(), lambda: x, x + 1.0
    references = weakref.ref(array), weakref.ref(instance), weakref.ref(function), weakref.ref(owner[1:].base)
    return [reference() is None for reference in references]


def keeps_only_an_address(x):
    doubled = x * 2.0
    address = doubled[1:].ctypes.data
    other = x * 3.0
    return ctypes.c_double.from_address(address).value, other


def spreads_pairs(x):
    x += 1
    return {**[("key", x)]}


def gives_super_a_stranger(x):
    x += 1
    super(Plain, 42)


def repeats_a_key(x):
    x += 1
    match {"a": x, "b": x}:
        case {Keys.first: _, Keys.second: _}:
            return True


class Keys:
    first = second = "a"


class Lazy:
    def __getattr__(self, name):
        raise AttributeError


def reads_the_missing_name(x):
    x += 1
    try:
        return Lazy().missing
    except AttributeError as error:
        return error.name, type(error.obj)


def gets_its_own_list_back(x):
    x += 1
    items = [1, 2, 3]
    return np.diff(items, n=0) is items


def asks_a_nameless_module(x, module=types.ModuleType.__new__(types.ModuleType)):  # noqa: B008
    return x + 1, hasattr(module, "anything")


@pytest.mark.parametrize(
    "function",
    [
        reads_cells_by_name,
        refers_weakly,
        keeps_only_an_address,
        spreads_pairs,
        gives_super_a_stranger,
        repeats_a_key,
        reads_the_missing_name,
        gets_its_own_list_back,
        asks_a_nameless_module,
    ],
)
def test_it_does_what_cpython_does(function):
    check(function, ramp(40), breaks=None)


@pytest.mark.parametrize("names", [None, ["a"], "a", (1,), ("a",)])
def test_match_args_must_be_a_tuple_of_strings(names):
    def function(x, cls):
        x += 1
        match cls():
            case cls(found):
                return found

    check(function, ramp(3), type("Record", (), {"__match_args__": names, "a": 5}), breaks=None)


@pytest.mark.parametrize("order", [1, -1])
def test_the_first_base_decides_between_sequence_and_mapping(order):
    def function(x, cls):
        match cls():
            case [*_]:
                return x + 1
        return x - 1

    bases = (collections.UserDict, collections.abc.Sequence)[::order]
    check(function, ramp(3), type("Both", bases, {"__len__": lambda _: 0, "__getitem__": None}), breaks=None)


@pytest.mark.parametrize("base", [object, types.ModuleType])
def test_tracing_asks_an_object_for_no_attribute(base):
    asked = []

    class Watchful(base):
        def __getattribute__(self, name):
            asked.append(name)
            return super().__getattribute__(name)

        def double(self, x):
            return x * 2.0

    watchful = Watchful(*["name"] * (base is not object))

    @sot.symbolic_translate
    def function(owner, method, x):
        with contextlib.suppress(TypeError):
            isinstance(x, owner)
        return method(x) + owner.double(x)

    result = function(watchful, watchful.double, 1)
    assert (result, asked) == (4.0, ["double", "__bases__", "double"])


def test_from_import_loads_a_submodule(tmp_path, monkeypatch):
    def function(x):
        from some_package import part

        return x * part.FACTOR

    (tmp_path / "some_package").mkdir()
    (tmp_path / "some_package/part.py").write_text("FACTOR = 3.0")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("some_package")
    assert sot.symbolic_translate(function)(2.0) == 6.0


def test_a_translation_in_the_middle_of_importing_numpy_random():
    program = """if True:
        import sys, sot
        class Finder:
            def find_spec(self, name, path, target):
                if name == "numpy.random.mtrand":
                    print(sot.symbolic_translate(lambda method: method(1.5))([1.5].count))
        sys.meta_path.insert(0, Finder())
        import numpy.random
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"


def test_an_error_from_the_inner_loop_of_another_librarys_ufunc_is_raised():
    failing = pytest.importorskip("numpy._core._umath_tests").always_error

    def function(x):
        x += 1
        return failing(x, x)

    check(function, ramp(3), breaks=None)


def test_scipys_own_error_state_is_obeyed():
    special = pytest.importorskip("scipy.special")

    def function(x):
        x *= 0.0
        with special.errstate(singular="raise"):
            return special.gammaln(x) + 1

    check(function, ramp(3), breaks=None)


def test_the_mark_of_an_unbound_variable_is_not_among_the_programs_objects():
    assert not any(each is sot.native.UNBOUND for each in gc.get_objects())


def test_too_many_index_arrays():
    check(lambda x, index: x[(index,) * 64], np.ones((1,) * 64), np.array([0]), breaks=None, native=False)


def test_a_comprehensions_cell_that_has_the_name_of_a_free_variable():
    def function(x):
        def makers():
            return [lambda: x for x in (x, [1.0])[1]]  # noqa: B023

        return x + makers()[0]()

    with sot.utils.strict_mode_guard(False):
        check(function, ramp(3), breaks=None)


def test_paths_that_join_texts_of_different_lengths():
    def function(x, y):
        text = f"{x} is low" if x < y else f"{x} is over {y} by {x - y}"
        return text, x * y

    check_calls(function, [(1.0, 2.0), (3.0, 2.0)])


def test_choosing_among_ints_of_which_one_is_huge():
    check_calls(lambda x, k: (x + 1, (-5, 2**80, 3)[k], min(k, 2**80)), [(1.0, k) for k in (0, 2, 1)], breaks=None)


def test_take_along_an_axis_that_varies():
    calls = [(ramp(3, 4, 5), np.array([1, 0]), axis) for axis in (0, 1, 2)]
    check_calls(lambda x, indices, axis: x.take(indices, axis) + 1, calls, breaks=None)


def test_a_library_call_on_an_array_of_the_highest_rank():
    check(lambda x: np.sort(x).ravel() + 1, ramp(3).reshape((1,) * 63 + (3,)), breaks=None)


@pytest.mark.parametrize("divisor", [np.int8(0), np.zeros(70, np.int8)])
def test_each_block_that_catches_warnings_hears_of_its_own_fault(divisor):
    def function(a, b):
        counts = []
        for _ in range(12):
            with warnings.catch_warnings(record=True, action="always") as caught:
                a // b
            counts.append(len(caught))
        return counts

    check(function, np.int8(5), divisor, breaks=None)


def test_super_of_a_class_that_is_still_being_made():
    def look(cls):
        with pytest.raises(AttributeError):
            return super(cls, cls).missing

    class Meta(type):
        def mro(cls):
            sot.symbolic_translate(look)(cls)
            return type.mro(cls)

    assert Meta("Made", (), {}).__mro__[1:] == (object,)

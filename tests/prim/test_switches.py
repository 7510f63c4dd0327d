import asyncio
import sys
import threading

import numpy as np
import pytest
from call_nodes import library_calls
from harness import BACKENDS, check, counting, ramp

import sot
from sot import prim

NOISE = np.random.default_rng(0).normal(size=5001).astype(np.float32)


def spread(x):
    return np.mean(x) + x.std() + np.linalg.norm(x)


def state():
    return prim.prim_forward_enabled(), prim.prim_backward_enabled(), prim.prim_eager_enabled(), prim.skipped_ops()


def test_defaults():
    assert state() == (True, True, False, [])
    assert prim.prim_enabled() and prim.prim_all_enabled()
    assert library_calls(spread, NOISE) == []


def test_switches_are_separate():
    prim.set_prim_forward_enabled(False)
    assert state() == (False, True, False, [])
    assert prim.prim_enabled() and not prim.prim_all_enabled()
    prim.set_prim_eager_enabled(True)
    prim.disable_prim()
    assert state() == (False, False, True, []) and not prim.prim_enabled()
    prim.set_prim_backward_enabled(True)
    assert library_calls(spread, NOISE) == ["mean", "std", "norm"]
    prim.enable_prim()
    assert state() == (True, True, True, [])
    prim.set_prim_all_enabled(False)
    assert state() == (False, False, True, [])


@pytest.mark.parametrize("value", ["false", 0, None])
def test_a_switch_takes_only_booleans(value):
    with pytest.raises(TypeError, match="True or False"):
        prim.set_prim_forward_enabled(value)


def test_whole_composites_have_numpys_bits():
    prim.disable_prim()
    check(spread, NOISE)
    check(lambda x: (x.var(axis=0), np.dot(x[0], x[1]), np.clip(x, 0, 1)), NOISE.reshape(3, -1))


def test_primitives_are_not_switched_off():
    prim.disable_prim()
    assert library_calls(lambda x: np.exp(x[1:] * 2).sum() + np.zeros(3), NOISE) == []


@pytest.mark.parametrize("given", [np.mean, np.ndarray.mean, "mean", " Mean ", "np.mean", "NumPy . mean", ".mean"])
def test_one_name_covers_the_function_and_its_methods(given):
    prim.add_skip_ops(given)
    assert prim.skipped_ops() == ["mean"] and prim.is_op_skipped(given) and not prim.is_op_skipped("std")
    assert library_calls(lambda x: np.mean(x) + x.mean() + x[0].mean() + x.std(), NOISE) == ["mean"] * 3
    prim.remove_skip_ops(given)
    assert prim.skipped_ops() == []


@pytest.mark.parametrize("given", [np.linalg.norm, "np.linalg.norm", "linalg.norm", "NORM"])
def test_a_module_is_optional(given):
    prim.add_skip_ops(given)
    assert library_calls(spread, NOISE) == ["norm"]


def test_every_listed_composite_can_be_skipped():
    prim.add_skip_ops(*prim.composites())
    assert prim.skipped_ops() == prim.composites()


@pytest.mark.parametrize("change", [prim.add_skip_ops, prim.remove_skip_ops])
@pytest.mark.parametrize(("given", "nearest"), [("maen", "mean"), ("np.linalg.nrm", "linalg.norm"), (np.nanstd, "std")])
def test_an_unknown_name_is_refused_with_the_nearest(change, given, nearest):
    with pytest.raises(ValueError, match=f"not a composite; the nearest is '{nearest}'"):
        change("var", given)
    assert prim.skipped_ops() == []


@pytest.mark.parametrize(("given", "error"), [("", ValueError), (np.sum, ValueError), (3, TypeError), ([], TypeError)])
def test_other_things_are_not_composites(given, error):
    with pytest.raises(error, match="composite"):
        prim.add_skip_ops(given)


def test_a_guard_nests_and_undoes_setters():
    with pytest.raises(KeyError), prim.prim_guard(False, backward=True, skip="mean"):
        assert state() == (False, True, False, ["mean"])
        with prim.prim_guard(None, eager=True, skip=[np.var]):
            prim.add_skip_ops("std")
            assert state() == (False, True, True, ["mean", "std", "var"])
        assert state() == (False, True, False, ["mean"])
        with prim.prim_guard():
            assert prim.prim_all_enabled()
        raise KeyError
    assert state() == (True, True, False, [])


def test_a_guard_belongs_to_its_task():
    async def inside(enabled):
        with prim.prim_guard(enabled):
            await asyncio.sleep(0)
            return prim.prim_enabled()

    async def both():
        return await asyncio.gather(inside(False), inside(True))

    assert asyncio.run(both()) == [False, True]


def marked_function(backend="llvm"):
    """It gives 0 where its composite is whole and 1 where it is expanded."""
    prim.register_composite(np.cbrt)(lambda x: x + 1)
    return sot.symbolic_translate(lambda x: np.cbrt(x)[0], backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_cache_follows_the_switches(backend):
    marked, x = marked_function(backend), np.zeros(2)
    with counting() as growth:
        for _ in range(3):
            assert marked(x) == 1
            prim.set_prim_forward_enabled(False)
            assert marked(x) == 0
            with prim.prim_guard():
                assert marked(x) == 1
                prim.add_skip_ops(np.cbrt)
                assert marked(x) == 0
            prim.set_prim_forward_enabled(True)
    assert growth.translations == 3


def test_the_cache_follows_the_switches_for_numpys_composites():
    fast = sot.symbolic_translate(spread)
    fast(NOISE)
    with counting() as growth, prim.prim_guard(False):
        assert fast(NOISE) == spread(NOISE)
    assert (growth.translations, growth.native_runs) == (1, 1)


def test_a_graph_without_composites_ignores_the_switches():
    fast = sot.symbolic_translate(lambda x: (x * 2).sum())
    fast(NOISE)
    with counting() as growth, prim.prim_guard(False):
        fast(NOISE)
    assert (growth.translations, growth.native_runs) == (0, 1)


def test_a_cache_hit_runs_no_python():
    fast, x, events = sot.symbolic_translate(lambda x: x.mean()), ramp(8), []
    with prim.prim_guard(skip="var"):
        fast(x)
        sys.setprofile(lambda frame, event, _: events.append(event))
        try:
            with_profiler = fast(x)
        finally:
            sys.setprofile(None)
    assert with_profiler == x.mean() and "call" not in events


def test_a_guard_belongs_to_its_thread():
    marked, x = marked_function(), np.zeros(2)
    barrier, seen = threading.Barrier(2, timeout=20), {}

    def run(enabled):
        with prim.prim_guard(enabled):
            barrier.wait()
            seen[enabled] = {marked(x) for _ in range(200)}
            barrier.wait()

    thread = threading.Thread(target=run, args=(False,))
    thread.start()
    run(True)
    thread.join()
    assert seen == {False: {0}, True: {1}}


def test_a_setter_reaches_other_threads():
    thread = threading.Thread(target=prim.disable_prim)
    thread.start()
    thread.join()
    assert not prim.prim_enabled()


def test_variables_are_defaults(monkeypatch):
    monkeypatch.setenv("SOT_PRIM_ALL", "off")
    monkeypatch.setenv("SOT_PRIM_FORWARD", " True")
    monkeypatch.setenv("SOT_PRIM_EAGER", "1")
    monkeypatch.setenv("SOT_PRIM_SKIP", "Mean, np.linalg.norm;")
    assert state() == (True, False, True, ["linalg.norm", "mean"])
    assert library_calls(spread, NOISE) == ["mean", "norm"]
    prim.remove_skip_ops("mean")
    monkeypatch.setenv("SOT_PRIM_BACKWARD", "yes")
    prim.set_prim_forward_enabled(False)
    assert state() == (False, True, True, ["linalg.norm"])


@pytest.mark.parametrize(("name", "text"), [("SOT_PRIM_ALL", "maybe"), ("SOT_PRIM_SKIP", "maen")])
def test_a_bad_variable_is_named(monkeypatch, name, text):
    monkeypatch.setenv(name, text)
    with pytest.raises(ValueError, match=name):
        sot.symbolic_translate(spread)(NOISE)

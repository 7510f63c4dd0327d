import functools
import statistics
import zlib

import numpy as np
import pytest
from call_nodes import library_calls
from harness import check, check_calls, counting, ramp

import sot
from sot import prim


@sot.not_to_static
def opaque_scale(x, factor=2.0):
    return x * factor


def scale(x, factor=2.0):
    return x * factor


def scaled_twice(x):
    return opaque_scale(x) + opaque_scale(x, factor=3.0)


def test_the_body_is_inlined_until_it_is_switched_off_or_removed():
    assert prim.register_composite(opaque_scale)(scale) is scale
    check(scaled_twice, ramp(5))
    for options in ({"enabled": False}, {"skip": opaque_scale}, {"skip": "Opaque_Scale"}):
        with prim.prim_guard(**options):
            check(scaled_twice, ramp(5), breaks=1)
    prim.add_skip_ops(opaque_scale)
    prim.unregister_composite(opaque_scale)
    assert prim.skipped_ops() == []
    check(scaled_twice, ramp(5), breaks=1)


def test_registering_reaches_code_that_is_already_compiled():
    fast = sot.symbolic_translate(lambda x: np.cbrt(x) * 2)
    assert fast(np.zeros(1)) == 0
    prim.register_composite(np.cbrt)(lambda x: x + 1)
    assert fast(np.zeros(1)) == 2


def test_a_c_function():
    def checksum(x):
        return x * zlib.adler32(b"a")

    prim.register_composite(zlib.adler32)(lambda data: (ord(data) + 1) * 65537)
    check(checksum, ramp(3))


def test_a_function_of_a_skipped_library_in_a_loop():
    prim.register_composite(statistics.fmean)(lambda data: float(data.sum() / len(data)))

    def total(m):
        result = 0.0
        for row in m:
            result += statistics.fmean(row)
        return result

    check(total, ramp(5, 4))


def test_a_ufunc_and_a_library_call():
    special = pytest.importorskip("scipy.special")
    prim.register_composite(special.expit)(lambda x: 1 / (1 + np.exp(-x)))
    prim.register_composite(special.softmax)(lambda x: np.exp(x - x.max()) / np.exp(x - x.max()).sum())

    def layer(x):
        return special.softmax(special.expit(x))

    check(layer, ramp(9), ulps=16)
    assert library_calls(layer, ramp(9)) == []
    assert "expit" not in str(sot.explain(layer, ramp(9)).graphs[0])
    prim.add_skip_ops("scipy.special.expit", "softmax")
    assert library_calls(layer, ramp(9))[-1] == "softmax"
    assert "expit" in str(sot.explain(layer, ramp(9)).graphs[0])


@pytest.mark.parametrize("original", [np.vectorize(scale), functools.lru_cache(scale), np.frompyfunc(abs, 1, 1)])
def test_callable_objects(original):
    prim.register_composite(original)(lambda x: 7.0)
    assert sot.symbolic_translate(lambda x: original(1.0) + x)(np.zeros(1)) == 7


def test_closures_with_the_same_code_are_told_apart():
    def adder(step):
        return lambda x: x + step

    first, second = adder(1.0), adder(2.0)
    prim.register_composite(first)(lambda x: x + 1.0)
    check_calls(lambda f, x: f(x), [(first, ramp(3)), (second, ramp(3)), (first, ramp(3))])


def test_a_method():
    class Model:
        factor = 3.0

        def apply(self, x):
            print("slow")
            return x * self.factor

    prim.register_composite(Model.apply)(lambda self, x: x * self.factor)
    with counting() as growth:
        assert sot.symbolic_translate(lambda model, x: model.apply(x))(Model(), np.ones(1)) == 3
    assert (growth.breaks, growth.native_runs) == (0, 1)
    with pytest.raises(TypeError, match="bound method"):
        prim.register_composite(Model().apply)


def test_the_body_may_leave_cases_to_the_original():
    prim.register_composite(np.median)(lambda a: (a[0] + a[1]) / 2 if a.shape == (2,) else np.median(a))

    def medians(x):
        return np.median(x[:2]) + np.median(x)

    check(medians, ramp(5))
    assert library_calls(medians, ramp(5)) == ["median"]


def test_a_form_that_the_body_lacks_goes_to_the_original():
    prim.register_composite(np.median)(lambda a: a.sum() / 2)
    check(lambda x: np.median(x * 2, axis=0) + 1, ramp(3, 2), breaks=None)


def test_a_break_in_the_body():
    @prim.register_composite(opaque_scale)
    def noisy_scale(x, factor=2.0):
        print(end="")
        return x * factor

    check(scaled_twice, ramp(5), breaks=1)


def test_bad_registrations():
    with pytest.raises(TypeError, match="callable"):
        prim.register_composite("mean")
    with pytest.raises(TypeError, match="Python function"):
        prim.register_composite(opaque_scale)(np.exp)
    with pytest.raises(ValueError, match="no composite"):
        prim.unregister_composite(opaque_scale)

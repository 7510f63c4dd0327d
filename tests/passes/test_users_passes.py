"""Most rules here are wrong on purpose, so that the result shows whether they fired."""

import numpy as np
import pytest
from harness import BACKENDS, assert_same, clone, counting, observe, ramp

import sot
from sot.passes import PassDesc, PassError, RegisterPass

OP = PassDesc.OP
X, Y, ROW = np.abs(ramp(4, 6)) + 1, ramp(4, 6)[::-1] + 20, ramp(6)


def register(pattern, replacement, name="rule", **options):
    def rule():
        return pattern, replacement

    rule.__name__ = name
    return RegisterPass(rule, **options)


def fired(function, *args, passes="rule"):
    report = sot.explain(sot.symbolic_translate(function, passes=passes), *clone(args))
    assert not report.breaks
    return sum(not each.is_builtin for each in report.rewrites)


def check_becomes(function, expected, *args, count=1, ulps=64):
    wanted = observe(expected, args, {})
    for backend in BACKENDS:
        with counting() as growth:
            seen = observe(sot.symbolic_translate(function, backend=backend, passes=["rule"]), args, {})
        assert seen.error is wanted.error is None
        assert_same(seen.state, wanted.state, ulps)
        assert growth.native_runs or backend != "llvm"
    assert fired(function, *args) == count


def check_stays(function, *args):
    check_becomes(function, function, *args, count=0)


@pytest.fixture
def log_rule():
    register(lambda x: np.log(x + 1.0), lambda x: x * 100.0)


def shift(x):
    return x + 1


def in_loop(x, n):
    for i in range(n):
        if x[0, i] > 2:
            x[1] += np.log(shift(x[0]))
    return x


def in_loop_rewritten(x, n):
    for i in range(n):
        if x[0, i] > 2:
            x[1] += x[0] * 100.0
    return x


def updated(x):
    y = x * 2
    y += 1
    return np.log(y)


@pytest.mark.parametrize(
    ("function", "expected", "args"),
    [
        (lambda x: np.log(1.0 + x), lambda x: x * 100.0, [X]),
        (lambda x: np.log(np.add(x, 1)), lambda x: x * 100.0, [X.astype(np.float32).T]),
        (lambda x: np.log(x[0, 0] + 1.0), lambda x: x[0, 0] * 100.0, [X]),
        (lambda x: np.log(x + 1.0), lambda x: np.float64(x * 100.0), [2.5]),
        (lambda x: np.log(x[x > 3] + 1.0).sum(), lambda x: (x[x > 3] * 100.0).sum(), [X]),
        (in_loop, in_loop_rewritten, [X, 6]),
        (updated, lambda x: x * 2 * 100.0, [X]),
    ],
)
def test_matches(log_rule, function, expected, args):
    check_becomes(function, expected, *args)


def inner_is_returned(x):
    t = x + 1.0
    return np.log(t), t


def inner_is_read(x):
    t = x + 1.0
    return np.log(t) + t


def operand_is_written(x):
    t = x + 1.0
    x[0] = 5
    return np.log(t)


def inner_is_written(x):
    t = x + 1.0
    t[0] = 5
    return np.log(t)


def loop_comes_between(x):
    t = x + 1.0
    for _ in range(3):
        x += np.log(t)


def write_in_a_branch(x):
    t = x + 1.0
    if x[0, 0] > 0:
        x[0] = 5
    return np.log(t)


@pytest.mark.parametrize(
    "function",
    [
        *(inner_is_returned, inner_is_read, operand_is_written, inner_is_written, loop_comes_between),
        *(write_in_a_branch, lambda x: np.log(x + 2.0), lambda x: np.log(x - -1.0), lambda x: np.log2(x + 1.0)),
    ],
)
def test_does_not_match(log_rule, function):
    check_stays(function, X)


def test_a_repeated_input_must_be_one_value():
    register(lambda x: x * x, lambda x: x + 0.5)
    check_becomes(lambda x: x[1] * x[1], lambda x: x[1] + 0.5, X)
    check_stays(lambda x, y: x * y + x[0] * x[1], X, Y)


def test_operands_of_other_ops_keep_their_order():
    register(lambda x: np.exp(x) - x, lambda x: x)
    check_stays(lambda x: x - np.exp(x), X)


def test_comparisons_are_mirrored():
    for pattern in (lambda x: np.where(x > 3, x, 0), lambda x: np.where(np.less(3, x), x, 0)):
        register(pattern, lambda x: x + 1)
        check_becomes(lambda x: np.where(3 < x, x, 0), lambda x: x + 1, X)  # noqa: SIM300
        check_stays(lambda x: np.where(x < 3, x, 0), X)


def test_a_literal_matches_a_number_of_its_value():
    register(lambda x: np.sqrt(2 / np.pi) * (x + 1e-5), lambda x: x)
    fast = sot.symbolic_translate(lambda x, eps=1e-5: (x + eps) * np.sqrt(2 / np.pi), passes="rule")
    assert (fast(X) == X).all()
    assert (fast(X, 0.5) == (X + 0.5) * np.sqrt(2 / np.pi)).all()


def test_composites_are_matched_whole():
    register(lambda x: x.mean(axis=-1), lambda x: x.max(axis=-1))
    check_becomes(lambda x: np.mean(x, 1, keepdims=False), lambda x: x.max(1), X)
    check_stays(lambda x: (x.mean(0), x.var(1), x.mean(1, keepdims=True)), X)
    with sot.prim.prim_guard(False):
        check_becomes(lambda x: x.mean(1), lambda x: x.max(1), X)


def test_library_calls_and_joins_are_matched():
    register(lambda x, y: np.sort(np.concatenate([x, y])), lambda x, y: np.concatenate([y, x]))
    check_becomes(lambda x, y: np.sort(np.concatenate((x, y))) * 2, lambda x, y: np.concatenate((y, x)) * 2, X, Y)


def test_sizes_that_depend_on_data():
    register(lambda x: np.unique(x), lambda x: np.flatnonzero(x > 9) * 1.0)
    check_becomes(lambda x: np.unique(x) + 1, lambda x: np.flatnonzero(x > 9) + 1.0, X)


def test_a_fresh_result_stays_fresh():
    register(lambda x: np.exp(np.log(x)), lambda x: x)

    def function(x):
        y = np.exp(np.log(x))
        y[0] = -1
        return y, np.exp(np.log(x))

    check_becomes(function, function, X, count=2)


def test_a_view_stays_a_view():
    register(lambda x: x.T.T, lambda x: x)

    def function(x):
        y = x.T.T
        y[0] = -1
        return y

    check_becomes(function, function, X)
    register(lambda x: x.T.T, lambda x: x + 1)
    check_stays(function, X)
    check_becomes(lambda x: x.T.T * 2, lambda x: (x + 1) * 2, X)


def test_the_layout_is_kept():
    register(lambda a, b: (a @ b).T, lambda a, b: b.T @ a.T + 1)
    check_becomes(lambda a, b: (a @ b).T[1:], lambda a, b: ((a @ b) + 1).copy().T.copy("K")[1:], X, Y.T)


def test_bounds_checks_survive():
    register(lambda x, i: x[i] * 2, lambda x, i: x[0] + x[0])
    fast = sot.symbolic_translate(lambda x, at: x[at[0]] * 2 + x[at[0]], passes="rule")
    assert (fast(X, np.array([2])) == X[0] * 2 + X[2]).all()
    with pytest.raises(IndexError):
        fast(X, np.array([4]))


def test_several_outputs():
    register(lambda x, u, v: (x * u, x * v), lambda x, u, v: (x + u, x + v))
    check_becomes(lambda x, y, z: (np.abs(y * x), x * z), lambda x, y, z: (np.abs(x + y), x + z), X, Y, ROW)
    check_becomes(lambda x, w: (-(x * w[0]), x * w[1:].T[:, 0]), lambda x, w: (-(x + w[0]), x + w[1]), X, Y)
    check_stays(lambda x, y: x * (x * y), X, Y)
    check_stays(lambda x, y: x * np.abs(x * y), X, Y)


def test_two_outputs_are_never_one_array():
    register(lambda x: (np.sin(x), np.cos(x)), lambda x: (x + 1,) * 2)
    check_becomes(lambda x: (np.cos(x), np.sin(x)), lambda x: (x + 1, x + 1), X)


def test_rules_feed_each_other():
    @RegisterPass
    def rule():
        return [(lambda x: np.sin(x), lambda x: np.cos(x)), (lambda x: np.exp(np.cos(x)), lambda x: x * 3)]

    check_becomes(lambda x: np.exp(np.sin(x)), lambda x: x * 3, X, count=2)


def test_a_long_chain_is_not_an_endless_one():
    register(lambda x: np.abs(np.abs(x)), lambda x: np.abs(x))
    assert fired(eval("lambda x: " + "abs(" * 150 + "x" + ")" * 150), X) == 149


def test_a_helper_of_the_replacement_is_not_rewritten_again():
    def doubled_sine(x):
        return 2 * np.sin(x)

    register(lambda x: np.sin(x), lambda x: doubled_sine(x))
    check_becomes(lambda x: np.sin(x), doubled_sine, X)


def searching(x):
    out = np.zeros_like(x)
    for i in range(x.shape[0]):
        if x[i, 0] > 9:
            return out - 1
        out[i] = i
    return out


def test_a_replacement_with_loops_and_branches():
    register(lambda x: np.tanh(x), searching)
    for x in (X, X / 100):
        check_becomes(lambda x: np.tanh(x) + x, lambda x: searching(x) + x, x)


def test_a_replacement_that_cannot_be_traced_is_called():
    kernel = sot.not_to_static(lambda x: x + 7)
    register(lambda x: np.tanh(x), lambda x: kernel(x))
    check_becomes(lambda x: np.tanh(x) * 2, lambda x: (x + 7) * 2, X)


def test_what_a_replacement_reads_is_guarded():
    weights = {"row": ROW, "power": 2}
    register(lambda x: np.tanh(x), lambda x: x ** weights["power"] * weights["row"])
    fast = sot.symbolic_translate(lambda x: np.tanh(x), passes="rule")
    assert (fast(X) == X**2 * ROW).all()
    weights.update(row=ROW + 1, power=3)
    assert (fast(X) == X**3 * (ROW + 1)).all()


def test_input_specs():
    register(lambda x: np.sin(x), lambda x: x, input_specs={"x": sot.InputSpec([None, 6], "float32")})
    single = X.astype(np.float32)
    assert [fired(lambda x: np.sin(x), x) for x in (single, single[:2], X, single.T, single[0])] == [1, 1, 0, 0, 0]


def test_a_condition_on_a_symbolic_size_becomes_a_guard():
    def pattern(x, y):
        (x.Attr("shape")[0] + y.Attr("shape").Size() - 1).Mod(3).EQ(0)
        return OP.subtract(X=x, Y=y)

    register(pattern, lambda x, y: x + y)
    fast = sot.symbolic_translate(lambda x: x - x, passes="rule")
    with counting() as growth:
        assert [fast(np.ones(n)).sum() for n in range(2, 20)] == [2 * n * (n % 3 == 0) for n in range(2, 20)]
    assert growth.translations == 3


@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"axis": -1}, {"axis": (0, 1)}])
def test_one_pattern_for_any_axis(options):
    def replacement(x):
        largest = OP.max(a=x)
        largest.Attr("axis").MappedPattern(op="sum", name="axis")
        return largest.Output("Out")

    for pair in ((lambda x: OP.sum(x), replacement), (lambda x, axis: x.sum(axis), lambda x, axis: x.max(axis))):
        register(*pair)
        check_becomes(lambda x: x.sum(**options), lambda x: x.max(**options), X)


def test_attributes_are_matched_set_and_mapped():
    def pattern(x):
        inner = OP.transpose(x)
        total = OP.sum(inner)
        total.SetAttr("keepdims", False)
        total.Attr("axis").EQ(0)
        return total

    def replacement(x):
        least = OP.min(x)
        least.Attr("axis").MappedPattern(op="transpose", name="axes", element_index=0)
        scaled = OP.multiply(least)
        scaled.SetAttr("x2", x.Attr("shape")[0] * 2)
        shifted = OP.add(scaled)
        shifted.Attr("x2").MappedPattern(var="x", name="ndim")
        return shifted

    register(pattern, replacement)
    check_becomes(lambda x: x.T.sum(-2), lambda x: x.min(1) * 8 + 2, X)
    check_stays(lambda x: (x.T.sum(1), x.T.sum(0, keepdims=True)), X)


def test_outputs_of_an_op():
    def dropping(a):
        op = OP.eigh(a)
        assert list(op.Outputs()) == ["eigenvalues", "eigenvectors"]
        op.SetOutputs(eigenvectors=None)
        return op

    def rebinding(a):
        op = OP.slogdet(a)
        op.SetOutputs(sign=a.sum(0))
        return op.Output("sign")

    a = X @ X.T
    for pattern in (dropping, lambda a: OP.eigh(a).Output(0), lambda a: np.linalg.eigh(a).eigenvalues):
        register(pattern, rebinding)
        check_becomes(lambda a: np.linalg.eigh(a)[0], lambda a: a.sum(0), a)
        check_stays(lambda a: np.linalg.eigh(a)[1], a)

    register(lambda x: (x[:2] * 2, x[2:] * 2), lambda x: [*OP.split(x * 3, 2).Outputs().values()])
    check_becomes(lambda x: (x[:2] * 2, x[2:] * 2), lambda x: (x[:2] * 3, x[2:] * 3), X)


def test_passes_are_opt_in_and_part_of_the_cache_key(log_rule, monkeypatch):
    def function(x):
        return np.log(x + 1.0)

    def is_rewritten(translated):
        return translated(X)[0, 0] == X[0, 0] * 100

    plain = sot.symbolic_translate(function)
    assert not is_rewritten(plain)
    assert is_rewritten(sot.symbolic_translate(passes=[" Rule "])(function))
    assert is_rewritten(sot.to_static(function, passes="rule"))
    assert is_rewritten(sot.to_static(passes=["rule"], input_spec=sot.InputSpec([None, 6]))(function))
    monkeypatch.setenv("SOT_PASSES", " RULE, rule;")
    assert is_rewritten(sot.symbolic_translate(function))
    monkeypatch.delenv("SOT_PASSES")
    assert not is_rewritten(sot.symbolic_translate(function)) and not is_rewritten(plain)


def test_a_small_graph_is_compiled_for_its_passes(log_rule):
    with sot.utils.min_graph_size_guard(1000):
        assert sot.symbolic_translate(lambda x: np.log(x + 1.0), passes="rule")(2.0) == 200


def test_an_inlined_function_keeps_its_own_passes(log_rule):
    for decorate in (sot.symbolic_translate, sot.to_static):
        inner = decorate(lambda x: np.log(x + 1.0), passes="rule")
        outer = sot.symbolic_translate(lambda x, inner=inner: inner(x) - np.log(x + 1.0))
        assert np.allclose(outer(X), X * 100 - np.log(X + 1))


def test_registering_again_replaces_the_pass(log_rule):
    fast = sot.symbolic_translate(lambda x: np.log(x + 1.0), passes="rule")
    assert (fast(X) == X * 100).all()
    register(lambda x: np.log(x + 1.0), lambda x: x * 5.0)
    assert (fast(X) == X * 5).all()


def test_explain_shows_the_lines(log_rule):
    class Model:
        @sot.symbolic_translate(passes=["rule"])
        def forward(self, x):
            shifted = x + 1.0
            logged = np.log(shifted)
            return logged / 4

    first = Model.forward.__wrapped__.__code__.co_firstlineno + 2
    report = sot.explain(Model().forward, X)
    assert report.rewrites == [
        ("rule", __file__, first + 1, (first, first + 1), False),
        ("divide_by_power_of_two", __file__, first + 2, (first + 2,), True),
    ]
    assert "2 rewrites" in str(report)
    assert f"{__file__}:{first + 1}: rule (lines {first}, {first + 1})\n    logged = np.log(shifted)" in str(report)


def writes_to_input(x):
    x[0] = 1
    return x


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (lambda x: x[0], r"another shape: it gives float64 of shape \(6,\) where the pattern gives .*\(4, 6\)"),
        (lambda x: x.T, "another shape"),
        (lambda x: x.astype(np.float32), "another dtype"),
        (lambda x: OP.sum(x), "another shape"),
        (lambda x: x @ x, "raised ValueError"),
        (lambda x: missing(x), "NameError"),  # noqa: F821
        (lambda x: "text", "neither an array nor a number"),
        (lambda x: (x, x) if x.ndim else x, "2 outputs"),
        (writes_to_input, "writes to something"),
        (lambda x: np.sin(x) + 0, "never end"),
        (lambda x: np.sin(x / 3) + np.sin(x / 5), "never end"),
    ],
)
def test_a_replacement_that_does_not_fit(replacement, message):
    register(lambda x: np.sin(x), replacement)
    with sot.utils.strict_mode_guard(False), pytest.raises(PassError, match=rf"pass 'rule' at .*line \d+: .*{message}"):
        sot.symbolic_translate(lambda x: np.sin(x), passes="rule")(X.copy())


def test_passes_that_undo_each_other():
    register(lambda x: np.sin(x), lambda x: np.cos(x), "there")
    register(lambda x: np.cos(x), lambda x: np.sin(x), "back")
    with pytest.raises(PassError, match="never end: 'back', 'there'"):
        sot.symbolic_translate(lambda x: np.sin(x), passes=["there", "back"])(X)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "must return two functions"),
        ([], "must return two functions"),
        ((np.sin,), "must return two functions"),
        ((lambda x: x, lambda x: x), "results of NumPy operations"),
        ((lambda x, y: -x, lambda x, y: x), "does not depend on y"),
        ((lambda *x: -x[0], lambda x: x), "positional"),
        ((lambda x: -x, lambda x, y: x), "must take the pattern's 1 inputs"),
        ((lambda x: -x, lambda x: (x, x)), "2 outputs"),
        ((lambda x: -x, lambda x: None), "returns None"),
        ((lambda x: -x if x > 0 else x, lambda x: x), "not known while a pattern is traced"),
        ((lambda x: x + np.ones(3), lambda x: x), "make it an input"),
        ((lambda x: OP.summ(x), lambda x: x), "no op 'summ'; the nearest is 'sum'"),
        ((lambda x: OP.sum(x, axes=0), lambda x: x), "no attribute 'axes'"),
        ((lambda x: OP.eigh(x), lambda x: x), "pick one with Output"),
        ((lambda x: -x, lambda x: OP.sum(x).Attr("axis").MappedPattern(op="max")), "the pattern has 0"),
    ],
)
def test_a_malformed_pass(returned, message):
    def broken():
        return returned

    with pytest.raises(PassError, match=f"pass 'broken': .*{message}"):
        RegisterPass(broken)


def test_bad_names_and_specs(log_rule, monkeypatch):
    with pytest.raises(PassError, match="'rulle': it is not registered; the nearest is 'rule'"):
        sot.symbolic_translate(passes=["rulle"])
    with pytest.raises(TypeError, match="name or its function"):
        sot.symbolic_translate(shift, passes=[3])
    with pytest.raises(PassError, match="'rule': input_specs names 'y'"):
        register(lambda x: -x, lambda x: x, input_specs={"y": sot.InputSpec([1])})
    with pytest.raises(PassError, match="'shift': calling it without arguments"):
        RegisterPass(shift)
    monkeypatch.setenv("SOT_PASSES", "other")
    with pytest.raises(PassError, match="'other': it is not registered"):
        sot.symbolic_translate(shift)(X)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [(lambda x: np.sin(np.asarray(x)), "np.asarray"), (lambda x: x.__setitem__(0, 1), "cannot write")],
)
def test_a_pattern_that_converts_or_writes_is_told_so(pattern, cause):
    def unfit():
        return pattern, lambda x: x

    with pytest.raises(sot.passes.PassError, match=f"unfit.*{cause}"):
        RegisterPass(unfit)


def test_a_missing_pass_in_a_list_is_refused():
    with pytest.raises(TypeError, match="not as None"):
        sot.symbolic_translate(np.sin, passes=[None])

"""Chains of views, arithmetic, reductions and writes. The values are whole numbers, so every result is exact."""

from harness import check_calls, ramp
from hypothesis import given, note
from hypothesis import strategies as st
from programs import arrays, lengths, program

EXPRESSIONS = [
    "{x} + {y}", "{x} - {y}.T", "{x} * 2", "-{x}", "np.maximum({x}, {y})", "np.where({x} > 0, {y}, c)", "abs({x}) % 5",
    "{x}.T", "{x}[::-1]", "{x}[:, ::-1]", "{x}.copy()", "{x}.astype(np.int32)", "{x}.astype(float)", "{x}[...]",
    "{x} - {y}.sum(0)", "{x} + {y}.max(1, keepdims=True)", "{x} - {y}.min()", "{x} + {y}[c]", "{x} + {y}[:, -1:]",
    "{x} + {y}[0, c]", "{x} @ np.sign({y})", "{x} + {y} @ np.sign({x}[0])", "np.outer({x}[0], np.sign({y}[:, c]))",
    "np.zeros_like({x})", "np.full({x}.shape, c)", "{x} + np.arange(len({y}))", "np.clip({x}, -3, 3)",
    "np.sort({x}, 0)", "np.roll({x}, c, 1)", "np.moveaxis({x}, 0, 1)", "{x}.reshape(-1)[::-1].reshape({x}.shape)",
    "({x}[:, None] + {y}[:2]).sum(1)", "np.broadcast_to({x}[0], {y}.shape) + 1", "({x} > {y}).any(0) + {x}",
    "np.fmod({x}, 3.0)", "np.array([{x}, {y}]).min(0)",
]  # fmt: skip
WRITES = [
    "{x}[...] = {y}", "{x}[1:] = {y}[:-1]", "{x}[:, :-1] = {y}[:, 1:] + {x}[:, 1:]", "{x}[c] = {y}[:, 0]",
    "{x}[0, c] = {y}[c, 0] + 1", "{x} += {y}.astype({x}.dtype)", "{x}[::2] *= 2", "{x} -= {x}[0]", "{x}.fill(c)",
    "np.negative({x}.T, out={x})", "{x}[{y} > 0] = 1", "{x}[:c] = {y}.sum() % 7", "{x}.sort()",
    "for i in range(1, len({x})): {x}[i] = {y}[i - 1] - 1",
]  # fmt: skip


@st.composite
def square_programs(draw):
    names, lines = ["a", "b"], []
    for index in range(draw(st.integers(2, 7))):
        is_write = draw(st.integers(0, 2)) == 2
        operands = {key: draw(st.sampled_from(names[::-1])) for key in "xy"}
        line = draw(st.sampled_from(WRITES if is_write else EXPRESSIONS)).format(**operands)
        lines.append(line if is_write else f"t{index} = {line}")
        names += [f"t{index}"] * (not is_write)
    return [*lines, *draw(st.lists(st.sampled_from(names[::-1]), min_size=1, max_size=3))]


@given(
    st.data(),
    square_programs(),
    st.sampled_from("dl"),
    st.lists(lengths.filter(lambda n: n > 1), min_size=2, max_size=2),
)
def test_random_programs(data, lines, dtype, sizes):
    note("\n".join(lines))
    calls = []
    for c, size in enumerate(sizes):
        a, b = (data.draw(arrays((size, size), dtype, writeable=True)) for _ in "ab")
        a[...], b[...] = ramp(size, size), ramp(size, size).T // 2
        calls.append((a, data.draw(st.sampled_from([b, b, a, a.T, a[::-1]])), c))
    check_calls(program(*lines), calls, ulps=1, breaks=None)

"""Random programs that are full of what the built-in passes look for, and of what must stop them."""

import os
import random
import textwrap

import numpy as np
import pytest
from harness import assert_same, counting, observe, ramp

import sot

SEEDS = range(*map(int, os.environ.get("TEST_SEEDS", "0:12").split(":")))
ARRAYS = ("a", "b", "c", "d")
FORMS = (
    "({} * 1)", "({} / 4.0)", "(-(-{}))", "{}.T.T", "({} - 0)", "({} + {})", "({} * np.sqrt(0.25))", "np.tanh({})",
    "np.log({})", "({} @ {} / 64)", "({} - {}.max())", "np.sort({})", "{}[::-1]", "{}.T", "np.cumsum({}, 0)",
    "np.zeros((9, 9))", "np.maximum({}, {})", "({} * {}[k, 0])", "np.linalg.inv(np.sign({}) + 16 * eye)",
)  # fmt: skip
STATEMENTS = (
    "{v} = {e}", "{v} = {e}", "{v} = {e} + {f}", "{v}[:] = {e}", "{v}[1] = {e}[0]", "{v}[0, 0] = {e}[1, 1]",
    "{v}[:] = 2.0\n{v}[:4] = {e}[:4]\n{v}[4:] = {f}[4:]", "{v} = np.zeros((9, 9))\n{v}[...] = {e}", "{v} += {e}",
    "total += {e}.min()", "total += {e}[2, 3] - {f}[3, 2]", "kept.append({e})",
)  # fmt: skip


class Writer:
    def __init__(self, seed):
        self.rng, self.written = random.Random(seed), []

    def expression(self, depth=2):
        if self.written and self.rng.random() < 0.4:
            return self.rng.choice(self.written)
        if not depth or self.rng.random() < 0.2:
            return self.rng.choice((*ARRAYS, "fixed", "fixed", "fixed"))
        form = self.rng.choice(FORMS)
        self.written.append(form.format(*(self.expression(depth - 1) for _ in range(form.count("{}")))))
        return self.written[-1]

    def block(self, count, depth):
        return "\n".join(self.statement(depth) for _ in range(count))

    def statement(self, depth):
        if depth and self.rng.random() < 0.35:
            header = self.rng.choice(("for i in range(n):", "for j in range(3):", "if total > 0:", "if a[0, 1] < 1:"))
            body = self.block(self.rng.randint(1, 3), depth - 1)
            body += "\nif total > 3: break" * (header.startswith("for") and self.rng.random() < 0.3)
            return f"{header}\n{textwrap.indent(body, '    ')}"
        return self.rng.choice(STATEMENTS).format(v=self.rng.choice(ARRAYS), e=self.expression(), f=self.expression())

    def program(self):
        body = f"c, d, total, kept = a + b, b.copy(), np.float64(0), []\n{self.block(5, 2)}\nreturn c, d, total, kept"
        return f"def program(a, b, fixed, eye, n, k):\n{textwrap.indent(body, '    ')}\n"


def calls():
    a, b, fixed = ramp(9, 9) / 8, ramp(9, 9)[::-1] / 4, ramp(9, 9).T.copy() / 16 + 1
    return [(a, b, fixed, np.eye(9), 2, 1), (a, b, fixed, np.eye(9), 0, 9), (a, fixed[:], fixed, np.eye(9), 3, 2)]


def load(seed):
    source, namespace = Writer(seed).program(), {"np": np}
    exec(source, namespace)
    print(source)
    return namespace["program"], "llvm" if seed % 3 == 0 else "numpy"


def row_by_row(x):
    out = np.empty_like(x)
    for row in range(len(x)):
        out[row] = np.tanh(x[row])
    return out


def exact_rules():
    return [
        (lambda x: np.tanh(x), lambda x: row_by_row(x)),
        (lambda x: x[::-1], lambda x: np.flip(x, 0)),
        (lambda x: x.T.T, lambda x: x),
        (lambda x: x * 1, lambda x: x),
        (lambda x: np.sort(x), lambda x: np.sort(x.T, 0).T),
        (lambda x: np.cumsum(x, 0), lambda x: np.cumsum(x.T, 1).T),
        (lambda x, y: x - y.max(), lambda x, y: x + -y.max()),
        (lambda x, y: (x / 4.0, np.log(y)), lambda x, y: (x * 0.25, np.log(y.T).T)),
    ]


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_exact_users_passes_change_no_result(seed):
    program, backend = load(seed)
    translated = sot.symbolic_translate(program, backend=backend, passes=sot.passes.RegisterPass(exact_rules))
    for args in calls():
        seen, plain = (
            observe(each, args, {}) for each in (translated, sot.symbolic_translate(program, backend=backend))
        )
        assert_same(seen.state, plain.state)
        assert (seen.error, seen.warnings) == (plain.error, plain.warnings)


@pytest.mark.parametrize("seed", SEEDS)
def test_builtin_passes_change_no_result(seed):
    program, backend = load(seed)
    outcomes = []
    for are_on in (True, False):
        sot.reset()
        with sot.utils.ENV_BUILTIN_PASSES.guard(are_on), counting() as growth:
            translated = sot.symbolic_translate(program, backend=backend)
            outcomes.append([observe(translated, args, {}) for args in calls()])
        assert growth.native_runs or backend != "llvm"
    for args, optimised, unoptimised in zip(calls(), *outcomes, strict=True):
        plain = observe(program, args, {})
        assert_same(optimised.state, unoptimised.state)
        assert (optimised.error, optimised.warnings) == (unoptimised.error, unoptimised.warnings)
        assert (optimised.error, optimised.warnings) == (plain.error, plain.warnings)

"""Random programs that are full of what the built-in passes look for, and of what must stop them."""

import os
import random
import textwrap

import numpy as np
import pytest
from harness import assert_same, counting, observe, ramp

import sot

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


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("SOT_TEST_SEEDS", "0:15").split(":"))))
def test_builtin_passes_change_no_result(seed):
    source, namespace = Writer(seed).program(), {"np": np}
    exec(source, namespace)
    print(source)
    program, backend = namespace["program"], "llvm" if seed % 3 == 0 else "numpy"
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

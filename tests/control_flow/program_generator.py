"""Writes random functions that always end, and arguments to call them with.

Variables keep a loose kind (an integer, a real number, a vector), so that most programs run to their end, but
their exact type, size and aliasing change freely.
"""

import random
import types
from contextlib import contextmanager

import numpy as np

import sot

PARAMETERS = "a, b, m, counts, n, x, box, items"
_RESULTS = ["a", "b", "u", "v", "m", "n", "p", "q", "x", "y", "z", "log", "kept", "pair", "table", "own", "other"]
_MAX_DEPTH = 3


@sot.not_to_static
def opaque(value=None):
    return value


class _Writer:
    def __init__(self, rng, helpers, breaks):
        self.rng, self.helpers, self.breaks = rng, helpers, breaks
        self.lines = []
        self.integers, self.reals, self.vectors = ["n", "p", "q"], ["x", "y", "z"], ["a", "b", "u", "v"]
        self.indices, self.elements = [], []
        self.depth = self.loop_depth = 0
        self.walks_list = False

    def pick(self, *options):
        """One of the (weight, text) options, with its {fields} filled in by the methods of those names."""
        weights, texts = zip(*options, strict=True)
        text = self.rng.choices(texts, weights)[0]
        while "{" in text:
            before, _, rest = text.partition("{")
            name, _, after = rest.partition("}")
            text = before + getattr(self, name)() + after
        return text

    def one_of(self, names):
        return self.rng.choice(names)

    def small(self):
        return str(self.rng.randint(0, 3))

    def relation(self):
        return self.one_of(["<", "<=", ">", ">=", "==", "!=", "<", ">"])

    def sign(self):
        return self.one_of("+-")

    def operator(self):
        return self.one_of("+-*+-")

    def key(self):
        return self.one_of(["left", "right"])

    def integer_name(self):
        return self.one_of(self.integers)

    def real_name(self):
        return self.one_of(self.reals)

    def vector_name(self):
        return self.one_of(self.vectors)

    def index_name(self):
        return self.one_of(self.indices or self.integers)

    def element_name(self):
        return self.one_of(self.elements or self.reals)

    def index(self):
        return self.pick(
            (5, "{index_name} % 3"), (4, "{index_name}"), (3, "{small}"), (1, "-1"), (1, "{index_name} - 1"),
            (1, "-{index_name}"), (1, "{integer} % 2"), (0.3, "{integer}"),
        )  # fmt: skip

    def bound(self):
        return self.pick((3, "{index_name}"), (2, "{small}"), (2, "{integer}"), (1, "-{small}"), (3, ""))

    def integer(self):
        return self.pick(
            (6, "{integer_name}"), (5, "{index_name}"), (4, "{small}"), (1, "len({vector_name})"), (1, "box.count"),
            (3, "({integer} {sign} {integer})"), (1, "({integer} * {small})"), (1, "({integer} // 2)"),
            (1, "({integer} % 5)"), (0.3, "(7 // {integer})"), (1, "counts[{index}]"), (0.5, "int(counts[{index}])"),
            (0.5, "min({integer}, {integer})"), (0.5, "max({integer}, {integer})"), (0.5, "abs({integer})"),
            (0.5, "({integer} if {condition} else {integer})"), (0.4, "len(items)"), (0.3, "({integer} or {integer})"),
            (0.2, "({integer_name} * 3037000500)"), (0.2, "int({condition})"), (0.2, "counts[{bound}:{bound}].sum()"),
            (0.3, "pair[0]"), (0.3, "len(log)"), (0.2, "({vector} > {real}).sum()"), (0.2, "{vector}.argmin()"),
            (0.2, "({integer} & 3)"), (0.2, "({integer} % ({small} - {integer}))"), (0.2, "(-{integer})"),
            (0.2, "sum(1 for each in {vector_name} if each > {small})"),
        )  # fmt: skip

    def real(self):
        return self.pick(
            (6, "{real_name}"), (2, "{element_name}"), (2, "{small}.5"), (5, "{vector_name}[{index}]"),
            (1.5, "m[{index}, {index}]"), (4, "({real} {operator} {real})"), (1, "{integer}"), (1, "box.total"),
            (0.4, "({real} / {real})"), (0.5, "({real} if {condition} else {real})"), (0.5, "max({real}, {real})"),
            (0.5, "float({real})"), (0.5, "abs({real})"), (0.5, "items[-1]"), (0.4, "{vector}.max()"),
            (0.3, "({real} and {real})"), (0.4, "{vector}[{index}]"), (0.4 * self.breaks, "opaque({real})"),
            (0.5, "pair[1]"), (0.5, "table['{key}']"), (0.4, "own.value"), (0.2, "min({real}, {real}, {real})"),
            (0.3, "(kept[-1][{index}] if kept else 0.5)"), (0.2, "table.get('new', {real})"),
        )  # fmt: skip

    def vector(self):
        return self.pick(
            (7, "{vector_name}"), (1.5, "{vector_name}[{bound}:{bound}]"), (1, "{vector_name}[::-1]"),
            (0.3, "{vector_name}[{bound}::2]"), (1, "m[{index}]"), (1, "m[:, {index}]"), (1, "box.data"),
            (2.5, "({vector} {operator} {real})"), (2, "({vector} {operator} {vector})"), (1, "{vector}.copy()"),
            (0.4, "np.zeros({integer} % 7)"), (0.4, "np.full(len(a), float({real}))"), (0.3, "(-{vector})"),
            (0.3, "np.concatenate(({vector}[:4], {vector}[:2]))"), (0.5, "({vector} if {condition} else {vector})"),
            (0.3, "np.where({vector_name} > {real}, {real_name}, 0.5)"), (0.2 * self.breaks, "opaque({vector})"),
            (0.4, "own.data"), (0.3, "m.T[{index}]"), (0.2, "m.diagonal().copy()"), (0.2, "{vector_name}[counts % 2]"),
            (0.2, "np.sort({vector} + 0.0)"), (0.2, "{vector}.astype(np.float32)"), (0.2, "np.cumsum({vector})"),
        )  # fmt: skip

    def condition(self):
        return self.pick(
            (5, "{real} {relation} {real}"), (5, "{integer} {relation} {integer}"), (1.5, "{index_name} % 2"),
            (1, "({condition} and {condition})"), (1, "({condition} or {condition})"), (0.7, "(not {condition})"),
            (0.7, "{small} {relation} {integer} {relation} {integer}"), (0.5, "({vector} > {real}).any()"),
            (0.3, "box.maybe is None"),
        )  # fmt: skip

    def helper_call(self):
        first, second = self.vector(), self.vector_name()
        arguments = f"{first}, {second}, m, counts, {self.integer()} % 6, {self.real()}, box, items"
        return f"{self.one_of(self.helpers)}({arguments})"

    def simple_statement(self):
        may_grow = not self.walks_list
        return self.pick(
            (3, "{integer_name} = {integer}"), (2, "{integer_name} {sign}= {integer}"), (3, "{real_name} = {real}"),
            (3, "{real_name} {operator}= {real}"), (4, "{vector_name} = {vector}"),
            (4, "{vector_name}[{index}] = {real}"), (2, "{vector_name}[{index}] {operator}= {real}"),
            (1, "m[{index}, {index}] {sign}= {real}"), (1.5, "{vector_name}[{bound}:{bound}] = {real}"),
            (1, "{vector_name}[:] = {vector}"), (1, "{vector_name}[1:] = {vector}[:-1]"),
            (0.5, "{vector_name}[:2] {sign}= {vector}[-2:]"), (1.5, "{vector_name} {operator}= {real}"),
            (1, "{vector_name} {sign}= {vector}"), (0.5, "m[{index}] = {vector}"), (0.7, "a, b = b, a"),
            (0.7, "u, v = v, u"), (0.4, "u, a, v = a, v, u"), (0.5, "p, q = q, p + 1"), (0.5, "y, z = z, {real}"),
            (0.7, "counts[{index}] = {integer} % 4"), (1, "box.total += {real}"), (0.7, "box.count += 1"),
            (0.6, "box.data = {vector}"), (0.3, "box.maybe = {real}"), (0.2, "box.maybe = None"),
            (may_grow, "items.append({real})"), (0.3, "items[{index}] = {real}"), (0.4, "late = {real}"),
            (0.15, "y = late"), (0.3, "assert {condition} or {condition}, 'failed'"), (0.3, "log.append({integer})"),
            (2 * bool(self.helpers) * may_grow, "{real_name} = {helper_call}"), (self.breaks, "opaque()"),
            (0.2 * self.breaks, "print({integer})"), (0.7, "pair = {integer}, {real}"), (0.3, "p, y = pair"),
            (0.7, "table['{key}'] {sign}= {real}"), (0.2, "table['new'] = {real}"), (0.6, "own.value = {real}"),
            (0.4, "own.data = {vector}"), (0.4, "own = SimpleNamespace(value={real}, data={vector})"),
            (0.3, "other = own"), (0.3, "own, other = other, own"), (0.5, "kept.append({vector})"),
            (0.2, "log = [{integer}]"), (0.2, "log and log.pop()"), (0.3, "m = m.T"), (0.3, "m {operator}= {vector}"),
            (0.3, "m[1:] = m[:-1] {operator} {real}"), (0.3, "m = m {operator} m.T"),
            (0.3, "{vector_name}[{vector_name} > {real}] = {real}"),
            (0.3, "np.add({vector_name}, {real}, out={vector_name})"),
        )  # fmt: skip

    def write(self, line):
        self.lines.append("    " * (self.depth + 1) + line)

    @contextmanager
    def nested(self, header):
        self.write(header)
        self.depth += 1
        yield
        self.depth -= 1

    def block(self, longest=3):
        for _ in range(self.rng.randint(1, longest)):
            kinds = {self.branch: 2.5, self.for_loop: 3 - self.loop_depth, self.while_loop: 0.8, self.try_block: 0.6}
            is_simple = self.depth >= _MAX_DEPTH or self.rng.random() < 0.45 + 0.12 * self.depth
            if is_simple:
                self.write(self.simple_statement())
            else:
                self.rng.choices(list(kinds), list(kinds.values()))[0]()

    def arm(self, header):
        in_loop = bool(self.loop_depth)
        with self.nested(header):
            jump = self.pick(
                (7, ""), (2 * in_loop, "break"), (2 * in_loop, "continue"), (1, "return {real}"),
                (0.2, "raise ValueError({integer})"),
            )  # fmt: skip
            if not jump or self.rng.random() < 0.5:
                self.block(2)
            if jump:
                self.write(jump)

    def branch(self):
        self.arm(f"if {self.condition()}:")
        if self.rng.random() < 0.2:
            self.arm(f"elif {self.condition()}:")
        if self.rng.random() < 0.4:
            self.arm("else:")

    def try_block(self):
        with self.nested("try:"):
            self.block()
        if self.rng.random() < 0.8:
            self.arm(f"except {self.one_of(['IndexError', '(IndexError, ValueError)', 'Exception'])}:")
        else:
            with self.nested("finally:"):
                self.write(self.simple_statement())

    def loop(self, header, first_line=None):
        indices, elements, walked_list = list(self.indices), list(self.elements), self.walks_list
        targets = header.partition(" in ")[0].replace(",", " ").split()[1:] if header.startswith("for") else []
        self.indices += [name for name in targets if name.startswith("i")]
        self.elements += [name for name in targets if name[0] in "ef"]
        self.walks_list |= header.endswith(" items:")
        self.loop_depth += 1
        with self.nested(header):
            if first_line:
                self.write(first_line)
            self.block()
        self.loop_depth -= 1
        self.indices, self.elements, self.walks_list = indices, elements, walked_list
        if self.rng.random() < 0.15:
            self.arm("else:")

    def for_loop(self):
        header = self.pick(
            (3, "i# in range(len({vector_name}))"), (3, "i# in range({integer} % 6)"), (1, "i# in range({small})"),
            (1, "i# in range({small}, len({vector_name}) - 1)"), (1, "i# in range({integer} % 6, -1, -1)"),
            (0.5, "i# in range(0, 5, {integer} % 3 + 1)"), (0.3, "i# in range(2, {integer} % 5, {integer} % 4 - 2)"),
            (1.5, "e# in {vector}"), (1, "i#, e# in enumerate({vector})"), (0.7, "e#, f# in zip({vector}, {vector})"),
            (0.4, "e# in reversed({vector})"), (0.4, "i# in reversed(range({integer} % 5))"), (0.5, "e# in items"),
            (0.5, "e# in ({real}, {integer})"), (0.4, "i# in counts"), (0.3, "u in m"),
            (0.3, "i#, ii# in np.ndindex(len({vector_name}), 2)"), (0.3, "v in ({vector}, {vector})"),
            (0.2, "e# in table.copy().values()"), (0.3, "p in range({integer} % 4)"),
        )  # fmt: skip
        self.loop(f"for {header.replace('#', str(self.depth))}:")

    def while_loop(self):
        fuel = f"fuel{self.depth}"
        self.write(f"{fuel} = {self.rng.randint(2, 5)}")
        if self.rng.random() < 0.6:
            self.loop(f"while {fuel} > 0 and {self.condition()}:", f"{fuel} -= 1")
        else:
            self.loop("while True:", f"if ({fuel} := {fuel} - 1) < 0: break")

    def function(self, name, length, result):
        self.write(self.pick((1, "p, q = {small}, n - 1")))
        self.write(self.pick((1, "y, z = 0, 1.5"), (1, "y, z = x, a[0]"), (1, "y = z = 0.0")))
        self.write(
            self.pick((1, "u, v = a + 1, b[::-1]"), (1, "u, v = a.copy(), np.zeros_like(b)"), (1, "u, v = b, a * x"))
        )
        self.write("log, kept, pair, table = [], [], (0, x), {'left': 0, 'right': x}")
        self.write("own, other = SimpleNamespace(value=x, data=b), SimpleNamespace(value=0, data=u)")
        for _ in range(length):
            self.block(2)
        self.write(f"return {result}")
        return "\n".join([f"def {name}({PARAMETERS}):", *self.lines, "", ""])


def write_program(seed):
    """The source of `main` and its helpers."""
    rng = random.Random(seed)
    breaks = rng.choice([0, 0, 1, 2])
    helpers = [f"helper{number}" for number in range(rng.choice([0, 0, 1, 2]))]
    sources = [_Writer(rng, helpers[:place], breaks).function(name, 1, "y + p") for place, name in enumerate(helpers)]
    results = [name for name in _RESULTS if rng.random() < 0.6]
    return "".join(sources) + _Writer(rng, helpers, breaks).function(
        "main", rng.randint(2, 3), f"[{', '.join(results)}]"
    )


def load(source):
    namespace = {"np": np, "SimpleNamespace": types.SimpleNamespace, "opaque": opaque, "__name__": "random_program"}
    exec(compile(source, "<random program>", "exec"), namespace)
    return namespace["main"]


def write_calls(seed, count=4):
    """Arguments of several sizes, some of which share memory."""
    rng = np.random.default_rng(seed)

    def halves(*shape):
        return rng.integers(-6, 7, shape) / 2

    calls = []
    for size in rng.choice([4, 5, 5, 6, 19], count).tolist():
        a, m, wide = halves(size), halves(size, size), halves(size + 1)
        pairs = [(a, halves(size))] * 4 + [(a, a), (a, a[::-1]), (wide[1:], wide[:-1]), (m[0], m[:, 1])]
        a, b = pairs[rng.integers(len(pairs))]
        box = types.SimpleNamespace(total=0.5, count=1, data=halves(size) if rng.random() < 0.8 else a, maybe=None)
        n, x = int(rng.integers(0, 5)), float(halves())
        if rng.random() < 0.05:
            n = [2**63 - 1, -(2**63), 2**31, -1][rng.integers(4)]
        calls.append((a, b, m, rng.integers(0, 4, size), n, x, box, halves(4).tolist()))
    return calls

"""SOT_EXPORT: each graph as a NumPy program that checks itself against the compiled graph's first run.

Nothing is run twice. The inputs are copied at translation, and the exits get one more step, which hands their values
over once.
"""

from __future__ import annotations

import base64
import builtins
import ctypes
import inspect
import io
import os
import pickle
import random
import re
import sys
import textwrap
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from sot import native
from sot.backends.numpy.listing import free_names, import_statement
from sot.backends.numpy.source import SourceWriter
from sot.diagnostics import self_check
from sot.ir import recipes
from sot.ir.aliasing import Aliasing
from sot.ir.graph import Exit, Graph, Operand, Snapshot, Value, nodes, snapshot_of, statements
from sot.ir.recipes import Boxed, Call, Constant, Select
from sot.ir.sizes import Expr
from sot.ir.types import ObjectType
from sot.ops.spelling import NAMESPACE
from sot.utils.errors import ExportError
from sot.utils.logs import logger

_LARGEST_EMBEDDED = 1 << 18  # bytes
_FIELD = "def {}(owner, name):\n    return owner[name] if isinstance(owner, dict) else getattr(owner, name)\n"


def _certain_operands(snapshot: Snapshot) -> list[Operand]:
    """Not those of a union, whose other alternatives hold arbitrary values."""
    unions: set[recipes.Recipe] = {each for each in recipes.walk(snapshot.recipe) if isinstance(each, Select)}
    parts = recipes.walk(snapshot.recipe, unions) if snapshot.recipe not in unions else ()
    return [part.operand for part in parts if isinstance(part, Boxed) and isinstance(part.operand, Value | Expr)]


class _Program(SourceWriter):
    """An exit returns where it is, and by name the values that it hands to Python and the inputs that were written."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.taken.add("filled_with_marker")
        written = Aliasing(graph).written
        changed = [value for value in graph.inputs if value in written]
        exits = (each.snapshot for each in statements(graph.body) if isinstance(each, Exit))
        self.outputs = {each: list(dict.fromkeys([*_certain_operands(each), *changed])) for each in exits}

    def place(self, snapshot: Snapshot) -> str:
        where = f"{os.path.basename(snapshot.location.filename)}:{snapshot.location.line}"
        return f"{'the return' if snapshot.is_return else 'the exit to CPython'} at {where}"

    def exit_statement(self, snapshot: Snapshot) -> str:
        values = ", ".join(f"{name!r}: {name}" for name in map(self.name, self.outputs.get(snapshot, ())))
        return f"return {self.place(snapshot)!r}, {{{values}}}"


def _definition(name: str) -> str:
    """Gives a free name of the printed graph its meaning, without sot if that is possible."""
    thing: Any = NAMESPACE.get(name)
    stream = getattr(thing, "__self__", None)
    if thing is native.field:
        return _FIELD.format(name)
    if isinstance(stream, np.random.RandomState | random.Random):
        home = "random" if isinstance(stream, random.Random) else "numpy.random"
        return f"from {home} import {thing.__name__} as {name}"
    if isinstance(thing, np.dtype):
        return f"{name} = np.dtype({thing.str!r})"
    if inspect.isfunction(thing) and thing.__module__.startswith("sot.") and not thing.__closure__:
        source = textwrap.dedent(inspect.getsource(thing))
        if set(free_names(source)) <= {"np", "Any", *vars(builtins)}:
            return source + f"{name} = {thing.__name__}\n" * (name != thing.__name__)
    return "" if name == "np" else import_statement(name, []) or ""


def _tolerance(graph: Graph) -> float:
    """Half the digits of the narrowest float, because wider results may stem from it."""
    values = (*graph.inputs, *(node.result for node in nodes(graph.body) if node.result))
    dtypes = (value.type.dtype for value in values if not isinstance(value.type, ObjectType))
    return 3e-4 if any(dtype.char in "fF" for dtype in dtypes) else 1e-8


class _Pickler(pickle.Pickler):
    """The program's classes are not there when the file runs, and a graph needs only their fields."""

    def reducer_override(self, value: Any) -> Any:
        package = str(type(value).__module__).partition(".")[0]
        if package == "numpy" or package in sys.stdlib_module_names or callable(value):
            return NotImplemented
        if isinstance(value, tuple):
            return tuple, (list(value),)
        state: Any = object.__getstate__(value)
        parts = state if isinstance(state, tuple) else [state]
        return SimpleNamespace, (), {name: field for part in parts for name, field in (part or {}).items()}


def _pickled(value: Any) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


def _pack_inputs(values: Sequence[Any]) -> bytes:
    """Arrays become windows on blocks of memory, which keeps their strides and overlaps."""
    bounds = {
        id(each): np.lib.array_utils.byte_bounds(each) for each in values if type(each) is np.ndarray and each.size
    }
    blocks: list[list[int]] = []
    for low, high in sorted(bounds.values()):
        if blocks and low < blocks[-1][1]:
            blocks[-1][1] = max(blocks[-1][1], high)
        else:
            blocks.append([low, high])

    def window(array: np.ndarray[Any, Any]) -> tuple[Any, ...]:
        index = max(index for index, (low, _) in enumerate(blocks) if low <= bounds[id(array)][0])
        offset = array.ctypes.data - blocks[index][0]
        return index, {"shape": array.shape, "dtype": array.dtype, "offset": offset, "strides": array.strides}

    memories = [bytearray((ctypes.c_char * (high - low)).from_address(low)) for low, high in blocks]
    inputs = [(True, window(each)) if id(each) in bounds else (False, each) for each in values]
    return _pickled((memories, inputs, (np.random.get_state(), random.getstate())))


class Export:
    """A failure is logged, and the program goes on."""

    def __init__(self, folder: str, number: int, graph: Graph, registers: Sequence[Any]) -> None:
        self._path = Path(os.path.abspath(os.path.expanduser(folder)), f"SIR_{number}.py")
        self._graph, self._writer = graph, _Program(graph)
        self._inputs: bytes | None = None  # Until the first run is over.
        with self._logging_failure():
            parameters = self._writer.names(graph.inputs)
            self._function = self._writer.function("graph", parameters)
            self._inputs = _pack_inputs([registers[value.register or 0] for value in graph.inputs])

    @contextmanager
    def _logging_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pickle.PicklingError, TypeError, AttributeError, RecursionError, MemoryError) as error:
            logger.warning("%r", ExportError(f"sot could not write {self._path}: {error}"))

    @contextmanager
    def hooked_exits(self) -> Iterator[None]:
        """Code that is compiled within it reports its first exit."""
        originals = {each: each.recipe for each in filter(None, map(snapshot_of, statements(self._graph.body)))}
        for snapshot, recipe in originals.items():
            values = map(Boxed, self._writer.outputs.get(snapshot, ()))
            snapshot.recipe = recipes.Sequence((Call(self._record, (Constant(snapshot), *values)), recipe))
        try:
            yield
        finally:
            for snapshot, recipe in originals.items():
                snapshot.recipe = recipe

    def write_before_running(self, llvm_ir: str) -> None:
        """So that a graph which crashes or never ends is there too."""
        with self._logging_failure():
            inputs, self._inputs = self._inputs, None
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if llvm_ir:
                self._path.with_suffix(".ll").write_text(llvm_ir, encoding="utf-8")
            if inputs:
                self._write(inputs, None)
            self._inputs = inputs

    def _record(self, snapshot: Snapshot, *values: Any) -> None:
        inputs, self._inputs = self._inputs, None
        if inputs and snapshot in self._writer.outputs:
            names = map(self._writer.name, self._writer.outputs[snapshot])
            expected = self._writer.place(snapshot), dict(zip(names, values, strict=True))
            with self._logging_failure():
                native.call_watched(None, self._write, (inputs, expected), {})

    def _write(self, inputs: bytes, expected: Any) -> None:
        data = zlib.compress(_pickled((inputs, expected)), 1)
        if len(data) > _LARGEST_EMBEDDED:
            self._path.with_suffix(".data").write_bytes(data)
            packed = repr(self._path.with_suffix(".data").name)
        else:
            packed = '"""\n' + base64.encodebytes(data).decode() + '"""'
        function, empties = re.subn(r"\bnp\.empty\(", "filled_with_marker(", self._function)
        checker = inspect.getsource(self_check).partition("\n\n")[2]
        imports, _, helpers = checker.partition("\n\nFILLING")
        definitions = "".join(f"{text.rstrip()}\n" for text in map(_definition, free_names(self._function)) if text)
        function = function.replace("\n", "\n" + textwrap.indent(definitions, "    "), 1)
        heading = f"A graph of {self._graph.name!r}, exported by sot. Run it to compare NumPy with the compiled code."
        options = f"tolerance={_tolerance(self._graph)}, leaves_memory_empty={bool(empties)}"
        parts = [
            f"# {heading}\n\n{imports}",
            function.rstrip(),
            f"FILLING{helpers}".rstrip(),
            f"DATA = {packed}",
            f'if __name__ == "__main__":\n    check(graph, DATA, {options})\n',
        ]
        self._path.write_text("\n\n\n".join(parts), encoding="utf-8")

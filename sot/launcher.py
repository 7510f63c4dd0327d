"""`python -m sot`: runs a program as `python` would, with the frame hook watching all of it."""

from __future__ import annotations

import argparse
import builtins
import dis
import io
import os
import pkgutil
import runpy
import site
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType, TracebackType
from typing import Any

import numpy as np

from sot import api, native
from sot.diagnostics import journal
from sot.frontend.decoder import IS_SUPPORTED
from sot.points import Point
from sot.report import Report
from sot.translator import Translator
from sot.utils.settings import ENV_DISABLE, check_settings

HOT_CALLS = 200
_ELEMENTS_PER_CALL = 4000  # A call counts for one more with each so many elements in its arrays.


class HotTranslator(Translator):
    """Translates a function with a loop at once, and any other when it has been called enough."""

    def __init__(self, own_package: str, backend: str, passes: tuple[str, ...]) -> None:
        super().__init__(backend, passes)
        self._own_package = own_package
        self._installed = (*site.getsitepackages(), site.getusersitepackages())
        self._heat: Counter[int] = Counter()

    def add_start(self, function: FunctionType) -> native.Point:
        start = super().add_start(function)
        if function.__globals__ is vars(runpy):
            start.closed = False  # It stays cold, and so the module that it runs stays under the tireless point.
        elif function.__code__.co_filename.startswith(self._installed):
            spec = function.__globals__.get("__spec__")
            start.closed |= not (spec and spec.name.partition(".")[0] == self._own_package)
        start.is_tireless = not start.closed
        return start

    def translate(self, point: Point, function: FunctionType, slots: Sequence[Any]) -> None:
        if point.entries or not point.is_start or self._is_hot(function, slots):
            point.is_tireless = False
            super().translate(point, function, slots)

    def _is_hot(self, function: FunctionType, slots: Sequence[Any]) -> bool:
        code = function.__code__
        if function.__globals__ is vars(runpy) or not IS_SUPPORTED:
            return False
        is_first = id(code) not in self._heat
        self._heat[id(code)] += 1 + sum(each.size for each in slots if type(each) is np.ndarray) // _ELEMENTS_PER_CALL
        return _has_loop(code) if is_first else self._heat[id(code)] >= HOT_CALLS


def _has_loop(code: CodeType) -> bool:
    names = {each.opname for each in dis.get_instructions(code)} - {"JUMP_BACKWARD_NO_INTERRUPT"}
    is_comprehension = code.co_name in ("<listcomp>", "<setcomp>", "<dictcomp>")
    return not is_comprehension and any("BACKWARD" in name for name in names)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m sot",
        usage="%(prog)s [--report PAGE] (script.py | -m module) [argument ...]",
        description="Runs an unchanged Python program, and compiles its hot functions.",
        allow_abbrev=False,
    )
    parser.add_argument("--report", metavar="PAGE", help="write an HTML report to this file, or with - text to stderr")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the program and its own arguments")
    return parser


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our options up to the program's name, and what follows it, which argparse must not touch."""
    for index, argument in enumerate(arguments):
        if not argument.startswith("-") and arguments[index - 1 : index] != ["--report"]:
            return arguments[: index + 1], arguments[index + 1 :]
    return arguments, []


def _put_first_on_path(folder: str) -> None:
    sys.path[: not sys.flags.safe_path] = [folder]


def _load(name: str, is_module: bool, main: ModuleType) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Sets the interpreter up for the program, and gives the call that runs it."""
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]  # What python itself calls.
    if is_module:
        return run_module, (name,)
    path = os.path.abspath(name)
    if pkgutil.get_importer(path):  # A folder or a zip file.
        _put_first_on_path(path)
        return run_module, ("__main__", False)
    if not sys.flags.safe_path:
        _put_first_on_path(os.path.dirname(os.path.realpath(name)))
    try:
        with io.open_code(path) as file:
            source = file.read()
    except OSError as error:
        print(f"{sys.executable}: can't open file {path!r}: [Errno {error.errno}] {error.strerror}", file=sys.stderr)
        raise SystemExit(2) from None
    vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    return exec, (compile(source, path, "exec", dont_inherit=True), vars(main))


def _hide_launcher_from_traceback() -> None:
    show = sys.excepthook

    def show_trimmed(cls: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        entry = traceback
        while entry:
            traceback = entry.tb_next if entry.tb_frame.f_globals is globals() else traceback
            entry = entry.tb_next
        show(cls, error.with_traceback(traceback), traceback)

    sys.excepthook = show_trimmed


def _deliver(report: Report, path: str) -> None:
    if path == "-":
        print(report, file=sys.stderr)
        return
    try:
        report.save(path)
    except OSError as error:  # The program's own exit code matters more.
        print(f"python -m sot: cannot write the report: {error}", file=sys.stderr)


def main() -> None:
    parser = _parser()
    ours, theirs = _split(sys.argv[1:])
    options = parser.parse_args(ours)
    is_module = options.module is not None
    if not (names := options.module if is_module else options.script):
        parser.error("give a script, or -m and a module")
    name, page = names[-1], options.report
    if page not in (None, "-"):
        page = os.path.abspath(os.path.expanduser(page))  # The program may change the working directory.
        if os.path.isdir(page) or not os.access(os.path.dirname(page), os.W_OK) or page.endswith(".py"):
            parser.error(f"--report needs the name of a page that can be written, not {options.report!r}")
    try:
        check_settings()
    except ValueError as error:
        parser.error(str(error))

    root = native.Point()
    own_package = name.partition(".")[0] if is_module else ""
    root.translator, root.is_tireless = api.new_translator("llvm", kind=partial(HotTranslator, own_package)), True
    program = sys.modules["__main__"] = ModuleType("__main__")
    vars(program)["__builtins__"] = builtins
    sys.argv = ["-m" if is_module else name, *theirs]
    with ExitStack() as cleanup:
        try:
            function, args = _load(name, is_module, program)
            if page:
                report = Report(title=name)
                cleanup.callback(_deliver, report, page)
                cleanup.enter_context(journal.recording(report))
            native.call_watched(None if ENV_DISABLE.get() else root, function, args, {})
        except BaseException:
            _hide_launcher_from_traceback()
            raise

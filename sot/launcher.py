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
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from types import CodeType, FunctionType, ModuleType, TracebackType
from typing import Any

import numpy as np

from sot import api, native
from sot.diagnostics import journal, steps
from sot.frontend.decoder import IS_SUPPORTED
from sot.frontend.top_level import with_loops_as_functions
from sot.points import Point
from sot.report import Report
from sot.translator import Translator
from sot.utils.errors import CallSite
from sot.utils.settings import ENV_DISABLE, check_settings

HOT_CALLS = 200
_ELEMENTS_PER_CALL = 4000  # A call counts for one more with each so many elements in its arrays.
_START_THREAD = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]


def _only_starts_the_program(function: FunctionType) -> bool:
    """Such a function stays cold for good, and so what it runs stays under the tireless point."""
    return function.__globals__.get("__name__") == "runpy" or function in (_START_THREAD, threading.Thread.run)


class HotTranslator(Translator):
    """Translates a function with a loop at once, and any other when it has been called enough."""

    def __init__(self, own_package: str, backend: str, passes: tuple[str, ...]) -> None:
        super().__init__(backend, passes)
        self._own_package = own_package
        self._installed = (*site.getsitepackages(), site.getusersitepackages())
        self._heat: Counter[int] = Counter()

    def add_start(self, function: FunctionType) -> native.Point:
        start = super().add_start(function)
        if _only_starts_the_program(function):
            start.closed = False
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
        if _only_starts_the_program(function) or not IS_SUPPORTED:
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
        epilog="Python's own options come first, as in python -u -m sot script.py.",
        allow_abbrev=False,
    )
    parser.add_argument("--report", metavar="PAGE", help="write an HTML report to this file, or with - text to stderr")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the program and its own arguments")
    return parser


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our options up to the program's name, and what follows it, which argparse must not touch."""
    for index, argument in enumerate(arguments):
        if argument.startswith("-m") and argument != "-m":
            return [*arguments[:index], "-m", argument.removeprefix("-m")], arguments[index + 1 :]
        if not argument.startswith("-") and arguments[index - 1 : index] != ["--report"]:
            return arguments[: index + 1], arguments[index + 1 :]
    return arguments, []


def _put_first_on_path(folder: str) -> None:
    sys.path[: not sys.flags.safe_path] = [folder]


def _module_runner(program: ModuleType) -> FunctionType:
    """A copy of what python itself calls for `-m`, which finds code whose top-level loops are functions."""

    def outlining(find: Callable[..., Any]) -> Callable[..., Any]:
        def find_and_outline(*args: Any) -> tuple[Any, ...]:
            name, spec, code = find(*args)
            source = spec.loader.get_source(spec.name) if hasattr(spec.loader, "get_source") else None
            return name, spec, with_loops_as_functions(code, source, vars(program)) if source else code

        return find_and_outline

    original = vars(runpy)["_run_module_as_main"]
    finders = {name: outlining(vars(runpy)[name]) for name in ("_get_module_details", "_get_main_module_details")}
    return FunctionType(original.__code__, vars(runpy) | finders, argdefs=original.__defaults__)


def _load(name: str, is_module: bool, program: ModuleType) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Sets the interpreter up for the program, and gives the call that runs it."""
    run_module = _module_runner(program)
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
    is_compiled = path.endswith(".pyc")
    loader = (SourcelessFileLoader if is_compiled else SourceFileLoader)("__main__", path)
    vars(program).update(__file__=path, __cached__=None, __loader__=loader)
    if is_compiled:
        return exec, (loader.get_code("__main__"), vars(program))
    code = compile(source, path, "exec", dont_inherit=True)
    return exec, (with_loops_as_functions(code, source, vars(program)), vars(program))


def _root_point(own_package: str) -> native.Point:
    """The watcher of the whole program. Being tireless, it never stops offering frames to its translator."""
    root = native.Point()
    root.translator, root.is_tireless = api.new_translator("llvm", kind=partial(HotTranslator, own_package)), True
    return root


def _watch_new_threads(root: native.Point | None, report: Report | None) -> None:
    def start_watched(thread: threading.Thread) -> None:
        native.pause_long_runs()  # A loop such as `while not done` has to see what another thread sets.
        journal.REPORT.set(report)
        native.call_watched(root, _START_THREAD, (thread,), {})

    threading.Thread._bootstrap_inner = start_watched  # type: ignore[attr-defined]


def _without_launcher(traceback: TracebackType | None) -> TracebackType | None:
    """Without this module's frames, and those that led to `main`."""
    kept: list[TracebackType] = []
    while traceback:
        if traceback.tb_frame.f_code is main.__code__:
            kept.clear()
        elif traceback.tb_frame.f_globals is not globals():
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        entry.tb_next, traceback = traceback, entry
    return traceback


def _hide_launcher_from_traceback() -> None:
    show = sys.excepthook

    def show_trimmed(cls: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        traceback = _without_launcher(traceback)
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
    options, unknown = parser.parse_known_args(ours)
    if unknown:
        parser.error(f"there is no option {unknown[0]}. {parser.epilog}")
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

    root = None if ENV_DISABLE.get() else _root_point(name.partition(".")[0] if is_module else "")
    report = Report(title=name) if page else None
    _watch_new_threads(root, report)
    program = sys.modules["__main__"] = ModuleType("__main__")
    vars(program).update({"__annotations__": {}} if sys.version_info < (3, 14) else {}, __builtins__=builtins)
    sys.argv = ["-m" if is_module else name, *theirs]
    with ExitStack() as cleanup:
        try:
            function, args = _load(name, is_module, program)
            if report:
                cleanup.callback(_deliver, report, page)
                cleanup.enter_context(journal.recording(report))
            if root and (step := steps.begin(CallSite(name, name, 0))):
                cleanup.callback(step.end)
            native.call_watched(root, function, args, {})
        except BaseException:
            _hide_launcher_from_traceback()
            raise

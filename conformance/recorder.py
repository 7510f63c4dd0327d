"""A pytest plugin that translates each test function, and writes down how each test ends as soon as it does."""

import ast
import doctest
import faulthandler
import json
import logging
import os
import symtable
import sys
from pathlib import Path
from types import CodeType

import pytest

import sot

SECONDS_FOR_A_TEST = 600


def pytest_addoption(parser):
    parser.addoption("--record", type=Path, help="the file of outcomes; tests that it already has are left out")
    parser.addoption("--translate", action="store_true")


def pytest_configure(config):
    config.pluginmanager.register(Recorder(config.option.record, config.option.translate))


def read_outcomes(path):
    """The last word on each test."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {outcome["test"]: outcome for outcome in map(json.loads, lines)}


def _name(item):
    return item.nodeid.partition("::")[2]


class _Displaying(ast.NodeTransformer):
    """Shows the value of each expression statement, as the prompt does."""

    def visit_Expr(self, node):
        return ast.Expr(ast.Call(ast.parse("__import__('sys').displayhook", mode="eval").body, [node.value], []))

    def visit_FunctionDef(self, node):
        return node

    visit_AsyncFunctionDef = visit_ClassDef = visit_FunctionDef


def _compile_as_translated_call(source, filename, mode, *flags):
    """An example of a doctest becomes the body of a function, whose variables are all global."""
    compile(source, filename, mode, *flags)  # Many examples show a SyntaxError.
    names = filter(str.isidentifier, symtable.symtable(source, filename, mode).get_identifiers())
    module = ast.parse(f"def _f(): global {', '.join(['_', *names])}\n__import__('sot').symbolic_translate(_f)()")
    module.body[0].body += _Displaying().visit(ast.parse(source)).body
    return _as_if_global(compile(ast.fix_missing_locations(module), filename, "exec", *flags))


def _as_if_global(code):
    constants = (_as_if_global(each) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_qualname=code.co_qualname.removeprefix("_f.<locals>."), co_consts=tuple(constants))


class Recorder(logging.Handler):
    def __init__(self, path, translates):
        super().__init__()
        self.path, self.translates, self.outcome = path, translates, {}
        self.stderr = os.dup(sys.stderr.fileno())
        sot.utils.logs.logger.addHandler(self)
        sot.utils.logs.logger.setLevel(logging.DEBUG)
        sot.utils.logs.logger.propagate = False

    def emit(self, record):
        if record.exc_info:
            self.outcome.update(status="internal error", detail=self.format(record))

    def write(self, outcome):
        with self.path.open("a") as file:
            print(json.dumps(outcome), file=file)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        done = read_outcomes(self.path)
        items[:] = [item for item in items if _name(item) not in done]
        for module in {item.module for item in items if isinstance(item, pytest.Function)}:
            # sot would take a module of NumPy's for a library, and leave it alone.
            module.__name__ = module.__name__.removeprefix("numpy.")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        self.outcome = {"test": _name(item), "status": "passed", "detail": "", "native": False, "warnings": []}
        self.write(self.outcome | {"status": "crashed"})
        faulthandler.dump_traceback_later(SECONDS_FOR_A_TEST, exit=True, file=self.stderr)
        runs = sot.stats().native_runs
        result = yield
        self.write(self.outcome | {"native": sot.stats().native_runs > runs})
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item):
        if self.translates and isinstance(item, pytest.DoctestItem):
            doctest.compile = _compile_as_translated_call
        elif self.translates:
            item.obj = sot.symbolic_translate(item.obj)

    def pytest_runtest_logreport(self, report):
        if not report.passed and self.outcome["status"] == "passed":
            self.outcome.update(status=report.outcome, detail=report.longreprtext)

    def pytest_warning_recorded(self, warning_message, when):
        if when == "runtest" and warning_message.category is RuntimeWarning:
            self.outcome["warnings"].append(str(warning_message.message).partition(" encountered")[0])

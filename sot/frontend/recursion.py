"""Lets a recursive function that gains nothing from translation call itself directly.

CPython calls a Python function from Python without touching the C stack, which no wrapper can match.
"""

from __future__ import annotations

from types import CellType, FunctionType
from typing import Any

from bytecode import Bytecode, Instr

from sot.frontend.decoder import VERSION


def _with_global_as_constant(function: FunctionType, name: str, constant: Any) -> Any:
    bytecode = Bytecode.from_code(function.__code__, conserve_exception_block_stackdepth=True)
    items: list[Any] = list(bytecode)
    for index, item in enumerate(items):
        if isinstance(item, Instr) and item.name == "LOAD_GLOBAL" and item.arg == (True, name):
            pair = [Instr("PUSH_NULL", location=item.location), Instr("LOAD_CONST", constant, location=item.location)]
            items[index] = pair[::-1] if VERSION >= (3, 13) else pair
    bytecode[:] = [each for item in items for each in (item if isinstance(item, list) else [item])]
    return bytecode.to_code(stacksize=function.__code__.co_stacksize, compute_exception_stack_depths=False)


def self_calling_twin(function: FunctionType, wrapper: object) -> tuple[str | CellType, FunctionType] | None:
    """The global name or the cell through which `function` calls `wrapper`, and a copy that calls itself instead."""
    code, cells = function.__code__, list(function.__closure__ or ())
    name = function.__name__
    variable: str | CellType = name
    own_cell = CellType()
    if name in code.co_freevars:
        index = code.co_freevars.index(name)
        variable, cells[index] = cells[index], own_cell
    elif name not in code.co_names or function.__globals__.get(name) is not wrapper:
        return None
    twin = own_cell.cell_contents = FunctionType(code, function.__globals__, name, function.__defaults__, tuple(cells))
    twin.__kwdefaults__ = function.__kwdefaults__
    if variable is name:
        twin.__code__ = _with_global_as_constant(function, name, twin)
    return variable, twin

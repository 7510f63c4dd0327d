"""Translates each CPython version's opcodes to steps. No other module knows their differences."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

from bytecode import Bytecode
from bytecode.instr import FreeVar, Instr, Label, TryBegin, TryEnd

from sot.frontend.instructions import Action, Instruction, Step, contains, merge_keywords, merge_mapping
from sot.native import UNBOUND
from sot.utils.errors import BreakGraphError, Reason

VERSION = sys.version_info[:2]
IS_SUPPORTED = (3, 11) <= VERSION <= (3, 14)

Rule = Callable[[Any], Sequence[Step]]
_TPFLAGS_SEQUENCE, _TPFLAGS_MAPPING = 1 << 5, 1 << 6

_BINARY = (
    "add", "and_", "floordiv", "lshift", "matmul", "mul", "mod", "or_", "pow", "rshift", "sub", "truediv", "xor",
)  # fmt: skip
_OPERATORS = (*_BINARY, *(f"i{name.rstrip('_')}" for name in _BINARY), "getitem")
_COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)
_CONVERSIONS = (None, str, repr, ascii)
# The last three are tuple, all and any. 3.14 compares a callee with them to open-code its loop over a generator;
# a stand-in that nothing matches chooses the ordinary call.
_COMMON_CONSTANTS = (AssertionError, NotImplementedError, *[object()] * 3)
_SPECIAL_METHODS = ("__enter__", "__exit__", "__aenter__", "__aexit__")
_INTRINSICS: dict[str, Callable[..., Any]] = {
    "INTRINSIC_UNARY_POSITIVE": operator.pos,
    "INTRINSIC_LIST_TO_TUPLE": tuple,
}
_COMPARE_TO_BOOL = 16

_NULL = Step(Action.LOAD_CONST, UNBOUND)
_NONE = Step(Action.LOAD_CONST, None)
_SWAP = Step(Action.SWAP, 2)
_SPLIT_METHOD = Step(Action.SPLIT_METHOD)
_COPY = Step(Action.COPY, 1)
# A callable takes two slots of the stack, and from 3.13 the empty one comes second.
_MAKE_CALLABLE = (_NULL,) if VERSION >= (3, 13) else (_NULL, _SWAP)
# What follows the target of FOR_ITER and is never run.
_LOOP_CLEAN_UP = {(3, 11): 0, (3, 12): 1}.get(VERSION, 2)


def _apply(function: Callable[..., Any], count: int) -> Step:
    return Step(Action.APPLY, (function, count))


def _always(*steps: Step) -> Rule:
    return lambda _: steps


def _passing(action: Action) -> Rule:
    return lambda argument: (Step(action, argument),)


def _grow(method: Callable[..., Any], count: int = 1) -> Rule:
    return lambda depth: (Step(Action.GROW, (method, count, depth)),)


def _branch(truth: bool, *test: Step, keep: bool = False) -> Rule:
    return _always(*test, Step(Action.BRANCH, (truth, keep)))


def _load(action: Action, *then: Step) -> Rule:
    def rule(argument: Any) -> Sequence[Step]:
        for_call, name = argument if isinstance(argument, tuple) else (False, argument)
        return (Step(action, name), *((*_MAKE_CALLABLE, *then) if for_call else ()))

    return rule


def _compare(kind: int) -> Sequence[Step]:
    test = _apply(_COMPARISONS[kind & ~_COMPARE_TO_BOOL], 2)
    return (test, _apply(bool, 1)) if kind & _COMPARE_TO_BOOL else (test,)


def _intrinsic(which: Any) -> Sequence[Step]:
    function = _INTRINSICS.get(which.name)
    return (_apply(function, 1) if function else Step(Action.REFUSE, which.name),)


def _make_function(flags: Any) -> Sequence[Step]:
    parts = (Step(Action.SET_FUNCTION_PARTS, flags),) if VERSION < (3, 13) else ()
    return (Step(Action.MAKE_FUNCTION), *parts)


_IS_NONE = (_NONE, _apply(operator.is_, 2))
_SLICE = _apply(slice, 2)

RULES: dict[str, Rule] = {
    **dict.fromkeys(("NOP", "RESUME", "NOT_TAKEN", "END_FOR"), _always()),
    **dict.fromkeys(("POP_TOP", "POP_ITER"), _always(Step(Action.POP))),
    **dict.fromkeys(("LOAD_CONST", "LOAD_SMALL_INT"), _passing(Action.LOAD_CONST)),
    **dict.fromkeys(("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_CLOSURE"), _passing(Action.LOAD_FAST)),
    **dict.fromkeys(("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"), _always(Step(Action.JUMP))),
    **dict.fromkeys(("RAISE_VARARGS", "RERAISE"), _always(Step(Action.RAISE))),
    **{
        name: _passing(Action[name])
        for name in (
            "STORE_FAST", "DELETE_FAST", "STORE_GLOBAL", "MAKE_CELL", "COPY_FREE_VARS", "LOAD_DEREF", "STORE_DEREF",
            "STORE_ATTR", "COPY", "SWAP", "BUILD_TUPLE", "BUILD_LIST", "BUILD_SET", "BUILD_MAP", "BUILD_STRING",
            "BUILD_CONST_KEY_MAP", "GET_ITER", "FOR_ITER", "MATCH_KEYS", "MATCH_CLASS",
        )
    },
    **{
        f"POP_JUMP_{direction}IF_{condition}": rule
        for direction in ("", "FORWARD_", "BACKWARD_")
        for condition, rule in (
            ("TRUE", _branch(True)),
            ("FALSE", _branch(False)),
            ("NONE", _branch(True, *_IS_NONE)),
            ("NOT_NONE", _branch(False, *_IS_NONE)),
        )
    },
    "JUMP_IF_TRUE_OR_POP": _branch(True, keep=True),
    "JUMP_IF_FALSE_OR_POP": _branch(False, keep=True),
    "IMPORT_NAME": _passing(Action.IMPORT),
    "IMPORT_FROM": lambda name: (_COPY, Step(Action.LOAD_ATTR, name)),
    "PUSH_NULL": _always(_NULL),
    "LOAD_FAST_AND_CLEAR": _passing(Action.TAKE_FAST),
    "LOAD_ASSERTION_ERROR": _always(Step(Action.LOAD_CONST, AssertionError)),
    "LOAD_COMMON_CONSTANT": lambda which: (Step(Action.LOAD_CONST, _COMMON_CONSTANTS[which]),),
    "LOAD_GLOBAL": _load(Action.LOAD_GLOBAL),
    "LOAD_ATTR": _load(Action.LOAD_ATTR, _SPLIT_METHOD),
    "LOAD_METHOD": lambda name: (Step(Action.LOAD_ATTR, name), *_MAKE_CALLABLE, _SPLIT_METHOD),
    "LOAD_SUPER_ATTR": lambda parts: _load(Action.LOAD_SUPER_ATTR)((parts[0], parts[2])),
    "LOAD_SPECIAL": lambda which: (Step(Action.LOAD_SPECIAL, _SPECIAL_METHODS[which]), _NULL),
    "BEFORE_WITH": _always(
        _COPY, Step(Action.LOAD_SPECIAL, "__exit__"), _SWAP,
        Step(Action.LOAD_SPECIAL, "__enter__"), _NULL, Step(Action.CALL, (0, ())),
    ),
    "UNARY_POSITIVE": _always(_apply(operator.pos, 1)),
    "UNARY_NEGATIVE": _always(_apply(operator.neg, 1)),
    "UNARY_INVERT": _always(_apply(operator.invert, 1)),
    "UNARY_NOT": _always(_apply(operator.not_, 1)),
    "TO_BOOL": _always(_apply(operator.truth, 1)),
    "LIST_TO_TUPLE": _always(_apply(tuple, 1)),
    "GET_LEN": _always(_COPY, _apply(len, 1)),
    "CALL_INTRINSIC_1": _intrinsic,
    "BINARY_OP": lambda kind: (_apply(getattr(operator, _OPERATORS[kind]), 2),),
    "COMPARE_OP": _compare,
    "IS_OP": lambda negated: (_apply(operator.is_not if negated else operator.is_, 2),),
    "CONTAINS_OP": lambda negated: (_apply(contains, 2), *[_apply(operator.not_, 1)] * negated),
    "BUILD_SLICE": lambda count: (_apply(slice, count),),
    "BINARY_SUBSCR": _always(_apply(operator.getitem, 2)),
    "BINARY_SLICE": _always(_SLICE, _apply(operator.getitem, 2)),
    "STORE_SUBSCR": _always(Step(Action.STORE_ITEM)),
    "STORE_SLICE": _always(_SLICE, Step(Action.STORE_ITEM)),
    "DELETE_SUBSCR": _always(Step(Action.DELETE_ITEM)),
    "LIST_APPEND": _grow(list.append),
    "LIST_EXTEND": _grow(list.extend),
    "SET_ADD": _grow(set.add),
    "SET_UPDATE": _grow(set.update),
    "MAP_ADD": _grow(operator.setitem, 2),
    "DICT_UPDATE": _grow(merge_mapping),
    "DICT_MERGE": _grow(merge_keywords),
    "UNPACK_SEQUENCE": lambda count: (Step(Action.UNPACK, (count, None)),),
    "UNPACK_EX": lambda counts: (Step(Action.UNPACK, (counts & 0xFF, counts >> 8)),),
    "MATCH_SEQUENCE": _always(Step(Action.MATCH_KIND, _TPFLAGS_SEQUENCE)),
    "MATCH_MAPPING": _always(Step(Action.MATCH_KIND, _TPFLAGS_MAPPING)),
    "FORMAT_VALUE": lambda flags: (Step(Action.FORMAT, (_CONVERSIONS[flags & 3], bool(flags & 4))),),
    "FORMAT_SIMPLE": _always(Step(Action.FORMAT, (None, False))),
    "FORMAT_WITH_SPEC": _always(Step(Action.FORMAT, (None, True))),
    "CONVERT_VALUE": lambda which: (Step(Action.FORMAT, (_CONVERSIONS[which], False)),),
    "CALL": lambda count_and_names: (Step(Action.CALL, count_and_names),),
    "CALL_KW": lambda count: (Step(Action.CALL, (count, None)),),
    "CALL_FUNCTION_EX": lambda flags: (
        *(() if VERSION >= (3, 14) or flags & 1 else (_NULL,)),
        Step(Action.CALL_STARRED),
    ),
    "MAKE_FUNCTION": _make_function,
    "SET_FUNCTION_ATTRIBUTE": _passing(Action.SET_FUNCTION_PARTS),
    "RETURN_VALUE": _always(Step(Action.RETURN)),
    "RETURN_CONST": lambda value: (Step(Action.LOAD_CONST, value), Step(Action.RETURN)),
    "RETURN_GENERATOR": _always(_NONE),
    "YIELD_VALUE": _always(Step(Action.YIELD)),
}  # fmt: skip

# Prefixes become part of the next instruction, and pairs are split in two.
PREFIXES = {"KW_NAMES", "PRECALL"}
PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST_BORROW", "LOAD_FAST_BORROW"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}

# CPython runs these, after a graph break.
REFUSED = {
    # Exception handlers, which only an exit can reach.
    "PUSH_EXC_INFO", "POP_EXCEPT", "CHECK_EXC_MATCH", "CHECK_EG_MATCH", "WITH_EXCEPT_START", "PREP_RERAISE_STAR",
    "CALL_INTRINSIC_2",
    # Coroutines, and delegation whose result is used.
    "GET_AITER", "GET_ANEXT", "BEFORE_ASYNC_WITH", "END_ASYNC_FOR", "GET_AWAITABLE", "ASYNC_GEN_WRAP", "SEND",
    "END_SEND", "CLEANUP_THROW", "GET_YIELD_FROM_ITER",
    # Module and class bodies, and templates.
    "LOAD_NAME", "STORE_NAME", "DELETE_NAME", "LOAD_LOCALS", "LOAD_BUILD_CLASS", "LOAD_CLASSDEREF", "PRINT_EXPR",
    "LOAD_FROM_DICT_OR_GLOBALS", "LOAD_FROM_DICT_OR_DEREF", "SETUP_ANNOTATIONS",
    "IMPORT_STAR", "BUILD_INTERPOLATION", "BUILD_TEMPLATE",
    # Deleting what outlives the frame.
    "DELETE_ATTR", "DELETE_GLOBAL", "DELETE_DEREF",
    # Never in decoded code.
    "CACHE", "EXTENDED_ARG", "RESERVED", "INTERPRETER_EXIT", "EXIT_INIT_CHECK", "ENTER_EXECUTOR",
}  # fmt: skip

_VARIABLE_ACTIONS = {
    Action.LOAD_FAST, Action.STORE_FAST, Action.DELETE_FAST, Action.TAKE_FAST,
    Action.MAKE_CELL, Action.LOAD_DEREF, Action.STORE_DEREF,
}  # fmt: skip


def local_names(code: CodeType) -> tuple[str, ...]:
    """Resume code takes its argument in the first local, so there always is one."""
    return code.co_varnames or (".continuation",)


def variable_names(code: CodeType) -> tuple[str, ...]:
    """Locals, cells and free variables, in the order of a resumed frame's slots."""
    cells = (name for name in code.co_cellvars if name not in code.co_varnames)
    return (*local_names(code), *cells, *code.co_freevars)


def _split_pairs(bytecode: Bytecode) -> Iterator[Any]:
    for item in bytecode:
        if isinstance(item, Instr) and item.name in PAIRS:
            arguments: Any = item.arg
            for name, argument in zip(PAIRS[item.name], arguments, strict=True):
                yield Instr(name, argument, location=item.location)
        else:
            yield item


def _decode_steps(raw: list[Instr], code: CodeType, names: tuple[str, ...]) -> tuple[Step, ...]:
    name = raw[-1].name
    argument: Any = raw[-1].arg
    if name not in RULES:
        return (Step(Action.REFUSE, name),)
    if name == "CALL":
        argument = (argument, raw[0].arg if raw[0].name == "KW_NAMES" else ())
    steps = tuple(RULES[name](argument))
    if steps and steps[0].action in _VARIABLE_ACTIONS:
        first = len(names) - len(code.co_freevars) if isinstance(argument, FreeVar) else 0
        return (Step(steps[0].action, names.index(getattr(argument, "name", argument), first)),)
    return steps


def _turn_delegations_into_loops(instructions: list[Instruction]) -> None:
    """A `yield from` whose result is dropped is a `for` loop around a yield. The None that it sends is left off the
    stack, except just after the yield, which is the only place where CPython can take a generator over."""
    for position, send in enumerate(instructions):
        if send.raw[-1].name != "SEND" or instructions[position - 2].raw[-1].name != "GET_YIELD_FROM_ITER":
            continue
        assert send.target is not None
        use = send.target + (VERSION >= (3, 12))
        if instructions[use].action is Action.POP:
            get_iterator, load_none, _, _, _, jump_back = instructions[position - 2 : position + 4]
            get_iterator.steps, load_none.steps = (Step(Action.GET_ITER),), ()
            send.steps, send.target = (Step(Action.FOR_ITER),), use + 1
            jump_back.steps = (Step(Action.POP), Step(Action.JUMP))


def refusal_to_decode(code: CodeType) -> BreakGraphError | None:
    """From 3.12 a comprehension's cell can have the name of a free variable, and `bytecode` confuses the two."""
    if set(code.co_cellvars).isdisjoint(code.co_freevars):
        return None
    return BreakGraphError(Reason.UNSUPPORTED_SYNTAX, "a comprehension's captured variable hides an outer one")


def decode(code: CodeType) -> tuple[Bytecode, list[Instruction]]:
    if refusal := refusal_to_decode(code):
        raise refusal
    bytecode = Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
    names = variable_names(code)
    instructions: list[Instruction] = []
    positions: dict[Any, int] = {}
    raw: list[Instr] = []
    protection = None
    line = code.co_firstlineno
    for item in _split_pairs(bytecode):
        if isinstance(item, Label):
            positions[item] = len(instructions)
        elif isinstance(item, TryBegin | TryEnd):
            protection = item if isinstance(item, TryBegin) else None
        elif isinstance(item, Instr):
            raw.append(item)
            if item.name not in PREFIXES:
                line = item.lineno if type(item.lineno) is int else line
                steps = _decode_steps(raw, code, names)
                instructions.append(Instruction(raw, steps, line, protection, falls_through=not item.is_final()))
                raw = []
    for instruction in instructions:
        last = instruction.raw[-1]
        if isinstance(last.arg, Label):
            instruction.raw_target = positions[last.arg]
            instruction.target = instruction.raw_target + (_LOOP_CLEAN_UP if last.name == "FOR_ITER" else 0)
        if instruction.protection:
            instruction.handler = positions[instruction.protection.target]
    _turn_delegations_into_loops(instructions)
    return bytecode, instructions

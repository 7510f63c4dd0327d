"""The version-free instruction set that the executor runs."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple

from bytecode.instr import Instr, TryBegin


class Action(enum.Enum):
    LOAD_CONST = enum.auto()
    LOAD_FAST = enum.auto()
    STORE_FAST = enum.auto()
    DELETE_FAST = enum.auto()
    TAKE_FAST = enum.auto()
    LOAD_GLOBAL = enum.auto()
    STORE_GLOBAL = enum.auto()
    IMPORT = enum.auto()
    MAKE_CELL = enum.auto()
    COPY_FREE_VARS = enum.auto()
    LOAD_DEREF = enum.auto()
    STORE_DEREF = enum.auto()
    LOAD_ATTR = enum.auto()
    STORE_ATTR = enum.auto()
    LOAD_SUPER_ATTR = enum.auto()
    LOAD_SPECIAL = enum.auto()
    SPLIT_METHOD = enum.auto()  # Turns an attribute and an empty slot into a function and its receiver, if it can.
    POP = enum.auto()
    COPY = enum.auto()
    SWAP = enum.auto()
    APPLY = enum.auto()  # (function, operand count): every operator and simple builder
    STORE_ITEM = enum.auto()
    DELETE_ITEM = enum.auto()
    BUILD_TUPLE = enum.auto()
    BUILD_LIST = enum.auto()
    BUILD_SET = enum.auto()
    BUILD_MAP = enum.auto()
    BUILD_CONST_KEY_MAP = enum.auto()
    BUILD_STRING = enum.auto()
    FORMAT = enum.auto()  # (conversion, whether a format spec is on the stack)
    GROW = enum.auto()  # (method, operand count, depth of the container)
    UNPACK = enum.auto()  # (items before a star, items after it or None)
    MATCH_KIND = enum.auto()
    MATCH_KEYS = enum.auto()
    MATCH_CLASS = enum.auto()
    CALL = enum.auto()  # (argument count, keyword names or None if they are on the stack)
    CALL_STARRED = enum.auto()
    MAKE_FUNCTION = enum.auto()
    SET_FUNCTION_PARTS = enum.auto()
    GET_ITER = enum.auto()
    FOR_ITER = enum.auto()
    JUMP = enum.auto()
    BRANCH = enum.auto()  # (the truth that jumps, whether a jump keeps the operand)
    RETURN = enum.auto()
    YIELD = enum.auto()
    SUSPEND = enum.auto()  # These three are only in `Flow.between_yields`.
    RESTORE = enum.auto()
    FINISH = enum.auto()
    RAISE = enum.auto()
    REFUSE = enum.auto()


class Step(NamedTuple):
    action: Action
    argument: Any = None


@dataclass(slots=True)
class Instruction:
    """The smallest piece of code that CPython can run on its own. Its index is its position."""

    raw: list[Instr]
    steps: tuple[Step, ...]
    line: int
    protection: TryBegin | None
    target: int | None = None
    raw_target: int | None = None  # Differs from `target` where FOR_ITER skips its clean-up.
    handler: int | None = None
    falls_through: bool = True

    @property
    def action(self) -> Action | None:
        return self.steps[-1].action if self.steps else None


def contains(item: Any, container: Any) -> bool:
    """`in`, with its operands in the order of the stack."""
    return item in container


def merge_mapping(items: dict[Any, Any], more: Any) -> None:
    """Names the `**` of a dict display, which unlike `dict.update` rejects a sequence of pairs."""
    items.update({**more})


def merge_keywords(keywords: dict[str, Any], more: Any) -> None:
    """Names the `**` of a call, which unlike `dict.update` rejects a repeated key."""
    keywords.update(dict(**keywords, **more))

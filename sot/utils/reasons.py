"""Why CPython takes over. docs/breaks.md is generated from the docstrings and hints of these classes."""

from __future__ import annotations

import enum
from typing import ClassVar


class BreakGraphReasonBase:
    """The base of all reasons."""

    hint: ClassVar[str] = "move this line out of the hot code"

    def __init__(self, reason_str: str = "", file_path: str = "", line_number: int = 0) -> None:
        self.reason_str, self.file_path, self.line_number = reason_str, file_path, line_number

    def __repr__(self) -> str:
        place = f" at {self.file_path}:{self.line_number}" * bool(self.file_path)
        return f"{type(self).__name__}: {self.reason_str}{place}"


class DataDependencyBreak(BreakGraphReasonBase):
    """A type, a key or a container depends on values that are only known at run time."""

    hint = "keep types and containers independent of array values, for example with np.where"


class DataDependencyControlFlowBreak(DataDependencyBreak):
    """The arms of a run-time branch leave things that cannot be merged, or `SOT_WITH_CONTROL_FLOW` is off."""

    hint = "let both arms leave the same kinds of object in the same variables, or choose with np.where"


class DataDependencyDynamicShapeBreak(DataDependencyBreak):
    """An int or a length that varies is used where a constant is needed, such as an axis or a number of items."""

    hint = "use a fixed value here, or keep the items in an array instead of a list or tuple"


class DataDependencyOperationBreak(DataDependencyBreak):
    """Python needs the value itself, to write it as text or to use it as a key."""

    hint = "keep the numbers in an array, and turn them into text or keys after the hot code"


class UnstableLoopBreak(DataDependencyBreak):
    """The variables of a loop do not settle on their types."""

    hint = "give each variable the same type and rank at every iteration"


class UnsupportedOperationBreak(BreakGraphReasonBase):
    """This form of an operation is not compiled."""

    hint = "write this step with array operations or plain arithmetic"


class UnknownCallBreak(UnsupportedOperationBreak):
    """A call of a library or an extension whose effects sot does not know."""

    hint = "move the call out of the hot code, or make it only every so many steps"


class BuiltinFunctionBreak(UnknownCallBreak):
    """A builtin that only CPython can run, such as `print` or `open`."""

    hint = "collect the values in an array and use them afterwards, or make the call only every so many steps"


class UnsupportedNumPyAPIBreak(UnknownCallBreak):
    """A NumPy or SciPy function that takes a callback, uses files or changes global state."""

    hint = "move the call out of the hot code; in place of a callback, write a plain loop, which is compiled"


class UnsupportedRandomAPIBreak(UnknownCallBreak):
    """A source of random numbers that sot cannot follow."""

    hint = "draw from np.random.default_rng(), or draw all the numbers before the hot code"


class ForceBreak(UnknownCallBreak):
    """The callee is marked by `not_to_static`, `no_eval_frame` or `ignore_module`."""

    hint = "remove the mark if the function should be compiled, or call it outside the hot code"


class UnsupportedValueBreak(UnsupportedOperationBreak):
    """An object that is not compiled: a pandas object, a masked, sparse or object array, or a subclass."""

    hint = "convert it to a plain NumPy array or number before the hot code"


class UnsupportedSyntaxBreak(UnsupportedOperationBreak):
    """A statement that is not compiled, or a decorated generator function."""

    hint = "move this statement out of the hot code, or the hot code into a function of its own"


class SideEffectBreak(BreakGraphReasonBase):
    """An operator method or a generator changes something, at a place where CPython could not take over."""

    hint = "make the change in an ordinary function or method"


class UnsupportedIteratorBreak(SideEffectBreak):
    """A loop over an iterator that only CPython can advance, such as a file."""

    hint = "loop over a range, an array or a list; collect the items first if need be"


class InlineCallBreak(BreakGraphReasonBase):
    """A call of your own function could not be compiled into its caller."""

    hint = "simplify the called function, or call it outside the hot code"


class BreakGraphInlineCallBreak(InlineCallBreak):
    """An operator method or a generator breaks the graph, so CPython runs all of it."""

    hint = "remove the break inside it, which the report names, or make it an ordinary function"


class FallbackInlineCallBreak(InlineCallBreak):
    """The called function calls `psdb.fallback()`."""

    hint = "remove psdb.fallback() from the called function"


class OtherInlineCallBreak(InlineCallBreak):
    """A function calls itself to a depth that is only known at run time."""

    hint = "write the recursion as a loop"


class InferMetaBreak(BreakGraphReasonBase):
    """The type of a library call's result is not compiled, or keeps changing."""

    hint = "give the call arguments for which it always returns numbers of one dtype and rank"


class LimitBreak(BreakGraphReasonBase):
    """A graph is too large, or calls are nested too deeply."""

    hint = "split the function, or call it with fewer kinds of argument"


class LongUnrollingBreak(LimitBreak):
    """A loop over many unlike objects would take too long to compile."""

    hint = "keep the items' numbers in arrays, one row for each item"


class RecompileLimitBreak(LimitBreak):
    """A function was translated too often or for too long, and now falls back for new kinds of argument."""

    hint = "keep what changes the same from call to call, or pass it as a float or in an array"


class GradientBreak(BreakGraphReasonBase):
    """A [gradient](gradients.md) cannot be taken. This is an error, because CPython cannot take one either."""

    hint = "simplify the function that is differentiated"


class NoDerivativeBreak(GradientBreak):
    """A step has no derivative."""

    hint = "give the step a rule with custom_vjp, or make its input a constant with stop_gradient"


class SharedMemoryBreak(GradientBreak):
    """An array is written while it has two names."""

    hint = "copy the array where it gets its second name"


class GradientArgumentBreak(GradientBreak):
    """An argument or a result is not something that has a gradient."""

    hint = "gradients are taken of real floats, arrays of them, and lists, tuples and dicts of those"


class LeftGraphBreak(GradientBreak):
    """CPython had to take over in the middle of a gradient."""

    hint = "avoid ints beyond 64 bits, exceptions that are caught, and infinities in Python's own arithmetic"


class SettingBreak(BreakGraphReasonBase):
    """A setting asks for it, such as `SOT_ENABLE_0_SIZE_FALLBACK` or `SOT_FORCE_FALLBACK_SIR_IDS`."""

    hint = "unset the variable that the report names"


class PsdbBreakReason(BreakGraphReasonBase):
    """`psdb.breakgraph()`, `psdb.breakpoint()` or `psdb.fallback()` asks for it."""

    hint = "remove the call of psdb when you have finished debugging"


class RaiseBreak(BreakGraphReasonBase):
    """The program raises an exception. This is never reported."""

    hint = "nothing to change: CPython raises the exception"


class InternalErrorBreak(BreakGraphReasonBase):
    """sot itself failed, and the function falls back."""

    hint = "this is a bug in sot; SOT_STRICT_MODE=1 shows its traceback"


class Reason(enum.Enum):
    """Short names for the classes. A member's value is the hint, and its `kind` the class."""

    kind: type[BreakGraphReasonBase]

    def __new__(cls, kind: type[BreakGraphReasonBase]) -> Reason:
        member = object.__new__(cls)
        member._value_, member.kind = kind.hint, kind
        return member

    DATA_DEPENDENT = DataDependencyBreak
    CONTROL_FLOW = DataDependencyControlFlowBreak
    DYNAMIC_SHAPE = DataDependencyDynamicShapeBreak
    VALUE_NEEDED = DataDependencyOperationBreak
    UNSTABLE_LOOP = UnstableLoopBreak
    UNSUPPORTED_OPERATION = UnsupportedOperationBreak
    UNKNOWN_CALL = UnknownCallBreak
    BUILTIN = BuiltinFunctionBreak
    NUMPY_API = UnsupportedNumPyAPIBreak
    RANDOM_API = UnsupportedRandomAPIBreak
    FORCED = ForceBreak
    UNSUPPORTED_VALUE = UnsupportedValueBreak
    UNSUPPORTED_SYNTAX = UnsupportedSyntaxBreak
    SIDE_EFFECT = SideEffectBreak
    ITERATOR = UnsupportedIteratorBreak
    BREAK_IN_CALLEE = BreakGraphInlineCallBreak
    FALLBACK_IN_CALLEE = FallbackInlineCallBreak
    RECURSION = OtherInlineCallBreak
    RESULT_TYPE = InferMetaBreak
    LIMIT = LimitBreak
    LONG_UNROLLING = LongUnrollingBreak
    RECOMPILED = RecompileLimitBreak
    NO_DERIVATIVE = NoDerivativeBreak
    SHARED_MEMORY = SharedMemoryBreak
    GRADIENT_ARGUMENT = GradientArgumentBreak
    LEFT_GRAPH = LeftGraphBreak
    SETTING = SettingBreak
    PSDB = PsdbBreakReason
    RAISES = RaiseBreak
    INTERNAL_ERROR = InternalErrorBreak

    @staticmethod
    def of(reason: BreakGraphReasonBase) -> Reason:
        """The member for its class, or for the nearest base that has one."""
        by_kind = {member.kind: member for member in Reason}
        return next((by_kind[cls] for cls in type(reason).__mro__ if cls in by_kind), Reason.UNSUPPORTED_OPERATION)

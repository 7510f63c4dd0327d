"""Loads and stores of vectors, at any stride."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sot.backends.llvm.lanes import BOOL, WORD, Machine, Vector, each_part, part_dtype, parts, suffix, vector_type
from sot.backends.llvm.text import Word
from sot.ir.types import DTYPES, DType
from sot.ops.lanes import Complex

_BYTE = DTYPES["B"]
_SHORT_STEPS = (2, 3, 4)  # It is quicker to load the elements in between too, and shuffle.


@dataclass(frozen=True)
class Group:
    """How many elements are handled at once. With `active`, only that many lanes are real; the others repeat a real
    one, so that they cannot fault by themselves."""

    width: int = 1
    active: Word | None = None

    @property
    def few(self) -> int | None:
        """A handful of elements is moved without a mask, which would stall a load that follows the store."""
        return self.active if isinstance(self.active, int) and self.active <= 4 else None

    def offsets(self, code: Machine, stride: Word) -> Vector:
        if self.width == 1:
            return Vector(code, WORD, 1, "0")
        numbers = Vector(code, WORD, self.width, f"<{', '.join(f'i64 {lane}' for lane in range(self.width))}>")
        numbers = numbers if self.active is None else self.mask(code).select(numbers, 0)
        return numbers * Vector(code, WORD, 1, str(stride)).spread(self.width)

    def mask(self, code: Machine, per_lane: int = 1, *, reverse: bool = False) -> Vector:
        count = self.width * per_lane
        lanes = [lane // per_lane for lane in range(count)][:: -1 if reverse else 1]
        if isinstance(self.active, int) or self.active is None:
            bits = (f"i1 {int(self.active is None or lane < self.active)}" for lane in lanes)
            return Vector(code, BOOL, count, f"<{', '.join(bits)}>")
        numbers = Vector(code, DTYPES["h"], count, f"<{', '.join(f'i16 {lane}' for lane in lanes)}>")
        return numbers < Vector(code, WORD, 1, self.active).astype(DTYPES["h"]).spread(count)


ONE = Group()


def is_compact(stride: Any, dtype: DType, *, is_read: bool) -> bool:
    """Whether a vector at this stride is moved as a whole, instead of element by element."""
    steps = (1, -1, *_SHORT_STEPS) if is_read and dtype.kind != "c" else (1, -1) if is_read else (1,)
    return any(stride == step * dtype.itemsize for step in steps)


def _stored(dtype: DType) -> DType:
    return _BYTE if dtype.kind == "b" else dtype


def _load_plain(code: Machine, pointer: str, dtype: DType, width: int, tag: str = "") -> Vector:
    return Vector(
        code, dtype, width, code.value(f"load {vector_type(dtype, width)}, ptr {pointer}, align {dtype.itemsize}{tag}")
    )


def _pointers(code: Machine, pointer: str, offsets: Vector) -> str:
    return f"<{offsets.width} x ptr> {code.value(f'getelementptr i8, ptr {pointer}, {offsets}')}"


def _load_real(code: Machine, pointer: str, dtype: DType, stride: Word, group: Group, tag: str) -> Vector:
    width, kind, name = group.width, vector_type(dtype, group.width), suffix(dtype, group.width)
    if width == 1 or stride == 0:
        return _load_plain(code, pointer, dtype, 1, tag).spread(width)
    if stride in (dtype.itemsize, -dtype.itemsize) and not group.few:
        is_reversed = stride != dtype.itemsize
        start = code.offset(pointer, (1 - width) * dtype.itemsize * is_reversed)
        if group.active is None:
            loaded = _load_plain(code, start, dtype, width)
        else:
            filler, mask = _load_plain(code, pointer, dtype, 1).spread(width), group.mask(code, reverse=is_reversed)
            loaded = Vector(
                code,
                dtype,
                width,
                code.call(kind, f"llvm.masked.load.{name}.p0", f"ptr {start}", str(mask), str(filler)),
            )
        return loaded.shuffle(list(range(width))[::-1]) if is_reversed else loaded
    if group.active is None and isinstance(stride, int) and stride / dtype.itemsize in _SHORT_STEPS:
        step = stride // dtype.itemsize
        # The last vector is moved back, so that it ends with the last element.
        starts = [min(part * width, step * (width - 1) + 1 - width) for part in range(step)]
        pieces = [_load_plain(code, code.offset(pointer, start * dtype.itemsize), dtype, width) for start in starts]
        places = [index + (index >= (step - 1) * width) * (step - 1) for index in range(0, step * width, step)]
        pieces += pieces[-1:] * (step % 2)
        pairs = [low.shuffle(list(range(2 * width)), high) for low, high in zip(pieces[::2], pieces[1::2], strict=True)]
        return pairs[0].shuffle(places, pairs[-1])
    if group.active is None or group.few:
        loaded = Vector(code, dtype, width, "poison")
        for lane in range(width):
            element = _load_plain(
                code, code.offset(pointer, code.multiply(stride, lane * (lane < (group.few or width)))), dtype, 1
            )
            loaded = loaded.made_by(f"insertelement {loaded}, {element}, i64 {lane}")
        return loaded
    return _gather_real(code, pointer, dtype, group.offsets(code, stride))


def _gather_real(code: Machine, pointer: str, dtype: DType, offsets: Vector) -> Vector:
    width, kind = offsets.width, vector_type(dtype, offsets.width)
    arguments = _pointers(code, pointer, offsets), str(Group(width).mask(code)), f"{kind} poison"
    return Vector(
        code, dtype, width, code.call(kind, f"llvm.masked.gather.{suffix(dtype, width)}.v{width}p0", *arguments)
    )


def gather(code: Machine, pointer: str, dtype: DType, offsets: Vector) -> Any:
    if offsets.width == 1:
        return load(code, code.offset(pointer, offsets.name), dtype)
    part = _stored(part_dtype(dtype))
    found = [
        _gather_real(code, code.offset(pointer, at), part, offsets) for at in range(0, dtype.itemsize, part.itemsize)
    ]
    return Complex(*found) if dtype.kind == "c" else ~found[0].equals(0) if dtype.kind == "b" else found[0]


def load(code: Machine, pointer: str, dtype: DType, stride: Word = 0, group: Group = ONE, tag: str = "") -> Any:
    part, width = part_dtype(dtype), group.width
    if dtype.kind != "c":
        loaded = _load_real(code, pointer, _stored(dtype), stride, group, tag)
        return ~loaded.equals(0) if dtype.kind == "b" else loaded
    if width == 1 or stride != dtype.itemsize:
        return Complex(
            *(_load_real(code, code.offset(pointer, at), part, stride, group, tag) for at in (0, part.itemsize))
        )
    if group.active is None:
        both = _load_plain(code, pointer, part, 2 * width)
    else:
        filler = _load_plain(code, pointer, part, 2).shuffle([0, 1] * width)
        name = f"llvm.masked.load.{suffix(part, 2 * width)}.p0"
        both = Vector(
            code, part, 2 * width, code.call(filler.type, name, f"ptr {pointer}", str(group.mask(code, 2)), str(filler))
        )
    return Complex(*(both.shuffle(list(range(first, 2 * width, 2))) for first in (0, 1)))


def _store_adjacent(code: Machine, pointer: str, value: Vector, group: Group, tag: str) -> None:
    if group.active is None:
        code.do(f"store {value}, ptr {pointer}, align {value.dtype.itemsize}{tag}")
    elif group.few:
        _store_adjacent(code, pointer, value.shuffle(list(range(group.few * value.width // group.width))), ONE, tag)
    else:
        mask = group.mask(code, value.width // group.width)
        code.call(
            "void", f"llvm.masked.store.{suffix(value.dtype, value.width)}.p0", str(value), f"ptr {pointer}", str(mask)
        )


def _store_real(code: Machine, pointer: str, value: Vector, stride: Word, group: Group, tag: str) -> None:
    if group.width == 1 or stride == value.dtype.itemsize:
        _store_adjacent(code, pointer, value, group, tag)
    elif group.active is None or group.few:
        for lane in range(group.few or group.width):
            _store_adjacent(code, code.offset(pointer, code.multiply(stride, lane)), value.shuffle([lane]), ONE, tag)
    else:
        name = f"llvm.masked.scatter.{suffix(value.dtype, group.width)}.v{group.width}p0"
        code.call(
            "void", name, str(value), _pointers(code, pointer, group.offsets(code, stride)), str(group.mask(code))
        )


def store(code: Machine, pointer: str, element: Any, stride: Word = 0, group: Group = ONE, tag: str = "") -> None:
    pieces = parts(each_part(lambda part: part.astype(_stored(part.dtype)), element))
    size, width = pieces[0].dtype.itemsize, group.width
    if len(pieces) == 2 and width > 1 and stride == 2 * size:
        both = pieces[0].shuffle([lane // 2 + lane % 2 * width for lane in range(2 * width)], pieces[1])
        _store_adjacent(code, pointer, both, group, tag)
        return
    for index, piece in enumerate(pieces):
        _store_real(code, code.offset(pointer, index * size), piece, stride, group, tag)

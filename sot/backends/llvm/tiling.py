"""Emits a band: one task that takes each tile through all of its nests."""

from __future__ import annotations

from dataclasses import replace

from sot.backends.llvm import launch
from sot.backends.llvm.bands import Band, Member
from sot.backends.llvm.frame import RUN, Frame, Reference
from sot.backends.llvm.nests import Access, Nest, Scalar, Term
from sot.backends.llvm.nodes import NodeEmitter, run_nest
from sot.backends.llvm.tasks import TaskFrame, as_task, beginning_of, out_of_memory
from sot.backends.llvm.text import Word
from sot.ir import sizes
from sot.ir.graph import Loop, Node, Region, Value, is_array, operand_key
from sot.ir.sizes import Size
from sot.ir.types import SCALAR_TYPES, ArrayType
from sot.passes.editing import defined_in

_FEWEST_TILES = 16
_MOST_PARTIAL_SUMS = 32
_ROWS_FOR_EACH_PARTIAL_SUM = 32


class _Tiler:
    """Tiles are grouped in shares. A share has one partial result for each total that is an array."""

    def __init__(self, frame: Frame, band: Band, needed_later: frozenset[Value]) -> None:
        self.frame, self.code, self.band = frame, frame.code, band
        self.beginning = beginning_of(frame, band.statements[0], band.loops)
        needed_later |= frame.lifetimes.on_stack
        self.scratch = {
            node.result: member
            for node, member in band.members.items()
            if node.result and node.result not in needed_later and self._has_dense_tiles(member)
        }
        self.partials: dict[Node, Value] = {}
        self.nests: dict[Node, Nest] = {}

    @staticmethod
    def _has_dense_tiles(member: Member) -> bool:
        nest = member.nest
        others = (size for axis, size in enumerate(nest.extents) if axis != member.axis and not nest.reduced[axis])
        pitch = sizes.product(others) * nest.target.dtype.itemsize if nest.target else None
        return bool(nest.target and not member.is_total and nest.target.strides[member.axis] == pitch)

    def _early(self, node: Node) -> Node:
        on_frequent = node.snapshot and node.snapshot.on_frequent
        return replace(
            node, snapshot=replace(self.beginning, on_frequent=on_frequent) if on_frequent else self.beginning
        )

    def _divided(self, dividend: Size, divisor: Size, estimate: int) -> Size:
        """Rounded up."""
        if isinstance(dividend, int) and isinstance(divisor, int):
            return -(-dividend // divisor)
        word = self.code.value(f"udiv i64 {self.frame.size(dividend + divisor - 1)}, {self.frame.size(divisor)}")
        return self.frame.new_size(word, 0, sizes.interval(dividend)[1], estimate)

    def _cut(self) -> None:
        """By the sizes alone, so that a total has the same bits for any number of threads."""
        band, each_index = self.band, self.band.bytes_for_each_index
        fitting = self._divided(band.tile_bytes, each_index, band.tile_bytes // sizes.estimate(each_index) + 1)
        multiple = 16 if sizes.estimate(fitting) > 64 else 1
        wanted = sizes.minimum(fitting, band.extent // (1 if band.outer else _FEWEST_TILES))
        self.tile = (sizes.maximum(wanted, band.narrowest_tile) + multiple - 1) // multiple * multiple
        self.tiles = self._divided(band.extent, self.tile, _FEWEST_TILES)
        self.tiles_in_share: Size = 1
        if band.sums_rows:
            most = sizes.maximum(sizes.minimum(band.extent // _ROWS_FOR_EACH_PARTIAL_SUM, _MOST_PARTIAL_SUMS), 2)
            self.tiles_in_share = sizes.maximum(self._divided(self.tiles, most, 2), 1)
        self.shares = self._divided(self.tiles, self.tiles_in_share, _FEWEST_TILES)

    def _with_converted_scalars(self, nest: Nest) -> Nest:
        """A conversion may exit, which it can still do before the task."""
        inner = defined_in(list(self.band.loops))
        wanted = [
            each for each in nest.terms if isinstance(each, Scalar) and each.narrows and each.operand not in inner
        ]
        stand_ins: dict[Term, Term] = {}
        for term, number in launch.convert_scalars(
            self.frame, replace(nest, node=self._early(nest.node)), wanted
        ).items():
            value = Value(SCALAR_TYPES[term.dtype.type])
            self.frame.numbers[value], stand_ins[term] = number, Scalar(operand_key(value), term.dtype, value)
        return replace(nest, terms=[stand_ins.get(term, term) for term in nest.terms])

    def prepare(self, emitter: NodeEmitter) -> None:
        frame = self.frame
        if self.band.loops:  # With no tile, the loops' own checks would not run.
            is_empty = self.code.compare("eq", frame.size(self.band.extent), 0)
            self.code.leave_if(is_empty, frame.exit_label(self.beginning))
        for node in self.band.ahead:
            emitter.emit(self._early(node))
        frame.check_faults()
        self._cut()
        for node, member in self.band.members.items():
            self.nests[node] = self._with_converted_scalars(member.nest)
            if is_array(node.result) and node.result not in self.scratch:
                launch.allocate_result(frame, self._early(node))
            if member.is_total and (op := member.nest.reduction):
                count, size = (self.shares, node.result.array.size) if is_array(node.result) else (self.tiles, 1)
                partials = self.partials[node] = Value(ArrayType.dense(op.dtype, (count, size)))
                bytes_needed = frame.size(count * size * op.dtype.itemsize)
                frame.references[partials] = launch.allocate(frame, self._early(node), bytes_needed)

    def _partial(self, member: Member, index: Size) -> Access:
        nest, partials = member.nest, self.partials[member.nest.node]
        strides = nest.target.strides if nest.target else (0,) * len(nest.extents)
        return Access(partials, partials.array.dtype, index * partials.array.strides[0], strides)

    def _tile_of(self, member: Member, start: Size, length: Size, share: Size, step: Size) -> Nest:
        tile = self.nests[member.nest.node].part(member.axis, start, length)
        if not member.is_total:
            return tile
        if tile.target:
            return replace(tile, target=self._partial(member, share), resumes=step)
        return replace(tile, target=self._partial(member, share * self.tiles_in_share + step))

    def _region(self, task: TaskFrame, emitter: NodeEmitter, region: Region, tiles: dict[Node, Nest]) -> None:
        for statement in region:
            if isinstance(statement, Loop) and (counter := statement.counter):
                with task.code.loop(task.size(counter.first), task.size(counter.stop)) as index, task.scope():
                    task.bind(counter.index, index)
                    task.watch_signals(statement)
                    self._region(task, emitter, statement.body, tiles)
                    task.check_faults()
            elif isinstance(statement, Node) and statement in tiles:
                task.check_faults()
                run_nest(task, tiles[statement])
            elif isinstance(statement, Node) and statement not in self.band.ahead:
                emitter.emit(statement)

    def run(self, emitter: NodeEmitter) -> None:
        band = self.band
        is_final = band.writes and band.written is None
        beginning = out_of_memory(self.beginning) if is_final else self.beginning
        count = self.frame.size(self.shares * sizes.product(band.outer.values()))
        with as_task(self.frame, count, 1, beginning, band.written) as task:
            task.is_tile, code = True, task.code
            buffers = {root: self._buffer_for(task, member) for root, member in self.scratch.items()}
            with code.loop("%start", "%stop") as number:
                share = self._bind_outer_indices(task, number)
                left = sizes.minimum(self.tiles - share * self.tiles_in_share, self.tiles_in_share)
                with code.loop(0, 1 if self.tiles_in_share == 1 else task.size(left)) as index:
                    step = task.new_size(index, 0, sizes.interval(self.tiles_in_share)[1], 1)
                    start, length = self._span(task, (share * self.tiles_in_share + step) * self.tile)
                    tiles = {
                        node: self._tile_of(each, start, length, share, step) for node, each in band.members.items()
                    }
                    for root, buffer in buffers.items():
                        target = tiles[self.scratch[root].nest.node].target
                        assert target
                        task.references[root] = Reference("null", code.offset(buffer, task.size(-target.offset)))
                    self._region(task, emitter.for_task(task), band.statements, tiles)

    def _buffer_for(self, task: TaskFrame, member: Member) -> str:
        """An array that nothing needs after the band exists one tile at a time."""
        assert member.nest.target
        size = sizes.minimum(self.tile, self.band.extent) * member.nest.target.strides[member.axis]
        return launch.allocate(task, member.nest.node, task.size(size)).address

    def _bind_outer_indices(self, task: TaskFrame, number: Word) -> Size:
        """Returns the share."""
        extent, indices = self.shares, list[Word]()
        for following in reversed(self.band.outer.values()):
            indices.append(task.code.value(f"urem i64 {number}, {task.size(extent)}"))
            number, extent = task.code.value(f"udiv i64 {number}, {task.size(extent)}"), following
        share, *outer = *indices, number
        for index, word in zip(reversed(self.band.outer), outer, strict=True):
            task.bind(index, word)
        return task.new_size(share, 0, sizes.interval(self.shares)[1], 1)

    def _span(self, task: TaskFrame, first: Size) -> tuple[Size, Size]:
        extent, longest = self.band.extent, sizes.interval(self.tile)[1]
        start = task.new_size(task.size(first), 0, sizes.interval(extent)[1], 0)
        if isinstance(extent, int) and isinstance(self.tile, int) and extent % self.tile == 0:
            return start, self.tile
        length: Word = task.code.extreme("min", task.size(self.tile), task.size(extent - start))
        return start, task.new_size(length, 1, longest, sizes.estimate(self.tile))

    def add_up(self) -> None:
        for node, partials in self.partials.items():
            member = self.band.members[node]
            nest, count = member.nest, partials.array.shape[0]
            source = self._partial(member, 0)
            strides = tuple(
                partials.array.strides[0] if axis == member.axis else each for axis, each in enumerate(source.strides)
            )
            extents = [
                1 if is_reduced else extent for extent, is_reduced in zip(nest.extents, nest.reduced, strict=True)
            ]
            extents[member.axis] = count
            terms: list[Term] = [replace(source, strides=strides)]
            total = replace(nest, node=self._last(node), extents=extents, terms=terms, result=0, ramps=set())
            self.frame.check_faults()
            run_nest(self.frame, total)
            self.code.call("void", "sot_release", RUN, f"ptr {self.frame.references[partials].holder}")

    def _last(self, node: Node) -> Node:
        return replace(node, snapshot=out_of_memory(self.beginning) if self.band.writes else self.beginning)


def run_band(frame: Frame, emitter: NodeEmitter, band: Band, needed_later: frozenset[Value]) -> None:
    frame.check_faults()
    tiler = _Tiler(frame, band, needed_later)
    tiler.prepare(emitter)
    tiler.run(emitter)
    frame.burn(frame.size(band.extent * band.bytes_for_each_index // 16))
    tiler.add_up()

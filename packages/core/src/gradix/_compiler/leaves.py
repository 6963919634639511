"""The code for one instance of a stage, once regions have fixed the axes that are loops."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from gradix._base import dtypes
from gradix._compiler import elements
from gradix._compiler.cost import SERIAL_STEPS
from gradix._compiler.estimate import estimate, free_sizes
from gradix._compiler.index import ZERO, Index, Point, flatten, unflatten
from gradix._compiler.sources import Memory, Part, Registers, combined_rows, copy, neutral
from gradix._compiler.stages import Stage
from gradix._compiler.writer import constant_points
from gradix._ir.types import ArrayType, Shape
from gradix._primitives.reference import identity
from gradix.backend.kernel import Value

if TYPE_CHECKING:
    from gradix._compiler.lowering import ProgramLowering

_WIDE_SUM_LENGTH = 1024  # A running float32 sum this long would lose digits that a tree of sums keeps.


def pointwise(lowering: ProgramLowering, stage: Stage) -> None:
    (var,), writer = stage.writes, lowering.writer
    result = elements.lazy_result(writer, stage.equation, lowering.operands(stage))
    lowering.finish(stage, var, Registers.read(writer, result, lowering.part(stage, var)))


def reduction(lowering: ProgramLowering, stage: Stage) -> None:
    """Both reductions and products: each term is the product of one element of every operand."""
    ((var, labels),), writer = stage.writes.items(), lowering.writer
    part, operands = lowering.part(stage, var), lowering.operands(stage)
    combiner = getattr(stage.equation.primitive, "combiner", "add")
    summed = {k: size for k, size in free_sizes(stage, lowering.positions[stage]).items() if k not in labels}

    def term(point: Point, inner: Point) -> Value:
        at = dict([*lowering.positions[stage].items(), *zip((*labels, *summed), point + inner), (None, ZERO)])
        pairs = zip(operands, stage.operand_labels, strict=True)
        factors = [source.element(tuple([at[label] for label in own])) for source, own in pairs]
        return functools.reduce(functools.partial(writer.compute, "mul"), factors)

    combine, inners = functools.partial(writer.compute, combiner), constant_points(tuple(summed.values()))
    values = [functools.reduce(combine, [term(point, inner) for inner in inners]) for point in part.points()]
    lowering.finish(stage, var, Registers(writer, part, values), combiner)


def cumulative(lowering: ProgramLowering, stage: Stage) -> None:
    (var,), writer, primitive = stage.writes, lowering.writer, stage.equation.primitive
    part, (x,) = lowering.part(stage, var), lowering.operands(stage)
    axis, combiner, length = primitive.axis, primitive.combiner, var.aval.shape[primitive.axis]

    def at(line: Point, step: Index) -> Point:
        return (*line[:axis], step * -1 + (length - 1) if primitive.reverse else step, *line[axis + 1 :])

    lines = Part(var.aval, {**part.fixed, axis: ZERO}).points()
    if writer.context.holds_in_registers(part.shape):
        values: dict[Point, Value] = {}
        for line in lines:
            points = [at(line, Index(step)) for step in range(length)]
            totals = itertools.accumulate(map(x.element, points), functools.partial(writer.compute, combiner))
            values.update(zip(points, totals, strict=True))
        lowering.finish(stage, var, Registers(writer, part, [values[point] for point in part.points()]))
        return
    memory = lowering.home_memory(stage, var)
    is_long_sum = (combiner, part.dtype) == ("add", dtypes.FLOAT32) and length > _WIDE_SUM_LENGTH
    dtype = dtypes.FLOAT64 if is_long_sum else part.dtype
    variables = [writer.variable(writer.constant(identity(combiner, dtype), dtype)) for _ in lines]

    def advance(step: Index) -> None:
        for line, variable in zip(lines, variables, strict=True):
            total = writer.compute(combiner, writer.read(variable), writer.convert(x.element(at(line, step)), dtype))
            writer.assign(variable, total)
            memory.put(at(line, step), writer.convert(total, part.dtype))

    writer.iterate(writer.whole(length), advance)
    lowering.finish(stage, var, memory)


def scatter(lowering: ProgramLowering, stage: Stage) -> None:
    (var,), writer, equation = stage.writes, lowering.writer, stage.equation
    primitive, operands, memory = equation.primitive, lowering.operands(stage), lowering.home_memory(stage, var)
    indexing, pieces = primitive.indexing, lowering.part(stage, equation.inputs[1], stage.operand_labels[1])
    part, limits, combiner = lowering.part(stage, var), indexing.limits(var.aval.shape), primitive.combiner
    copy(writer, operands[0], memory, part)

    def landing(free: Point, act: Callable[[Point], None]) -> None:
        """Acts on the point of the array that an element of the pieces goes to, if there is one."""
        where, positions = elements.split_piece_point(indexing, var.aval.ndim, pieces.point(free))
        indices = elements.index_values(equation, operands, where)

        def land() -> None:
            starts = [writer.symbol(index, 0, limit) for index, limit in zip(indices, limits, strict=True)]
            act(elements.array_point(indexing, positions, starts))

        writer.when(elements.in_bounds(writer, indices, limits), land)

    def update(target: Memory, free: Point, atomic: bool = False) -> None:
        landing(free, lambda point: target.put(point, operands[1].element(pieces.point(free)), combiner, atomic))

    is_single = elements.is_single_update(equation)
    if writer.context.machine.lanes_are_threads and not (writer.context.in_lanes or is_single):
        if combiner is None:
            index_rank = pieces.aval.ndim - len(indexing.piece_axes(var.aval.ndim))
            _last_wins(memory, part, pieces.shape, sum(k < index_rank for k in pieces.free), landing, update)
            return lowering.finish(stage, var, memory)
        if part.dtype not in dtypes.NARROW_FLOAT and (part.dtype not in dtypes.COMPLEX or combiner == "add"):
            writer.for_each(pieces.shape, lambda free: update(memory, free, atomic=True))
            return lowering.finish(stage, var, memory)
    # Tasks can combine into copies of the array, if the pieces far outweigh it.
    time = estimate(stage, frozenset(lowering.positions[stage]), writer.context).alone
    copies = min(pieces.shape[0], int(time / (4 * part.size))) if combiner and pieces.shape else 1
    if (tasks := writer.context.task_count(copies, time, lanes=False)) == 1:
        # `unique` is only a promise, so it is not what keeps tasks from racing.
        writer.for_each(pieces.shape, functools.partial(update, memory), not is_single)
    else:
        size, lanes = pieces.shape[0], len(pieces.shape) == 1
        count = writer.chunks(size, tasks, lanes)[1]
        table = Memory.allocate_apart(writer, part, count)
        with writer.tasks(size, tasks, lanes) as (task, span):
            own = table.row(task)
            copy(writer, neutral(writer, combiner, part), own, part)
            writer.iterate(
                span, lambda i: writer.for_each(pieces.shape[1:], lambda p: update(own, (i, *p)), True), lanes
            )
        copy(writer, combined_rows(writer, table.settled(), count, combiner), memory, part, combiner)
    lowering.finish(stage, var, memory)


def _last_wins(
    memory: Memory,
    part: Part,
    shape: Shape,
    index_rank: int,
    landing: Callable[[Point, Callable[[Point], None]], None],
    update: Callable[[Memory, Point], None],
) -> None:
    """Writes pieces, which may overlap, as if in order. The first `index_rank` axes of `shape` tell them apart."""
    writer, indices = memory.writer, shape[:index_rank]
    if math.prod(indices) <= SERIAL_STEPS or not math.prod(shape):

        def write_piece(k: Index) -> None:
            writer.for_each(shape[index_rank:], lambda point: update(memory, (*unflatten(k, indices), *point)))

        return writer.iterate(writer.whole(math.prod(indices)), write_piece) if math.prod(shape) else None
    # Each element that is hit elects the last piece that hits it.
    winners = Memory.allocate(writer, Part(ArrayType(part.aval.shape, writer.index_dtype), part.fixed))

    def number(free: Point) -> Value:
        return writer.value(flatten(free[:index_rank], indices))

    def write(free: Point, point: Point) -> None:
        writer.when(writer.compute("eq", elected.element(point), number(free)), lambda: update(memory, free))

    writer.for_each(shape, lambda free: landing(free, lambda at: winners.put(at, writer.integer(0), "min", True)))
    writer.for_each(shape, lambda free: landing(free, lambda at: winners.put(at, number(free), "max", True)))
    elected = winners.settled()
    writer.for_each(shape, lambda free: landing(free, functools.partial(write, free)))


def concatenate(lowering: ProgramLowering, stage: Stage) -> None:
    (var,), axis = stage.writes, stage.equation.primitive.axis
    memory, start = lowering.home_memory(stage, var), 0
    for atom, labels, source in zip(stage.equation.inputs, stage.operand_labels, lowering.operands(stage), strict=True):
        part = lowering.part(stage, atom, labels)
        copy(lowering.writer, source, memory.window(part, axis, start), part)
        start += atom.aval.shape[axis]
    lowering.finish(stage, var, memory)


def check(lowering: ProgramLowering, stage: Stage) -> None:
    unit, writer, (atom,), (failed,) = lowering.unit, lowering.writer, stage.equation.inputs, lowering.operands(stage)
    examples = [index for index, _ in unit.examples]
    shape = (*[size for _, size in unit.examples], *atom.aval.shape)
    unit.checks[stage] = stage.equation.primitive, shape
    slot = writer.address(Index(list(unit.checks).index(stage)))
    for point in lowering.part(stage, atom, stage.operand_labels[0]).points():

        def record(point: Point = point) -> None:
            position = writer.convert(writer.value(flatten((*examples, *point), shape)), dtypes.INT64)
            writer.store(unit.status, slot, position, "min", atomic=True)

        writer.when(failed.element(point), record)

"""Lowers stages to calls of the back end's library routines."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from gradix._compiler.index import ZERO, Point, unflatten
from gradix._compiler.sources import Memory, Part, Source, copy, dense_view, strided_view
from gradix._compiler.stages import Stage
from gradix._compiler.writer import Writer
from gradix._primitives.dot import Dot
from gradix.backend.kernel import Call, View

if TYPE_CHECKING:
    from gradix._compiler.lowering import ProgramLowering


def call(lowering: ProgramLowering, stage: Stage) -> None:
    equation = stage.equation
    parts = [lowering.part(stage, *pair) for pair in zip(equation.inputs, stage.operand_labels, strict=True)]
    name = "matmul" if isinstance(equation.primitive, Dot) else equation.primitive.name
    with lowering.unit.explaining(stage, f"{name} on {', '.join(str(part.shape) for part in parts)}"):
        (_matmul if name == "matmul" else _library)(lowering, stage, parts)


def _copied(writer: Writer, source: Source, part: Part, order: Sequence[int] | None = None) -> Memory:
    memory = Memory.allocate(writer, part, order)
    copy(writer, source, memory, part)
    return memory


def _library(lowering: ProgramLowering, stage: Stage, parts: Sequence[Part]) -> None:
    writer, primitive = lowering.writer, stage.equation.primitive
    batch_rank = 0 if primitive.core_rank is None else parts[0].aval.ndim - primitive.core_rank

    def example(part: Part) -> Part:  # Leading axes of size 1 are never loops.
        return Part(part.aval, {**dict.fromkeys(range(batch_rank), ZERO), **part.fixed})

    def view(source: Source, part: Part) -> View:
        found = dense_view(writer, source, part) or dense_view(writer, _copied(writer, source, part), part)
        assert found is not None
        return found

    operands = [view(source, example(part)) for source, part in zip(lowering.operands(stage), parts, strict=True)]
    results = []
    for var in stage.writes:
        part, home = example(lowering.part(stage, var)), lowering.home_memory(stage, var)
        results.append((home if dense_view(writer, home, part) else Memory.allocate(writer, part), part))
    views = tuple([view(memory, part) for memory, part in results])
    writer.emit(Call(primitive.name, primitive.parameters, tuple(operands), views))
    for var, (memory, _) in zip(stage.writes, results, strict=True):
        lowering.finish(stage, var, memory.settled())


def _matmul(lowering: ProgramLowering, stage: Stage, parts: Sequence[Part]) -> None:
    (var,), writer, dot = stage.writes, lowering.writer, stage.equation.primitive
    sizes, (_, rows, columns, inner) = dot.sizes(*[part.aval.shape for part in parts]), dot.roles()
    operands = list(zip(lowering.operands(stage), parts, (dot.lhs, dot.rhs), strict=True))

    def matrix(source: Source, signature: Sequence[int], down: list[int], across: list[int]) -> View | None:
        def point(position: Point) -> Point:
            at = dict(lowering.positions[stage])
            for labels, index in zip((down, across), position, strict=True):
                at.update(zip(labels, unflatten(index, [sizes[label] for label in labels]), strict=True))
            return tuple([at.get(label, ZERO) for label in signature])

        shape = tuple([math.prod([sizes[label] for label in labels]) for labels in (down, across)])
        return strided_view(writer, source, shape, point)

    def as_matrix(
        source: Source, signature: Sequence[int], down: list[int], across: list[int], place: Callable[..., Memory]
    ) -> tuple[Source, View]:
        """A view of the source, or else of the memory that `place` lays out in the order of the labels."""
        view, is_result = matrix(source, signature, down, across), inner not in (down, across)
        if view is None or (is_result and view.strides[1] != 1):
            source = place([signature.index(label) for label in down + across])
            view = matrix(source, signature, down, across)
        assert view is not None
        return source, view

    if [label for label in dot.out if label in rows + columns and sizes[label] > 1][-1] in rows:
        operands, rows, columns = operands[::-1], columns, rows  # The result's last axis must run across.
    views = [
        as_matrix(source, signature, *labels, lambda order: _copied(writer, source, part, order))[1]  # noqa: B023
        for (source, part, signature), labels in zip(operands, ((rows, inner), (inner, columns)), strict=True)
    ]
    part, home = lowering.part(stage, var), lowering.home_memory(stage, var)
    result, view = as_matrix(home, dot.out, rows, columns, lambda order: Memory.allocate(writer, part, order))
    writer.emit(Call("matmul", {}, tuple(views), (view,)))
    assert isinstance(result, Memory)
    lowering.finish(stage, var, result.settled())

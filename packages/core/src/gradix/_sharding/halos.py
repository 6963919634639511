"""Stencils: slices, pads and joins along a split dimension, for which a device needs only its neighbours' edges.

Their intermediates, such as `u[2:]`, have sizes that do not split like the array's. So each is instead computed in the
*frame* of the result that it ends up in: at that result's shape, and already at the place where it lands. Whatever
falls outside it is masked in the end. All that still moves is an array that is rolled as a whole.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import TypeAlias

from gradix._base.dtypes import INT32
from gradix._base.records import dataclass
from gradix._control.cond import Cond
from gradix._control.loop import Loop
from gradix._ir.program import Atom, Equation, Literal, Program, nested_equations
from gradix._ir.prune import prune
from gradix._ir.types import ArrayType, Shape
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._primitives.indexing import Gather, Indexing, Scatter
from gradix._sharding.collectives import AxisIndex, Permute
from gradix._sharding.mesh import Axes, BaseMesh
from gradix._tracing.array import Array, ConcreteArray
from gradix._tracing.primitive import AxisRule, Primitive
from gradix._tracing.staging import for_each_equation, stage_closed

Offsets: TypeAlias = tuple[int, ...]  # Position `i` of the frame holds element `i + offset` of the value.
SplitDimensions: TypeAlias = Collection[tuple[Shape, int]]
_MOST_VIEWS = 128  # For one result. It keeps the pass linear, and its recursion shallow.
_MOST_PARTS = 8  # Each part of a join is computed over the whole frame.


@dataclass(frozen=True)
class Roll(Primitive):
    """Element `i` along an axis is the operand's element `i + offset`, counted round the end."""

    axis: int
    offset: int

    def infer(self, x: ArrayType) -> ArrayType:
        return x

    def axes(self, x: ArrayType) -> AxisRule:
        return AxisRule.aligned(x.ndim)

    def on_device(self, x: Array, mesh: BaseMesh, axes: Axes) -> Array:
        size = x.shape[self.axis]
        hops, cut = divmod(self.offset, size)
        parts = [(hops, cut, size), (hops + 1, 0, cut)][: 1 + bool(cut)]
        pieces = [_from_ahead(shape.slice_axis(x, self.axis, *bounds), mesh, axes, n) for n, *bounds in parts]
        return shape.concatenate(pieces, self.axis)


def _from_ahead(x: Array, mesh: BaseMesh, axes: Axes, hops: int) -> Array:
    """The operand of the device that is so many places further along these axes, of which the last varies fastest."""
    if not axes:
        return x
    name, count = axes[-1], mesh.shape[axes[-1]]
    carried, hops = divmod(hops, count)
    if not hops:
        return _from_ahead(x, mesh, axes[:-1], carried)
    x = Permute(name, tuple([(k + hops) % count for k in range(count)]))(x)
    near, far = (_from_ahead(x, mesh, axes[:-1], n) for n in (carried, carried + 1))
    return near if near is far else ops.select(ops.lt(AxisIndex(name)(), count - hops), near, far)


def with_halos(program: Program, split: SplitDimensions) -> Program:
    """The same program if it has no stencil along a dimension that splits some array of that shape."""
    if not any(_frames(equation, split) for equation in nested_equations(program)):
        return program

    def run(*inputs: Array) -> list[Array]:
        scope = _Scope(program, inputs, split)
        for_each_equation(program, scope.add)
        return list(map(scope.read, program.outputs))

    return prune(stage_closed(run, program.in_avals))[0]


def _frames(equation: Equation, split: SplitDimensions) -> bool:
    """Whether it shifts elements, and its result could be split."""
    if _placements(equation) is None:
        return False
    aval = equation.outputs[0].aval
    return aval.size > 0 and any((aval.shape, axis) in split for axis in range(aval.ndim))


def _placements(equation: Equation) -> list[tuple[Atom, Offsets]] | None:
    """The operands of an equation that only shifts them, and where each begins in the result. Later ones lie on top."""
    inputs, rank = equation.inputs, equation.outputs[0].aval.ndim if equation.outputs else 0
    if not all(atom.aval.size for atom in inputs) and not isinstance(equation.primitive, shape.Concatenate):
        return None  # An empty operand has no view.

    def along(starts: dict[int, int]) -> Offsets:
        return tuple([starts.get(axis, 0) for axis in range(rank)])

    match equation.primitive:
        case shape.Slice(ranges) if all(positions.step == 1 for positions in ranges):
            return [(inputs[0], tuple([-positions.start for positions in ranges]))]
        case shape.Pad(widths) if not any(gap for _, _, gap in widths):
            return [(inputs[1], ()), (inputs[0], tuple([before for before, _, _ in widths]))]
        case shape.Concatenate(axis) if len(inputs) <= _MOST_PARTS:
            starts = itertools.accumulate([atom.aval.shape[axis] for atom in inputs], initial=0)
            return [(atom, along({axis: start})) for atom, start in zip(inputs, starts) if atom.aval.size]
        case Gather(indexing) if window := _known_window(indexing, inputs[0], inputs[1:]):
            return [(inputs[0], along({axis: -start for axis, start in window.items()}))]
        case Scatter(indexing) if window := _known_window(indexing, inputs[0], inputs[2:]):
            return [(inputs[0], along({})), (inputs[1], along(window))]
    return None


def _known_window(indexing: Indexing, array: Atom, indices: Sequence[Atom]) -> dict[int, int] | None:
    """Where a single window starts along each axis. Single elements are left to the device that has them."""
    if indexing.batch or None in indexing.windows or set(indexing.windows) == {1}:
        return None
    starts = [int(atom.value) if type(atom) is Literal and not atom.aval.ndim else -1 for atom in indices]
    is_inside = all(0 <= start <= limit for start, limit in zip(starts, indexing.limits(array.aval.shape)))
    return dict(zip(indexing.axes, starts)) if is_inside else None


class _Scope:
    """The values of a program's variables as it is replayed."""

    def __init__(self, program: Program, inputs: Sequence[Array], split: SplitDimensions) -> None:
        self.values: dict[Atom, Array] = dict(zip(program.inputs, inputs, strict=True))
        self.producers: dict[Atom, Equation] = {
            var: equation for equation in program.equations for var in equation.outputs
        }
        self.split = split
        self._rolls: dict[tuple[int, Roll], tuple[Array, Array]] = {}

    def rolled(self, x: Array, roll: Roll) -> Array:
        """Each edge is sent once, however many results read it."""
        if (id(x), roll) not in self._rolls:
            self._rolls[id(x), roll] = x, roll(x)
        return self._rolls[id(x), roll][1]

    def read(self, atom: Atom) -> Array:
        return ConcreteArray(atom.aval, atom.value) if type(atom) is Literal else self.values[atom]

    def add(self, equation: Equation) -> None:
        primitive = equation.primitive
        if _frames(equation, self.split):
            (var,) = equation.outputs
            frame = _Frame(self, var.aval.shape)
            framed = frame.composed(equation, (0,) * var.aval.ndim)
            parts = [atom.aval.shape for atom, starts in _placements(equation) or () if starts]
            if any(part[axis] != frame.shape[axis] for axis in frame.split_axes for part in parts):
                whole = shape.broadcast_to(framed, frame.shape)
                self.values[var] = ops.convert(whole, var.aval.dtype, var.aval.weak_type)
                return
        if isinstance(primitive, (Loop, Cond)):
            primitive = primitive.with_programs([with_halos(inner, self.split) for inner in primitive.programs])
        result = primitive(*map(self.read, equation.inputs))
        self.values.update(zip(equation.outputs, result if primitive.multiple_results else [result], strict=True))


class _Frame:
    """Views of values at one shape. A view has size 1 along a dimension in which the value is broadcast."""

    def __init__(self, scope: _Scope, sizes: Shape) -> None:
        self.scope, self.shape = scope, sizes
        self.split_axes: set[int] = set()  # Along which some array that it shows is split.
        self._views: dict[tuple[Atom, Offsets], Array] = {}
        self._budget = _MOST_VIEWS

    def view(self, atom: Atom, offsets: Offsets) -> Array:
        """Unspecified where it lies outside the value."""
        if (atom, offsets) not in self._views:
            self._budget -= 1
            equation = self.scope.producers.get(atom) if self._budget > 0 and atom.aval.shape != self.shape else None
            found = None if equation is None else self._through(equation, offsets)
            self._views[atom, offsets] = self._moved(atom, offsets) if found is None else found
        return self._views[atom, offsets]

    def _through(self, equation: Equation, offsets: Offsets) -> Array | None:
        primitive, inputs, sizes = equation.primitive, equation.inputs, equation.outputs[0].aval.shape
        if len(sizes) != len(self.shape):
            return None
        if _placements(equation):
            return self.composed(equation, offsets)
        if isinstance(primitive, shape.Broadcast) and inputs[0].aval.size == 1:
            return shape.reshape(self.scope.read(inputs[0]), (1,) * len(sizes))
        is_aligned = all(x.aval.shape == sizes or x.aval.size == 1 for x in inputs)
        if isinstance(primitive, (ops.Row, ops.Convert)) and is_aligned:
            return primitive(*[self.view(x, offsets) if x.aval.size > 1 else self.scope.read(x) for x in inputs])
        return None

    def composed(self, equation: Equation, offsets: Offsets) -> Array:
        """The view of the result of an equation that has placements."""
        sizes, combiner = equation.outputs[0].aval.shape, getattr(equation.primitive, "combiner", None)
        result = None
        for atom, starts in _placements(equation) or ():
            inner = tuple([offset - start for offset, start in zip(offsets, starts)])
            part = self.view(atom, inner)
            if result is not None:
                part = ops.COMBINERS[combiner](result, part) if combiner else part
                part = result if part is result else self._within(atom.aval.shape, sizes, inner, part, result)
            result = part
        assert result is not None
        return result

    def _within(self, sizes: Shape, whole: Shape, offsets: Offsets, inside: Array, outside: Array) -> Array:
        for axis, (size, offset) in enumerate(zip(sizes, offsets, strict=True)):
            if size < whole[axis]:
                line = tuple([n if a == axis else 1 for a, n in enumerate(self.shape)])
                position = shape.Iota(line, INT32, axis)()
                is_inside = ops.bitwise_and(ops.le(-offset, position), ops.lt(position, size - offset))
                inside = ops.select(is_inside, inside, outside)
        return inside

    def _moved(self, atom: Atom, offsets: Offsets) -> Array:
        x = self.scope.read(atom)
        for axis, offset in enumerate(offsets if x.ndim else ()):
            size, wanted = x.shape[axis], self.shape[axis]
            if size == wanted and (atom.aval.shape, axis) in self.scope.split:
                self.split_axes.add(axis)
            if size == wanted and offset % size:
                x = self.scope.rolled(x, Roll(axis, offset % size))
            elif size not in (wanted, 1):
                margins, start = (max(-offset, 0), max(offset + wanted - size, 0), 0), max(offset, 0)
                padded = shape.pad(x, [margins if a == axis else (0, 0, 0) for a in range(x.ndim)])
                x = shape.slice_axis(padded, axis, start, start + wanted)
        return x

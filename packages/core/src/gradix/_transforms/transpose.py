"""Transposition: running a linear program backwards, from the cotangents of its outputs to those of its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, TypeAlias

from gradix._base import dtypes
from gradix._base.source import Backward
from gradix._ir.program import Atom, Equation, Literal, Program
from gradix._ir.prune import prune
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._primitives.indexing import Gather, Indexing, Scatter
from gradix._tracing.array import Array, ConcreteArray, scalar
from gradix._tracing.core import state
from gradix._tracing.staging import derived_from, stage_closed
from gradix._transforms.backward_state import transpose_with_state
from gradix._transforms.flags import Flags, as_flags, merge, partition, present, spread
from gradix._transforms.masks import Cotangent, Masked, add_cotangents, transpose_masked, transpose_select, unmasked
from gradix._transforms.split import HigherOrderPrimitive

# The types of the arrays that make up a cotangent: none for a zero, the value's, or the value's and the mask's.
Layout: TypeAlias = tuple[ArrayType, ...]

# Padding and adding fuses into one pass, so only a slice that leaves out more than this many elements
# for each that it takes, from an array too large for registers, is better added in place.
_SPARSE_SLICE_RATIO = 8
_REGISTER_ELEMENTS = 64


class _BackwardPass:
    """The known values of a program, and the cotangent so far of each linear variable."""

    def __init__(self, known: dict[Atom, Array]) -> None:
        self.known = known
        self.cotangents: dict[Atom, Any] = {}

    def is_linear(self, atom: Atom) -> bool:
        return atom not in self.known and type(atom) is not Literal

    def read(self, atoms: Sequence[Atom]) -> list[Any]:
        """The operands for a transpose rule, in which a linear one is its type."""
        known = self.known
        return [ConcreteArray(a.aval, a.value) if type(a) is Literal else known.get(a, a.aval) for a in atoms]

    def add(self, atoms: Sequence[Atom], parts: Sequence[Cotangent]) -> None:
        cotangents = self.cotangents
        for atom, part in zip(atoms, parts, strict=True):
            if part is not None and self.is_linear(atom):
                cotangents[atom] = add_cotangents(cotangents[atom], part) if atom in cotangents else part

    def replay_known(self, equations: Sequence[Equation]) -> list[Equation]:
        """Runs the equations that read nothing linear, and returns the others."""
        linear = []
        for equation in equations:
            if any(map(self.is_linear, equation.inputs)):
                linear.append(equation)
                continue
            state.location = equation.location
            result = equation.primitive(*self.read(equation.inputs))
            self.known.update(zip(equation.outputs, result if equation.primitive.multiple_results else [result]))
        return linear

    def transpose(self, equation: Equation) -> None:
        primitive, inputs = equation.primitive, equation.inputs
        if primitive.multiple_results:
            return self._transpose_many(equation)
        cotangent = self.cotangents.pop(equation.outputs[0], None)
        if cotangent is None:
            return None
        operands = self.read(inputs)
        if primitive is ops.select:
            return self.add(inputs, transpose_select(cotangent, *operands))
        if inputs[0] in self.cotangents and _reads_sparsely(equation):
            running = unmasked(self.cotangents[inputs[0]])
            self.cotangents[inputs[0]] = _scatter_into(running, primitive, unmasked(cotangent), operands[1:])
            return None
        if type(cotangent) is Masked:
            return self.add(inputs, transpose_masked(primitive, cotangent, *operands))
        return self.add(inputs, primitive.transpose(cotangent, *operands))

    def _transpose_many(self, equation: Equation) -> None:
        primitive, operands = equation.primitive, self.read(equation.inputs)
        cotangents = [self.cotangents.pop(var, None) for var in equation.outputs]
        if not present(cotangents):
            return
        nested = isinstance(primitive, HigherOrderPrimitive)
        if not (nested and primitive.carries_masks):
            cotangents = list(map(unmasked, cotangents))
        if nested:
            sums = self.cotangents
            running = [sums.pop(atom) if isinstance(sums.get(atom), Array) else None for atom in equation.inputs]
            self.add(equation.inputs, transpose_with_state(primitive, cotangents, running, operands))
        else:
            self.add(equation.inputs, primitive.transpose(cotangents, *operands))


def _reads_sparsely(equation: Equation) -> bool:
    primitive = equation.primitive
    if type(primitive) is not shape.Slice:
        return type(primitive) is Gather
    whole, piece = equation.inputs[0].aval.size, equation.outputs[0].aval.size
    contiguous = all(positions.step == 1 for positions in primitive.ranges)
    return contiguous and piece > 0 and whole > max(_REGISTER_ELEMENTS, _SPARSE_SLICE_RATIO * piece)


def _scatter_into(running: Array, read: Gather | shape.Slice, cotangent: Array, indices: Sequence[Array]) -> Array:
    """Adds the transpose of a read to a running cotangent, at a cost that does not grow with the array."""
    if isinstance(read, Gather):
        return Scatter(read.indexing, "add")(running, cotangent, *read.indexing.clamped(running.shape, indices))
    cut = {axis: positions for axis, positions in enumerate(read.ranges) if len(positions) != running.shape[axis]}
    index_dtype = dtypes.INT32 if max(running.shape) < 2**31 else dtypes.INT64
    starts = [scalar(positions.start, index_dtype) for positions in cut.values()]
    return Scatter(Indexing(tuple(cut), tuple(map(len, cut.values()))), "add", True)(running, cotangent, *starts)


def pull_back(
    program: Program,
    arguments: Sequence[Array | None],
    cotangents: Sequence[Cotangent],
    running: Sequence[Cotangent] | None = None,
) -> list[Cotangent]:
    """The cotangents of the linear inputs, which are those whose argument is None, added to `running`."""
    backward = _BackwardPass({var: x for var, x in zip(program.inputs, arguments, strict=True) if x is not None})
    linear_inputs = [var for var, x in zip(program.inputs, arguments) if x is None]
    if running is not None:
        backward.add(linear_inputs, running)
    outer = state.location
    try:
        backward.add(program.outputs, cotangents)
        for equation in reversed(backward.replay_known(program.equations)):
            state.location = equation.location and Backward(equation.location)
            backward.transpose(equation)
    finally:
        state.location = outer
    return [backward.cotangents.get(var) for var in linear_inputs]


def transpose_program(
    program: Program,
    linear: Sequence[bool],
    nonzero: Sequence[bool],
    force: Sequence[bool] | None = None,
    accumulate: Sequence[bool] | None = None,
) -> tuple[Program, Flags]:
    """The transpose of a program in its `linear` inputs, and which of them get a nonzero cotangent.

    It maps the other inputs, the `nonzero` cotangents and the running cotangents to those cotangents. The flags of
    `force` (give a cotangent even if it is zero) and of `accumulate` (add it to a running one) are per linear input.
    """
    layouts = [(aval,) if flag else () for aval, flag in zip(program.out_avals, nonzero, strict=True)]
    transposed, results = transpose_with_layouts(program, linear, layouts, force, accumulate, masks=False)
    return transposed, tuple(map(bool, results))


def transpose_with_layouts(
    program: Program,
    linear: Sequence[bool],
    layouts: Sequence[Layout],
    force: Sequence[bool] | None = None,
    accumulate: Sequence[bool] | None = None,
    masks: bool = True,
) -> tuple[Program, tuple[Layout, ...]]:
    """`transpose_program` for cotangents that may bring masks and, if `masks` is set, may leave with them."""
    key = tuple(linear), tuple(layouts), as_flags(force, sum(linear)), as_flags(accumulate, sum(linear)), masks
    return program.derived(("transpose", key), lambda: _transpose_program(program, *key))


def _transpose_program(
    program: Program, linear: Flags, layouts: Sequence[Layout], force: Flags, accumulate: Flags, masks: bool
) -> tuple[Program, tuple[Layout, ...]]:
    known_avals, linear_avals = partition(program.in_avals, linear)
    result_layouts: list[Layout] = []

    def transposed(*inputs: Array) -> list[Array]:
        remaining = iter(inputs)
        arguments = merge(linear, remaining, [None] * len(linear_avals))
        results = pull_back(program, arguments, unpack(layouts, remaining), spread(accumulate, remaining))
        results = [
            shape.zeros(aval) if forced and x is None else x if masks else unmasked(x)
            for x, aval, forced in zip(results, linear_avals, force, strict=True)
        ]
        arrays, packed_layouts = pack(results)
        result_layouts.extend(packed_layouts)
        return arrays

    avals = [*known_avals, *[aval for layout in layouts for aval in layout], *compress(linear_avals, accumulate)]
    return derived_from(program, "transposition", prune(stage_closed(transposed, avals))[0]), tuple(result_layouts)


def pack(cotangents: Iterable[Cotangent]) -> tuple[list[Array], list[Layout]]:
    """Cotangents as arrays that can enter or leave a program, and what `unpack` needs to restore them."""
    groups = [() if x is None else (unmasked(x), x.mask()) if isinstance(x, Masked) else (x,) for x in cotangents]
    return [x for group in groups for x in group], [tuple([x.aval for x in group]) for group in groups]


def unpack(layouts: Iterable[Layout], arrays: Iterable[Array]) -> list[Cotangent]:
    source = iter(arrays)
    return [
        None if not layout else next(source) if len(layout) == 1 else Masked(next(source), next(source), applied=True)
        for layout in layouts
    ]

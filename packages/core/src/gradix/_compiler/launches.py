"""Chooses the equations that become launches of a `Library`, and puts them in the form that it takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._base.records import dataclass
from gradix._compiler.loop_axes import LoopedDot, is_large_product
from gradix._compiler.rewrites import Lookup, Producer
from gradix._control.scan import Scan
from gradix._ir.program import Program, nested_equations
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise, shape
from gradix._primitives.attention import AttentionPrimitive, AttentionTangent
from gradix._primitives.convolution import INPUT, Convolution
from gradix._primitives.dot import Dot
from gradix._primitives.elementwise import Convert
from gradix._tracing.array import Array
from gradix._tracing.primitive import BatchAxis, LibraryPrimitive
from gradix._tracing.staging import replay
from gradix._transforms.batching import batch_flat, batch_program
from gradix.backend.interface import Library

_MOST_BATCHED = 1 << 26  # Elements of one array. A map may have been chosen to save memory.


@dataclass(frozen=True)
class Launch(LibraryPrimitive):
    """A routine applied to the whole batch. All its axes are pinned, so no region ever loops over it."""

    routine: Any
    dtype: DType = None  # Of the result, if that is wider than the operands.

    @property
    def multiple_results(self) -> bool:  # type: ignore[override]
        return self.routine.multiple_results

    @property
    def name(self) -> str:
        return self.routine.name

    def infer(self, *operands: ArrayType) -> Any:
        return self.routine.infer(*[ArrayType(x.shape, self.dtype or x.dtype) for x in operands])

    def evaluate(self, *operands: Any) -> Any:
        return self.routine.evaluate(*operands)

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[Any, Any]:
        """Gives the plain routine, which simplification then sees afresh."""

        def apply(*operands: Array) -> list[Array]:
            result = self.routine(*[elementwise.convert(x, self.dtype or x.dtype) for x in operands])
            return result if self.multiple_results else [result]

        results, flags = batch_flat(apply, axis, operands, batched)
        return (results, flags) if self.multiple_results else (results[0], flags[0])


class _Lockstep(BatchAxis):
    in_lockstep = True


def all_at_once(scan: Scan, operands: Sequence[Array]) -> list[Array] | None:
    """The results of a simplified map as one batch, if each example would otherwise make small launches of its own."""
    if scan.carry_count or scan.length < 2 or scan.body.effects - {"check"} or not _launches(scan.body):
        return None
    largest = max([var.aval.size for equation in nested_equations(scan.body) for var in equation.outputs])
    if scan.length * largest > _MOST_BATCHED:
        return None
    mapped = [k >= scan.const_count for k in range(len(operands))]
    batched, _ = batch_program(scan.body, _Lockstep(scan.length), mapped, [True] * len(scan.body.outputs))
    maps = [
        eq.primitive
        for eq in nested_equations(batched)
        if isinstance(eq.primitive, Scan) and not eq.primitive.carry_count
    ]
    return None if any(inner.length == scan.length for inner in maps) else replay(batched, operands)


def _launches(program: Program) -> bool:
    return any(isinstance(equation.primitive, Launch) for equation in nested_equations(program))


def launched(library: Library, primitive: Any, operands: Sequence[Array], producer: Lookup) -> Any:
    """The result by way of a launch, or None to leave the equation to the usual rules."""
    if type(primitive) is Dot:
        return _product(library, primitive, operands, producer)
    if not isinstance(primitive, LibraryPrimitive) or isinstance(primitive, Launch):
        return None
    avals = [x.aval for x in operands]
    if not all(aval.size for aval in (*avals, *primitive.result_types(avals))):
        return None
    if isinstance(primitive, Convolution):
        return _convolution(library, primitive, operands)
    if isinstance(primitive, AttentionPrimitive):
        return _attention(library, primitive, operands)
    if primitive.core_rank is None:  # It has no batch to loop over.
        return None
    decomposed = primitive.decompose(*operands)
    return Launch(primitive)(*operands) if decomposed is None else decomposed


def _product(library: Library, dot: Dot, operands: Sequence[Array], producer: Lookup) -> Array | None:
    x, y = operands
    if not is_large_product(dot, x.shape, y.shape):
        return None
    if x.dtype not in library.product_dtypes:
        return LoopedDot(**vars(dot))(x, y) if x.dtype in dtypes.INTEGER else None
    match producer(x), producer(y):
        case Producer(Convert(), [first]), Producer(Convert(), [second]) if x.dtype == dtypes.FLOAT32:
            # Narrow floats accumulate in float32 anyway, so widening them first adds nothing.
            if first.dtype == second.dtype and first.dtype in dtypes.NARROW_FLOAT.intersection(library.product_dtypes):
                return Launch(dot, x.dtype)(first, second)
    return Launch(dot)(x, y)


def _attention(library: Library, attention: AttentionPrimitive, operands: Sequence[Array]) -> list[Array] | None:
    if isinstance(attention, AttentionTangent):
        return None
    refusal = library.attention_refusal(attention.name, attention.parameters, [x.aval for x in operands])
    if refusal and attention.must_fuse:
        attention.refuse(refusal)
    return None if refusal else Launch(attention)(*operands)


def _convolution(library: Library, conv: Convolution, operands: Sequence[Array]) -> Array | None:
    dtype = operands[0].dtype
    is_taken = dtype in library.convolution_dtypes and 0 < len(conv.sizes) <= library.convolution_rank
    result = _by_library(library, conv, operands) if is_taken and not conv.has_few_taps(*operands) else None
    if result is not None or dtype in dtypes.NARROW_FLOAT | dtypes.COMPLEX:
        return result  # Those dtypes decompose into convolutions of others, which come here again.
    return conv.sum_of_taps(operands)


def _by_library(library: Library, conv: Convolution, operands: Sequence[Array]) -> Array | None:
    x, w, y = conv.shapes(*[operand.shape for operand in operands])
    padding, added = zip(*map(_even_padding, x[1:-1], w, y[1:-1], conv.strides, conv.padding, conv.dilation))
    changes = [(0, 0), *added, (0, 0)]
    if any(min(size + low, size + high, size + low + high) <= 0 for size, (low, high) in zip(x, changes)):
        return None  # Along some axis, it reads nothing but padding.
    even = replace(conv, padding=padding)
    if conv.role == INPUT:
        even = replace(even, sizes=tuple([size + low + high for size, (low, high) in zip(x, changes)])[1:-1])
    else:
        operands = shape.resize(operands[0], changes), operands[1]
    avals = [operand.aval for operand in operands]
    if library.convolution_refusal(even.name, even.parameters, [*avals, *even.result_types(avals)]):
        return None
    result = Launch(even)(*operands)
    return shape.resize(result, [(-low, -high) for low, high in changes]) if conv.role == INPUT else result


def _even_padding(size: int, taps: int, count: int, stride: int, near: int, step: int) -> tuple[int, tuple[int, int]]:
    """The padding for both ends of an axis, and how many positions the input must first gain at each."""
    span = (taps - 1) * step + 1
    far = (count - 1) * stride + span - near - size
    if 0 <= near < span and far <= near < far + stride:  # Less than a stride may go unread at the far end.
        return near, (0, 0)
    both = max(min(near, far, span - 1), 0)
    return both, (near - both, far - both)

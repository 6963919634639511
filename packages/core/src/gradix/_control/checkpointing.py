"""Runs the steps of a loop backwards in bounded memory, using only ordinary loops.

The steps are cut into segments that fit on a tape. From the last segment to the first, each is run forwards from a
checkpoint, writing residuals on the tape, and then backwards. A loop that fits on the tape runs forwards just once.
The checkpoints are a stack, placed by Griewank's binomial rule, so `s` of them reverse `(s + r choose r)` segments
while passing over none more than `r` times. The expansion holds one copy of each direction of the step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gradix._base.dtypes import FLOAT32, INT32
from gradix._base.records import dataclass
from gradix._control import while_loop
from gradix._control.loop import Residuals
from gradix._control.programs import avals_of, cut, downstream, with_outputs
from gradix._ir.program import Program, Var
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives.indexing import ROWS, Gather, Scatter
from gradix._primitives.shape import Empty
from gradix._tracing.array import Array, scalar
from gradix._tracing.staging import replay
from gradix._transforms.flags import partition

# Every SIMD lane has its own tape and stack. Neither is initialised, so a short loop touches little of them.
_TAPE_BYTES, _LONGEST_TAPE = 1 << 22, 512
_STACK_BYTES, _SHALLOWEST_STACK, _DEEPEST_STACK = 1 << 25, 16, 128


class Capacity(NamedTuple):
    tape: int
    stack: int

    @classmethod
    def of(cls, state_bytes: int, residual_bytes: int, checkpoints: int | None) -> Capacity:
        """Given `checkpoints`, the tape and the stack each get the memory of half that many states."""
        if checkpoints is None:
            budget, longest = _TAPE_BYTES, _LONGEST_TAPE
            stack = min(max(_STACK_BYTES // max(state_bytes, 1), _SHALLOWEST_STACK), _DEEPEST_STACK)
        else:
            half = checkpoints // 2
            budget, longest, stack = half * state_bytes, max(half, _LONGEST_TAPE), checkpoints - half
        return cls(min(max(budget // residual_bytes, 1), longest) if residual_bytes else longest, stack)


def unwind(
    body: Program, consts: list[Array], forward: list[Array], backward: list[Array], checkpoints: int | None
) -> list[Array]:
    """The results of `Unwind`."""
    early, late = _directions(body, len(consts), len(forward))
    residuals = Residuals.of(early, len(early.outputs) - len(forward), len(consts), _LONGEST_TAPE)
    early = with_outputs(early, [*early.outputs[: len(forward)], *residuals.varying])
    state_bytes = sum([var.aval.nbytes for var in early.inputs[len(consts) :]])
    capacity = Capacity.of(state_bytes, sum([var.aval.nbytes for var in residuals.varying]), checkpoints)
    return _Schedule(early, residuals, late, consts, capacity).run(forward, backward)


def _directions(body: Program, const_count: int, forward_count: int) -> tuple[Program, Program]:
    """The forward step, which also gives residuals, and the backward step, which takes them before its carries."""
    early_inputs, late_inputs = cut(body.inputs, const_count + forward_count)
    early_outputs, late_outputs = cut(body.outputs, forward_count)
    is_late = downstream(body, late_inputs)
    flags = [bool(eq.primitive.effects) or not is_late.isdisjoint(eq.inputs) for eq in body.equations]
    early, late = partition(body.equations, flags)
    read = dict.fromkeys([*[atom for equation in late for atom in equation.inputs], *late_outputs])
    residuals = [atom for atom in read if isinstance(atom, Var) and atom not in is_late]
    forward = Program(early_inputs, early, [*early_outputs, *residuals])
    return forward, Program([*residuals, *late_inputs], late, late_outputs)


@dataclass
class _Schedule:
    """A checkpoint is the number of a segment, followed by the forward carries at its start."""

    early: Program
    residuals: Residuals
    late: Program
    consts: list[Array]
    capacity: Capacity

    def run(self, forward: list[Array], backward: list[Array]) -> list[Array]:
        zero, length = scalar(0, INT32), self.capacity.tape
        first = [zero, *forward]

        def reverse_last_segment(segments: Array, top: Array, *state: Array) -> list[Array]:
            checkpoint, stack, backward = cut(state, len(first), len(first))
            top, stack, tape = self._record(segments, top, checkpoint, stack)
            last = ops.sub(segments, 1)
            backward = self._play_back(self._steps(last, segments), tape, backward)
            # Reading the stack only after all the writes lets the compiler keep a single copy of it.
            return [last, top, *_read(stack, top), *stack, *backward]

        segments = ops.div(ops.add(self.consts[0], length - 1), length)
        initial = [segments, zero, *first, *_blank(self.capacity.stack, avals_of(first)), *backward]
        results = while_loop.run_while(lambda segments, *_: ops.gt(segments, 0), reverse_last_segment, initial)
        return results[len(initial) - len(backward) :]

    def _steps(self, start: Array, stop: Array) -> Array:
        """How many steps there are in a range of segments."""
        length = self.capacity.tape
        return ops.sub(ops.minimum(ops.mul(stop, length), self.consts[0]), ops.mul(start, length))

    def _record(
        self, segments: Array, top: Array, checkpoint: list[Array], stack: list[Array]
    ) -> tuple[Array, list[Array], list[Array]]:
        """Hops from the top checkpoint to the end, pushing one at each stop. The last hop is the last segment alone.

        It gives the new top, the stack and the tape. That segment's checkpoint is not kept, and so needs no slot.
        """
        width = len(stack)

        def hop(slot: Array, *state: Array) -> list[Array]:
            checkpoint, stack, tape = cut(state, width, width)
            start, *carries = checkpoint
            stop = ops.add(start, _binomial_hop(ops.sub(segments, start), ops.sub(self.capacity.stack, slot)))
            carries, tape = cut(while_loop.run_steps(self._steps(start, stop), advance, carries + tape), width - 1)
            return [ops.add(slot, 1), stop, *carries, *_write(stack, slot, checkpoint), *tape]

        def advance(index: Array, *state: Array) -> list[Array]:
            carries, tape = cut(state, width - 1)
            carries, row = cut(replay(self.early, self.consts + carries), width - 1)
            return carries + _write(tape, index, row)

        initial = [top, *checkpoint, *stack, *_blank(self.capacity.tape, avals_of(self.residuals.varying))]
        slot, *state = while_loop.run_while(lambda _, start, *state: ops.lt(start, segments), hop, initial)
        _, stack, tape = cut(state, width, width)
        return ops.sub(slot, 2), stack, tape

    def _play_back(self, steps: Array, tape: list[Array], backward: list[Array]) -> list[Array]:
        invariant, last = replay(self.residuals.invariant, self.consts), ops.sub(steps, 1)

        def retreat(index: Array, *carries: Array) -> list[Array]:
            saved = replay(self.residuals.recovery, invariant + _read(tape, ops.sub(last, index)))
            return replay(self.late, [*saved, *carries])

        return while_loop.run_steps(steps, retreat, backward)


def _binomial_hop(segments: Array, slots: Array) -> Array:
    """How far the next checkpoint should be, where `slots` counts the current one and the free ones.

    With b(s, r) = (s + r choose r) and the greatest r for which b(slots, r) < segments, the lesser of b(slots, r) and
    segments - b(slots - 1, r) is optimal. Floats cannot overflow here, and their rounding only costs a few steps.
    """
    goal, room = ops.convert(segments, FLOAT32), ops.convert(slots, FLOAT32)

    def following(r: Array, whole: Array, rest: Array) -> list[Array]:
        rest = ops.div(ops.mul(rest, ops.add(room, r)), ops.add(r, 1))
        return [ops.add(r, 1), ops.add(whole, rest), rest]

    initial = [scalar(value, FLOAT32) for value in (0, 1, 1)]
    _, whole, rest = while_loop.run_while(lambda *state: ops.lt(following(*state)[1], goal), following, initial)
    return ops.maximum(ops.minimum(ops.convert(whole, INT32), ops.sub(segments, ops.convert(rest, INT32))), 1)


def _blank(rows: int, avals: Sequence[ArrayType]) -> list[Array]:
    return [Empty((rows, *aval.shape), aval.dtype)() for aval in avals]


def _read(tables: Sequence[Array], row: Array) -> list[Array]:
    return [Gather(ROWS)(table, row) for table in tables]


def _write(tables: Sequence[Array], row: Array, values: Sequence[Array]) -> list[Array]:
    """A row beyond the end is dropped."""
    return [Scatter(ROWS, unique=True)(table, value, row) for table, value in zip(tables, values, strict=True)]

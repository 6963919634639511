"""`debug_nans` and `debug_infs`: finding the line that made an invalid value.

Only what eager operations and compiled calls return is inspected. From an invalid result the search goes back along
the operands that it came from, so a value that `where` leaves out is never blamed. It enters a call, a loop or a
branch by running that again, without its effects, one operation at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradix._base import dtypes
from gradix._base.config import config
from gradix._base.source import Location, describe, user_location
from gradix._control.cond import Cond
from gradix._control.programs import avals_of, cut
from gradix._control.scan import Scan
from gradix._control.while_loop import While
from gradix._debug.assertions import computes
from gradix._primitives import elementwise as ops
from gradix._primitives.indexing import ROWS, Gather
from gradix._tracing.array import Array, scalar
from gradix._tracing.core import EAGER, EagerTrace, running_under, state
from gradix._tracing.primitive import Primitive
from gradix._tracing.staging import replay, stage_closed
from gradix._transforms.call import Call
from gradix._transforms.residuals import without_effects
from gradix._transforms.watch import watch

_TESTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"nan": np.isnan, "inf": np.isinf}
_ROW = Gather(ROWS)


class _Step(NamedTuple):
    primitive: Primitive
    operands: Sequence[Array]
    results: Sequence[Array]
    location: Location | None

    @staticmethod
    def run(primitive: Primitive, operands: Sequence[Array]) -> _Step:
        with running_under(EAGER):
            result = EAGER.process(primitive, operands)
        return _Step(
            primitive, operands, result if primitive.multiple_results else [result], state.location or user_location()
        )

    @property
    def result(self) -> Any:
        return self.results if self.primitive.multiple_results else self.results[0]

    @property
    def name(self) -> str:
        return getattr(self.primitive, "label", self.primitive.name)

    @property
    def is_compound(self) -> bool:
        return bool(self.primitive.programs) and not (isinstance(self.primitive, Call) and self.primitive.is_builtin)


def watched(primitive: Primitive, operands: Sequence[Array]) -> Any:
    """The result of an eager operation, unless the options forbid a value in it."""
    searches = [_Search(kind) for kind in _TESTS if config.read(f"debug_{kind}s")]
    watch.is_suspended = True
    try:
        step = _Step.run(primitive, operands)
        if computes(primitive) or primitive.programs or watch.tape is not None:
            for search in searches:
                search.inspect(step)
    finally:
        watch.is_suspended = False
    return step.result


class _Origin(NamedTuple):
    step: _Step | None  # The one that made the value, or else the first that computed with it.
    given: Array | None  # What held it already, if no step made it.


class _Search:
    def __init__(self, kind: str) -> None:
        self.kind = kind

    def invalid(self, x: Any) -> np.ndarray:
        """Which elements are."""
        is_inexact = isinstance(x, Array) and x.dtype in dtypes.INEXACT
        return np.asarray(_TESTS[self.kind](np.asarray(x)) if is_inexact else False)

    def first_invalid(self, arrays: Sequence[Array]) -> Array | None:
        return next((x for x in arrays if self.invalid(x).any()), None)

    def inspect(self, step: _Step) -> None:
        x = self.first_invalid(step.results)
        if x is None:
            return
        if watch.is_provisional and watch.tape is not None:
            return watch.tape.append(step)
        culprit, given = self.origin([*(watch.tape or ()), step], x)
        culprit = culprit or step
        types = ", ".join([str(operand.aval) for operand in culprit.operands[:4]])
        problem = f"{describe(culprit.location)}: invalid value ({self.kind}) encountered in {culprit.name} of {types}."
        raise FloatingPointError(problem if given is None else f"{problem} An argument or a constant held it already.")

    def origin(self, tape: Sequence[_Step], x: Array) -> _Origin:
        suspect, elements = None, self.invalid(x)
        for step in reversed(tape):
            position = next((k for k, result in enumerate(step.results) if result is x), None)
            if position is None:
                continue
            if step.is_compound:
                blamed, given = self.inside(step, position)
                elements = self.invalid(given)
            else:
                blamed, (given, elements) = step, self.source(step, elements)
            if given is None:
                return _Origin(blamed, None)
            if blamed is not None and (suspect is None or computes(blamed.primitive) or blamed.primitive.programs):
                suspect = blamed
            x = given
        return _Origin(suspect, x)

    def source(self, step: _Step, elements: np.ndarray) -> tuple[Array | None, np.ndarray]:
        """The operand that some invalid elements of a result come from, if any does, and its elements that they do."""
        for position, operand in enumerate(step.operands):
            invalid = self.invalid(operand)
            if isinstance(step.primitive, ops.Elementwise):
                invalid = invalid & elements
            if step.primitive is ops.select:
                invalid = invalid & (np.asarray(step.operands[0]) == (position == 1))
            if invalid.any():
                return operand, invalid
        return None, elements

    def inside(self, step: _Step, position: int) -> _Origin:
        try:
            primitive = step.primitive.with_programs(list(map(without_effects, step.primitive.programs)))
        except NotImplementedError:  # Its results depend on effects, which must not happen again.
            return _Origin(step, None)
        recorder, outer = _Recorder(self), state.location
        state.location = step.location
        try:
            with running_under(EagerTrace(recorder.process)):
                x = _rerun(primitive, step.operands, position, recorder)
        finally:
            state.location = outer
        # Rounding may differ from that of the compiled code, and then the value need not appear again.
        return self.origin(recorder.tape, x) if x is not None and self.invalid(x).any() else _Origin(step, None)


class _Recorder:
    """Runs operations, and keeps those that give invalid values."""

    def __init__(self, search: _Search) -> None:
        self.search = search
        self.tape: list[_Step] = []

    def process(self, primitive: Primitive, operands: Sequence[Array]) -> Any:
        step = _Step.run(primitive, operands)
        if self.search.first_invalid(step.results) is not None:
            self.tape.append(step)
        return step.result


@functools.singledispatch
def _rerun(primitive: Primitive, operands: Sequence[Array], position: int, recorder: _Recorder) -> Array | None:
    """One result, computed in smaller steps. A loop gives it as it is when it first turns invalid."""
    return replay(stage_closed(primitive.decompose, avals_of(operands)), operands)[position]


@_rerun.register
def _rerun_cond(cond: Cond, operands: Sequence[Array], position: int, recorder: _Recorder) -> Array | None:
    return replay(cond.branches[int(operands[0])], operands[1:])[position]


@_rerun.register
def _rerun_scan(scan: Scan, operands: Sequence[Array], position: int, recorder: _Recorder) -> Array | None:
    consts, carries, xs = scan.groups(operands)
    for index in range(scan.length)[:: -1 if scan.reverse else 1]:
        results = Call(scan.body, scan.name)(*consts, *carries, *[_ROW(x, scalar(index, dtypes.INT32)) for x in xs])
        if recorder.search.invalid(results[position]).any():
            return results[position]
        carries = results[: scan.carry_count]
    return None


@_rerun.register
def _rerun_while(loop: While, operands: Sequence[Array], position: int, recorder: _Recorder) -> Array | None:
    consts, carries = cut(operands, loop.const_count)
    while Call(loop.test, loop.name)(*consts, *carries)[0]:
        carries = Call(loop.body, loop.name)(*consts, *carries)
        if recorder.search.invalid(carries[position]).any():
            break
    return carries[position]

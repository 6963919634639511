"""Traces, which interpret primitives, and the tracers that stand for values under them.

Each thread has one current trace, and every primitive goes to it. A transformation's trace remembers
the trace that was current when it began as its `parent`, and runs its rules under that one.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from gradix._base import errors
from gradix._base.source import Location, describe, located
from gradix._ir.debug_info import DebugInfo
from gradix._ir.evaluate import evaluate_operation
from gradix._tracing.array import Array, ConcreteArray

if TYPE_CHECKING:
    from gradix._tracing.primitive import Primitive


class Trace:
    """An interpreter of primitives. `with trace:` makes it current, once; afterwards its tracers are leaks."""

    __slots__ = ("debug_info", "finished", "parent")
    records_function: ClassVar[bool] = False  # If so, what runs under it runs later, and perhaps many times.
    maps_examples: ClassVar[bool] = False

    def __init__(self, debug_info: DebugInfo | None = None) -> None:
        self.debug_info = debug_info
        self.finished = False
        self.parent: Trace = self

    def process(self, primitive: Primitive, operands: Sequence[Any]) -> Any:
        """Applies a primitive to arrays, which may be known or be tracers of this trace or an outer one."""
        raise NotImplementedError

    def __enter__(self) -> Any:
        self.parent, state.trace = state.trace, self
        return self

    def __exit__(self, *exception: object) -> None:
        state.trace, self.finished = self.parent, True


_FIXES = {
    "bool": "Choose between results with `gradix.numpy.where`, or between functions with `gradix.lax.cond`.",
    "index": "Shapes and Python indices must be known: make the argument static, or index a gradix array.",
    "array": "Use `gradix.numpy` in place of `numpy` on traced values.",
    "format": "Print it when the program runs, with `gradix.debug.print`.",
}
_NEEDS: dict[str, tuple[str, type[Exception]]] = {
    "bool": ("a Python condition needs True or False", errors.TracerBoolConversionError),
    "index": ("a Python integer is needed", errors.TracerIntegerConversionError),
    "array": ("a NumPy array is needed", errors.TracerArrayConversionError),
    "format": ("a format specification needs a number", errors.ConcretizationTypeError),
}


class Tracer(Array):
    """Stands for an array while a transformation runs."""

    __slots__ = ("owner",)
    owner: Trace

    @property
    def device(self) -> None:
        """None, which every `device` argument accepts: a traced value is wherever its program comes to run."""

    def origin(self) -> str:
        """A clause that says why the value is not known."""
        return f"it is traced in {self.owner.debug_info or 'a transformation'}"

    def made_at(self) -> Location | None:
        return None

    def known_value(self, use: str) -> np.ndarray:
        if self.owner.finished:
            self.raise_leaked()
        need, error = _NEEDS.get(use, (f"{use} needs a known value", errors.ConcretizationTypeError))
        fix = _FIXES.get(use, "Make the argument static, or keep the value as an array.")
        raise error(located(f"{need}, but this {self.aval} has no value yet: {self.origin()}.\n{fix}"))

    def raise_leaked(self) -> NoReturn:
        location = self.made_at()
        made = f" It was made at {describe(location)}." if location else ""
        source = self.owner.debug_info or "a transformed function"
        fix = "Return the value from the function instead of storing it outside."
        raise errors.UnexpectedTracerError(located(f"A traced {self.aval} escaped from {source}.{made}\n{fix}"))

    def __copy__(self) -> Tracer:
        return self

    def __deepcopy__(self, memo: Any) -> Tracer:
        return self

    def __reduce__(self) -> NoReturn:
        problem = f"pickle needs a known value, but this {self.aval} has none: {self.origin()}."
        raise errors.ConcretizationTypeError(located(problem))

    def __format__(self, specification: str) -> str:
        if specification:
            self.known_value("format")
        return str(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}<{self.aval}>"


def buffers_of(operands: Sequence[Any]) -> list[np.ndarray]:
    """The values on the host of operands that should all be known."""
    return [x.buffer if type(x) is ConcreteArray and type(x.buffer) is np.ndarray else _fetched(x) for x in operands]


def _fetched(x: Any) -> np.ndarray:
    return x.live_buffer() if type(x) is ConcreteArray else x.raise_leaked()


def evaluate_on_numpy(primitive: Primitive, operands: Sequence[Any]) -> Any:
    buffers = buffers_of(operands)
    types = primitive.result_types([x.aval for x in operands])
    results = list(map(ConcreteArray, types, evaluate_operation(primitive, buffers, types)))
    return results if primitive.multiple_results else results[0]


class EagerTrace(Trace):
    """The outermost trace, which computes at once."""

    __slots__ = ("process",)

    def __init__(self, executor: Callable[[Primitive, Sequence[Any]], Any]) -> None:
        super().__init__()
        self.process = executor  # type: ignore[assignment, method-assign]


# `gradix._jit` gives EAGER an executor that compiles; REFERENCE always uses NumPy.
EAGER = EagerTrace(evaluate_on_numpy)
REFERENCE = EagerTrace(evaluate_on_numpy)


class _State(threading.local):
    trace: Trace = EAGER
    location: Location | None = None  # Of the equation being replayed, which new equations inherit.


state = _State()


class running_under:
    """Makes an existing trace current for the length of a `with` block."""

    __slots__ = ("previous", "trace")

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    def __enter__(self) -> None:
        self.previous, state.trace = state.trace, self.trace

    def __exit__(self, *exception: object) -> None:
        state.trace = self.previous


def reference_evaluation() -> running_under:
    """Runs everything in a `with` block, jitted functions included, on the NumPy evaluator."""
    return running_under(REFERENCE)


def current_trace() -> object | None:
    """What identifies the innermost transformation that is tracing this thread's code, or None if there is none.

    A library of mutable objects records it in each and compares with `is`, to refuse changes that a trace would lose.
    """
    trace = state.trace
    return None if isinstance(trace, EagerTrace) else trace

"""The table of cases, and running many of them as one compiled program."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gradix._base import dtypes
from gradix._base.config import config
from gradix._base.dtypes import DType
from gradix._base.pytree import tree_leaves
from gradix._ir.evaluate import QUIET, evaluate_program
from gradix._ir.program import Program
from gradix._jit.compiled_program import CompiledProgram
from gradix._primitives.elementwise import Row
from gradix._sharding.collectives import Vary
from gradix._sharding.custom import CustomPartitioned, Inspect
from gradix._sharding.exchange import Exchange
from gradix._sharding.flatten import Boundary, Constraint
from gradix._sharding.halos import Roll
from gradix._sharding.manual import ShardMap
from gradix._sharding.reshard import Reshard
from gradix._tracing.array import Array, ConcreteArray, from_numpy
from gradix._tracing.primitive import Primitive
from gradix._tracing.staging import stage_closed
from gradix._transforms.batching import Collective
from gradix._transforms.call import Call
from gradix._transforms.custom import CustomApplication
from gradix._transforms.custom_vjp import CustomLinear
from gradix.backend.interface import Backend
from gradix.testing.conformance.agreement import Agreement, equal

DTYPES: list[DType] = sorted(dtypes.ALL, key=str)
# Inlining, transformations and the partitioner replace these, or raise.
_NEVER_COMPILED = (
    *(Call, Collective, CustomApplication, CustomLinear, Vary),
    *(Reshard, ShardMap, CustomPartitioned, Inspect, Constraint, Boundary, Roll),
)
_FAILURES_SHOWN = 5


@dataclass(frozen=True, init=False)
class Case:
    """A function of arrays, some operands, and the test of which compiled elements agree with the evaluated ones."""

    function: Callable[..., Any]
    operands: tuple[ConcreteArray, ...]
    agrees: Agreement

    def __init__(self, function: Callable[..., Any], *operands: ConcreteArray, agrees: Agreement = equal) -> None:
        self.__dict__.update(function=function, operands=operands, agrees=agrees)

    def __str__(self) -> str:
        name = repr(self.function) if isinstance(self.function, Primitive) else getattr(self.function, "__name__", "")
        return f"{name} of {', '.join(str(x.aval) for x in self.operands) or 'nothing'}"


class Samples:
    """Operands of one dtype. They are small whole numbers, so that sums are exact in any order and any precision."""

    def __init__(self, dtype: DType) -> None:
        self.dtype, self.random = dtype, np.random.default_rng(0)

    def __call__(self, *shape: int, among: Sequence[float] = (-2, -1, 0, 1, 2)) -> ConcreteArray:
        real, imaginary = self.random.choice(among, (2, *shape))
        return self.of(real + 1j * imaginary if self.dtype in dtypes.COMPLEX else real)

    def of(self, values: Any, dtype: DType = None) -> ConcreteArray:
        return from_numpy(np.asarray(values), self.dtype if dtype is None else dtype)

    def indices(self, stop: int, *shape: int, dtype: DType = dtypes.INT32) -> ConcreteArray:
        """Some are repeated, and some are out of bounds at either end."""
        return self.of(self.random.integers(-2, stop + 2, shape), dtype)


Maker: TypeAlias = Callable[[Samples], Iterable[Case]]
_TABLE: list[tuple[Collection[DType], Maker]] = []


def table(accepted: Collection[DType]) -> Callable[[Maker], Maker]:
    """Enters a function that makes cases, to be called for each of these dtypes."""

    def enter(maker: Maker) -> Maker:
        _TABLE.append((accepted, maker))
        return maker

    return enter


def cases(dtype: DType, subject: str | None = None) -> list[Case]:
    """The cases for a dtype: all of them, or those of one module of this package, such as "routines"."""
    makers = [maker for accepted, maker in _TABLE if dtype in accepted]
    chosen = [maker for maker in makers if subject in (None, maker.__module__.rpartition(".")[2])]
    with np.errstate(all="ignore"):
        return [case for maker in chosen for case in maker(Samples(dtype))]


def stage(batch: Sequence[Case]) -> tuple[Program, list[ConcreteArray], list[Case]]:
    """One program for all the cases, its arguments, and the case that each of its outputs belongs to."""
    arguments, owners = list({id(x): x for case in batch for x in case.operands}.values()), []

    def run_all(*tracers: Array) -> list[Array]:
        traced, outputs = dict(zip(map(id, arguments), tracers, strict=True)), []
        for case in batch:
            results = tree_leaves(case.function(*[traced[id(x)] for x in case.operands]))
            outputs += results
            owners.extend([case] * len(results))
        return outputs

    with config.override("enable_x64", True):
        return stage_closed(run_all, [x.aval for x in arguments]), arguments, owners


def check(batch: Sequence[Case], backend: Backend) -> None:
    """Compiles the cases together, and raises an AssertionError that lists each one that gives a wrong result."""
    program, arguments, owners = stage(batch)
    expected = evaluate_program(program, [x.buffer for x in arguments])
    with config.override("enable_x64", True):
        results = CompiledProgram(program, backend, "conformance")(
            [ConcreteArray(x.aval, backend.from_host(x.buffer)) for x in arguments]
        )
    actual = [backend.to_host(x.buffer) for x in results]
    failures = [line for found in zip(owners, actual, expected, strict=True) for line in _failures(*found)]
    if failures:
        raise AssertionError("\n".join([f"On {backend.platform}:", *failures]))


def _failures(case: Case, actual: np.ndarray, expected: np.ndarray) -> Iterator[str]:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        yield f"{case} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
        return
    wrong = np.argwhere(~QUIET.copy().run(case.agrees, actual, expected))
    for place in map(tuple, wrong[:_FAILURES_SHOWN].tolist()):
        operands = [str(x.buffer[place]) for x in case.operands] if isinstance(case.function, Row) else []
        yield f"{case} at {operands or place} is {actual[place]}, not {expected[place]}"


def uncovered() -> set[type[Primitive]]:
    """The classes of primitives, among those imported, that can reach the compiler but are in no case."""
    everything = itertools.chain.from_iterable(
        cases(dtype) for dtype in (dtypes.FLOAT32, dtypes.COMPLEX64, dtypes.UINT8)
    )
    covered = set(_classes_in(stage(list(everything))[0]))
    covered.add(Exchange)  # It needs several processes, whose own tests run it.
    return {kind for kind in _concrete_classes(Primitive) if not issubclass(kind, _NEVER_COMPILED)} - covered


def _classes_in(program: Program) -> Iterator[type]:
    for equation in program.equations:
        yield type(equation.primitive)
        for inner in equation.primitive.programs:
            yield from _classes_in(inner)


def _concrete_classes(base: type[Primitive]) -> Iterator[type[Primitive]]:
    """Leaves out those that only the compiler makes, from others."""
    subclasses = [kind for kind in base.__subclasses__() if re.match(r"gradix\.(?!_compiler)", kind.__module__)]
    if not subclasses and not inspect.isabstract(base):
        yield base
    for kind in subclasses:
        yield from _concrete_classes(kind)

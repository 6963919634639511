"""A function under construction: chooses operands, adapts them, and tracks the size and error of each result."""

from __future__ import annotations

import itertools
import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from gradix.testing.program import Function, Pattern, Shape, Statement, Value, epsilon, family, is_inexact, values_of

T = TypeVar("T")
Recipe = Callable[["Scope"], object]

TAME = 4.0  # Arithmetic takes operands no larger than this, so that nothing overflows and slopes stay modest.
NOISY = 0.1  # A value with a larger error says too little to be worth building on.
ANY = ("bool", "int", "float", "complex")
REAL = ("bool", "int", "float")
NUMBERS = ("int", "float", "complex")
FLOAT = ("float",)


class Unsuitable(Exception):
    """A recipe cannot use what it happened to pick, so another should be tried."""


def require(condition: object) -> None:
    if not condition:
        raise Unsuitable


def rounding(dtype: str) -> float:
    """The relative error of one operation: 4 ulp, or 1 for the narrow types, which are computed in float32."""
    return max(epsilon(dtype), 4 * min(epsilon(dtype), epsilon("float32")))


def power_of_two_below(x: float) -> float:
    """Scaling by a power of two is exact, with or without FMA."""
    return 2.0 ** math.floor(math.log2(x))


@dataclass
class Theme:
    """What all of one program shares. It has few sizes and dtypes, so that values often fit each other and fuse."""

    rng: random.Random
    x64: bool
    differentiable: bool
    dtypes: Sequence[str]
    sizes: Sequence[int]
    max_elements: int
    max_trips: int
    recipes: dict[Recipe, float]
    short: bool
    numbers: Iterator[int] = field(default_factory=itertools.count)
    values: dict[int, Value] = field(default_factory=dict)
    inputs: list[Value] = field(default_factory=list)
    steps: int = 0


class Scope:
    """One function's statements. It runs `repeats` times in all, of which the evaluator takes `trips` in turn."""

    def __init__(self, theme: Theme, parent: Scope | None = None, repeats: int = 1, trips: int = 1) -> None:
        self.theme, self.rng = theme, theme.rng
        self.depth: int = parent.depth + 1 if parent else 0
        self.outer: list[Value] = [*parent.outer, *parent.local] if parent else []
        self.repeats, self.trips = repeats, trips
        self.room = max(4, theme.max_elements // repeats)
        self.local: list[Value] = []
        self.body: list[Statement] = []

    # Choices

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def one_of(self, *options: T) -> T:
        return self.rng.choice(options)

    def size(self) -> int:
        return self.rng.choice(self.theme.sizes)

    def shape(self, min_rank: int = 0, copies: int = 1) -> Shape:
        """A shape of which there is room for `copies`."""
        rank = max(min_rank, self.one_of(1, 1, 2, 2, 2, 3, 0 if self.depth else 2))
        shape = [self.size() for _ in range(rank)]
        for axis in self.rng.sample(range(rank), rank):
            if math.prod(max(size, 1) for size in shape) * copies > self.room:
                shape[axis] = self.one_of(1, 2, 3)
        return tuple(shape)

    def dtype(self, families: Sequence[str] = ANY) -> str:
        options = [dtype for dtype in self.theme.dtypes if family(dtype) in families]
        require(options)
        return self.rng.choice(options)

    def axis(self, x: Value) -> int:
        """An axis of `x` that is not empty."""
        axes = [axis for axis, size in enumerate(x.shape) if size]
        require(axes)
        return self.rng.choice(axes)

    def recent(self, suits: Callable[[Value], object]) -> Value | None:
        """A value that suits, most likely a new one, so that programs are deep and yet fan out."""
        visible = [*self.theme.inputs, *self.outer, *self.local]
        options = [x for x in reversed(visible) if x.error < NOISY and x.size <= self.room and suits(x)]
        return options[int(self.rng.expovariate(0.45)) % len(options)] if options else None

    def pick(self, families: Sequence[str] = ANY, *, exact: bool = False, min_rank: int = 0) -> Value:
        """An operand of any shape."""
        x = self.recent(lambda x: x.family in families and x.rank >= min_rank and not (exact and x.error))
        return x if x and self.chance(0.93) else self.operand(self.shape(min_rank), self.dtype(families), exact=exact)

    def operand(self, shape: Shape, dtype: str, *, exact: bool = False) -> Value:
        """An operand of just this type: one that exists, one adapted from another, or a new input."""
        exact = exact or not is_inexact(dtype)
        tests: list[tuple[float, Callable[[Value], object]]] = [
            (0.65, lambda x: (x.shape, x.dtype) == (shape, dtype)),
            (0.45, lambda x: x.shape == shape),
            (0.6 if self.depth else 0.2, lambda x: x.size),
        ]
        for probability, test in tests:
            x = self.recent(lambda x, test=test: test(x) and not (exact and x.error))  # type: ignore[misc]
            if x and self.chance(probability):
                return self.convert(self.fit(x, shape), dtype)
        return self.input(shape, dtype)

    def partner(self, x: Value, *, exact: bool = False) -> Value:
        """An operand of the dtype of `x` that broadcasts to its shape."""
        shape = x.shape
        if self.chance(0.3):
            shape = tuple(self.one_of(size, size, 1) for size in shape[self.rng.randint(0, x.rank) :])
        return self.operand(shape, x.dtype, exact=exact)

    def unused(self) -> list[Value]:
        """The results in this scope that nothing reads yet, newest first."""
        read = {value.number for statement in self.body for value in statement.reads()}
        return [x for statement in reversed(self.body) for x in values_of(statement.targets) if x.number not in read]

    # New values

    def declare(self, shape: Shape, dtype: str, bound: float = 1.0, error: float = 0.0) -> Value:
        facts = (max(bound, 1.0), error) if is_inexact(dtype) else ()
        value = Value(next(self.theme.numbers), shape, dtype, *facts)
        self.theme.values[value.number] = value
        return value

    def input(self, shape: Shape, dtype: str) -> Value:
        special = not self.theme.differentiable and family(dtype) == "float" and self.chance(0.3)
        self.theme.inputs.append(self.declare(shape, dtype, math.inf if special else 1.0))
        return self.theme.inputs[-1]

    def named_in(self, expression: str) -> tuple[Value, ...]:
        numbers = dict.fromkeys(re.findall(r"\bv(\d+)\b", expression))
        return tuple(self.theme.values[int(number)] for number in numbers)

    def assign(self, targets: Pattern, expression: str, *functions: Function, kink: bool = False) -> None:
        operands = self.named_in(expression)
        kink = kink and any(x.error for x in operands)
        self.body.append(Statement(targets, expression, operands, functions, kink))
        self.local += values_of(targets)
        self.theme.steps += self.repeats

    def emit(
        self,
        expression: str,
        shape: Shape,
        dtype: str,
        *,
        bound: float | None = None,
        slope: float = 1.0,
        roundings: float = 0.0,
        kink: bool = False,
    ) -> Value:
        """Adds a statement, which by default only moves or selects elements of the values that it names.

        Otherwise `bound` limits its result, `slope` limits how far the result moves if all operands move by one, and
        it rounds at most `roundings` times.
        """
        require(math.prod(shape) <= 4 * self.room and len(shape) <= 4)
        operands = self.named_in(expression)
        if bound is None:
            bound = max((x.bound for x in operands), default=1.0)
        error = slope * max((x.error for x in operands), default=0.0)
        if roundings:
            error += roundings * rounding(dtype) * max(bound, 1.0)
        result = self.declare(shape, dtype, bound, error)
        self.assign(result, expression, kink=kink)
        return result

    def grow(self, count: int) -> None:
        """Applies `count` random recipes."""
        recipes, weights = zip(*self.theme.recipes.items())
        while count:
            try:
                self.rng.choices(recipes, weights)[0](self)
            except Unsuitable:
                continue
            count -= 1

    def function(self, parameters: tuple[Pattern, ...], results: Pattern) -> Function:
        return Function(f"f{next(self.theme.numbers)}", parameters, tuple(self.body), results)

    # Adapters

    def tame(self, x: Value, limit: float = TAME) -> Value:
        """`x`, or something like it that is finite and at most `limit`. An exact value stays exact."""
        if x.bound <= limit:
            return x
        if math.isinf(x.bound):
            return self.emit(f"gnp.where(gnp.abs({x}) <= 1, {x}, 0.25)", x.shape, x.dtype, bound=1)
        if x.bound > 4 * limit or x.family == "complex":
            scale = power_of_two_below(limit / x.bound)
            return self.emit(f"{x} * {scale}", x.shape, x.dtype, bound=x.bound * scale, slope=scale)
        if x.error:
            return self.emit(f"gnp.tanh({x})", x.shape, x.dtype, bound=1, roundings=1)
        return self.emit(f"gnp.clip({x}, -1, 1)", x.shape, x.dtype, bound=1)

    def fit(self, x: Value, shape: Shape) -> Value:
        """Elements of `x`, repeated or left out to fill `shape`."""
        size = math.prod(shape)
        if x.shape == shape:
            return x
        if x.rank <= len(shape) and all(a in (1, b) for a, b in zip(x.shape[::-1], shape[::-1])):
            expression = f"gnp.broadcast_to({x}, {shape})"
        elif x.size == size:
            expression = f"{x}.reshape({shape})"
        elif x.rank >= len(shape) and x.size and all(a >= b for a, b in zip(x.shape[::-1], shape[::-1])):
            points = [str(self.rng.randrange(a)) for a in x.shape[: x.rank - len(shape)]]
            expression = f"{x}[{', '.join([*points, *(f':{b}' for b in shape)])}]"
        else:
            require(x.size)
            flat = f"{x}.ravel()" if x.size > size else f"gnp.tile({x}.ravel(), {size // x.size + 1})"
            expression = f"{flat}[:{size}].reshape({shape})"
        return self.emit(expression, shape, x.dtype)

    def convert(self, x: Value, dtype: str) -> Value:
        """`x` in another dtype, where it is made to take a useful range of values."""
        if x.dtype == dtype:
            return x
        require(is_inexact(dtype) or not x.error)
        match x.family, family(dtype):
            case "complex", "bool" | "int" | "float":
                part = "float32" if x.dtype == "complex64" else "float64"
                return self.convert(self.emit(f"{x}.{self.one_of('real', 'imag')}", x.shape, part), dtype)
            case "float", "bool":
                return self.emit(f"{x} > 0", x.shape, dtype)
            case "float", "int":
                return self.emit(f"({x} * 8).astype(gnp.{dtype})", x.shape, dtype)
            case "int", "bool":
                return self.emit(f"{x} % 3 == 0", x.shape, dtype)
            case "int", "float" | "complex":
                return self.emit(f"({x} % 5).astype(gnp.{dtype}) * 0.5 - 1", x.shape, dtype)
        # All implementations agree on how an exact value narrows, unless it may round twice on the way from float64.
        narrows = epsilon(dtype) > epsilon(x.dtype) > 0
        rounds = narrows and bool(x.error or (x.dtype == "float64" and epsilon(dtype) > epsilon("float32")))
        if rounds or family(dtype) == "complex" or (dtype == "float16" and math.isfinite(x.bound)):
            x = self.tame(x)
        return self.emit(f"{x}.astype(gnp.{dtype})", x.shape, dtype, roundings=rounds)

"""Operations that take functions: branches, loops, `vmap` and calls."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

from gradix.testing.program import Function, Value, is_inexact
from gradix.testing.recipes.movement import overwrite, spliced
from gradix.testing.scope import FLOAT, NOISY, Recipe, Scope, Unsuitable, power_of_two_below, require, rounding

MAX_DEPTH = 3
CARRY_BOUND = 2.0
MAX_GROWTH = 30.0  # By how much a whole loop may magnify an error before its carries are damped.
DERIVATIVE_SLOPE = 8.0

Values = tuple[Value, ...]


def _enter(scope: Scope, *, trips: int = 1, batch: int = 1, divergent: bool = False) -> Scope:
    """The scope of a body. The evaluator runs a `divergent` one for each example of every enclosing `vmap` in turn."""
    trips, batch = max(trips, 1), max(batch, 1)
    in_turn = (scope.repeats if divergent else scope.trips) * trips
    repeats = scope.repeats * trips * batch
    require(scope.depth < MAX_DEPTH and in_turn <= scope.theme.max_trips and repeats <= scope.theme.max_elements)
    return Scope(scope.theme, scope, repeats, in_turn)


def _parameters(inner: Scope, arguments: Sequence[Value], axes: Sequence[int | None] | None = None) -> Values:
    """Parameters that stand for `arguments`, each without its axis in `axes`."""
    shapes = [x.shape if a is None else spliced(x.shape, a) for x, a in zip(arguments, axes or [None] * len(arguments))]
    parameters = tuple(inner.declare(shape, x.dtype, x.bound, x.error) for x, shape in zip(arguments, shapes))
    inner.local += parameters
    return parameters


def _fill(inner: Scope) -> None:
    inner.grow(inner.rng.randint(1, 2 if inner.theme.short else 7 - inner.depth))


def _results(inner: Scope) -> Values:
    return tuple(inner.unused()[:3]) + tuple(inner.pick() for _ in range(inner.chance(0.3) or not inner.unused()))


def _result_like(inner: Scope, x: Value, *, exact: bool = False) -> Value:
    """A result of the type of `x`, made if possible from work that would otherwise be dropped."""
    exact = exact or not is_inexact(x.dtype)
    spare = [y for y in inner.unused() if y.size and y.error < NOISY and not (exact and y.error)]
    if not spare:
        return inner.operand(x.shape, x.dtype, exact=exact)
    spare.sort(key=lambda y: (y.family != x.family, y.shape != x.shape))
    parts = [inner.convert(inner.fit(y, x.shape), x.dtype) for y in spare[: inner.one_of(1, 2, 3)]]
    if len(parts) == 1:
        return parts[0]
    parts = [inner.tame(y) for y in parts]
    if exact and is_inexact(x.dtype):
        return inner.emit(f"gnp.maximum({parts[0]}, {parts[1]})", x.shape, x.dtype)
    expression = (" ^ " if x.family == "bool" else " + ").join(map(str, parts))
    return inner.emit(expression, x.shape, x.dtype, bound=sum(y.bound for y in parts), slope=len(parts), roundings=1)


def _stacked(scope: Scope, x: Value, length: int, axis: int = 0, growth: float = 1.0) -> Value:
    require(x.rank < 4)
    return scope.declare((*x.shape[:axis], length, *x.shape[axis:]), x.dtype, x.bound, x.error * growth)


def _length(scope: Scope) -> int:
    """The length of a mapped axis, often one that a recent value has."""
    x = scope.recent(lambda x: x.rank)
    return scope.one_of(*x.shape) if x and scope.chance(0.6) else scope.size()


def _sequence(scope: Scope, length: int, *, leading: bool) -> tuple[Value, int]:
    """A value to map over, and its axis of the given length."""
    x = scope.recent(lambda x: length in (x.shape[:1] if leading else x.shape))
    if x and scope.chance(0.6):
        return x, 0 if leading else scope.one_of(*(axis for axis, size in enumerate(x.shape) if size == length))
    shape = scope.shape(copies=length)[:2]
    axis = 0 if leading else scope.one_of(0, scope.rng.randint(0, len(shape)))
    return scope.operand((*shape[:axis], length, *shape[axis:]), scope.dtype()), axis


def _listed(values: Sequence[object]) -> str:
    return ", ".join(map(str, values))


def call(scope: Scope) -> None:
    inner = _enter(scope)
    arguments = [scope.pick() for _ in range(scope.one_of(1, 2))]
    parameters = _parameters(inner, arguments)
    _fill(inner)
    f = inner.function(parameters, results := _results(inner))
    targets = tuple(scope.declare(x.shape, x.dtype, x.bound, x.error) for x in results)
    policy = scope.one_of("nothing_saveable", "dots_saveable", "everything_saveable")
    wrapped = scope.one_of(f"gx.jit({f})", f"gx.checkpoint({f}, policy=gx.checkpoint_policies.{policy})")
    scope.assign(targets, f"{wrapped}({_listed(arguments)})", f)


def custom_rule(scope: Scope) -> None:
    """A function with a custom rule may not close over values that are differentiated, so all become arguments."""
    require(scope.theme.differentiable)
    inner = _enter(scope)
    _fill(inner)
    results = _results(inner)
    arguments = tuple(inner.function((), results).pruned().free_values())
    require(arguments)
    f = inner.function(arguments, results)
    targets = tuple(scope.declare(x.shape, x.dtype, x.bound, x.error) for x in results)
    scope.assign(targets, f"with_custom_{scope.one_of('jvp', 'vjp')}({f})({_listed(arguments)})", f)


def derivative(scope: Scope) -> None:
    """A derivative within the program. Only float64 leaves room to guess its error generously, and `tanh` bounds it."""
    require(scope.theme.differentiable and scope.theme.x64)
    inner = _enter(scope, trips=3)
    x = scope.pick(FLOAT)
    (parameter,) = _parameters(inner, [x])
    _fill(inner)
    y = _result_like(inner, x)
    f = inner.function((parameter,), y)
    require(all("with_custom_vjp" not in statement.expression for statement in f.statements()))
    seed = scope.tame(scope.operand(x.shape, x.dtype))
    error = DERIVATIVE_SLOPE * (1 + x.size) * (max(x.error, y.error, seed.error) + rounding(x.dtype))
    require(error < 1e-10)
    slope = scope.one_of(f"gx.vjp({f}, {x})[1]({seed})[0]", f"gx.jvp({f}, ({x},), ({seed},))[1]")
    scope.assign(scope.declare(x.shape, x.dtype, 1, error), f"gnp.tanh({slope})", f)


def branch(scope: Scope) -> None:
    count = scope.one_of(2, 2, 2, 3, 4)
    _enter(scope, divergent=True)
    selector = scope.operand((), "bool" if count == 2 else "int32")
    arguments = [scope.pick() for _ in range(scope.one_of(0, 1, 2))]
    functions: list[Function] = []
    outcomes: list[Values] = []
    for _ in range(count):
        inner = _enter(scope, divergent=True)
        parameters = _parameters(inner, arguments)
        if not outcomes or scope.chance(0.8):
            _fill(inner)
        outcomes.append(tuple(_result_like(inner, x) for x in outcomes[0]) if outcomes else _results(inner))
        functions.append(inner.function(parameters, outcomes[-1]))
    targets = []
    for options in zip(*outcomes):
        bound, error = max(x.bound for x in options), max(x.error for x in options)
        require(math.isfinite(bound) or not error)
        targets.append(scope.declare(options[0].shape, options[0].dtype, bound, error))
    scope.rng.shuffle(functions)
    head = f"cond({selector}, {_listed(functions)}" if count == 2 else f"switch({selector} % 6 - 1, {functions}"
    scope.assign(tuple(targets), f"lax.{_listed([head, *arguments])})", *functions)


def vmap(scope: Scope) -> None:
    length = _length(scope)
    inner = _enter(scope, batch=length)
    mapped: list[tuple[Value, int | None]] = [
        _sequence(scope, length, leading=False) for _ in range(scope.one_of(1, 2))
    ]
    if scope.chance(0.6):  # Integers that differ between examples make their loops and branches diverge.
        mapped.insert(0, (scope.input((length,), "int32"), 0))
    if scope.chance(0.3):
        mapped.insert(0, (scope.pick(), None))
    arguments, in_axes = zip(*mapped)
    parameters = _parameters(inner, arguments, in_axes)
    if scope.chance(0.4):
        with contextlib.suppress(Unsuitable):
            scope.one_of(branch, fori_loop, while_loop)(inner)
    _fill(inner)
    f = inner.function(parameters, results := _results(inner))
    out_axes = tuple(scope.one_of(0, scope.rng.randint(0, x.rank)) for x in results)
    targets = tuple(_stacked(scope, x, length, axis) for x, axis in zip(results, out_axes))
    scope.assign(targets, f"gx.vmap({f}, {in_axes}, {out_axes})({_listed(arguments)})", f)


def sequential_map(scope: Scope) -> None:
    length = _length(scope)
    inner = _enter(scope, trips=length)
    xs = tuple(_sequence(scope, length, leading=True)[0] for _ in range(scope.one_of(1, 2)))
    parameters = _parameters(inner, xs, [0] * len(xs))
    _fill(inner)
    f = inner.function((parameters,), results := _results(inner))
    chunks = f", batch_size={scope.one_of(2, 4, 5)}" if length and scope.chance(0.3) else ""
    scope.assign(tuple(_stacked(scope, x, length) for x in results), f"lax.map({f}, {xs}{chunks})", f)


class _Loop:
    """The carries of a loop, whose bounds and errors must hold on every trip.

    An exact carry takes only exact values. If one trip magnifies the others' errors by a factor r, then n trips
    magnify them by at most r ** n; a carry for which that is too much moves only a little way on each trip.
    """

    def __init__(self, scope: Scope, trips: int, *, divergent: bool = False) -> None:
        self.scope, self.trips = scope, max(trips, 1)
        self.inner = inner = _enter(scope, trips=trips, divergent=divergent)
        self.initial = tuple(self._start() for _ in range(scope.one_of(1, 1, 2, 2, 3)))
        self.carries = tuple(inner.declare(x.shape, x.dtype, CARRY_BOUND, self._allowance(x)) for x in self.initial)
        self.growth = 1.0

    def _start(self) -> Value:
        x = self.scope.pick()
        if x.size > self.inner.room:
            x = self.scope.operand(self.inner.shape(), x.dtype)
        return self.scope.tame(x, CARRY_BOUND)

    def _allowance(self, x: Value) -> float:
        if not x.error and self.scope.chance(0.25):
            return 0.0
        nearby = [y.error / y.bound for y in self.scope.local if y.dtype == x.dtype]
        return max(x.error, min(NOISY / 2, 4 * max([4 * rounding(x.dtype), *nearby])))

    def _next(self, carry: Value) -> Value:
        inner = self.inner
        twins = [
            x
            for x in self.carries
            if (x.shape, x.dtype, bool(x.error)) == (carry.shape, carry.dtype, bool(carry.error))
        ]
        if inner.chance(0.3 if len(twins) > 1 else 0.05):
            new = inner.one_of(*twins)  # Carries that trade places must not overwrite each other.
        elif carry.size > 1 and inner.chance(0.35):
            new = overwrite(inner, carry)
        else:
            new = _result_like(inner, carry, exact=not carry.error)
            if carry.family in ("int", "bool") and inner.chance(0.6):
                mixed = f"{carry} * 3 + {new}" if carry.family == "int" else f"{carry} ^ {new}"
                new = inner.emit(mixed, carry.shape, carry.dtype)
        new = inner.tame(new, CARRY_BOUND)
        if not carry.error:
            return new
        if new.error > carry.error * MAX_GROWTH ** (1 / self.trips) or inner.chance(0.3):
            new = self._damped(carry, new)
        require(new.error <= carry.error * MAX_GROWTH ** (1 / self.trips))
        self.growth = max(self.growth, (new.error / carry.error) ** self.trips)
        return new

    def _damped(self, carry: Value, new: Value) -> Value:
        weight = power_of_two_below(min(0.5, carry.error / (4 * new.error)) if new.error else 0.5)
        error = carry.error / 2 + weight * new.error + rounding(carry.dtype) * CARRY_BOUND
        result = self.inner.declare(carry.shape, carry.dtype, CARRY_BOUND, error)
        self.inner.assign(result, f"0.5 * {carry} + {weight} * {new}")
        return result

    def step(self) -> Values:
        """Fills the body, and gives the carries for the next trip."""
        self.inner.local += self.carries
        _fill(self.inner)
        return tuple(self._next(carry) for carry in self.carries)

    def counter(self, dtype: str = "int32") -> Value:
        self.inner.local.append(self.inner.declare((), dtype))
        return self.inner.local[-1]

    def finals(self) -> Values:
        return tuple(self.scope.declare(x.shape, x.dtype, x.bound, x.error * self.growth) for x in self.carries)


def _trips(scope: Scope) -> int:
    return scope.one_of(2, 3, 5, 7, scope.size())


def scan(scope: Scope) -> None:
    length = scope.one_of(_length(scope), _trips(scope))
    xs = tuple(_sequence(scope, length, leading=True)[0] for _ in range(scope.one_of(0, 1, 1, 2)))
    loop = _Loop(scope, length)
    slices = _parameters(loop.inner, xs, [0] * len(xs))
    carries = loop.step()
    ys = _results(loop.inner) if scope.chance(0.8) else ()
    f = loop.inner.function((loop.carries, slices), (carries, ys))
    options = ", reverse=True" * scope.chance(0.25) + f", unroll={scope.one_of(2, 3)}" * scope.chance(0.15)
    targets = loop.finals(), tuple(_stacked(scope, y, length, growth=loop.growth) for y in ys)
    scope.assign(targets, f"lax.scan({f}, {loop.initial}, {xs}, length={length}{options})", f)


def fori_loop(scope: Scope) -> None:
    trips, start, computed = _trips(scope), scope.one_of(0, 0, 2), scope.chance(0.5)
    stop = f"{scope.operand((), 'int32')} % {start + trips + 1}" if computed else start + trips
    loop = _Loop(scope, trips, divergent=computed)
    counter = loop.counter("int64" if scope.theme.x64 and not computed else "int32")
    carries = loop.step()
    f = loop.inner.function((counter, loop.carries), carries)
    scope.assign(loop.finals(), f"lax.fori_loop({start}, {stop}, {f}, {loop.initial})", f)


def while_loop(scope: Scope) -> None:
    """Counting is left to the statement itself, so that the loop ends however its functions are shrunk."""
    trips = _trips(scope)
    condition = f"s[0] < {scope.operand((), 'int32')} % {trips + 1}"
    loop = _Loop(scope, trips, divergent=True)
    counter = loop.counter()
    carries = loop.step()
    functions = [loop.inner.function((counter, loop.carries), carries)]
    if scope.chance(0.5):
        test = _enter(scope, trips=trips, divergent=True)
        parameters = _parameters(test, (counter, *loop.carries))
        test.grow(scope.one_of(0, 1, 2))
        go_on = _result_like(test, Value(0, (), "bool"))
        functions.append(test.function((parameters[0], parameters[1:]), go_on))
        condition = f"(s[0] < {trips}) & ((s[0] % 3 != 1) | {functions[1]}(*s))"
    checkpoints = f", checkpoints={scope.one_of(1, 2, 3)}" * scope.chance(0.25)
    step = f"lambda s: (s[0] + 1, {functions[0]}(*s))"
    expression = f"lax.while_loop(lambda s: {condition}, {step}, (gnp.int32(0), {loop.initial}){checkpoints})"
    scope.assign((scope.declare((), "int32"), loop.finals()), expression, *functions)


RECIPES: dict[Recipe, float] = {
    call: 1.5,
    custom_rule: 1.2,
    derivative: 2,
    branch: 4,
    vmap: 7,
    sequential_map: 1,
    scan: 5,
    fori_loop: 3,
    while_loop: 4,
}

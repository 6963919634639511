"""Operations that move elements: reshapes, slices, pads, gathers, scatters and updates in place."""

from __future__ import annotations

import math

from gradix.testing.program import Shape, Value
from gradix.testing.scope import REAL, Recipe, Scope, require


def spliced(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with `sizes` in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _along(axis: int, index: str) -> str:
    return f"[{':, ' * axis}{index}]"


def _slice(scope: Scope, size: int, length: int) -> str:
    """A slice that takes `length` elements from an axis of `size`."""
    steps = [step for step in (1, 1, 1, 1, -1, 2, -2, 3) if (length - 1) * abs(step) < size]
    if not length:
        return "0:0"
    step = scope.one_of(*steps)
    span = (length - 1) * abs(step) + 1
    low = scope.one_of(0, size - span, scope.rng.randint(0, size - span))
    if step > 0:
        return f"{low}:{low + span}" + (f":{step}" if step > 1 else "")
    return f"{low + span - 1}:{low - 1 if low else ''}:{step}"


def _window(scope: Scope, x: Value) -> Shape:
    """A shape that fits inside `x`."""
    return tuple(min(size, max(0, scope.one_of(size, size, size - 1, size - 2, 1, scope.size()))) for size in x.shape)


def _slices(scope: Scope, x: Value, window: Shape) -> str:
    return f"[{', '.join(_slice(scope, size, length) for size, length in zip(x.shape, window))}]"


def _indices(scope: Scope, shape: Shape, size: int, *, stray: bool = False) -> str:
    """Computed indices into an axis of `size`. If `stray`, some are negative and some are out of range."""
    source = scope.operand(shape, "int32")
    return f"({source} + {size}) % {size + 4} - 2" if stray else f"{source} % {size}"


def _starts(scope: Scope, x: Value) -> str:
    starts = [_indices(scope, (), size, stray=True) if scope.chance(0.7) else "gnp.int32(0)" for size in x.shape]
    return f"[{', '.join(starts)}]"


def transpose(scope: Scope) -> None:
    x = scope.pick(min_rank=2)
    order = tuple(scope.rng.sample(range(x.rank), x.rank))
    scope.emit(f"{x}.transpose({order})", tuple(x.shape[axis] for axis in order), x.dtype)


def reshape(scope: Scope) -> None:
    x = scope.pick(min_rank=1)
    axis = scope.rng.randrange(x.rank)
    size = x.shape[axis]
    factor = scope.one_of(*(n for n in range(1, 18) if size % n == 0))
    merged = (*x.shape[:axis], math.prod(x.shape[axis : axis + 2]), *x.shape[axis + 2 :])
    splits = spliced(x.shape, axis, factor, size // factor), spliced(x.shape, axis, size // factor, factor)
    shape = scope.one_of(merged, *splits, x.shape[::-1], (x.size,))
    scope.emit(f"{x}.reshape({shape})", shape, x.dtype)


def broadcast(scope: Scope) -> None:
    x = scope.pick()
    axis = scope.rng.randint(0, x.rank)
    shape = (*x.shape[:axis], scope.size(), *x.shape[axis:])
    scope.emit(f"gnp.broadcast_to(gnp.expand_dims({x}, {axis}), {shape})", shape, x.dtype)


def static_slice(scope: Scope) -> None:
    x = scope.pick(min_rank=1)
    if scope.chance(0.35):
        axis = scope.axis(x)
        index = scope.rng.randrange(-x.shape[axis], x.shape[axis])
        scope.emit(f"{x}{_along(axis, str(index))}", spliced(x.shape, axis), x.dtype)
    else:
        window = _window(scope, x)
        scope.emit(f"{x}{_slices(scope, x, window)}", window, x.dtype)


def stencil(scope: Scope) -> None:
    x = scope.tame(scope.pick(("int", "float"), min_rank=1))
    window = _window(scope, x)
    a, b, c = (f"{x}{_slices(scope, x, window)}" for _ in range(3))
    scope.emit(f"{a} + {b} - {c}", window, x.dtype, bound=3 * x.bound, slope=3, roundings=1)


def shuffle(scope: Scope) -> None:
    x = scope.pick(min_rank=1)
    axis = scope.rng.randrange(x.rank)
    shift = scope.one_of("1", "-1", "3", f"{scope.operand((), 'int32')} % 7")
    triangles = [f"gnp.tril({x})", f"gnp.triu({x}, 1)"] if x.rank > 1 else []
    scope.emit(scope.one_of(f"gnp.flip({x}, {axis})", f"gnp.roll({x}, {shift}, {axis})", *triangles), x.shape, x.dtype)


def pad(scope: Scope) -> None:
    x = scope.pick(min_rank=1)
    if scope.chance(0.5):
        widths = [(scope.one_of(0, 1, 2), scope.one_of(0, 1)) for _ in x.shape]
        mode = scope.one_of("constant", "constant", "edge", "wrap", "reflect") if x.size else "constant"
        shape = tuple(size + sum(width) for size, width in zip(x.shape, widths))
        scope.emit(f'gnp.pad({x}, {widths}, mode="{mode}")', shape, x.dtype)
    else:
        config = [(scope.one_of(-1, 0, 0, 2), scope.one_of(-1, 0, 1), scope.one_of(0, 0, 0, 1, 2)) for _ in x.shape]
        shape = tuple(low + high + size + gap * max(size - 1, 0) for size, (low, high, gap) in zip(x.shape, config))
        require(min(shape) >= 0)
        scope.emit(f"lax.pad({x}, {scope.operand((), x.dtype)}, {config})", shape, x.dtype)


def join(scope: Scope) -> None:
    x, count = scope.pick(), scope.one_of(1, 1, 2, 3)
    if x.rank and scope.chance(0.6):
        axis = scope.rng.randrange(x.rank)
        sizes = [scope.one_of(x.shape[axis], 1, min(scope.size(), 33)) for _ in range(count)]
        parts = [x, *(scope.operand(spliced(x.shape, axis, size), x.dtype) for size in sizes)]
        name, shape = "concatenate", spliced(x.shape, axis, x.shape[axis] + sum(sizes))
    else:
        axis = scope.rng.randint(0, x.rank)
        parts = [x, *(scope.operand(x.shape, x.dtype) for _ in range(count))]
        name, shape = "stack", (*x.shape[:axis], len(parts), *x.shape[axis:])
    scope.rng.shuffle(parts)
    scope.emit(f"gnp.{name}({parts}, {axis})", shape, x.dtype)


def dynamic_slice(scope: Scope) -> None:
    x = scope.pick(min_rank=1)
    window = _window(scope, x)
    scope.emit(f"lax.dynamic_slice({x}, {_starts(scope, x)}, {window})", window, x.dtype)


def gather(scope: Scope) -> None:
    x = scope.pick(min_rank=1)
    axis = scope.axis(x)
    size, places = x.shape[axis], scope.one_of((), (), (scope.size(),), (scope.size(),), (2, scope.size()))
    shape = spliced(x.shape, axis, *places)
    require(math.prod(shape) <= scope.room)
    match scope.one_of("plain", "plain", "mode", "along", "pairs"):
        case "mode":
            mode = scope.one_of('mode="clip"', f'mode="fill", fill_value={True if x.family == "bool" else 1}')
            expression = f"{x}.at{_along(axis, _indices(scope, places, size, stray=True))}.get({mode})"
        case "along":
            shape = spliced(x.shape, axis, scope.one_of(1, 2, size))
            expression = f"gnp.take_along_axis({x}, {_indices(scope, shape, size)}, {axis})"
        case "pairs":
            require(x.rank > 1 and x.size)
            shape = (*places, *x.shape[2:])
            expression = f"{x}[{_indices(scope, places, x.shape[0])}, {_indices(scope, places, x.shape[1])}]"
        case _:
            expression = f"{x}{_along(axis, _indices(scope, places, size))}"
    scope.emit(expression, shape, x.dtype)


def scatter(scope: Scope) -> None:
    """Combines updates at indices that repeat, and that may be out of range."""
    x = scope.tame(scope.pick(("int", "float"), min_rank=1))
    axis = scope.axis(x)
    places = scope.one_of((), (scope.size(),), (x.shape[axis],))
    require(math.prod(spliced(x.shape, axis, *places)) <= scope.room)
    updates = scope.tame(scope.operand(spliced(x.shape, axis, *places), x.dtype))
    target = f"{x}.at{_along(axis, _indices(scope, places, x.shape[axis], stray=True))}"
    method, mode = scope.one_of("add", "add", "add", "max", "min"), scope.one_of("drop", "drop", "clip")
    expression = f'{target}.{method}({updates}, mode="{mode}")'
    if method == "add":
        terms = math.prod(places) + 1
        require(x.dtype not in ("float16", "bfloat16") or terms < 10)
        bound = terms * max(x.bound, updates.bound)
        scope.emit(expression, x.shape, x.dtype, bound=bound, slope=terms, roundings=1 + terms / 8)
    else:
        scope.emit(expression, x.shape, x.dtype, kink=True)


def overwrite(scope: Scope, x: Value) -> Value:
    """`x` with a part replaced, often by another part of itself, which an update in place must read first."""
    require(x.rank)
    window = _window(scope, x)
    own = f"{x}{_slices(scope, x, window)}"
    match scope.one_of("static", "static", "dynamic", "row", "rows", "swap"):
        case "static":
            new = own if scope.chance(0.6) else scope.operand(window, x.dtype, exact=not x.error)
            expression = f"{x}.at{_slices(scope, x, window)}.set({new})"
        case "dynamic":
            new = own if scope.chance(0.5) else scope.operand(window, x.dtype, exact=not x.error)
            expression = f"lax.dynamic_update_slice({x}, {new}, {_starts(scope, x)})"
        case form:
            axis = scope.axis(x)
            size = x.shape[axis]
            first, second = (_along(axis, _indices(scope, (), size)) for _ in range(2))
            if form == "row":
                expression = f"{x}.at{first}.set({scope.operand(spliced(x.shape, axis), x.dtype, exact=not x.error)})"
            elif form == "swap":
                expression = f"{x}.at{first}.set({x}{second}).at{second}.set({x}{first})"
            else:
                distinct = f"({_indices(scope, (), size)} + gnp.arange({window[axis]}, dtype=gnp.int32)) % {size}"
                expression = f"{x}.at{_along(axis, distinct)}.set({x}{_along(axis, f':{window[axis]}')})"
    return scope.emit(expression, x.shape, x.dtype)


def update(scope: Scope) -> None:
    x = scope.pick(REAL, min_rank=1)
    new = overwrite(scope, x)
    if scope.chance(0.3):  # The old value outlives the update, so its memory cannot be reused.
        scope.emit(f"gnp.where({scope.operand(x.shape, 'bool')}, {new}, {x})", x.shape, x.dtype)


RECIPES: dict[Recipe, float] = {
    transpose: 3,
    reshape: 3,
    broadcast: 2,
    static_slice: 4,
    stencil: 2,
    shuffle: 2,
    pad: 2,
    join: 3,
    dynamic_slice: 1.5,
    gather: 3.5,
    scatter: 2.5,
    update: 3.5,
}

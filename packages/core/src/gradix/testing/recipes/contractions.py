"""Operations that mix elements: reductions, scans, sorts, products and linear algebra."""

from __future__ import annotations

import math

from gradix.testing.program import Shape, Value, epsilon
from gradix.testing.recipes.movement import spliced
from gradix.testing.scope import FLOAT, NUMBERS, REAL, Recipe, Scope, require

MAX_LAYER_WORK = 10_000_000


def _is_narrow(x: Value) -> bool:
    return epsilon(x.dtype) > epsilon("float32")


def _sum(scope: Scope, expression: str, shape: Shape, x: Value, terms: int, size: float, slope: float = 1) -> Value:
    """Emits sums of `terms` terms, each at most `size`, added in any order. Narrow types accumulate in float32."""
    require(not _is_narrow(x) or terms * size < 30_000)
    roundings = 2 if _is_narrow(x) else 1 + terms / 8
    return scope.emit(expression, shape, x.dtype, bound=terms * size, slope=terms * slope, roundings=roundings)


def _reduced(scope: Scope, x: Value) -> tuple[str, Shape, int]:
    """The arguments of a reduction, the shape of its result, and the number of terms in each element."""
    last = (x.rank - 1,)
    axes = scope.one_of(last, (0,), tuple(sorted(scope.rng.sample(range(x.rank), scope.rng.randint(1, x.rank)))))
    keep = scope.chance(0.4)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes)
    return f"{axes}{', keepdims=True' * keep}", shape, math.prod(x.shape[axis] for axis in axes)


def total(scope: Scope) -> None:
    x = scope.tame(scope.pick(NUMBERS, min_rank=1))
    arguments, shape, terms = _reduced(scope, x)
    if x.family == "int":
        scope.emit(f"gnp.{scope.one_of('sum', 'sum', 'prod')}({x}, {arguments}, dtype=gnp.{x.dtype})", shape, x.dtype)
    elif x.family == "float" and not x.error and not _is_narrow(x) and scope.chance(0.25):
        # Small whole numbers add exactly in any order, so one term lost among 50,000 shows even in float32.
        scope.emit(f"gnp.sum(gnp.ceil({x}), {arguments})", shape, x.dtype, bound=terms * math.ceil(x.bound))
    elif terms and scope.chance(0.4):
        _sum(scope, f"gnp.mean({x}, {arguments})", shape, x, terms, x.bound / terms, 1 / terms)
    elif 0 < terms <= 17 and scope.chance(0.15):
        x = scope.tame(x, 1)
        scope.emit(f"gnp.prod({x}, {arguments})", shape, x.dtype, slope=terms, roundings=terms)
    else:
        _sum(scope, f"gnp.sum({x}, {arguments})", shape, x, terms, x.bound)


def extreme(scope: Scope) -> None:
    x = scope.pick(REAL, min_rank=1)
    arguments, shape, terms = _reduced(scope, x)
    require(terms or x.family == "bool")
    name = scope.one_of("any", "all") if x.family == "bool" else scope.one_of("max", "min")
    scope.emit(f"gnp.{name}({x}, {arguments})", shape, x.dtype, kink=True)


def position(scope: Scope) -> None:
    x = scope.pick(REAL, exact=True, min_rank=1)
    axis, name = scope.axis(x), scope.one_of("argmax", "argmin", "argsort")
    shape = x.shape if name == "argsort" else spliced(x.shape, axis)
    scope.emit(f"gnp.{name}({x}, axis={axis}).astype(gnp.int32)", shape, "int32")


def sort(scope: Scope) -> None:
    x = scope.pick(REAL, min_rank=1)
    axis = scope.rng.randrange(x.rank)
    if x.family != "bool" and x.size and scope.chance(0.2):
        count = scope.rng.randint(1, x.shape[-1])
        scope.emit(f"lax.top_k({scope.tame(x)}, {count})[0]", (*x.shape[:-1], count), x.dtype, kink=True)
    elif scope.chance(0.3):
        keys = scope.operand(x.shape, scope.dtype(REAL), exact=True)
        scope.emit(f"lax.sort_key_val({keys}, {x}, {axis})[1]", x.shape, x.dtype)
    else:
        scope.emit(f"gnp.sort({x}, axis={axis})", x.shape, x.dtype, kink=True)


def cumulative(scope: Scope) -> None:
    x = scope.pick(("int", "float"), min_rank=1)
    axis = scope.rng.randrange(x.rank)
    terms, reverse = x.shape[axis], scope.chance(0.3)
    if scope.chance(0.25):
        x = scope.tame(x)
        scope.emit(f"lax.{scope.one_of('cummax', 'cummin')}({x}, {axis}, {reverse})", x.shape, x.dtype, kink=True)
        return
    require(not _is_narrow(x) or terms <= 4)
    x = scope.tame(x)
    expression = f"lax.cumsum({x}, {axis}, {reverse})"
    if 0 < terms <= 17 and scope.chance(0.25):
        expression = f"lax.associative_scan(gnp.add, {x}, {reverse}, {axis})"
    _sum(scope, expression, x.shape, x, terms, x.bound)


def normalise(scope: Scope) -> None:
    """Rows that are reduced and then used again, which the compiler fuses."""
    x = scope.tame(scope.pick(FLOAT, min_rank=1))
    axis = scope.axis(x)
    terms, b = x.shape[axis], x.bound
    require(not _is_narrow(x) or terms < 1000)
    expression, bound, slope = scope.one_of(
        (f"gx.nn.softmax({x}, {axis})", 1, 2),
        (f"gx.nn.log_softmax({x}, {axis})", 2 * b + math.log(terms), 2),
        (f"{x} - gnp.mean({x}, {axis}, keepdims=True)", 2 * b, 2),
        (f"{x} * lax.rsqrt(1 + gnp.mean({x} * {x}, {axis}, keepdims=True))", b, 1 + b),
    )
    roundings = 3 if _is_narrow(x) else 3 + terms / 8
    scope.emit(expression, x.shape, x.dtype, bound=bound, slope=slope, roundings=roundings)


def _product(scope: Scope, template: str, x: Value, other: Shape, shape: Shape, terms: int) -> None:
    require(max(math.prod(other), math.prod(shape)) <= scope.room and math.prod(shape) * terms <= 100 * scope.room)
    y = scope.tame(scope.operand(other, x.dtype))
    _sum(scope, template.format(x=x, y=y), shape, x, terms, x.bound * y.bound, x.bound + y.bound)


def matmul(scope: Scope) -> None:
    x = scope.tame(scope.pick(NUMBERS if scope.chance(0.3) else FLOAT, min_rank=1))
    terms, columns = x.shape[-1], scope.one_of((), (scope.size(),), (scope.size(),), x.shape[-1:])
    template, other = scope.one_of(("{x} @ {y}", (terms, *columns)), ("{x} @ {y}.T", (*columns, terms)))
    _product(scope, template, x, other, (*x.shape[:-1], *columns), terms)


def layer(scope: Scope) -> None:
    """A product with a matrix large enough for the matrix routine, which every enclosing loop and `vmap` shares."""
    terms, columns = (scope.one_of(64, 65, 100, 129, 300) for _ in range(2))
    rows = scope.one_of((), (scope.size(),), (scope.one_of(5, 13, 70),))
    require(math.prod(rows) * terms * columns * scope.repeats <= MAX_LAYER_WORK)
    dtype = scope.dtype(FLOAT)
    x = scope.tame(scope.operand((*rows, terms), dtype), 1)
    weights = scope.declare((terms, columns), dtype)
    product = _sum(scope, f"{x} @ {weights}", (*rows, columns), x, terms, 1)
    if scope.chance(0.5):
        bias = scope.tame(scope.operand((columns,), dtype))
        scope.emit(f"gnp.tanh({product} + {bias})", product.shape, dtype, bound=1, slope=2, roundings=terms)


def pooling(scope: Scope) -> None:
    x = scope.tame(scope.pick(FLOAT, min_rank=1))
    require(x.size and x.rank < 4)
    window, strides = (tuple(scope.one_of(1, 1, 2, 3) for _ in x.shape) for _ in range(2))
    shape = tuple(-(-size // stride) for size, stride in zip(x.shape, strides))
    if _is_narrow(x) or scope.chance(0.5):
        expression = f'lax.reduce_window({x}, -gnp.inf, lax.max, {window}, {strides}, "SAME")'
        scope.emit(expression, shape, x.dtype, kink=True)
    else:
        expression = f'lax.reduce_window({x}, 0.0, lax.add, {window}, {strides}, "SAME")'
        _sum(scope, expression, shape, x, math.prod(window), x.bound)


def einsum(scope: Scope) -> None:
    x = scope.tame(scope.pick(FLOAT, min_rank=1))
    sizes = dict(zip("abcd", x.shape)) | {"n": scope.size()}
    left = "abcd"[: x.rank]
    shared = [letter for letter in left if scope.chance(0.6)]
    summed = [letter for letter in shared if scope.chance(0.6)]
    right = shared + ["n"] * scope.chance(0.7)
    result = [letter for letter in dict.fromkeys([*left, *right]) if letter not in summed]
    scope.rng.shuffle(right)
    scope.rng.shuffle(result)
    template = f'gnp.einsum("{left},{"".join(right)}->{"".join(result)}", {{x}}, {{y}})'
    other, shape, terms = (tuple(sizes[letter] for letter in letters) for letters in (right, result, summed))
    _product(scope, template, x, other, shape, math.prod(terms))


def convolution(scope: Scope) -> None:
    batch, height, width, channels = scope.one_of(1, 2), *(min(scope.size(), most) + 1 for most in (17, 65, 17))
    require(batch * height * width * channels <= scope.room)
    x = scope.tame(scope.operand((batch, height, width, channels), scope.dtype(FLOAT)))
    kernel = (scope.one_of(1, 2, 3), scope.one_of(1, 3), channels, min(scope.size(), 33) + 1)
    strides, dilation = (scope.one_of(1, 1, 2), scope.one_of(1, 1, 3)), (scope.one_of(1, 1, 2), 1)
    layout = ("NHWC", "HWIO", "NHWC")
    template = f'lax.conv_general_dilated({{x}}, {{y}}, {strides}, "SAME", None, {dilation}, {layout})'
    shape = (batch, -(-height // strides[0]), -(-width // strides[1]), kernel[-1])
    _product(scope, template, x, kernel, shape, math.prod(kernel[:-1]))


def attention(scope: Scope) -> None:
    shape = (scope.one_of(1, 2), min(scope.size(), 65) + 1, scope.one_of(1, 2), min(scope.size(), 15) + 1)
    require(math.prod(shape) * shape[1] <= 4 * scope.room)
    dtype = scope.dtype(FLOAT)
    q, k, v = (scope.tame(scope.operand(shape, dtype), 1) for _ in range(3))
    expression = f"gx.nn.dot_product_attention({q}, {k}, {v}, is_causal={scope.chance(0.5)})"
    scope.emit(expression, shape, dtype, slope=1 + 4 * math.sqrt(shape[-1]), roundings=8 + shape[1] / 8)


def linear_algebra(scope: Scope) -> None:
    """The matrix is diagonally dominant, so that its condition number is at most 3; rolling its rows forces pivots."""
    n, batch = min(scope.one_of(2, 3, 4, scope.size()), 65), scope.one_of((), (), (), (scope.size(),))
    require(n and math.prod(batch) * n * n <= scope.room)
    dtype = "float64" if scope.theme.x64 else "float32"
    a = scope.tame(scope.operand((*batch, n, n), dtype), 1)
    b = scope.tame(scope.operand((*batch, n, scope.one_of(1, 2, n)), dtype))
    identity = f"gnp.eye({n}, dtype=gnp.{dtype})"
    dominant = f"2 * {identity} + {a} / {n}"
    rolled = f"gnp.roll({dominant}, {scope.rng.randrange(n)}, -2)"
    symmetric = f"2 * {identity} + ({a} + gnp.swapaxes({a}, -1, -2)) / {2 * n}"
    lower, transposed = scope.chance(0.5), scope.one_of(0, 1)
    expression, shape, bound = scope.one_of(
        (f"gnp.linalg.solve({rolled}, {b})", b.shape, b.bound),
        (f"gnp.linalg.solve({rolled}, {b})", b.shape, b.bound),
        (f"gnp.linalg.inv({rolled})", a.shape, 1),
        (f"gnp.linalg.slogdet({rolled})[1]", batch, 1.1 * n),
        (f"gnp.linalg.cholesky({symmetric})", a.shape, 2),
        (f"gx.scipy.linalg.solve_triangular({dominant}, {b}, {transposed}, {lower})", b.shape, b.bound),
    )
    scope.emit(expression, shape, dtype, bound=bound, slope=1 + bound, roundings=4 + n)


RECIPES: dict[Recipe, float] = {
    total: 7,
    extreme: 2.5,
    position: 1,
    sort: 1,
    cumulative: 2,
    normalise: 3,
    matmul: 4,
    layer: 2,
    pooling: 0.5,
    einsum: 2,
    convolution: 0.4,
    attention: 0.3,
    linear_algebra: 1.5,
}

"""Elementwise operations, constants and random numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from gradix.testing.program import Value, draw_source, epsilon
from gradix.testing.scope import FLOAT, REAL, Recipe, Scope, require


class Formula(NamedTuple):
    """A formula in x, y and z, with limits on its size and slope for operands of size at most b."""

    template: str
    bound: Callable[[float], float]
    slope: Callable[[float], float] = lambda b: 1
    roundings: float = 1
    kink: bool = False


RING = [
    Formula("{x} + {y}", lambda b: 2 * b, lambda b: 2),
    Formula("{x} - {y}", lambda b: 2 * b, lambda b: 2),
    Formula("{x} * {y}", lambda b: b * b, lambda b: 2 * b),
    Formula("{x} * {y} - {z}", lambda b: b * b + b, lambda b: 2 * b + 1),
    Formula("0.3 - 0.7 * {x}", lambda b: b),
    Formula("{x} / 3", lambda b: b),
    Formula("{x} ** 2", lambda b: b * b, lambda b: 2 * b),
    Formula("{x} ** 3", lambda b: b**3, lambda b: 3 * b * b),
    Formula("{x} * 1 + 0 * {y}", lambda b: b),
]
REAL_FORMULAS = [
    *RING,
    *(Formula(name + "({x})", lambda b: 1) for name in ("gnp.sin", "gnp.cos", "gnp.tanh", "gx.nn.sigmoid")),
    *(Formula(name + "({x})", math.exp, math.exp) for name in ("gnp.exp", "gnp.expm1", "gnp.sinh", "gnp.cosh")),
    *(Formula(name + "({x})", lambda b: b + 1) for name in ("gnp.arctan", "gnp.arcsinh", "gx.nn.softplus")),
    *(Formula(name + "({x})", lambda b: b, lambda b: 1.2, 3) for name in ("gx.nn.gelu", "gx.nn.silu", "lax.erf")),
    *(Formula(name + "(1 + {x} * {x})", lambda b: b + 1, roundings=2) for name in ("gnp.log", "gnp.sqrt", "lax.rsqrt")),
    Formula("gnp.log1p({x} * {x})", lambda b: b, roundings=2),
    Formula("{x} / (1 + {y} * {y})", lambda b: b, lambda b: 1 + b, 2),
    Formula("gnp.arctan2({x}, 1 + {y} * {y})", lambda b: 2, lambda b: 2, 2),
    Formula("gnp.logaddexp({x}, {y})", lambda b: b + 1, roundings=2),
    Formula("(2 + gnp.sin({x})) ** gnp.cos({y})", lambda b: 3, lambda b: 5, 4),
    Formula("gx.nn.relu({x})", lambda b: b, roundings=0, kink=True),
    # The side that is not selected is NaN, and must reach neither the result nor its derivative.
    Formula("gnp.where({x} > -1, gnp.sqrt({x} + 1.25) - 0.5, {x} + 1)", lambda b: b + 1, roundings=2, kink=True),
]
COMPLEX_FORMULAS = [
    *RING,
    Formula("gnp.conj({x})", lambda b: b, roundings=0),
    Formula("{x} * (0.6 + 0.8j)", lambda b: b),
    Formula("gnp.exp({x})", math.exp, math.exp, 2),
    Formula("{x} / ({y} + 6)", lambda b: b, lambda b: 2, 2),
]
SELECTIONS = ["-{x}", "gnp.abs({x})", "gnp.maximum({x}, {y})", "gnp.minimum({x}, {y})", "gnp.clip({x}, -0.5, 0.75)"]
STEPS = ["gnp.floor({x})", "gnp.ceil({x})", "gnp.round({x})", "gnp.trunc({x})", "gnp.sign({x})"]
LOGIC = ["~{x}", "{x} & {y}", "{x} | {y}", "{x} ^ {y}"]
INTEGER = [
    *LOGIC,
    *(f"{{x}} {operator} {{y}}" for operator in ("+", "-", "*", "//", "%", "<<", ">>")),
    *(f"{{x}} {operator}" for operator in ("+ 1", "* 3", "// 4", "// 7", "% 8", "% 5", "<< 3", ">> 2", "** 2")),
    *(f"{name}({{x}})" for name in ("gnp.negative", "gnp.abs", "gnp.sign", "lax.clz", "lax.population_count")),
    *(f"{name}({{x}}, {{y}})" for name in ("gnp.maximum", "gnp.minimum")),
    *(f"lax.{name}({{x}}, gnp.broadcast_to({{y}}, {{x}}.shape))" for name in ("div", "rem", "shift_right_logical")),
]


def _operands(scope: Scope, template: str, x: Value, *, exact: bool = False) -> dict[str, Value]:
    return {"x": x} | {name: scope.partner(x, exact=exact) for name in "yz" if "{" + name + "}" in template}


def _apply(scope: Scope, template: str, x: Value, *, kink: bool = False) -> Value:
    return scope.emit(template.format(**_operands(scope, template, x)), x.shape, x.dtype, kink=kink)


def arithmetic(scope: Scope) -> None:
    x = scope.pick(("float", "complex"))
    formula = scope.one_of(*(REAL_FORMULAS if x.family == "float" else COMPLEX_FORMULAS))
    operands = {name: scope.tame(value) for name, value in _operands(scope, formula.template, x).items()}
    b = max(value.bound for value in operands.values())
    scope.emit(
        formula.template.format(**operands),
        x.shape,
        x.dtype,
        bound=formula.bound(b),
        slope=formula.slope(b),
        roundings=formula.roundings,
        kink=formula.kink,
    )


def exact_arithmetic(scope: Scope) -> None:
    """IEEE 754 fixes these results to the bit, so they may feed decisions, and take NaNs and infinities."""
    x = scope.pick(FLOAT, exact=True)
    require(epsilon(x.dtype) <= epsilon("float32"))
    y = scope.partner(x, exact=True)
    options = [(f"{x} + {y}", x.bound + y.bound), (f"{x} - {y}", x.bound + y.bound), (f"0.5 - {x}", x.bound + 0.5)]
    if math.isinf(x.bound):  # Rewrites that hold only for finite numbers go wrong on these.
        options += [(text, math.inf) for text in (f"{x} * 0", f"{x} - {x}", f"{x} / {x}", f"1 / ({x} + 0)")]
    expression, bound = scope.one_of(*options)
    scope.emit(expression, x.shape, x.dtype, bound=bound)


def sign_of_zero(scope: Scope) -> None:
    """Division shows the sign of a zero. Sums and maxima leave that open, so the operand is a new input."""
    require(not scope.theme.differentiable)
    x = scope.declare(scope.pick().shape, scope.dtype(FLOAT), math.inf)
    zero = scope.one_of(f"{x} + 0", f"{x} - 0", f"0 - {x}", f"-{x}", f"{x} * 0", f"{x} - {x}", f"-({x} - 0.5)")
    scope.emit(f"1 / ({zero}) > 0", x.shape, "bool")


def selection(scope: Scope) -> None:
    _apply(scope, scope.one_of(*SELECTIONS), scope.pick(FLOAT), kink=True)


def step(scope: Scope) -> None:
    x = scope.pick(FLOAT, exact=True)
    scope.emit(scope.one_of(*STEPS).format(x=x), x.shape, x.dtype, bound=x.bound + 1)


def integer(scope: Scope) -> None:
    x = scope.pick(("int", "bool"))
    _apply(scope, scope.one_of(*(INTEGER if x.family == "int" else LOGIC)), x)


def comparison(scope: Scope) -> None:
    x = scope.pick(REAL, exact=True)
    if x.family == "float" and math.isinf(x.bound) and scope.chance(0.4):
        expression = f"gnp.{scope.one_of('isnan', 'isinf', 'isfinite')}({x})"
    else:
        expression = f"{x} {scope.one_of('<', '<=', '>', '>=', '==', '!=')} {scope.partner(x, exact=True)}"
    scope.emit(expression, x.shape, "bool")


def where(scope: Scope) -> None:
    x = scope.pick()
    mask = scope.operand(scope.one_of(x.shape, x.shape, x.shape[1:], ()), "bool")
    scope.emit(f"gnp.where({mask}, {x}, {scope.partner(x)})", x.shape, x.dtype)


def conversion(scope: Scope) -> None:
    x = scope.pick()
    if x.dtype == "float32" and not x.error and not scope.theme.differentiable and scope.chance(0.3):
        x, narrow = scope.tame(x), scope.one_of("float8_e4m3fn", "float8_e5m2", "bfloat16", "float16")
        scope.emit(f"{x}.astype(gnp.{narrow}).astype(gnp.float32)", x.shape, x.dtype, bound=1.25 * x.bound)
    else:
        scope.convert(x, scope.dtype())


def complex_number(scope: Scope) -> None:
    dtype = scope.dtype(("complex",))
    x = scope.tame(scope.convert(scope.pick(FLOAT), "float32" if dtype == "complex64" else "float64"))
    y = scope.tame(scope.operand(x.shape, x.dtype))
    scope.emit(f"lax.complex({x}, {y})", x.shape, dtype, bound=x.bound + y.bound, slope=2)


def constant(scope: Scope) -> None:
    shape, dtype = scope.one_of(scope.pick().shape, scope.shape()), scope.dtype()
    if shape and scope.chance(0.4):
        scope.emit(f"lax.broadcasted_iota(gnp.int32, {shape}, {scope.rng.randrange(len(shape))})", shape, "int32")
    else:
        table = draw_source((0, scope.rng.randrange(1000)), Value(0, shape, dtype))
        filled = f"gnp.{scope.one_of('zeros', 'ones')}({shape}, gnp.{dtype})"
        scope.emit(scope.one_of(f"gnp.asarray({table})", filled), shape, dtype)


def random_numbers(scope: Scope) -> None:
    key = f"gx.random.fold_in(gx.random.key({scope.rng.randrange(100)}), {scope.operand((), 'uint32')})"
    if scope.chance(0.3):
        key = f"gx.random.split({key}, 3)[{scope.rng.randrange(3)}]"
    shape, real = scope.shape(), "float64" if scope.theme.x64 else "float32"
    sampler, arguments, dtype, bound, roundings = scope.one_of(
        ("bits", f"{shape}, gnp.uint32", "uint32", 1, 0),
        ("randint", f"{shape}, -3, 10, gnp.int32", "int32", 1, 0),
        ("bernoulli", f"0.5, {shape}", "bool", 1, 0),
        ("uniform", f"{shape}, gnp.{real}", real, 1, 0),
        ("normal", f"{shape}, gnp.{real}", real, 9, 4),
    )
    scope.emit(f"gx.random.{sampler}({key}, {arguments})", shape, dtype, bound=bound, roundings=roundings)


RECIPES: dict[Recipe, float] = {
    arithmetic: 22,
    exact_arithmetic: 4,
    sign_of_zero: 1,
    selection: 3,
    step: 0.7,
    integer: 6,
    comparison: 3,
    where: 4,
    conversion: 3,
    complex_number: 2,
    constant: 2,
    random_numbers: 1.2,
}

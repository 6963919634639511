"""Checks of derivatives against finite differences. Each raises AssertionError if they disagree."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from gradix._base.dtypes import FLOAT0, INEXACT
from gradix._base.pytree import tree_leaves, tree_map
from gradix._tracing.array import as_array, is_float0
from gradix._transforms.differentiate import jvp, vjp

__all__ = ["check_grads", "check_jvp", "check_vjp"]

_STEP = 1e-4
_TOLERANCES = {64: 1e-5, 32: 2e-3, 16: 1e-2, 8: 1e-1}  # By the number of bits in the narrowest float.


def _is_differentiable(leaf: Any) -> bool:
    return not is_float0(leaf) and as_array(leaf).dtype in INEXACT


def _differentiable(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if _is_differentiable(leaf)]


def _random_like(tree: Any, generator: np.random.Generator) -> Any:
    def draw(leaf: Any) -> np.ndarray:
        if not _is_differentiable(leaf):
            return np.zeros(np.shape(leaf), FLOAT0)
        aval = as_array(leaf).aval
        real, imaginary = generator.standard_normal((2, *aval.shape))
        return np.asarray(real + 1j * imaginary if aval.dtype.kind == "c" else real, aval.dtype)

    return tree_map(draw, tree)


def _values(tree: Any) -> list[np.ndarray]:
    """The differentiable leaves, in double precision."""
    leaves = map(np.asarray, _differentiable(tree))
    return [leaf.astype(np.complex128 if leaf.dtype.kind == "c" else np.float64) for leaf in leaves]


def _central_difference(f: Callable[..., Any], args: Sequence[Any], direction: Any, step: float) -> list[np.ndarray]:
    def at(distance: float) -> list[np.ndarray]:
        def moved(x: Any, dx: np.ndarray) -> Any:
            return x if is_float0(dx) else as_array(np.asarray(np.asarray(x) + distance * dx, dx.dtype))

        return _values(f(*tree_map(moved, args, direction)))

    return [(after - before) / (2 * step) for after, before in zip(at(step), at(-step), strict=True)]


def _pairing(xs: Sequence[np.ndarray], ys: Sequence[np.ndarray]) -> np.ndarray:
    """Cotangents act on tangents without conjugation."""
    return np.asarray(sum(np.sum(x * y).real for x, y in zip(xs, ys, strict=True)))


def _comparison(tree: Any, atol: float | None, rtol: float | None, context: str) -> Callable[..., None]:
    """Tolerances are for each element, and add up over an array."""
    widths = [ml_dtypes.finfo(as_array(leaf).dtype).bits for leaf in _differentiable(tree)]
    default = _TOLERANCES[min(widths, default=64)]
    absolute, relative = default if atol is None else atol, default if rtol is None else rtol

    def compare(what: str, actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
        for x, y in zip(actual, expected, strict=True):
            message = f"{context} {what}".strip()
            np.testing.assert_allclose(x, y, relative * max(x.size, 1), absolute * max(x.size, 1), err_msg=message)

    return compare


def check_jvp(
    f: Callable[..., Any],
    f_jvp: Callable[..., Any],
    args: Sequence[Any],
    atol: float | None = None,
    rtol: float | None = None,
    eps: float = _STEP,
    err_msg: str = "",
) -> None:
    """Checks `f_jvp(args, tangents) -> (result, tangent)` along a random direction, with steps of `eps`."""
    direction = _random_like(args, np.random.default_rng(0))
    result, tangent = f_jvp(args, direction)
    compare = _comparison((args, result), atol, rtol, err_msg)
    compare("primal", _values(result), _values(f(*args)))
    compare("tangent", _values(tangent), _central_difference(f, args, direction, eps))


def check_vjp(
    f: Callable[..., Any],
    f_vjp: Callable[..., Any],
    args: Sequence[Any],
    atol: float | None = None,
    rtol: float | None = None,
    eps: float = _STEP,
    err_msg: str = "",
) -> None:
    """Checks `f_vjp(*args) -> (result, pullback)` on a random direction and cotangent, with steps of `eps`."""
    generator = np.random.default_rng(0)
    result, pullback = f_vjp(*args)
    direction, cotangent = _random_like(args, generator), _random_like(result, generator)
    compare = _comparison((args, result), atol, rtol, err_msg)
    compare("primal", _values(result), _values(f(*args)))
    forward = _pairing(_values(cotangent), _central_difference(f, args, direction, eps))
    compare("cotangent projection", [_pairing(_values(pullback(cotangent)), _values(direction))], [forward])


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Checks the derivatives of `f` at `args` up to `order`, in every nesting of the `modes` "fwd" and "rev"."""
    modes = (modes,) if isinstance(modes, str) else modes
    if not modes or not set(modes) <= {"fwd", "rev"} or order < 1:
        raise ValueError(f'check_grads needs an order of 1 or more and modes "fwd" or "rev", got {order} and {modes}.')
    step = _STEP if eps is None else eps

    def check(f: Callable[..., Any], args: tuple[Any, ...], order: int, name: str) -> None:
        if "fwd" in modes:
            check_jvp(f, functools.partial(jvp, f), args, atol, rtol, step, f"JVP of {name}")
            if order > 1:
                direction = _random_like(args, np.random.default_rng(order))
                check(lambda *xs: _differentiable(jvp(f, xs, direction)[1]), args, order - 1, f"JVP of {name}")
        if "rev" in modes:
            check_vjp(f, functools.partial(vjp, f), args, atol, rtol, step, f"VJP of {name}")
            if order > 1:
                cotangent = _random_like(f(*args), np.random.default_rng(order))
                check(lambda *xs: _differentiable(vjp(f, *xs)[1](cotangent)), args, order - 1, f"VJP of {name}")

    check(f, tuple(args), order, "the function")

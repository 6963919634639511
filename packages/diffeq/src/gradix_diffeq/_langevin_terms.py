"""The terms of the underdamped Langevin equation, whose state is a position and a velocity, `(x, v)`:

dx = v dt
dv = -γ v dt - u ∇f(x) dt + √(2 γ u) dW
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gradix as gx
import gradix.numpy as gnp
from gradix_diffeq import _trees as trees
from gradix_diffeq._brownian.base import AbstractBrownianPath
from gradix_diffeq._terms import AbstractTerm
from gradix_diffeq._trees import PyTree, Scalar
from gradix_diffeq.linear import DiagonalLinearOperator


class UnderdampedLangevinDriftTerm(AbstractTerm):
    """The drift, with the friction `gamma`, the inverse mass `u` and the potential's gradient `grad_f(x, args)`.

    `gamma` and `u` are numbers, or pytrees that broadcast to the position.
    """

    gamma: PyTree
    u: PyTree
    grad_f: Callable[[PyTree, PyTree], PyTree]

    def gradient(self, x: PyTree, args: PyTree) -> PyTree:
        """`grad_f(x, args)`, which must have the shapes of `x`."""
        gradient = self.grad_f(x, args)
        _require_shapes("the result of grad_f", gradient, x)
        return gradient

    def vf(self, t: Scalar, y: PyTree, args: PyTree) -> PyTree:
        x, v = position_and_velocity(y)
        gamma, u = coefficients(self, x)
        return v, gx.tree.map(lambda gamma, u, v, df: -gamma * v - u * df, gamma, u, v, self.gradient(x, args))

    def contr(self, t0: Scalar, t1: Scalar, **kwargs: Any) -> Scalar:
        return t1 - t0

    def prod(self, vf: PyTree, control: Scalar) -> PyTree:
        return trees.scale(control, vf)


class UnderdampedLangevinDiffusionTerm(AbstractTerm):
    """The diffusion, with the drift's `gamma` and `u`, and a Brownian path `bm` that has the position's shapes."""

    gamma: PyTree
    u: PyTree
    control: AbstractBrownianPath

    def __init__(self, gamma: PyTree, u: PyTree, bm: AbstractBrownianPath) -> None:
        self.gamma, self.u, self.control = gamma, u, bm

    def vf(self, t: Scalar, y: PyTree, args: PyTree) -> PyTree:
        x, _ = position_and_velocity(y)
        return gx.tree.map(lambda gamma, u: gnp.sqrt(2 * gamma * u), *coefficients(self, x))

    def contr(self, t0: Scalar, t1: Scalar, **kwargs: Any) -> PyTree:
        return self.control.evaluate(t0, t1, **kwargs)

    def prod(self, vf: PyTree, control: PyTree) -> PyTree:
        return trees.zeros_like(vf), DiagonalLinearOperator(vf).mv(control)


def position_and_velocity(y: PyTree) -> tuple[PyTree, PyTree]:
    if not (isinstance(y, tuple) and len(y) == 2):
        raise ValueError(f"The state of a Langevin equation must be a tuple (x, v), but got {gx.tree.structure(y)}.")
    _require_shapes("the velocity", y[1], y[0])
    return y


def coefficients(term: Any, x: PyTree) -> tuple[PyTree, PyTree]:
    """A term's `gamma` and `u`, each with the shapes and dtypes of `x`."""

    def like_x(name: str) -> PyTree:
        try:
            values = gx.tree.broadcast(getattr(term, name), x)
            return gx.tree.map(lambda leaf, value: gnp.full_like(leaf, value), x, values)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{type(term).__name__}: `{name}` must broadcast to the position. {error}") from None

    return like_x("gamma"), like_x("u")


def _require_shapes(name: str, value: PyTree, x: PyTree) -> None:
    if (given := gx.tree.map(gnp.shape, value)) != (needed := gx.tree.map(gnp.shape, x)):
        raise ValueError(f"In a Langevin equation {name} must have the position's shape, {needed}, but has {given}.")

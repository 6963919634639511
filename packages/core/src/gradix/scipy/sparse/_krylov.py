"""Krylov iterations on flat vectors, after Barrett et al., "Templates for the Solution of Linear Systems"."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import gradix.numpy as gnp
from gradix import lax
from gradix._tracing.array import Array
from gradix.numpy._systems import epsilon
from gradix.numpy.linalg import norm

Operator: TypeAlias = Callable[[Array], Array]
State: TypeAlias = tuple[Array, ...]


@dataclass(frozen=True)
class System:
    multiply: Operator
    precondition: Operator
    b: Array
    goal: Array  # For the norm of the residual.
    limit: Any  # Of the number of steps.

    def residual(self, x: Array) -> Array:
        return self.b - self.multiply(x)

    def iterate(self, step: Callable[..., State], *start: Array) -> Array:
        """A state begins with the solution so far and the norm of its residual. If that is NaN, so is the result."""

        def is_unfinished(counted: tuple[Array, State]) -> Array:
            return (counted[0] < self.limit) & (counted[1][1] > self.goal)

        _, (x, error, *_) = lax.while_loop(is_unfinished, lambda c: (c[0] + 1, step(*c[1])), (0, start))
        return gnp.where(gnp.isfinite(error), x, gnp.nan)


def _ratio(x: Array, y: Array) -> Array:
    return gnp.where(y == 0, 0, x / y)


def conjugate_gradients(system: System, start: Array) -> Array:
    def step(x: Array, _: Array, r: Array, direction: Array, energy: Array) -> State:
        image = system.multiply(direction)
        length = energy / gnp.vdot(direction, image).real
        r = r - length * image
        z = system.precondition(r)
        remaining = gnp.vdot(r, z).real
        return x + length * direction, norm(r), r, z + remaining / energy * direction, remaining

    r = system.residual(start)
    z = system.precondition(r)
    return system.iterate(step, start, norm(r), r, z, gnp.vdot(r, z).real)


def biconjugate_gradients(system: System, start: Array) -> Array:
    shadow = system.residual(start)

    def step(x: Array, _: Array, r: Array, direction: Array, rho: Array) -> State:
        p = system.precondition(direction)
        v = system.multiply(p)
        alpha = _ratio(rho, gnp.vdot(shadow, v))
        halfway = r - alpha * v
        s = system.precondition(halfway)
        t = system.multiply(s)
        omega = _ratio(gnp.vdot(t, halfway), gnp.vdot(t, t))
        r = halfway - omega * t
        following = gnp.vdot(shadow, r)
        error = gnp.where((alpha == 0) & (omega == 0), 0, norm(r))  # After a breakdown, no step moves any more.
        direction = r + _ratio(following, rho) * _ratio(alpha, omega) * (direction - omega * v)
        return x + alpha * p + omega * s, error, r, direction, following

    return system.iterate(step, start, norm(shadow), shadow, shadow, gnp.vdot(shadow, shadow))


def minimal_residuals(system: System, start: Array, restart: int, stops_early: bool) -> Array:
    """Preconditioned from the left, but held to the true residual."""

    def cycle(x: Array, error: Array, r: Array) -> State:
        reduction = gnp.maximum(system.goal / error if stops_early else 0, epsilon(x))
        x += _arnoldi(lambda v: system.precondition(system.multiply(v)), system.precondition(r), size, reduction)
        r = system.residual(x)
        return x, norm(r), r

    size, r = min(restart, start.size), system.residual(start)
    return system.iterate(cycle, start, norm(r), r) if size else start


def _arnoldi(multiply: Operator, r: Array, size: int, reduction: Array) -> Array:
    """The x in a Krylov space of at most `size` dimensions that minimises |r - A x|, or shrinks it by `reduction`.

    The Hessenberg matrix is kept as Q R, so the first column of Qᴴ is the right-hand side, and ends with the error.
    """

    def extend(state: State) -> State:
        k, basis, columns, adjoint_q = state
        w, h = multiply(basis[k]), gnp.zeros(size + 1, r.dtype)
        for _ in range(2):  # Gram-Schmidt keeps orthogonality to rounding when it is done twice.
            overlaps = basis.conj() @ w
            w, h = w - overlaps @ basis, h + overlaps
        below, h = norm(w), adjoint_q @ h
        pivot = gnp.hypot(abs(h[k]), below)
        cosine, sine = h[k] / pivot, below / pivot
        upper, lower = adjoint_q[k], adjoint_q[k + 1]
        adjoint_q = (
            adjoint_q.at[k].set(cosine.conj() * upper + sine * lower).at[k + 1].set(cosine * lower - sine * upper)
        )
        column = h[:size].at[k].set(pivot.astype(r.dtype))
        return k + 1, basis.at[k + 1].set(_ratio(w, below)), columns.at[k].set(column), adjoint_q

    length = norm(r)
    basis = gnp.zeros((size + 1, r.size), r.dtype).at[0].set(_ratio(r, length))
    start = gnp.int32(0), basis, gnp.eye(size, dtype=r.dtype), gnp.eye(size + 1, dtype=r.dtype)
    k, basis, columns, adjoint_q = lax.while_loop(
        lambda s: (s[0] < size) & (abs(s[3][s[0], 0]) > reduction), extend, start
    )
    rhs = gnp.where(gnp.arange(size) < k, length * adjoint_q[:size, 0], 0)
    return lax.linalg.triangular_solve(columns, rhs, lower=True) @ basis[:size]

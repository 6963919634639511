"""Solvers of the underdamped Langevin equation, which integrate its friction and noise exactly.

They follow Foster, Lyons and Oberhauser, "The shifted ODE method for underdamped Langevin MCMC" (2021).
"""

from __future__ import annotations

import functools
import itertools
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import gradix as gx
import gradix.numpy as gnp
from gradix import Array, lax
from gradix.extend import check
from gradix.flatten_util import ravel_pytree
from gradix.struct import EquinoxRuntimeError, field
from gradix_diffeq import _trees as trees
from gradix_diffeq._brownian.increments import AbstractSpaceTimeLevyArea, AbstractSpaceTimeTimeLevyArea, areas_of
from gradix_diffeq._langevin_terms import (
    UnderdampedLangevinDiffusionTerm,
    UnderdampedLangevinDriftTerm,
    coefficients,
    position_and_velocity,
)
from gradix_diffeq._solvers.base import AbstractAdaptiveSolver, AbstractStratonovichSolver, Step
from gradix_diffeq._solvers.simple import finished
from gradix_diffeq._solvers.stochastic import AbstractDriftDiffusionSolver, levy_increment
from gradix_diffeq._terms import MultiTerm, undirected
from gradix_diffeq._trees import PyTree, Scalar


class Response(NamedTuple):
    """What friction alone makes of a unit velocity, and of a unit impulse spread over the step, after some time."""

    v_from_v: Array
    x_from_v: Array
    v_from_push: Array
    x_from_push: Array


@dataclass(frozen=True)
class Flow:
    """One step's equation, over flat vectors."""

    h: Scalar
    gamma: Array
    taylor_threshold: float
    acceleration: Callable[[Array], Array]  # -u ∇f(x)
    noise: list[Array]  # W, H and perhaps K, times √(2 γ u).

    def phis(self, fraction: float) -> list[Array]:
        return _phis(-fraction * self.h * self.gamma, self.taylor_threshold)

    def after(self, fraction: float) -> Response:
        phi = self.phis(fraction)
        return Response(phi[0], fraction * self.h * phi[1], fraction * phi[1], fraction**2 * self.h * phi[2])

    def shifted_noise(self) -> tuple[Array, Array, Array]:
        """A jump, a steady push and a second jump, which together have the step's W, H and K."""
        w, h, k = self.noise
        return h + 6 * k, w - 12 * k, 6 * k - h


def _phis(z: Array, threshold: float) -> list[Array]:
    """φ_k(z) = Σ z^n / (n + k)! for k up to 3. Their closed forms cancel near 0, so there the series is summed."""
    threshold = min(threshold, 1.0)  # Beyond 1 it is the series that cancels.
    is_small = gnp.abs(z) <= threshold
    small, large = gnp.where(is_small, z, 0), gnp.where(is_small, 1, z)
    eps = float(gnp.finfo(z.dtype).eps)
    length = next(n for n in itertools.count(1) if 6 * threshold**n / math.factorial(n + 3) < eps)
    series = [functools.reduce(lambda tail, n: 1 / math.factorial(n) + small * tail, range(length + 2, 2, -1), 0.0)]
    closed = [gnp.expm1(large) / large]
    for k in 1, 2:
        series.insert(0, 1 / math.factorial(3 - k) + small * series[0])
        closed.append((closed[-1] - 1 / math.factorial(k)) / large)
    return [gnp.exp(z), *(gnp.where(is_small, a, b) for a, b in zip(series, closed))]


# The new position and velocity, the acceleration there if the method keeps it, and the velocity's error if it has one.
Advance = tuple[Array, Array, Array | None, Array | None]


class AbstractFosterLangevinSRK(AbstractDriftDiffusionSolver[Any], AbstractStratonovichSolver[Any]):
    """A solver for `MultiTerm(UnderdampedLangevinDriftTerm, UnderdampedLangevinDiffusionTerm)`.

    Where `gamma` times a step is below both 1 and `taylor_threshold`, its coefficients come from their series.
    """

    taylor_threshold: float = field(default=0.1, static=True)

    term_structure: ClassVar[Any] = MultiTerm[tuple[UnderdampedLangevinDriftTerm, UnderdampedLangevinDiffusionTerm]]
    term_compatible_contr_kwargs: ClassVar[Any] = ({}, {"use_levy": True})
    minimal_levy_area: ClassVar[Any]
    _order: ClassVar[int]
    _keeps_acceleration: ClassVar[bool]

    @abstractmethod
    def _advance(self, flow: Flow, x: Array, v: Array, acceleration: Any) -> Advance: ...

    def order(self, terms: PyTree) -> int:
        return self._order

    def strong_order(self, terms: PyTree) -> float:
        return self._order

    def init(self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree) -> Array | None:
        x, _ = position_and_velocity(y0)
        drift, diffusion = (undirected(term)[0] for term in terms.terms)
        check(
            gnp.allclose(_flat(coefficients(drift, x)), _flat(coefficients(diffusion, x)), equal_nan=True),
            f"{type(self).__name__} needs the same `gamma` and `u` in the drift and the diffusion.",
            exception=EquinoxRuntimeError,
        )
        return _acceleration(drift, x, args) if self._keeps_acceleration else None

    def step(
        self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree, solver_state: Any, made_jump: Scalar
    ) -> Step:
        (drift, direction), diffusion = undirected(terms.terms[0]), terms.terms[1]
        x, unravel = ravel_pytree(y0[0])
        increment = levy_increment(self, diffusion, t0, t1)
        noise = [diffusion.vf_prod(t0, y0, args, getattr(increment, a))[1] for a in areas_of(self.minimal_levy_area)]
        is_uniform = gx.tree_util.all_leaves([drift.gamma]) and gnp.ndim(drift.gamma) == 0
        flow = Flow(
            h=gnp.asarray(direction * (t1 - t0), x.dtype),
            gamma=gnp.asarray(drift.gamma, x.dtype) if is_uniform else _flat(coefficients(drift, y0[0])[0]),
            taylor_threshold=self.taylor_threshold,
            acceleration=lambda position: _acceleration(drift, unravel(position), args),
            noise=[_flat(part).astype(x.dtype) for part in noise],
        )
        if self._keeps_acceleration and made_jump is not False:
            solver_state = lax.cond(made_jump, lambda _: flow.acceleration(x), lambda kept: kept, solver_state)
        x1, v1, acceleration, v_error = self._advance(flow, x, _flat(y0[1]), solver_state)
        error = None if v_error is None else (trees.zeros_like(y0[0]), unravel(v_error))
        return finished(y0, (unravel(x1), unravel(v1)), error, acceleration)


def _flat(tree: PyTree) -> Array:
    return ravel_pytree(tree)[0]


def _acceleration(drift: UnderdampedLangevinDriftTerm, x: PyTree, args: PyTree) -> Array:
    return -_flat(coefficients(drift, x)[1]) * _flat(drift.gradient(x, args))


class ALIGN(AbstractFosterLangevinSRK, AbstractAdaptiveSolver[Any]):
    """Strong order 2 from one gradient a step, with an error estimate. Needs `SpaceTimeLevyArea`."""

    minimal_levy_area = AbstractSpaceTimeLevyArea
    _order, _keeps_acceleration = 2, True

    def _advance(self, flow: Flow, x: Array, v: Array, acceleration: Array) -> Advance:
        h, phi = flow.h, flow.phis(1)
        push = h * acceleration + flow.noise[0]
        displacement = h * (6 * phi[2] - 12 * phi[3]) * flow.noise[1]
        x1 = x + h * (phi[1] * v + phi[2] * push) + displacement
        last = flow.acceleration(x1)
        correction = h * phi[2] * (last - acceleration)  # For a force that changes linearly over the step.
        return x1, phi[0] * v + phi[1] * push - flow.gamma * displacement + correction, last, correction


class ShOULD(AbstractFosterLangevinSRK):
    """Strong order 3 from two gradients a step, by Simpson's rule. Needs `SpaceTimeTimeLevyArea`."""

    minimal_levy_area = AbstractSpaceTimeTimeLevyArea
    _order, _keeps_acceleration = 3, True

    def _advance(self, flow: Flow, x: Array, v: Array, acceleration: Array) -> Advance:
        h, half, whole = flow.h, flow.after(1 / 2), flow.after(1)
        first_jump, push, last_jump = flow.shifted_noise()
        v = v + first_jump
        middle = flow.acceleration(x + half.x_from_v * v + half.x_from_push * (push + h * acceleration))
        x1 = x + whole.x_from_v * v + whole.x_from_push * (push + h / 3 * (acceleration + 2 * middle))
        last = flow.acceleration(x1)
        kicks = h / 6 * (whole.v_from_v * acceleration + 4 * half.v_from_v * middle + last)
        return x1, whole.v_from_v * v + whole.v_from_push * push + kicks + last_jump, last, None


class QUICSORT(AbstractFosterLangevinSRK):
    """Strong order 3 from two gradients a step, by Gauss's rule. Needs `SpaceTimeTimeLevyArea`."""

    minimal_levy_area = AbstractSpaceTimeTimeLevyArea
    _order, _keeps_acceleration = 3, False

    def _advance(self, flow: Flow, x: Array, v: Array, acceleration: None) -> Advance:
        early, late, third, whole = map(flow.after, (1 / 2 - math.sqrt(3) / 6, 1 / 2 + math.sqrt(3) / 6, 1 / 3, 1))
        first_jump, push, last_jump = flow.shifted_noise()
        v = v + first_jump

        def coasted(response: Response) -> Array:
            return x + response.x_from_v * v + response.x_from_push * push

        first = flow.h * flow.acceleration(coasted(early))
        second = flow.h * flow.acceleration(coasted(late) + third.x_from_v * first)
        x1 = coasted(whole) + (late.x_from_v * first + early.x_from_v * second) / 2
        kicks = (late.v_from_v * first + early.v_from_v * second) / 2
        return x1, whole.v_from_v * v + whole.v_from_push * push + kicks + last_jump, None, None

"""Stochastic Runge-Kutta methods: their tableaus, and one stepper for additive noise and general noise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

import gradix as gx
import gradix.numpy as gnp
from gradix.struct import filter_eval_shape, filter_jvp
from gradix_diffeq import _trees as trees
from gradix_diffeq._brownian.increments import (
    AbstractBrownianIncrement,
    AbstractSpaceTimeLevyArea,
    AbstractSpaceTimeTimeLevyArea,
)
from gradix_diffeq._solvers.base import Step
from gradix_diffeq._solvers.simple import finished
from gradix_diffeq._solvers.stochastic import AbstractDriftDiffusionSolver, levy_increment
from gradix_diffeq._terms import AbstractTerm
from gradix_diffeq._trees import PyTree, Scalar

Weights = Sequence[float] | np.ndarray


@dataclass(frozen=True, eq=False)
class AdditiveCoeffs:
    """The weight of one of W, H and K in each stage, `a`, and in the solution, for noise that ignores the state."""

    a: Weights
    b_sol: Any


@dataclass(frozen=True, eq=False)
class GeneralCoeffs:
    """How the stages' diffusions times one of W, H and K enter later stages, the solution and the error estimate."""

    a: Sequence[Weights]
    b_sol: Weights
    b_error: Weights | None = None


Coeffs = AdditiveCoeffs | GeneralCoeffs


@dataclass(frozen=True, eq=False)
class StochasticButcherTableau:
    """An explicit stochastic Runge-Kutta method of `s` stages.

    `a` has the drift's `s - 1` rows below the diagonal, `c` has their times, and `b_sol` and `b_error` weigh the
    stages. The `coeffs` are those of W, H and K, all additive or all general. A field is evaluated at a stage only if
    something weighs it, so `ignore_stage_f` and `ignore_stage_g` merely assert where the drift and diffusion are not.
    """

    a: Sequence[Weights]
    b_sol: Weights
    b_error: Weights | None
    c: Weights
    coeffs_w: Coeffs
    coeffs_hh: Coeffs | None = None
    coeffs_kk: Coeffs | None = None
    ignore_stage_f: Sequence[bool] | None = None
    ignore_stage_g: Sequence[bool] | None = None

    def __post_init__(self) -> None:
        stages, noises = len(self.b_sol), list(self.noises.values())
        general = [] if self.is_additive_noise() else noises
        _require(all(type(noise) is type(self.coeffs_w) for noise in noises), "cannot mix additive and general noise")
        _require(len(self.c) == stages - 1, f"needs {stages - 1} times in `c`, since the first stage is at 0")
        for part in self, *general:
            _require([len(row) for row in part.a] == list(range(1, stages)), f"needs rows of 1 to {stages - 1} in `a`")
            _require(all(len(b) == stages for b in _outputs(part)), f"needs {stages} weights in each `b`")
        _require(bool(general) or all(len(noise.a) == stages for noise in noises), f"needs {stages} weights in `a`")
        for flags, parts in (self.ignore_stage_f, [self]), (self.ignore_stage_g, general):
            ignored = np.flatnonzero([] if flags is None else flags).tolist()
            _require(not any(_weighs(part, j) for part in parts for j in ignored), "weighs a stage that it ignores")

    @property
    def noises(self) -> dict[str, Any]:
        """The coefficients of each of W, H and K that the method uses."""
        given = {"W": self.coeffs_w, "H": self.coeffs_hh, "K": self.coeffs_kk}
        return {name: coeffs for name, coeffs in given.items() if coeffs is not None}

    def is_additive_noise(self) -> bool:
        """Whether the method is only for a diffusion that does not depend on the state."""
        return isinstance(self.coeffs_w, AdditiveCoeffs)


def _require(condition: bool, demand: str) -> None:
    if not condition:
        raise ValueError(f"StochasticButcherTableau {demand}.")


def _outputs(part: Any) -> list[Weights]:
    return [b for b in (part.b_sol, part.b_error) if b is not None]


def _weighs(part: Any, stage: int) -> bool:
    return any(row[stage] != 0 for row in [*part.a[stage:], *_outputs(part)])


class AbstractSRK(AbstractDriftDiffusionSolver[None]):
    """A stochastic Runge-Kutta solver for `MultiTerm(drift, diffusion)`. A subclass gives its `tableau`.

    `scan_kind` is a hint that changes no result.
    """

    scan_kind: str | None = None
    tableau: ClassVar[StochasticButcherTableau]
    term_compatible_contr_kwargs: ClassVar[Any] = ({}, {"use_levy": True})

    @property
    def minimal_levy_area(self) -> type[AbstractBrownianIncrement]:
        """The class of increment that the Brownian path must give."""
        if self.tableau.coeffs_kk is not None:
            return AbstractSpaceTimeTimeLevyArea
        return AbstractBrownianIncrement if self.tableau.coeffs_hh is None else AbstractSpaceTimeLevyArea

    def init(self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree) -> None:
        diffusion = terms.terms[1]

        def dependence_on_state() -> PyTree:
            state = gx.tree.map(gnp.asarray, y0)
            return filter_jvp(lambda y: diffusion.vf(t0, y, args), (state,), (state,))[1]

        if self.tableau.is_additive_noise() and gx.tree.leaves(filter_eval_shape(dependence_on_state)):
            raise ValueError(
                f"{type(self).__name__} is for additive noise, but the diffusion depends on y. Use GeneralShARK, "
                "SPaRK or SlowRK, which solve Stratonovich equations."
            )

    def step(
        self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree, solver_state: None, made_jump: Scalar
    ) -> Step:
        tableau, (drift, diffusion) = self.tableau, terms.terms
        increment = levy_increment(self, diffusion, t0, t1)
        sources = [_Source(tableau, drift, drift.contr(t0, t1))]
        if tableau.is_additive_noise():
            *shifts, noise = _additive_noise(tableau, diffusion, increment, t0, t1, y0, args)
        else:
            sources += [_Source(coeffs, diffusion, getattr(increment, name)) for name, coeffs in tableau.noises.items()]
            shifts, noise = [None] * len(tableau.b_sol), None

        for stage, (time, shift) in enumerate(zip([0, *tableau.c], shifts)):
            y = _total(sources, [source.coeffs.a[stage - 1] if stage else None for source in sources], y0, shift)
            for source in sources:
                source.add_stage(t0 + float(time) * (t1 - t0), y, args)
        y1 = _total(sources, [source.coeffs.b_sol for source in sources], y0, noise)
        return finished(y0, y1, _total(sources, [source.coeffs.b_error for source in sources]))


class _Source:
    """One of dt, W, H and K, with its products with the field at the stages so far."""

    def __init__(self, coeffs: Any, term: AbstractTerm, control: PyTree) -> None:
        self.coeffs, self.term, self.control = coeffs, term, control
        self.products: list[PyTree] = []

    def add_stage(self, t: Scalar, y: PyTree, args: PyTree) -> None:
        # Sources that share a term evaluate its field at the same point, and the compiler keeps one copy.
        is_needed = _weighs(self.coeffs, len(self.products))
        self.products.append(self.term.vf_prod(t, y, args, self.control) if is_needed else None)


def _total(sources: list[_Source], rows: list[Weights | None], start: PyTree = None, noise: PyTree = None) -> PyTree:
    """`start + noise`, plus the products of each source weighed by its row. Any of these may be absent."""
    weights, changes = ([], []) if noise is None else ([1.0], [noise])
    for source, row in zip(sources, rows):
        if row is not None:
            weights += map(float, row)
            changes += source.products
    return trees.combine(weights, changes, start) if any(weights) else start


def _additive_noise(
    tableau: StochasticButcherTableau,
    diffusion: AbstractTerm,
    increment: Any,
    t0: Scalar,
    t1: Scalar,
    y0: PyTree,
    args: PyTree,
) -> list[PyTree]:
    """What the noise adds to each stage, and then to the solution."""
    noises = tableau.noises
    products = [diffusion.vf_prod(t0, y0, args, getattr(increment, name)) for name in noises]
    rows = zip(*([*coeffs.a, coeffs.b_sol] for coeffs in noises.values()))
    *shifts, noise = (trees.combine(map(float, row), products) for row in rows)
    # A diffusion that changes over the step adds its change times the integral of (t - t0) / h dW = W / 2 - H.
    moment = trees.combine([0.5, -1], [getattr(increment, name) for name in ("W", "H") if name in noises])
    correction = trees.subtract(*(diffusion.vf_prod(t, y0, args, moment) for t in (t1, t0)))
    return [*shifts, trees.add(noise, correction)]

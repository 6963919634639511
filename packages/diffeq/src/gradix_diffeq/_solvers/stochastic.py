"""What solvers of stochastic equations share, and those that need no Lévy area."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import gradix as gx
import gradix.numpy as gnp
from gradix.flatten_util import ravel_pytree
from gradix.struct import filter_eval_shape
from gradix_diffeq import _trees as trees
from gradix_diffeq._brownian.increments import AbstractBrownianIncrement
from gradix_diffeq._solvers.base import AbstractItoSolver, AbstractStratonovichSolver, State, Step
from gradix_diffeq._solvers.simple import LinearlyInterpolatedSolver, finished
from gradix_diffeq._terms import AbstractTerm, MultiTerm
from gradix_diffeq._trees import PyTree, Scalar
from gradix_diffeq.linear import DiagonalLinearOperator


class AbstractDriftDiffusionSolver(LinearlyInterpolatedSolver[State]):
    """A solver for `MultiTerm(drift, diffusion)`."""

    term_structure: ClassVar[Any] = MultiTerm[tuple[AbstractTerm, AbstractTerm]]


def levy_increment(solver: Any, diffusion: AbstractTerm, t0: Scalar, t1: Scalar) -> Any:
    """The Brownian increment of a step, which must hold the solver's `minimal_levy_area`."""
    increment, needed = diffusion.contr(t0, t1, use_levy=True), solver.minimal_levy_area
    if not isinstance(increment, needed):
        name = needed.__name__.removeprefix("Abstract")
        given = type(increment).__name__ if isinstance(increment, AbstractBrownianIncrement) else "no Lévy area"
        raise ValueError(
            f"{type(solver).__name__} needs {name}, but the control of the diffusion gives {given}. Make the Brownian "
            f"path with `levy_area={name}`."
        )
    return increment


class EulerHeun(AbstractDriftDiffusionSolver[None], AbstractStratonovichSolver[None]):
    """Euler's method for the drift and Heun's for the diffusion. Stratonovich, strong order 0.5."""

    def order(self, terms: PyTree) -> int:
        return 1

    def strong_order(self, terms: PyTree) -> float:
        return 0.5

    def step(
        self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree, solver_state: None, made_jump: Scalar
    ) -> Step:
        drift, diffusion = terms.terms
        dt, dw = terms.contr(t0, t1)
        first = diffusion.vf_prod(t0, y0, args, dw)
        second = diffusion.vf_prod(t0, trees.add(y0, first), args, dw)
        return finished(y0, trees.combine([1, 0.5, 0.5], [drift.vf_prod(t0, y0, args, dt), first, second], y0))


class _Milstein(AbstractDriftDiffusionSolver[None]):
    """Euler's step plus half the diffusion's derivative along itself, less that term's mean in Itô's calculus."""

    def order(self, terms: PyTree) -> int:
        return 1

    def strong_order(self, terms: PyTree) -> float:
        return 1

    def step(
        self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree, solver_state: None, made_jump: Scalar
    ) -> Step:
        drift, diffusion = terms.terms
        dt, dw = terms.contr(t0, t1)

        def along_itself(control: PyTree) -> tuple[PyTree, PyTree]:
            change, derivative = gx.linearize(lambda y: diffusion.vf_prod(t0, y, args, control), y0)
            return change, derivative(gx.tree.map(lambda dy, y: dy.astype(gnp.result_type(y)), change, y0))

        weights, changes = [1, 1, 0.5], [drift.vf_prod(t0, y0, args, dt), *along_itself(dw)]
        if isinstance(self, AbstractItoSolver):
            is_diagonal = isinstance(filter_eval_shape(diffusion.vf, t0, y0, args), DiagonalLinearOperator)
            each = gx.vmap(lambda control: along_itself(control)[1])(_unit_noises(dw, is_diagonal))
            weights.append(-0.5 * (t1 - t0))
            changes.append(gx.tree.map(lambda leaf: leaf.sum(0), each))
        return finished(y0, trees.combine(weights, changes, y0))


def _unit_noises(dw: PyTree, is_diagonal: bool) -> PyTree:
    """Stacked controls over which a quadratic form sums to its mean at a unit of time.

    Diagonal noise that commutes has no cross terms, so one control of all ones serves for a whole basis.
    """
    flat, unravel = ravel_pytree(dw)
    basis = gnp.ones((1, flat.size), flat.dtype) if is_diagonal else gnp.eye(flat.size, dtype=flat.dtype)
    if gnp.iscomplexobj(flat):
        basis = gnp.concatenate([basis, 1j * basis]) * math.sqrt(0.5)
    return gx.vmap(unravel)(basis)


class ItoMilstein(_Milstein, AbstractItoSolver[None]):
    """Milstein's method for Itô equations. Strong order 1 if the noise commutes, which is not checked."""


class StratonovichMilstein(_Milstein, AbstractStratonovichSolver[None]):
    """Milstein's method for Stratonovich equations. Strong order 1 if the noise commutes, which is not checked."""

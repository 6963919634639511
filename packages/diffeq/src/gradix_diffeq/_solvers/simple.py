"""Solvers of one evaluation a step, or one root, which are shorter written out than as tableaus."""

from __future__ import annotations

import functools
from typing import Any, ClassVar

from gradix_diffeq import _trees as trees
from gradix_diffeq._local_interpolation import LocalLinearInterpolation
from gradix_diffeq._solution import RESULTS
from gradix_diffeq._solvers.base import (
    AbstractAdaptiveSolver,
    AbstractImplicitSolver,
    AbstractItoSolver,
    AbstractSolver,
    AbstractStratonovichSolver,
    State,
    Step,
)
from gradix_diffeq._solvers.root_finding import find_fixed_point, infinite_on_failure, with_stepsize_controller_tols
from gradix_diffeq._terms import AbstractTerm
from gradix_diffeq._trees import PyTree, Scalar
from gradix_diffeq.roots import AbstractRootFinder, Chord


class LinearlyInterpolatedSolver(AbstractSolver[State]):
    """A solver whose `step` returns `finished(...)`. By default it takes one term and has no state."""

    term_structure: ClassVar[Any] = AbstractTerm
    interpolation_cls: ClassVar[Any] = LocalLinearInterpolation

    def init(self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree) -> PyTree:
        return None

    def func(self, terms: PyTree, t0: Scalar, y0: PyTree, args: PyTree) -> PyTree:
        return terms.vf(t0, y0, args)


def finished(
    y0: PyTree, y1: PyTree, error: PyTree = None, state: PyTree = None, result: Any = RESULTS.successful
) -> Step:
    return y1, error, dict(y0=y0, y1=y1), state, result


class _FirstOrder(LinearlyInterpolatedSolver):
    def order(self, terms: PyTree) -> int:
        return 1


class Euler(_FirstOrder, AbstractItoSolver):
    """Euler's method, of order 1. For a stochastic equation it is Euler-Maruyama, of strong order 1/2."""

    def strong_order(self, terms: PyTree) -> float:
        return 0.5

    def step(
        self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree, solver_state: PyTree, made_jump: Scalar
    ) -> Step:
        return finished(y0, trees.add(y0, terms.vf_prod(t0, y0, args, terms.contr(t0, t1))))


class ImplicitEuler(_FirstOrder, AbstractImplicitSolver, AbstractAdaptiveSolver):
    """The backward Euler method, of order 1 and L-stable. Its error is estimated against the trapezoidal rule."""

    root_finder: AbstractRootFinder = with_stepsize_controller_tols(Chord)()  # type: ignore[misc]
    root_find_max_steps: int = 10  # type: ignore[misc]

    def error_order(self, terms: PyTree) -> int:
        return 2

    def step(
        self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree, solver_state: PyTree, made_jump: Scalar
    ) -> Step:
        control = terms.contr(t0, t1)
        k0 = terms.vf_prod(t0, y0, args, control)
        end = functools.partial(trees.add, y0)
        k1, result = find_fixed_point(self, lambda k: terms.vf_prod(t1, end(k), args, control), k0, {}, end)
        error = infinite_on_failure(trees.scale(0.5, trees.subtract(k1, k0)), result)
        return finished(y0, end(k1), error, result=result)


class SemiImplicitEuler(_FirstOrder):
    """The symplectic Euler method, of order 1, for terms `(f, g)` and a state `(x, v)` with x' = f(v), v' = g(x)."""

    term_structure: ClassVar[Any] = (AbstractTerm, AbstractTerm)

    def step(
        self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree, solver_state: PyTree, made_jump: Scalar
    ) -> Step:
        (f, g), (x, v) = terms, y0
        x = trees.add(x, f.vf_prod(t0, v, args, f.contr(t0, t1)))
        v = trees.add(v, g.vf_prod(t0, x, args, g.contr(t0, t1)))
        return finished(y0, (x, v))

    def func(self, terms: PyTree, t0: Scalar, y0: PyTree, args: PyTree) -> PyTree:
        (f, g), (x, v) = terms, y0
        return f.vf(t0, v, args), g.vf(t0, x, args)


class LeapfrogMidpoint(LinearlyInterpolatedSolver):
    """The two-step midpoint rule, of order 2 for steps of equal size. It starts with a step of Euler's method."""

    def order(self, terms: PyTree) -> int:
        return 2

    def init(self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree) -> PyTree:
        return t0, y0

    def step(
        self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree, solver_state: PyTree, made_jump: Scalar
    ) -> Step:
        t_before, y_before = solver_state
        y1 = trees.add(y_before, terms.vf_prod(t0, y0, args, terms.contr(t_before, t1)))
        return finished(y0, y1, state=(t0, y0))


class ReversibleHeun(LinearlyInterpolatedSolver, AbstractAdaptiveSolver, AbstractStratonovichSolver):
    """An algebraically reversible method of order 2 (strong order 1/2) that evaluates the field once a step."""

    def order(self, terms: PyTree) -> int:
        return 2

    def strong_order(self, terms: PyTree) -> float:
        return 0.5

    def init(self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree) -> PyTree:
        return y0, terms.vf(t0, y0, args)

    def step(
        self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree, solver_state: PyTree, made_jump: Scalar
    ) -> Step:
        companion, field = solver_state
        control = terms.contr(t0, t1)
        k0 = terms.prod(trees.updated_if(made_jump, field, lambda: terms.vf(t0, y0, args)), control)
        companion = trees.combine([2, -1, 1], [y0, companion, k0])
        field = terms.vf(t1, companion, args)
        k1 = terms.prod(field, control)
        y1 = trees.combine([0.5], [trees.add(k0, k1)], y0)
        error = trees.scale(0.5, trees.subtract(k1, k0))
        return finished(y0, y1, error, (companion, field))

"""An error estimate for any solver, by step doubling."""

from __future__ import annotations

from typing import Any

import gradix as gx
import gradix.numpy as gnp
from gradix_diffeq import _trees as trees
from gradix_diffeq._solution import first_failure
from gradix_diffeq._solvers.base import (
    AbstractAdaptiveSolver,
    AbstractSolver,
    AbstractWrappedSolver,
    State,
    Step,
    is_sde,
)
from gradix_diffeq._trees import PyTree, Scalar


class HalfSolver(AbstractAdaptiveSolver[State], AbstractWrappedSolver[State]):
    """Makes any solver adaptive at three times the cost: it takes two half steps and compares them with a whole one."""

    solver: AbstractSolver[State]  # type: ignore[misc]

    @property
    def term_structure(self) -> Any:
        return self.solver.term_structure

    @property
    def interpolation_cls(self) -> Any:
        return self.solver.interpolation_cls

    @property
    def term_compatible_contr_kwargs(self) -> Any:
        return self.solver.term_compatible_contr_kwargs

    def order(self, terms: PyTree) -> int | None:
        return self.solver.order(terms)

    def strong_order(self, terms: PyTree) -> Scalar | None:
        return self.solver.strong_order(terms)

    def error_order(self, terms: PyTree) -> Scalar | None:
        order = super().error_order(terms)
        return order if order is None or is_sde(terms) else order + 1

    def init(self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree) -> PyTree:
        return self.solver.init(terms, t0, t1, y0, args)

    def step(
        self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree, solver_state: PyTree, made_jump: Scalar
    ) -> Step:
        middle = t0 + 0.5 * (t1 - t0)
        halfway, _, _, state, first = self.solver.step(terms, t0, middle, y0, args, solver_state, made_jump)
        y1, _, _, state, second = self.solver.step(terms, middle, t1, halfway, args, state, False)
        rough, _, dense_info, _, whole = self.solver.step(terms, t0, t1, y0, args, solver_state, made_jump)
        error = gx.tree.map(gnp.abs, trees.subtract(y1, rough))
        return y1, error, dense_info, state, first_failure(first, first_failure(second, whole))

    def func(self, terms: PyTree, t0: Scalar, y0: PyTree, args: PyTree) -> PyTree:
        return self.solver.func(terms, t0, y0, args)

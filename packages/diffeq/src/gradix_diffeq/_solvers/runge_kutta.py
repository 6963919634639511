"""The two steppers behind every Runge-Kutta solver: one for explicit stages and one for implicit stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix_diffeq import _trees as trees
from gradix_diffeq._local_interpolation import ThirdOrderHermitePolynomialInterpolation
from gradix_diffeq._solution import RESULTS, first_failure, is_successful
from gradix_diffeq._solvers.base import AbstractAdaptiveSolver, AbstractImplicitSolver, Step
from gradix_diffeq._solvers.root_finding import find_fixed_point, infinite_on_failure, shared_jacobian
from gradix_diffeq._solvers.tableau import ButcherTableau, CalculateJacobian, MultiButcherTableau
from gradix_diffeq._terms import AbstractTerm, MultiTerm
from gradix_diffeq._trees import PyTree, Scalar


@dataclass(frozen=True)
class _Part:
    """One term and its tableau over one step.

    A stage's *slope* is the vector field, and its *increment* is the slope times the control. Slopes do not depend on
    the step, so they can be kept for the next. If the field is too expensive to form, the increment stands in for it.
    """

    term: AbstractTerm
    tableau: ButcherTableau
    t0: Scalar
    t1: Scalar
    args: PyTree
    control: PyTree
    is_expensive: bool

    def time(self, stage: Scalar) -> Scalar:
        # The end of the step must be exact, since the field may jump right after it.
        if isinstance(stage, int):
            known = self.tableau.times[stage]
            return self.t1 if known == 1 else trees.combine([known], [self.t1 - self.t0], self.t0)
        fraction = gnp.asarray(self.tableau.times, gnp.result_type(self.t0, self.t1, float))[stage]
        return gnp.where(fraction == 1, self.t1, self.t0 + fraction * (self.t1 - self.t0))

    def increment_at(self, stage: Scalar, y: PyTree) -> PyTree:
        return self.term.vf_prod(self.time(stage), y, self.args, self.control)

    def slope_at(self, stage: Scalar, y: PyTree) -> PyTree:
        return self.increment_at(stage, y) if self.is_expensive else self.term.vf(self.time(stage), y, self.args)

    def increment(self, slope: PyTree) -> PyTree:
        return slope if self.is_expensive else self.term.prod(slope, self.control)


Increments = list[list[PyTree]]  # For each part, for each stage.
Stages = tuple[Increments, list[PyTree] | None, Any]  # Also the last slope of each part, and a `RESULTS`.


def _weigh(rows: Sequence[np.ndarray], increments: Increments, start: PyTree = None) -> PyTree:
    """The sum of the increments so far, each part's weighted by its row."""
    weights = np.concatenate([row[: len(k)] for row, k in zip(rows, increments)])
    return trees.combine(weights, [stage for k in increments for stage in k], start)


def _explicit_stages(parts: list[_Part], y0: PyTree, first: list[PyTree] | None) -> Stages:
    """Unrolled, so that zero coefficients cost nothing and every stage can stay in registers."""
    count = parts[0].tableau.num_stages
    if first is None:
        increments = [[part.increment_at(0, y0)] for part in parts]
    else:
        increments = [[part.increment(slope)] for part, slope in zip(parts, first)]
    last = None
    for stage in range(1, count):
        y = _weigh([part.tableau.lower[stage] for part in parts], increments, y0)
        if first is not None and stage == count - 1:
            last = [part.slope_at(stage, y) for part in parts]
        for index, (part, k) in enumerate(zip(parts, increments)):
            k.append(part.increment_at(stage, y) if last is None else part.increment(last[index]))
    return increments, last, RESULTS.successful


def _row_times(table: np.ndarray, stage: Scalar, stacked: PyTree) -> PyTree:
    """`table[stage] @ stacked`, leaf by leaf."""
    return gx.tree.map(lambda leaf: gnp.tensordot(gnp.asarray(table, leaf.dtype)[stage], leaf, 1), stacked)


def _implicit_stages(solver: Any, parts: list[_Part], y0: PyTree, first: list[PyTree] | None) -> Stages:
    """A loop over the stages, so that the root finder is compiled once. It solves for the implicit part's slope."""
    index, implicit = next((index, part) for index, part in enumerate(parts) if part.tableau.implicit)
    tableau, count = implicit.tableau, implicit.tableau.num_stages
    first = first or [part.slope_at(0, y0) for part in parts]
    start = 1 if tableau.diagonal[0] == 0 else 0
    # An implicit first stage starts from the slope at y0, which it then overwrites.
    predictor = np.vstack([np.eye(1, count), tableau.predictor[1:]])

    def equation(stage: Scalar, slopes: list[PyTree]) -> tuple[Callable[[PyTree], PyTree], PyTree]:
        """The stage's state as a function of its implicit slope, and a guess at that slope."""
        earlier = [part.increment(_row_times(part.tableau.lower, stage, f)) for part, f in zip(parts, slopes)]
        known = trees.add(y0, *earlier)

        def state(slope: PyTree) -> PyTree:
            own = implicit.increment(slope)
            return gx.tree.map(lambda y, k: y + gnp.asarray(tableau.diagonal, k.dtype)[stage] * k, known, own)

        return state, _row_times(predictor, stage, slopes[index])

    def solve_stage(stage: Scalar, carry: tuple[list[PyTree], Any]) -> tuple[list[PyTree], Any]:
        slopes, result = carry
        state, guess = equation(stage, slopes)
        improve = lambda slope: implicit.slope_at(stage, state(slope))
        slope, found = find_fixed_point(solver, improve, guess, options, state, is_wanted=is_successful(result))
        new = [slope if part is implicit else part.slope_at(stage, state(slope)) for part in parts]
        return trees.with_row(slopes, stage, new), first_failure(result, found)

    slopes = trees.stack([first, *[trees.zeros_like(first)] * (count - 1)])
    options: dict[str, Any] = {}
    if solver.calculate_jacobian != CalculateJacobian.every_stage:
        state, guess = equation(start, slopes)
        options = shared_jacobian(solver, lambda f: implicit.slope_at(start, state(f)), guess)
    slopes, result = lax.fori_loop(start, count, solve_stage, (slopes, RESULTS.successful))
    increments = [[part.increment(slope) for slope in trees.unstack(f, count)] for part, f in zip(parts, slopes)]
    return increments, trees.row(slopes, -1), result


class AbstractRungeKutta(AbstractAdaptiveSolver):
    """A solver that is given by its `tableau`, with `interpolation_cls` and `order`.

    With a `MultiButcherTableau` it takes a `MultiTerm`. Its `dense_info` has `y0`, `y1` and the stacked increments `k`
    of the stages, in a tuple if there are several tableaus. `scan_kind` is a hint that changes no result.
    """

    scan_kind: str | None = None
    tableau: ClassVar[ButcherTableau | MultiButcherTableau]
    calculate_jacobian: ClassVar[CalculateJacobian] = CalculateJacobian.every_stage
    term_structure: ClassVar[Any] = AbstractTerm

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if isinstance(tableau := vars(cls).get("tableau"), MultiButcherTableau) and "term_structure" not in vars(cls):
            cls.term_structure = MultiTerm[tuple[*[AbstractTerm] * len(tableau.tableaus)]]  # type: ignore[misc]

    def func(self, terms: PyTree, t0: Scalar, y0: PyTree, args: PyTree) -> PyTree:
        return terms.vf(t0, y0, args)

    def init(self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree) -> list[PyTree] | None:
        """The first slopes, if each step hands them to the next."""
        pairs = self._pair(terms)
        if terms.is_vf_expensive(t0, t1, y0, args) or not all(tableau.fsal for _, tableau in pairs):
            return None
        return [term.vf(t0, y0, args) for term, _ in pairs]

    def step(
        self, terms: PyTree, t0: Scalar, t1: Scalar, y0: PyTree, args: PyTree, solver_state: PyTree, made_jump: Scalar
    ) -> Step:
        is_expensive = terms.is_vf_expensive(t0, t1, y0, args)
        parts = [_Part(*pair, t0, t1, args, pair[0].contr(t0, t1), is_expensive) for pair in self._pair(terms)]
        first = None
        if solver_state is not None:
            first = trees.updated_if(made_jump, solver_state, lambda: [part.slope_at(0, y0) for part in parts])
        is_implicit = any(part.tableau.implicit for part in parts)
        increments, last, result = (
            _implicit_stages(self, parts, y0, first) if is_implicit else _explicit_stages(parts, y0, first)
        )
        y1 = _weigh([part.tableau.b_sol for part in parts], increments, y0)
        error = _weigh([part.tableau.b_error for part in parts], increments)
        k = tuple(map(trees.stack, increments))
        dense_info = dict(y0=y0, y1=y1, k=k if isinstance(self.tableau, MultiButcherTableau) else k[0])
        error = infinite_on_failure(error, result) if is_implicit else error
        return y1, error, dense_info, None if first is None else last, result

    def _pair(self, terms: PyTree) -> list[tuple[AbstractTerm, ButcherTableau]]:
        if isinstance(self.tableau, MultiButcherTableau):
            return list(zip(terms.terms, self.tableau.tableaus, strict=True))
        return [(terms, self.tableau)]


class AbstractERK(AbstractRungeKutta):
    """An explicit Runge-Kutta solver."""

    calculate_jacobian: ClassVar[CalculateJacobian] = CalculateJacobian.never


class AbstractDIRK(AbstractRungeKutta, AbstractImplicitSolver):
    """A diagonally implicit Runge-Kutta solver, which takes a Jacobian for every stage."""


class AbstractSDIRK(AbstractDIRK):
    """A diagonally implicit solver whose diagonal is constant, so that one Jacobian serves a whole step."""

    calculate_jacobian: ClassVar[CalculateJacobian] = CalculateJacobian.first_stage


class AbstractESDIRK(AbstractDIRK):
    """A solver with an explicit first stage and a constant diagonal after it."""

    calculate_jacobian: ClassVar[CalculateJacobian] = CalculateJacobian.second_stage


class TabulatedSolver(AbstractRungeKutta):
    """The base of the built-in solvers, which are nothing but data."""

    _order: ClassVar[int]
    interpolation_cls: ClassVar[Any] = ThirdOrderHermitePolynomialInterpolation.from_k

    def order(self, terms: PyTree) -> int:
        return self._order

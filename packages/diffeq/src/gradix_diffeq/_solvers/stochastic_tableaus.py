"""The stochastic Runge-Kutta solvers. All converge to the Stratonovich solution and need `SpaceTimeLevyArea`."""

from __future__ import annotations

import math
from typing import ClassVar

from gradix_diffeq._solvers.base import AbstractAdaptiveSolver, AbstractStratonovichSolver
from gradix_diffeq._solvers.stochastic_runge_kutta import (
    AbstractSRK,
    AdditiveCoeffs,
    GeneralCoeffs,
    StochasticButcherTableau,
)
from gradix_diffeq._trees import PyTree

_ROOT_3 = math.sqrt(3)


class _StratonovichSRK(AbstractSRK, AbstractStratonovichSolver[None]):
    orders: ClassVar[tuple[int, float]]  # Without noise, and strong.

    def order(self, terms: PyTree) -> int:
        return self.orders[0]

    def strong_order(self, terms: PyTree) -> float:
        return self.orders[1]


class SEA(_StratonovichSRK):
    """The shifted Euler method for additive noise: strong order 1 from one evaluation of the drift."""

    orders = 1, 1
    tableau = StochasticButcherTableau(
        a=[],
        b_sol=[1],
        b_error=None,
        c=[],
        coeffs_w=AdditiveCoeffs(a=[1 / 2], b_sol=1),
        coeffs_hh=AdditiveCoeffs(a=[1], b_sol=0),
    )


class SRA1(_StratonovichSRK):
    """Rößler's method for additive noise: strong order 1.5 from two evaluations of the drift."""

    orders = 2, 1.5
    tableau = StochasticButcherTableau(
        a=[[3 / 4]],
        b_sol=[1 / 3, 2 / 3],
        b_error=[-2 / 3, 2 / 3],
        c=[3 / 4],
        coeffs_w=AdditiveCoeffs(a=[0, 3 / 4], b_sol=1),
        coeffs_hh=AdditiveCoeffs(a=[0, 3 / 2], b_sol=0),
    )


class ShARK(_StratonovichSRK):
    """The shifted method of Foster, dos Reis and Strange for additive noise: strong order 1.5 from two drifts."""

    orders = 2, 1.5
    tableau = StochasticButcherTableau(
        a=[[5 / 6]],
        b_sol=[2 / 5, 3 / 5],
        b_error=[-3 / 5, 3 / 5],
        c=[5 / 6],
        coeffs_w=AdditiveCoeffs(a=[0, 5 / 6], b_sol=1),
        coeffs_hh=AdditiveCoeffs(a=[1, 1], b_sol=0),
    )


class GeneralShARK(_StratonovichSRK):
    """`ShARK` for any noise. Strong order 0.5; 1 if the noise commutes, and 1.5 if it is additive."""

    orders = 2, 0.5
    tableau = StochasticButcherTableau(
        a=[[0], [0, 5 / 6]],
        b_sol=[0, 2 / 5, 3 / 5],
        b_error=None,
        c=[0, 5 / 6],
        coeffs_w=GeneralCoeffs(a=[[0], [0, 5 / 6]], b_sol=[0, 2 / 5, 3 / 5]),
        coeffs_hh=GeneralCoeffs(a=[[1], [1, 0]], b_sol=[0, 6 / 5, -6 / 5]),
    )


class SlowRK(_StratonovichSRK):
    """Strong order 1.5 for noise that commutes, and otherwise 0.5, from two drifts and five diffusions."""

    orders = 2, 1.5
    tableau = StochasticButcherTableau(
        a=[[weight] + [0] * row for row, weight in enumerate([1 / 2, 1 / 2, 1 / 2, 1 / 2, 3 / 4, 1])],
        b_sol=[1 / 3, 0, 0, 0, 0, 2 / 3, 0],
        b_error=None,
        c=[1 / 2, 1 / 2, 1 / 2, 1 / 2, 3 / 4, 1],
        coeffs_w=GeneralCoeffs(
            a=[[0], [0, 1 / 2], [0, 0, 1 / 2], [0, 0, 0, 1], [0, 0, 0, 3 / 4, 0], [0, 0, 1 / 2, 0, 0, 0]],
            b_sol=[0, 1 / 6, 1 / 3, 1 / 3, 1 / 6, 0, 0],
        ),
        coeffs_hh=GeneralCoeffs(
            a=[[0], [0] * 2, [0] * 3, [0] * 4, [0, 0, 0, 3 / 2, 0], [0] * 6], b_sol=[0, 0, 0, 2, 0, 0, -2]
        ),
    )


class SPaRK(_StratonovichSRK, AbstractAdaptiveSolver[None]):
    """The splitting path method: the orders of `GeneralShARK`, and an error estimate for adaptive steps."""

    orders = 2, 0.5
    tableau = StochasticButcherTableau(
        a=[[1 / 2], [0, 1]],
        b_sol=[(3 - _ROOT_3) / 6, _ROOT_3 / 3, (3 - _ROOT_3) / 6],
        b_error=[-_ROOT_3 / 6, _ROOT_3 / 3, -_ROOT_3 / 6],
        c=[1 / 2, 1],
        coeffs_w=GeneralCoeffs(
            a=[[1 / 2], [0, 1]],
            b_sol=[(3 - _ROOT_3) / 6, _ROOT_3 / 3, (3 - _ROOT_3) / 6],
            b_error=[-_ROOT_3 / 6, _ROOT_3 / 3, -_ROOT_3 / 6],
        ),
        coeffs_hh=GeneralCoeffs(a=[[_ROOT_3], [0, 0]], b_sol=[1, 0, -1], b_error=[1, 0, -1]),
    )

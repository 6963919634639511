"""The coefficients that define a Runge-Kutta method."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike


class ButcherTableau:
    """A Runge-Kutta method of `s` stages, explicit or diagonally implicit.

    `a_lower` has the `s - 1` rows below the diagonal, of lengths 1 to `s - 1`, and `c` has their times; `c1` is the
    time of the first stage. `b_sol` weighs the stages into the solution, and `b_error` into its error estimate. An
    implicit method also gives `a_diagonal`, and `a_predictor`, whose rows weigh earlier stages into a first guess.

    `fsal` says that the last stage is the next step's first, and `ssal` that it is explicit and taken at the solution.
    """

    def __init__(
        self,
        c: ArrayLike,
        b_sol: ArrayLike,
        b_error: ArrayLike,
        a_lower: Sequence[ArrayLike],
        a_diagonal: ArrayLike | None = None,
        a_predictor: Sequence[ArrayLike] | None = None,
        c1: float = 0.0,
    ) -> None:
        if (a_diagonal is None) != (a_predictor is None):
            raise ValueError("ButcherTableau: an implicit method needs both a_diagonal and a_predictor.")
        self.num_stages = stages = np.size(b_sol)
        self.implicit = a_diagonal is not None
        self.c1 = c1
        self.c = _vector("c", c, stages - 1)
        self.b_sol = _vector("b_sol", b_sol, stages)
        self.b_error = _vector("b_error", b_error, stages)
        self.a_lower = _triangle("a_lower", a_lower, stages)
        self.a_diagonal = None if a_diagonal is None else _vector("a_diagonal", a_diagonal, stages)
        self.a_predictor = None if a_predictor is None else _triangle("a_predictor", a_predictor, stages)

        self.times = np.append(c1, self.c)
        self.lower = _square(self.a_lower, stages)
        self.diagonal = np.zeros(stages) if self.a_diagonal is None else self.a_diagonal
        self.predictor = _square(self.a_predictor or (), stages)
        matrix = self.lower + np.diag(self.diagonal)
        if not np.allclose([*matrix.sum(1), self.b_sol.sum(), self.b_error.sum()], [*self.times, 1, 0]):
            raise ValueError("ButcherTableau: each row must sum to its stage's time, b_sol to 1 and b_error to 0.")
        ends_at_solution = np.array_equal(matrix[-1], self.b_sol)
        self.ssal = bool(ends_at_solution and self.diagonal[-1] == 0)
        self.fsal = bool(ends_at_solution and self.diagonal[0] == 0)


def _vector(name: str, values: ArrayLike, length: int) -> np.ndarray:
    vector = np.asarray(values, np.float64)
    if vector.shape != (length,):
        raise ValueError(f"ButcherTableau: {name} must have shape ({length},), but it has shape {vector.shape}.")
    return vector


def _triangle(name: str, rows: Sequence[ArrayLike], stages: int) -> tuple[np.ndarray, ...]:
    if len(rows) != stages - 1:
        raise ValueError(f"ButcherTableau: {name} must have {stages - 1} rows, but it has {len(rows)}.")
    return tuple(_vector(f"{name}[{index}]", row, index + 1) for index, row in enumerate(rows))


def _square(rows: Sequence[np.ndarray], stages: int) -> np.ndarray:
    matrix = np.zeros((stages, stages))
    for row in rows:
        matrix[len(row), : len(row)] = row
    return matrix


class MultiButcherTableau:
    """An additive method: one tableau for each term of a `MultiTerm`, of which at most one is implicit."""

    def __init__(self, *tableaus: ButcherTableau) -> None:
        if len({tableau.num_stages for tableau in tableaus}) != 1:
            raise ValueError("MultiButcherTableau: give one or more tableaus with the same number of stages.")
        if sum(tableau.implicit for tableau in tableaus) > 1:
            raise ValueError("MultiButcherTableau: at most one tableau may be implicit.")
        self.tableaus = tableaus


class CalculateJacobian(IntEnum):
    """When an implicit method factors a Jacobian: for every stage, or once for all the stages of a step."""

    never = 0
    every_stage = 1
    first_stage = 2
    second_stage = 3

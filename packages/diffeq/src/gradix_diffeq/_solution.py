"""What a solve returns, and the ways in which it can end."""

from __future__ import annotations

from typing import Any

from gradix_diffeq import roots
from gradix_diffeq._path import AbstractPath
from gradix_diffeq._trees import PyTree, Scalar


class RESULTS(roots.RESULTS):
    """How a solve ended. `RESULTS[result]` is the explanation."""

    max_steps_reached = "The solve used up the maximum number of solver steps. Raise `max_steps`."
    dt_min_reached = "The steps would have to be shorter than the minimum step size, `dtmin`."
    event_occurred = "The solve stopped because an event occurred."
    max_steps_rejected = "More steps in a row were rejected than `store_rejected_steps` has room for."


def is_successful(result: Any) -> Scalar:
    """Whether the solve reached `t1`."""
    return result == RESULTS.successful


def is_event(result: Any) -> Scalar:
    """Whether an event stopped the solve."""
    return result == RESULTS.event_occurred


def is_okay(result: Any) -> Scalar:
    """Whether the solve reached `t1` or was stopped by an event."""
    return is_successful(result) | is_event(result)


def first_failure(earlier: Any, later: Any) -> Any:
    """`earlier` if it is a failure or `later` is a plain success, and otherwise `later`."""
    if earlier is RESULTS.successful or later is RESULTS.successful:
        return later if earlier is RESULTS.successful else earlier
    return RESULTS.where(is_okay(earlier) & (later != RESULTS.successful), later, earlier)


class Solution(AbstractPath):
    """The result of `diffeqsolve`.

    `ts` and `ys` hold what `SaveAt` asked for, along a new first axis; places that the solve did not reach hold
    infinity. `stats` counts steps, and `result` is one of `RESULTS`. `event_mask` has the structure of the event's
    conditions and marks the one that stopped the solve. The remaining fields are None unless `SaveAt` asked for them.
    """

    t0: Scalar  # type: ignore[misc]
    t1: Scalar  # type: ignore[misc]
    ts: PyTree
    ys: PyTree
    interpolation: AbstractPath | None
    stats: dict[str, Any]
    result: Any
    solver_state: PyTree
    controller_state: PyTree
    made_jump: Scalar | None
    event_mask: PyTree

    def evaluate(self, t0: Scalar, t1: Scalar | None = None, left: bool = True) -> PyTree:
        """The solution at `t0`, or its increment from `t0` to `t1`. `left` picks the side at a jump."""
        return self._dense("evaluate").evaluate(t0, t1, left)

    def derivative(self, t: Scalar, left: bool = True) -> PyTree:
        """The derivative of the dense output at `t`, which is less accurate than the vector field there."""
        return self._dense("derivative").derivative(t, left)

    def _dense(self, method: str) -> AbstractPath:
        if self.interpolation is None:
            raise ValueError(f"Solution.{method} needs dense output. Solve with `saveat=SaveAt(dense=True)`.")
        return self.interpolation

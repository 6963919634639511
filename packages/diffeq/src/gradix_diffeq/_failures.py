"""The errors of a solve that did not reach its end."""

from __future__ import annotations

from typing import Any

import gradix.numpy as gnp
from gradix.extend import check
from gradix.struct import EquinoxRuntimeError
from gradix_diffeq._solution import RESULTS, is_okay
from gradix_diffeq._trees import Scalar

_WHERE = "The solve got to t = {t:.7g} on its way to t1 = {t1:.7g}, and took {steps} steps ({rejected} rejected)."
_OUT_OF_STEPS = "The maximum number of solver steps was reached."


def raise_on_failure(result: Any, is_stalled: Scalar, rejected_nan: Scalar, finds_roots: bool, **values: Any) -> None:
    """Raises with the likely cause unless `result` is okay. The `values` are `t`, `t1`, `dt`, `steps` and `rejected`.

    `is_stalled` says that the steps became too short to advance time, and `rejected_nan` that the last rejected step
    gave NaN. Either is the Python `False` in a solve where it cannot happen.
    """

    def fail(condition: Scalar, headline: str, cause: str, **more: Any) -> None:
        if condition is not False:
            message = f"{headline} {_WHERE} {cause}"
            check(gnp.logical_not(condition), message, exception=EquinoxRuntimeError, **values, **more)

    is_out_of_steps = result == RESULTS.max_steps_reached
    is_root_failure = finds_roots and _is_among(
        result, "singular", "nonlinear_divergence", "nonlinear_max_steps_reached"
    )
    fail(
        rejected_nan is not False and rejected_nan & (is_out_of_steps | is_stalled),
        _OUT_OF_STEPS,
        "The last rejected step gave NaN: the vector field is probably not finite, or not defined, from there on.",
    )
    fail(
        is_stalled,
        _OUT_OF_STEPS,
        "The steps became too short to advance time, so more would not help: the solution probably blows up there, or "
        "the tolerances are too tight for the dtype.",
    )
    fail(
        is_out_of_steps,
        _OUT_OF_STEPS,
        "Try increasing `max_steps`. If its steps of {dt:.3g} are far shorter than expected, the equation is probably "
        "stiff and needs an implicit solver such as Kvaerno5.",
    )
    fail(
        result == RESULTS.nonfinite,
        "The solution became NaN.",
        "The vector field is probably not defined there, or steps of {dt:.3g} are too long to be stable.",
    )
    fail(
        is_root_failure,
        "A root finder did not converge.",
        "Take steps shorter than {dt:.3g}, loosen the root finder's tolerances, or raise `root_find_max_steps`.",
    )
    fail(
        result == RESULTS.dt_min_reached,
        RESULTS[RESULTS.dt_min_reached],
        "The equation is probably stiff or singular there. Lower `dtmin`, or use an implicit solver.",
    )
    fail(
        result == RESULTS.max_steps_rejected,
        RESULTS[RESULTS.max_steps_rejected],
        "Raise `store_rejected_steps`.",
    )
    fail(~is_okay(result), "The solve failed.", "Pass `throw=False` and read the solution's `result`.")


def _is_among(result: Any, *names: str) -> Scalar:
    return gnp.stack([result == getattr(RESULTS, name) for name in names]).any()

"""The errors of a solve that did not reach its end."""

from __future__ import annotations

from typing import Any

import gradix.numpy as gnp
from gradix.extend import check
from gradix.struct import EquinoxRuntimeError
from gradix_diffeq._solution import RESULTS, is_okay
from gradix_diffeq._trees import Scalar, any_of

_WHERE = "The solve got to t = {t:.7g} on its way to t1 = {t1:.7g}, and took {steps} steps ({rejected} rejected)."
_HOPELESS = "The solve cannot finish within the maximum number of solver steps, and raising `max_steps` will not help."

# What happened, and its likely cause. The first that applies is raised.
_EXPLANATIONS = {
    "rejected_nan": (
        _HOPELESS,
        "Steps from there give NaN, however short: the vector field is probably not finite, or not defined, there.",
    ),
    "stalled": (
        _HOPELESS,
        "The steps became too short to advance time: the solution probably blows up there, or the tolerances are too "
        "tight for the dtype.",
    ),
    "out_of_steps_at_nan": (
        RESULTS[RESULTS.max_steps_reached],
        "The last rejected step gave NaN, so the vector field may not be finite, or not defined, further on.",
    ),
    "out_of_implicit_steps": (
        RESULTS[RESULTS.max_steps_reached],
        "If its steps of {dt:.3g} are far shorter than expected, the root finder is probably giving up on them: loosen "
        "the tolerances, use float64, or give the solver a `VeryChord` that is `patient`.",
    ),
    "out_of_steps": (
        RESULTS[RESULTS.max_steps_reached],
        "If its steps of {dt:.3g} are far shorter than expected, the equation is probably stiff and needs an implicit "
        "solver such as Kvaerno5.",
    ),
    "nan": (
        "The solution became NaN.",
        "The vector field is probably not finite, or not defined, there; or steps of {dt:.3g} are unstable.",
    ),
    "no_root": (
        "A root finder did not converge.",
        "Take steps shorter than {dt:.3g}, loosen the root finder's tolerances, or raise `root_find_max_steps`.",
    ),
    "dt_min": (
        RESULTS[RESULTS.dt_min_reached],
        "The equation is probably stiff or singular there. Lower `dtmin`, or use an implicit solver.",
    ),
    "rejections": (RESULTS[RESULTS.max_steps_rejected], "Raise `store_rejected_steps`."),
    "other": ("The solver or the controller reported a failure.", "Pass `throw=False` and read `Solution.result`."),
}
_NO_ROOT = RESULTS.singular, RESULTS.nonlinear_divergence, RESULTS.nonlinear_max_steps_reached, RESULTS.not_bracketed


def raise_on_failure(
    result: Any,
    is_stalled: Scalar | None,
    rejected_nan: Scalar | None,
    is_implicit: bool,
    locates_event: bool,
    **values: Scalar,
) -> None:
    """Raises with the likely cause unless `result` is okay. The `values` are `t`, `t1`, `dt`, `steps` and `rejected`.

    `is_stalled` says that the steps became too short to advance time, and `rejected_nan` that the last rejected step
    gave NaN. They are None in a solve that cannot stall or reject, and then nothing is compiled for them.
    """
    is_out_of_steps = result == RESULTS.max_steps_reached
    applies = dict(nan=result == RESULTS.nonfinite, stalled=is_stalled, other=~is_okay(result))
    applies["out_of_implicit_steps" if is_implicit else "out_of_steps"] = is_out_of_steps
    if rejected_nan is not None:
        applies.update(rejected_nan=rejected_nan & is_stalled, out_of_steps_at_nan=rejected_nan & is_out_of_steps)
        applies.update(dt_min=result == RESULTS.dt_min_reached, rejections=result == RESULTS.max_steps_rejected)
    if is_implicit or locates_event:
        applies.update(no_root=any_of(result == failure for failure in _NO_ROOT))
    for name, (event, cause) in _EXPLANATIONS.items():
        if applies.get(name) is not None:
            check(gnp.logical_not(applies[name]), f"{event} {_WHERE} {cause}", exception=EquinoxRuntimeError, **values)

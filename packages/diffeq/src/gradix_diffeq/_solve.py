"""`diffeqsolve`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import gradix as gx
import gradix.numpy as gnp
from gradix.extend import boundary
from gradix.struct import filter_jit
from gradix_diffeq._adjoints import AbstractAdjoint, RecursiveCheckpointAdjoint
from gradix_diffeq._controllers.base import AbstractStepSizeController
from gradix_diffeq._controllers.fixed import ConstantStepSize
from gradix_diffeq._events import Event
from gradix_diffeq._problem import Problem, prepare, require_instance
from gradix_diffeq._progress import AbstractProgressMeter, NoProgressMeter
from gradix_diffeq._saveat import SaveAt
from gradix_diffeq._solution import Solution
from gradix_diffeq._solvers.base import AbstractSolver
from gradix_diffeq._trees import PyTree, Scalar

_END = SaveAt(t1=True)
_CONSTANT = ConstantStepSize()
_CHECKPOINTED = RecursiveCheckpointAdjoint()
_SILENT = NoProgressMeter()


@boundary
def diffeqsolve(
    terms: PyTree,
    solver: AbstractSolver,
    t0: Scalar,
    t1: Scalar,
    dt0: Scalar | None,
    y0: PyTree,
    args: PyTree = None,
    *,
    saveat: SaveAt = _END,
    stepsize_controller: AbstractStepSizeController = _CONSTANT,
    adjoint: AbstractAdjoint = _CHECKPOINTED,
    event: Event | None = None,
    max_steps: int | None = 4096,
    throw: bool = True,
    progress_meter: AbstractProgressMeter = _SILENT,
    solver_state: PyTree = None,
    controller_state: PyTree = None,
    made_jump: Scalar | None = None,
) -> Solution:
    """Solves an ordinary, stochastic or controlled differential equation from `y0` at `t0` to `t1`, forward or back.

    `y0` is a pytree of arrays, and `args` goes to the vector fields. `dt0` is the first step, with the sign of
    `t1 - t0`; None leaves it to the controller. `max_steps` counts rejected steps too, and None lifts the limit.

    A solve that runs out of steps, becomes NaN or finds no root raises an error with the time that it reached and the
    likely cause. With `throw=False` it returns, and `Solution.result` says how it ended, for each member of a batch.

    `solver_state`, `controller_state` and `made_jump` carry on from an earlier solve that saved them. The call is
    compiled, and cached by its functions and by the types of its arrays, times and initial state.
    """
    direction = _known_direction(t0, t1)
    t0, t1, dt0, y0 = gx.tree.map(_as_array, (t0, t1, dt0, y0))
    max_steps = int(max_steps) if isinstance(max_steps, np.integer) else max_steps
    problem = Problem(
        terms, solver, t0, t1, dt0, y0, args, saveat, stepsize_controller, event, max_steps, throw, progress_meter,
        solver_state, controller_state, made_jump, direction,
    )  # fmt: skip
    return _solve(problem, adjoint)


def _known_direction(t0: Scalar, t1: Scalar) -> int | None:
    """1 or -1 if the times are plain numbers that stay apart in float32, and otherwise None."""
    are_known = all(isinstance(t, int | float | np.floating | np.integer) for t in (t0, t1))
    if not are_known or math.isclose(t0, t1, rel_tol=1e-6, abs_tol=1e-37):
        return None
    return 1 if t0 < t1 else -1


def _as_array(leaf: Any) -> Any:
    """Python numbers become arrays, so that new values of them need no new compilation."""
    if type(leaf) is int:
        return gnp.asarray(float(leaf))
    return gnp.asarray(leaf) if isinstance(leaf, float | complex) else leaf


@filter_jit
def _solve(problem: Problem, adjoint: AbstractAdjoint) -> Solution:
    require_instance("adjoint", adjoint, AbstractAdjoint)
    return adjoint.loop(problem=prepare(problem))

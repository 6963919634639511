"""The arguments of a solve as one pytree, checked and brought to common dtypes."""

from __future__ import annotations

import dataclasses
import typing
import warnings
from typing import Any

import gradix as gx
import gradix.numpy as gnp
from gradix.extend import check
from gradix.struct import EquinoxRuntimeError, Module
from gradix_diffeq import _trees as trees
from gradix_diffeq._brownian.unsafe import UnsafeBrownianPath
from gradix_diffeq._controllers.base import AbstractAdaptiveStepSizeController, AbstractStepSizeController
from gradix_diffeq._events import Event
from gradix_diffeq._progress import AbstractProgressMeter
from gradix_diffeq._saveat import SaveAt
from gradix_diffeq._solvers.base import AbstractItoSolver, AbstractSolver, AbstractStratonovichSolver, is_sde
from gradix_diffeq._solvers.root_finding import borrow_tolerances
from gradix_diffeq._terms import MultiTerm, is_term
from gradix_diffeq._trees import PyTree, Scalar


class Problem(Module):
    """All that `diffeqsolve` was given, but for the adjoint.

    `direction` is 1 or -1: None until `prepare` has computed it, and a Python integer only if no saved times can lie
    in an empty interval.
    """

    terms: PyTree
    solver: AbstractSolver
    t0: Scalar
    t1: Scalar
    dt0: Scalar | None
    y0: PyTree
    args: PyTree
    saveat: SaveAt
    stepsize_controller: AbstractStepSizeController
    event: Event | None
    max_steps: int | None
    throw: bool
    progress_meter: AbstractProgressMeter
    solver_state: PyTree
    controller_state: PyTree
    made_jump: Scalar | None
    direction: Scalar | None

    def replace(self, **changes: Any) -> Problem:
        return dataclasses.replace(self, **changes)


def prepare(problem: Problem) -> Problem:
    """Checks the problem, gives all its times one dtype and the state one at least as wide, and fills in defaults."""
    _check_parts(problem)
    _check_noise(problem)
    saved_times = [sub.ts for sub in problem.saveat.flatten_subs()[0] if sub.ts is not None]
    times = problem.t0, problem.t1, problem.dt0
    dtype = gnp.result_type(*gx.tree.leaves(times), *saved_times, float)
    if any(map(gnp.ndim, gx.tree.leaves(times))) or gnp.issubdtype(dtype, gnp.complexfloating):
        raise ValueError("diffeqsolve: t0, t1 and dt0 must be real scalars. To solve for many of them, use `vmap`.")
    t0, t1, dt0 = gx.tree.map(lambda t: gnp.asarray(t, dtype), times)
    y0 = gx.tree.map(lambda y: gnp.asarray(y, gnp.result_type(y, dtype)), problem.y0)
    direction = gnp.where(t0 <= t1, 1, -1) if problem.direction is None else problem.direction

    if dt0 is not None:
        message = "diffeqsolve: dt0 = {dt0:g} points away from t1 = {t1:g}, seen from t0 = {t0:g}. Change its sign."
        check((dt0 * direction >= 0) | (t0 == t1), message, exception=EquinoxRuntimeError, t0=t0, t1=t1, dt0=dt0)
    for ts in saved_times:
        _check_saved_times(*trees.scale(direction, (ts.astype(dtype), t0, t1)))
    solver, event = borrow_tolerances((problem.solver, problem.event), problem.stepsize_controller)
    return problem.replace(t0=t0, t1=t1, dt0=dt0, y0=y0, direction=direction, solver=solver, event=event)


def require_instance(name: str, given: Any, cls: type) -> None:
    """Checks the argument `name` of `diffeqsolve`."""
    if isinstance(given, cls):
        return
    if isinstance(given, type) and issubclass(given, cls):
        found = f"the class {given.__name__} itself. Call it: `{given.__name__}(...)`"
    else:
        found = f"an array of shape {given.shape}" if isinstance(given, gx.Array) else repr(given)
        found += {"saveat": ". Give times as `SaveAt(ts=...)`", "event": ". Wrap a condition in `Event`"}.get(name, "")
    raise ValueError(f"diffeqsolve: `{name}` must be an instance of {cls.__name__}, but it is {found}.")


def _check_parts(problem: Problem) -> None:
    expected = {"solver": AbstractSolver, "saveat": SaveAt, "stepsize_controller": AbstractStepSizeController}
    for name, cls in (expected if problem.event is None else {**expected, "event": Event}).items():
        require_instance(name, getattr(problem, name), cls)
    if not _fits(problem.terms, structure := problem.solver.term_structure):
        raise ValueError(
            f"diffeqsolve: `terms` is not compatible with {type(problem.solver).__name__}, which takes {structure}, "
            f"but got {problem.terms!r}. Wrap a vector field in `ODETerm`, and add terms with `MultiTerm`."
        )
    if problem.max_steps is None:
        if problem.saveat.dense or any(sub.steps for sub in problem.saveat.flatten_subs()[0]):
            raise ValueError("diffeqsolve: `max_steps=None` leaves no size for `SaveAt(steps=...)` or dense output.")
    elif not isinstance(problem.max_steps, int) or problem.max_steps < 0:
        raise ValueError(f"diffeqsolve: `max_steps` must be None or a plain count, but it is {problem.max_steps!r}.")


def _fits(terms: PyTree, structure: Any) -> bool:
    """Whether the terms are of the classes in a solver's `term_structure`, such as `MultiTerm[tuple[A, B]]`."""
    classes, needed = gx.tree.flatten(structure)
    leaves, given = gx.tree.flatten(terms, is_leaf=is_term)
    return given == needed and all(map(_is_instance, leaves, classes))


def _is_instance(term: Any, annotation: Any) -> bool:
    cls, parameters = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if not isinstance(term, cls):
        return False
    if cls is not MultiTerm or not parameters:
        return True
    parts = typing.get_args(parameters[0])
    return _fits(term.terms, parts[:1] * len(term.terms) if ... in parts else parts)


def _check_saved_times(ts: Any, t0: Scalar, t1: Scalar) -> None:
    is_ordered, is_inside = gnp.all(ts[:-1] <= ts[1:]), gnp.all((t0 <= ts) & (ts <= t1))
    check(is_ordered, "diffeqsolve: sort `saveat.ts` in the direction from t0 to t1.", exception=EquinoxRuntimeError)
    check(
        is_inside, "diffeqsolve: `saveat.ts` has a time that is not between t0 and t1.", exception=EquinoxRuntimeError
    )


def _check_noise(problem: Problem) -> None:
    if not is_sde(problem.terms):
        return
    solver = problem.solver
    while not isinstance(solver, AbstractItoSolver | AbstractStratonovichSolver) and hasattr(solver, "solver"):
        solver = solver.solver
    if not isinstance(solver, AbstractItoSolver | AbstractStratonovichSolver):
        name = type(solver).__name__
        warnings.warn(f"{name} is not known to converge to the Itô or the Stratonovich solution.", stacklevel=2)
    is_adaptive = isinstance(problem.stepsize_controller, AbstractAdaptiveStepSizeController)
    if is_adaptive and trees.holds(problem.terms, UnsafeBrownianPath):
        raise ValueError(
            "diffeqsolve: an `UnsafeBrownianPath` cannot be used with adaptive steps, which return to intervals that "
            "they have sampled. Use a `VirtualBrownianTree`."
        )

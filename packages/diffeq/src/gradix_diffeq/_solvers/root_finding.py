"""How implicit solvers find roots: their default root finder, and tolerances borrowed from the controller."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from enum import Enum
from typing import Any

import gradix as gx
import gradix.numpy as gnp
from gradix_diffeq import _trees as trees
from gradix_diffeq import roots
from gradix_diffeq._controllers.base import AbstractAdaptiveStepSizeController
from gradix_diffeq._solution import RESULTS, is_okay
from gradix_diffeq._solvers.base import AbstractImplicitSolver
from gradix_diffeq._trees import PyTree, Scalar
from gradix_diffeq.roots._interface import Function, Options, Tags


class VeryChord(roots.Chord):
    """The chord method with one Jacobian for all the stages of a step, and a test that gives up early.

    It stops once the estimated distance to the root is below `kappa` times the tolerance. Unless it is `patient` it
    gives up after two iterations, and an adaptive controller retries with a shorter step: that takes more steps than
    the tolerances need, and is more accurate for it. By default it is patient only where no step can be retried.

    The option `init_state` takes the result of an earlier `init`, and with it that Jacobian. The option `effect` is a
    function of the unknown, such as the state that a slope leads to: once that changes only by rounding, it is found.
    """

    cauchy_termination: bool = False
    patient: bool | None = None

    def init(
        self, fn: Function, y: Any, args: Any, options: Options, f_struct: Any, aux_struct: Any, tags: Tags
    ) -> Any:
        if "init_state" in options:
            return options["init_state"]
        bounds = {name: value for name, value in options.items() if name != "effect"}
        return super().init(fn, y, args, bounds, f_struct, aux_struct, tags)

    def step(self, fn: Function, y: Any, args: Any, options: Options, state: Any, tags: Tags) -> tuple[Any, Any, Any]:
        new_y, state, aux = super().step(fn, y, args, options, state, tags)
        if "effect" in options:
            # A stiff field magnifies the state's rounding, so the slope itself may never settle within the tolerance.
            is_settled = self._differ_by_rounding(options["effect"](y), options["effect"](new_y))
            state = state._replace(step_size=gnp.where(is_settled, 0, state.step_size))
        return new_y, state, aux

    def _differ_by_rounding(self, old: PyTree, new: PyTree) -> gx.Array:
        largest = roots.max_norm(new)
        rounding = 2 * float(gnp.finfo(largest.dtype).eps) * largest
        excess = lambda a, b: gnp.abs(a - b) / gnp.minimum(rounding, self.atol + self.rtol * gnp.abs(b))
        return self.norm(gx.tree.map(excess, old, new)) < 1

    def terminate(
        self, fn: Function, y: Any, args: Any, options: Options, state: Any, tags: Tags
    ) -> tuple[gx.Array, Any]:
        is_done, result = super().terminate(fn, y, args, options, state, tags)
        if self.patient is not False:
            return is_done, result
        return is_done | (state.steps >= 2), roots.RESULTS.where(is_done, result, roots.RESULTS.nonlinear_divergence)


class _FromController(Enum):
    """Stands for the controller's attribute of the same name until a solve begins."""

    rtol = "rtol"
    atol = "atol"
    norm = "norm"


def with_stepsize_controller_tols(cls: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a root finder's class, so that `rtol`, `atol` and `norm` default to those of the solve's controller."""
    return functools.partial(cls, **{setting.value: setting for setting in _FromController})


def borrow_tolerances(tree: PyTree, controller: Any) -> PyTree:
    """Fills in the settings that the root finders in `tree` have left to the controller."""
    is_adaptive = isinstance(controller, AbstractAdaptiveStepSizeController)

    def is_undecided(node: Any) -> bool:
        return isinstance(node, VeryChord) and node.patient is None

    def borrow(leaf: Any) -> Any:
        if is_undecided(leaf):
            return gx.tree.map(borrow, dataclasses.replace(leaf, patient=not is_adaptive))
        if not isinstance(leaf, _FromController):
            return leaf
        if not is_adaptive:
            raise ValueError(
                "An implicit solver takes its tolerances from an adaptive step size controller, and there is none. "
                "Pass `stepsize_controller=PIDController(rtol=..., atol=...)`, or for a fixed step size give the "
                "solver its own, as in `Kvaerno5(root_finder=VeryChord(rtol=..., atol=...))`."
            )
        return getattr(controller, leaf.value)

    return gx.tree.map(borrow, tree, is_leaf=is_undecided)


def shared_jacobian(solver: AbstractImplicitSolver, function: Callable[[PyTree], PyTree], guess: PyTree) -> Options:
    """Options that make `find_fixed_point` use the Jacobian at `guess`, if the solver's root finder can."""
    finder = borrow_tolerances(solver.root_finder, None)
    if not isinstance(finder, VeryChord):
        return {}
    residual = lambda x, _: (trees.subtract(x, function(x)), None)
    return {"init_state": gx.lax.stop_gradient(finder.init(residual, guess, None, {}, guess, None, frozenset()))}


def find_fixed_point(
    solver: AbstractImplicitSolver,
    function: Callable[[PyTree], PyTree],
    guess: PyTree,
    options: Options,
    effect: Callable[[PyTree], PyTree],
    is_wanted: Scalar = True,
) -> tuple[PyTree, Any]:
    """The `x` that equals `function(x)`, and a `RESULTS`. Unless it `is_wanted`, the search fails at once.

    `effect(x)` is the state that `x` leads to.
    """
    finder, limit = borrow_tolerances(solver.root_finder, None), solver.root_find_max_steps
    found = roots.root_find(
        lambda x, _: trees.subtract(x, function(x)),
        finder,
        guess,
        options={**options, "effect": effect} if isinstance(finder, VeryChord) else options,
        max_steps=trees.where(is_wanted, gnp.iinfo(gnp.int32).max if limit is None else limit, 0),
        throw=False,
    )
    return found.value, RESULTS.promote(found.result)


def infinite_on_failure(error: PyTree, result: Any) -> PyTree:
    """An error estimate that makes an adaptive controller retry with a smaller step if no root was found."""
    return trees.where(is_okay(result), error, trees.full_like(error, gnp.inf))

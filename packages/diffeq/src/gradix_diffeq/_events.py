"""Conditions that stop a solve, and the search for the moment at which one is met."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import gradix as gx
import gradix.numpy as gnp
from gradix import Array
from gradix.struct import Module
from gradix_diffeq import _trees as trees
from gradix_diffeq._controllers.base import AbstractAdaptiveStepSizeController
from gradix_diffeq._solution import RESULTS, first_failure, is_successful
from gradix_diffeq._trees import PyTree, Scalar
from gradix_diffeq.roots import AbstractRootFinder, Bisection, root_find


class Event(Module):
    """Stops a solve when `cond_fn(t, y, args, **kwargs)`, or any of a pytree of them, is True or changes sign.

    Without a `root_finder` the solve stops at the end of that step, and with one where the value is zero. `direction`,
    alone or in a pytree like `cond_fn`, is True to count only rising values and False for falling ones. The keywords
    are `terms`, `solver`, `t0`, `t1`, `dt0`, `saveat`, `stepsize_controller` and `max_steps`.
    """

    cond_fn: PyTree
    direction: PyTree
    root_finder: AbstractRootFinder | None

    def __init__(
        self, cond_fn: PyTree, root_finder: AbstractRootFinder | None = None, direction: PyTree = None
    ) -> None:
        conditions, structure = gx.tree.flatten(cond_fn, is_leaf=callable)
        if not all(map(callable, conditions)):
            raise ValueError(f"Event: `cond_fn` must be a function or a pytree of functions, but it is {cond_fn!r}.")
        if direction is None or isinstance(direction, bool):
            direction = structure.unflatten([direction] * len(conditions))
        directions, given = gx.tree.flatten(direction, is_leaf=lambda node: node is None)
        if given != structure or not all(entry is None or isinstance(entry, bool) for entry in directions):
            raise ValueError("Event: `direction` must be None, True or False, or a pytree of them like `cond_fn`.")
        self.cond_fn, self.direction, self.root_finder = cond_fn, direction, root_finder


class Watcher:
    """Follows the conditions of an event through a solve, in flat lists. Its times are on the solver's clock."""

    def __init__(self, event: Event, direction: Scalar, args: PyTree, context: dict[str, Any]) -> None:
        self.conditions, self.structure = gx.tree.flatten(event.cond_fn, is_leaf=callable)
        self.senses = self.structure.flatten_up_to(event.direction)
        self.root_finder, self.direction, self.args, self.context = event.root_finder, direction, args, context

    def values(self, t: Array, y: PyTree) -> list[Array]:
        return [gx.lax.stop_gradient(self._value(condition, t, y)) for condition in self.conditions]

    def fired(self, before: list[Array] | None, after: list[Array]) -> list[Array]:
        """Which conditions a step between these values meets. Before the first step there is only `after`."""
        return [
            new if new.dtype == gnp.bool_ else gnp.asarray(before is not None and _crosses(before[index], new, sense))
            for index, (new, sense) in enumerate(zip(after, self.senses))
        ]

    def locate(
        self, fired: list[Array], values: list[Array], t0: Array, t1: Array, within: Callable[[Array], PyTree]
    ) -> tuple[Array, list[Array], Any]:
        """The earliest root in the last step, from `t0` to `t1`; the conditions met there; and a `RESULTS`."""

        def root_of(condition: Callable[..., Any], value: Array, hit: Array) -> tuple[Array, Any]:
            function = lambda t, _: self._value(condition, t, within(t))
            search = lambda: _bracketed_root(function, self.root_finder, t0, t1)
            return trees.updated_if(value.dtype != gnp.bool_ and hit, (t1, RESULTS.successful), search)

        times, results = zip(*map(root_of, self.conditions, values, fired))
        earliest = functools.reduce(lambda a, b: gnp.where(b < a, b, a), times)
        first = [hit & (time == earliest) for hit, time in zip(fired, times)]
        return earliest, first, functools.reduce(first_failure, results)

    def mask(self, fired: list[Array]) -> PyTree:
        """The first condition that fired, marked in the structure of `cond_fn`."""
        return self.structure.unflatten([hit & ~trees.any_of(fired[:index]) for index, hit in enumerate(fired)])

    def _value(self, condition: Callable[..., Any], t: Array, y: PyTree) -> Array:
        try:
            value = condition(trees.scale(self.direction, t), y, self.args, **self.context)
        except TypeError as error:
            if error.__traceback__ and not error.__traceback__.tb_next:  # The call failed, not the condition's body.
                error.add_note("Event: a condition must take `(t, y, args, **kwargs)`.")
            raise
        if not gx.tree_util.all_leaves([value]) or gnp.shape(value) != ():
            found = f"shape {value.shape}" if isinstance(value, Array) else repr(value)
            raise ValueError(f"Event: a condition must return a scalar, but one returned {found}.")
        value = gnp.asarray(value)
        if value.dtype != gnp.bool_ and not gnp.issubdtype(value.dtype, gnp.floating):
            raise ValueError(f"Event: a condition must return a boolean or a float, but one returned {value.dtype}.")
        return value


def _bracketed_root(function: Callable[..., Array], finder: Any, lower: Array, upper: Array) -> tuple[Array, Any]:
    """A root, and a `RESULTS`. Newton's method can cycle between the ends, so bisection stands behind it."""

    def search(finder: AbstractRootFinder) -> tuple[Array, Any]:
        found = root_find(function, finder, upper, options=dict(lower=lower, upper=upper), throw=False)
        return found.value, RESULTS.promote(found.result)

    root, result = search(finder)
    has_failed = not isinstance(finder, Bisection) and ~is_successful(result)
    return trees.updated_if(has_failed, (root, result), lambda: search(Bisection(finder.rtol, finder.atol)))


def _crosses(old: Array, new: Array, sense: bool | None) -> Array:
    if sense is None:
        return (gnp.sign(old) < gnp.sign(new)) | (gnp.sign(old) > gnp.sign(new))  # NaN is no crossing.
    return (old <= 0) & (new > 0) if sense else (old > 0) & (new <= 0)


class _SteadyState(Module):
    rtol: Scalar | None
    atol: Scalar | None
    norm: Callable[[PyTree], Scalar] | None

    def __call__(
        self, t: Scalar, y: PyTree, args: PyTree, *, terms: PyTree, solver: Any, stepsize_controller: Any, **_: Any
    ) -> Array:
        rtol, atol, norm = (self._setting(name, stepsize_controller) for name in ("rtol", "atol", "norm"))
        return norm(solver.func(terms, t, y, args)) < atol + rtol * norm(y)

    def _setting(self, name: str, controller: Any) -> Any:
        if (own := getattr(self, name)) is not None:
            return own
        if not isinstance(controller, AbstractAdaptiveStepSizeController):
            raise ValueError(f"steady_state_event: give `{name}`, or an adaptive controller to take it from.")
        return getattr(controller, name)


def steady_state_event(
    rtol: Scalar | None = None, atol: Scalar | None = None, norm: Callable[[PyTree], Scalar] | None = None
) -> Callable[..., Array]:
    """A `cond_fn` that is True once `norm(dy/dt) < atol + rtol * norm(y)`. The defaults are the controller's."""
    return _SteadyState(rtol, atol, norm)

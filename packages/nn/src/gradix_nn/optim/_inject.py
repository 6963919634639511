"""Hyperparameters that live in the optimiser's state, where they can be read, set and scheduled."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

import gradix as gx
from gradix import numpy as gnp
from gradix_nn.optim._base import (
    GradientTransformation,
    GradientTransformationExtraArgs,
    OptState,
    Params,
    Scalar,
    Schedule,
    Updates,
    safe_increment,
    with_extra_args_support,
    zero_count,
)


class InjectStatefulHyperparamsState(NamedTuple):
    """The number of steps, the numeric hyperparameters by name, the states of their schedules, and the rest."""

    count: gx.Array  # type: ignore[assignment]
    hyperparams: dict[str, Scalar]
    hyperparams_states: dict[str, Any]
    inner_state: OptState


@runtime_checkable
class StatefulSchedule(Protocol):
    """A schedule with a state of its own, which may depend on the keyword arguments of `update`."""

    def init(self) -> Any:
        """The first state."""

    def update(self, state: Any, **extra_args: Any) -> Any:
        """The next state."""

    def __call__(self, state: Any, **extra_args: Any) -> Scalar:
        """The value in a state."""


class WrappedScheduleState(NamedTuple):
    """The number of steps."""

    count: gx.Array  # type: ignore[assignment]


class WrappedSchedule:
    """A function of the number of steps, as a `StatefulSchedule`."""

    def __init__(self, schedule_fn: Schedule) -> None:
        self.schedule_fn = schedule_fn

    def init(self) -> WrappedScheduleState:
        return WrappedScheduleState(zero_count())

    def update(self, state: WrappedScheduleState, **extra_args: Any) -> WrappedScheduleState:
        return WrappedScheduleState(safe_increment(state.count))

    def __call__(self, state: WrappedScheduleState, **extra_args: Any) -> Scalar:
        return self.schedule_fn(state.count)


def _is_float(x: Any) -> bool:
    return gnp.issubdtype(gnp.result_type(x), gnp.floating)


def _as_arrays(values: dict[str, Any], dtype: Any, tree: Any) -> dict[str, gx.Array]:
    """Floats take `dtype`. Without one, those that have no dtype of their own take the widest in `tree`."""
    floats = [gnp.result_type(x) for x in gx.tree.leaves(tree) if _is_float(x)]
    widest = gnp.result_type(*floats or [float])

    def converted(x: gx.Array) -> gx.Array:
        if not _is_float(x):
            return x
        return x.astype(dtype if dtype is not None else widest if x.weak_type else x.dtype)

    return {name: converted(gnp.asarray(value)) for name, value in values.items()}


def _injected(
    make: Callable[..., GradientTransformation],
    numbers: dict[str, Any],
    schedules: dict[str, StatefulSchedule],
    dtype: Any,
) -> GradientTransformationExtraArgs:
    def init(params: Params) -> InjectStatefulHyperparamsState:
        states = {name: schedule.init() for name, schedule in schedules.items()}
        values = _as_arrays(numbers | {name: schedules[name](states[name]) for name in schedules}, dtype, params)
        return InjectStatefulHyperparamsState(zero_count(), values, states, make(**values).init(params))

    def update(
        updates: Updates, state: InjectStatefulHyperparamsState, params: Params = None, **extra_args: Any
    ) -> Any:
        states = state.hyperparams_states
        scheduled = {name: schedule(states[name], **extra_args) for name, schedule in schedules.items()}
        values = _as_arrays(state.hyperparams | scheduled, dtype, updates)
        inner = with_extra_args_support(make(**values))
        updates, inner_state = inner.update(updates, state.inner_state, params, **extra_args)
        states = {name: schedule.update(states[name], **extra_args) for name, schedule in schedules.items()}
        return updates, InjectStatefulHyperparamsState(safe_increment(state.count), values, states, inner_state)

    return GradientTransformationExtraArgs(init, update)


def inject_hyperparams(
    inner_factory: Callable[..., GradientTransformation],
    static_args: str | Iterable[str] = (),
    hyperparam_dtype: Any = None,
) -> Callable[..., GradientTransformationExtraArgs]:
    """A factory like `inner_factory` whose numeric arguments are kept in `state.hyperparams`, and may be schedules.

    `static_args` names numbers that must stay Python numbers, and functions that are not schedules.
    """
    static = {static_args} if isinstance(static_args, str) else set(static_args)
    signature = inspect.signature(inner_factory)
    if unknown := static - signature.parameters.keys():
        problem = f"`static_args` has {sorted(unknown)}, but the factory takes {list(signature.parameters)}"
        raise ValueError(f"inject_hyperparams: {problem}.")

    @functools.wraps(inner_factory)
    def factory(*args: Any, **kwargs: Any) -> GradientTransformationExtraArgs:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = {
            name: x for name, x in bound.arguments.items() if name not in static and not isinstance(x, bool | type)
        }
        numbers = {
            name: x for name, x in given.items() if isinstance(x, int | float | np.number | np.ndarray | gx.Array)
        }
        schedules = {
            name: x if isinstance(x, StatefulSchedule) else WrappedSchedule(x)
            for name, x in given.items()
            if callable(x)
        }

        def make(**values: Any) -> GradientTransformation:
            call = inspect.BoundArguments(signature, bound.arguments | values)
            return inner_factory(*call.args, **call.kwargs)

        return _injected(make, numbers, schedules, hyperparam_dtype)

    return factory

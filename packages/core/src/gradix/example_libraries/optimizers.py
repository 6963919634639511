"""Optimisers as triples of functions: `init(params)`, `update(step, grads, state)` and `params(state)`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec, TypeAlias

import gradix.numpy as gnp
from gradix import Array, tree
from gradix._base.source import located
from gradix.tree_util import PyTreeDef, register_dataclass

Schedule: TypeAlias = Callable[[Any], Any]
Params: TypeAlias = Any
State: TypeAlias = Any
Updates: TypeAlias = Any
_Settings = ParamSpec("_Settings")


@functools.partial(register_dataclass, data_fields=["states"], meta_fields=["structure"])
@dataclass(frozen=True)
class OptimizerState:
    """A pytree with the state of each leaf of the parameters."""

    states: list[State]
    structure: PyTreeDef


class Optimizer(NamedTuple):
    """Makes a state from parameters, takes a step, and reads the parameters back."""

    init_fn: Callable[[Params], OptimizerState]
    update_fn: Callable[[Any, Updates, OptimizerState], OptimizerState]
    params_fn: Callable[[OptimizerState], Params]


def optimizer(opt_maker: Callable[_Settings, Any]) -> Callable[_Settings, Optimizer]:
    """Turns a maker of the three functions for one array into a maker of those for a pytree."""

    @functools.wraps(opt_maker)
    def make(*args: _Settings.args, **kwargs: _Settings.kwargs) -> Optimizer:
        init_leaf, update_leaf, leaf_params = opt_maker(*args, **kwargs)

        def init(params: Params) -> OptimizerState:
            leaves, structure = tree.flatten(params)
            return OptimizerState(list(map(init_leaf, leaves)), structure)

        def update(step: Any, grads: Updates, state: OptimizerState) -> OptimizerState:
            leaves, structure = tree.flatten(grads)
            if structure != state.structure:
                raise TypeError(located(f"The gradients are a {structure}, but the parameters a {state.structure}."))
            states = [update_leaf(step, g, old) for g, old in zip(leaves, state.states)]
            if tree.structure(states) != tree.structure(state.states):
                raise TypeError(located(f"The update of {opt_maker.__name__} must keep the structure of its state."))
            return OptimizerState(states, structure)

        return Optimizer(init, update, lambda state: state.structure.unflatten(list(map(leaf_params, state.states))))

    return make


def _descent(step_size: Any, count: int, direction: Callable[..., tuple[Any, ...]]) -> Any:
    """`direction(step, gradient, *accumulators)` gives where to descend, then the `count` new accumulators."""
    rate = make_schedule(step_size)

    def update(step: Any, gradient: Array, state: State) -> State:
        change, *accumulators = direction(step, gradient, *state[1:])
        return state[0] - rate(step) * change, *accumulators

    return lambda x: (x, *[gnp.zeros_like(x) for _ in range(count)]), update, lambda state: state[0]


def _average(old: Array, new: Array, decay: float) -> Array:
    return decay * old + (1 - decay) * new


def _unbiased(average: Array, decay: float, step: Any) -> Array:
    return average / (1 - gnp.asarray(decay, average.dtype) ** (step + 1))


@optimizer
def sgd(step_size: Any) -> Any:
    """Plain gradient descent. For every optimiser, `step_size` is a number or a schedule."""
    return _descent(step_size, 0, lambda _, g: (g,))


@optimizer
def momentum(step_size: Any, mass: float) -> Any:
    """Descent along a sum of gradients that decays by `mass` in each step."""
    return _descent(step_size, 1, lambda _, g, velocity: (mass * velocity + g,) * 2)


@optimizer
def nesterov(step_size: Any, mass: float) -> Any:
    """`momentum` that looks one step ahead."""
    return _descent(step_size, 1, lambda _, g, velocity: (mass * (mass * velocity + g) + g, mass * velocity + g))


@optimizer
def adagrad(step_size: Any, momentum: float = 0.9) -> Any:
    """Descent along a moving average of gradients, each over the root of the sum of squares so far."""

    def direction(_: Any, g: Array, squares: Array, mean: Array) -> tuple[Array, ...]:
        squares = squares + gnp.square(g)
        mean = _average(mean, gnp.where(squares > 0, g / gnp.sqrt(squares), 0), momentum)
        return mean, squares, mean

    return _descent(step_size, 2, direction)


@optimizer
def rmsprop(step_size: Any, gamma: float = 0.9, eps: float = 1e-8) -> Any:
    """Descent along the gradient over the root of a moving average of its squares."""

    def direction(_: Any, g: Array, squares: Array) -> tuple[Array, ...]:
        squares = _average(squares, gnp.square(g), gamma)
        return g / gnp.sqrt(squares + eps), squares

    return _descent(step_size, 1, direction)


@optimizer
def rmsprop_momentum(step_size: Any, gamma: float = 0.9, eps: float = 1e-8, momentum: float = 0.9) -> Any:
    """`rmsprop` that moves by a decaying sum of its steps."""
    rate = make_schedule(step_size)

    def direction(step: Any, g: Array, squares: Array, velocity: Array) -> tuple[Array, ...]:
        squares = _average(squares, gnp.square(g), gamma)
        velocity = momentum * velocity + rate(step) * g / gnp.sqrt(squares + eps)
        return velocity, squares, velocity

    return _descent(1, 2, direction)


@optimizer
def adam(step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Any:
    """Adam (Kingma and Ba, 2015)."""

    def direction(step: Any, g: Array, mean: Array, squares: Array) -> tuple[Array, ...]:
        mean, squares = _average(mean, g, b1), _average(squares, gnp.square(g), b2)
        return _unbiased(mean, b1, step) / (gnp.sqrt(_unbiased(squares, b2, step)) + eps), mean, squares

    return _descent(step_size, 2, direction)


@optimizer
def adamax(step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Any:
    """`adam` with a decaying maximum in place of the root mean square."""

    def direction(step: Any, g: Array, mean: Array, peak: Array) -> tuple[Array, ...]:
        mean, peak = _average(mean, g, b1), gnp.maximum(b2 * peak, abs(g))
        return _unbiased(mean, b1, step) / (peak + eps), mean, peak

    return _descent(step_size, 2, direction)


def constant(step_size: Any) -> Schedule:
    """The same size at every step."""
    return lambda step: step_size


def exponential_decay(step_size: Any, decay_steps: Any, decay_rate: Any) -> Schedule:
    """Shrinks smoothly, by the factor `decay_rate` in every `decay_steps`."""
    return lambda step: step_size * decay_rate ** (step / decay_steps)


def inverse_time_decay(step_size: Any, decay_steps: Any, decay_rate: Any, staircase: bool = False) -> Schedule:
    """`step_size / (1 + decay_rate * step / decay_steps)`; with `staircase` that quotient of steps is rounded down."""
    return lambda step: step_size / (1 + decay_rate * (step // decay_steps if staircase else step / decay_steps))


def polynomial_decay(step_size: Any, decay_steps: Any, final_step_size: Any, power: float = 1.0) -> Schedule:
    """Reaches `final_step_size` after `decay_steps`, and stays there."""
    return lambda step: (
        (step_size - final_step_size) * gnp.maximum(1 - step / decay_steps, 0) ** power + final_step_size
    )


def piecewise_constant(boundaries: Any, values: Any) -> Schedule:
    """Each value up to and including its boundary, and the last one beyond."""
    boundaries, values = gnp.asarray(boundaries), gnp.asarray(values)
    if boundaries.ndim != 1 or values.shape != (boundaries.size + 1,):
        raise ValueError(located("piecewise_constant needs two sequences, with one more value than boundaries."))
    return lambda step: values[gnp.sum(step > boundaries)]


def make_schedule(scalar_or_schedule: Any) -> Schedule:
    """A schedule as it is, or a number as a constant one."""
    if callable(scalar_or_schedule):
        return scalar_or_schedule
    if gnp.ndim(scalar_or_schedule):
        raise TypeError(located(f"A step size must be a scalar or a function, but got {scalar_or_schedule!r}."))
    return constant(scalar_or_schedule)


def l2_norm(params: Any, /) -> Array:
    """The length of all the leaves of a pytree, taken as one vector."""
    return gnp.sqrt(sum(gnp.vdot(x, x) for x in tree.leaves(params)))


def clip_grads(grad_tree: Any, max_norm: Any) -> Any:
    """The pytree, scaled down if its `l2_norm` is over `max_norm`."""
    norm = l2_norm(grad_tree)
    return tree.map(lambda g: gnp.where(norm < max_norm, g, g * (max_norm / norm)), grad_tree)


@dataclass
class JoinPoint:
    """A leaf that holds the state of one parameter."""

    subtree: State


def unpack_optimizer_state(opt_state: OptimizerState) -> Any:
    """The state in the structure of the parameters, with a `JoinPoint` for each."""
    return opt_state.structure.unflatten(list(map(JoinPoint, opt_state.states)))


def pack_optimizer_state(marked_pytree: Any) -> OptimizerState:
    """The inverse of `unpack_optimizer_state`."""
    points, structure = tree.flatten(marked_pytree)
    return OptimizerState([point.subtree for point in points], structure)

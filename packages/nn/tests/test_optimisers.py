"""Optimisers and their wrappers, against the update rules of their papers in NumPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen, rosen_der

import gradix as gx
from gradix import numpy as gnp
from gradix import struct
from gradix_nn import optim

norm = np.linalg.norm
RATE = 0.1
START, *GRADIENTS = np.random.default_rng(0).normal(size=(9, 3, 4))


@pytest.fixture(autouse=True)
def double_precision():
    with gx.enable_x64():
        yield


def average(history, decay, unbiased=True):
    """The exponential moving average in closed form."""
    weights = (1 - decay) * decay ** np.arange(len(history))[::-1]
    return np.tensordot(weights, history, 1) / (weights.sum() if unbiased else 1)


def prefixes(history):
    return [history[: n + 1] for n in range(len(history))]


def adam(g, eps=1e-8):
    return average(g, 0.9) / (np.sqrt(average(g**2, 0.999)) + eps)


def nadam(g):
    t = len(g)
    mean = 0.9 * average(g, 0.9, False) / (1 - 0.9 ** (t + 1)) + 0.1 * g[-1] / (1 - 0.9**t)
    return mean / (np.sqrt(average(g**2, 0.999)) + 1e-8)


def radam(g):
    t, limit = len(g), 2 / 0.001 - 1
    rho = limit - 2 * t * 0.999**t / (1 - 0.999**t)
    if rho < 5:
        return average(g, 0.9)
    return np.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)) * adam(g)


def adabelief(g):
    surprises = np.array([h[-1] - average(h, 0.9, False) for h in prefixes(g)])
    return average(g, 0.9) / np.sqrt(average(surprises**2, 0.999))


def adadelta(g):
    steps = np.zeros_like(g[:1])
    for h in prefixes(g):
        step = h[-1] * np.sqrt((average(steps**2, 0.9, False) + 1e-6) / (average(h**2, 0.9, False) + 1e-6))
        steps = np.concatenate([steps, step[None]])
    return steps[-1]


def adafactor(g, p):
    squares = 0
    for t, square in enumerate(g**2, 1):
        squares += t**-0.8 * (square - squares)
    step = g[-1] / np.sqrt(np.outer(squares.sum(1), squares.sum(0)) / squares.sum())
    return step / max(1, np.sqrt(np.mean(step**2))) * np.sqrt(np.mean(p**2))


def yogi(g):
    v = 1e-6
    for square in g**2:
        v = v - 0.001 * np.sign(v - square) * square
    mean = average(g, 0.9) + 1e-6 * 0.9 ** len(g) / (1 - 0.9 ** len(g))
    return mean / (np.sqrt(v / (1 - 0.999 ** len(g))) + 1e-3)


def trusted(step, p):
    return step * norm(p) / norm(step)


# The direction, from all gradients so far and the present parameters.
RULES = {
    "sgd": ({"momentum": 0.5}, lambda g, p: average(g, 0.5, False) / 0.5),
    "sgd nesterov": ({"momentum": 0.5, "nesterov": True}, lambda g, p: g[-1] + average(g, 0.5, False)),
    "sign_sgd": ({}, lambda g, p: np.sign(g[-1])),
    "adam": ({}, lambda g, p: adam(g)),
    "adamw": ({"weight_decay": 0.3}, lambda g, p: adam(g) + 0.3 * p),
    "adamw scheduled": ({"weight_decay": lambda t: 0.1 * t}, lambda g, p: adam(g) + 0.1 * (len(g) - 1) * p),
    "nadam": ({}, lambda g, p: nadam(g)),
    "radam": ({}, lambda g, p: radam(g)),
    "yogi": ({}, lambda g, p: yogi(g)),
    "adabelief": ({}, lambda g, p: adabelief(g)),
    "adadelta": ({}, lambda g, p: adadelta(g)),
    "adafactor": ({"min_dim_size_to_factor": 3}, adafactor),
    "adagrad": ({}, lambda g, p: g[-1] / np.sqrt(0.1 + (g**2).sum(0) + 1e-7)),
    "adamax": ({"b2": 0.5}, lambda g, p: average(g, 0.9) / np.max([abs(x) / 2**n for n, x in enumerate(g[::-1])], 0)),
    "amsgrad": ({}, lambda g, p: average(g, 0.9) / np.max([average(h**2, 0.999) for h in prefixes(g)], 0) ** 0.5),
    "lamb": ({"weight_decay": 0.3}, lambda g, p: trusted(adam(g, 1e-6) + 0.3 * p, p)),
    "lars": ({"weight_decay": 0.3, "momentum": 0.0}, lambda g, p: 0.001 * trusted(g[-1] + 0.3 * p, p)),
    "lion": ({}, lambda g, p: np.sign(0.9 * average(g[:-1], 0.99, False) + 0.1 * g[-1]) + 1e-3 * p),
    "rmsprop": ({"bias_correction": True}, lambda g, p: g[-1] / np.sqrt(average(g**2, 0.9) + 1e-8)),
    "rmsprop centered": (
        {"centered": True, "eps_in_sqrt": False, "eps": 0.1},
        lambda g, p: g[-1] / (np.sqrt(average(g**2, 0.9, False) - average(g, 0.9, False) ** 2) + 0.1),
    ),
}


def updates_of(tx, gradients, params=START):
    """The updates for fixed parameters, and the last state. The scan checks that the state keeps its types."""
    state, updates = gx.lax.scan(lambda state, g: tx.update(g, state, params)[::-1], tx.init(params), gradients)
    return updates, state


@pytest.mark.parametrize("name", RULES)
def test_optimisers_follow_their_rules(name):
    options, direction = RULES[name]
    gradients = np.array(GRADIENTS)
    updates, _ = updates_of(getattr(optim, name.split()[0])(RATE, **options), gradients)
    assert_allclose(updates, [-RATE * direction(history, START) for history in prefixes(gradients)], rtol=2e-5)


@pytest.mark.parametrize(
    ("tx", "expected"),
    [
        (optim.clip(0.5), lambda g: g.clip(-0.5, 0.5)),
        (optim.clip_by_global_norm(2.0), lambda g: 2 * g / norm(g)),
        (optim.clip_by_global_norm(99.0), lambda g: g),
        (optim.adaptive_grad_clip(1.0), lambda g: g * np.minimum(1, norm(START, axis=0) / norm(g, axis=0))),
        (optim.ema(0.9), lambda g: g),
        (optim.keep_params_nonnegative(), lambda g: np.maximum(g, -START)),
    ],
)
def test_single_transformations(tx, expected):
    assert_allclose(tx.update(GRADIENTS[0], tx.init(START), START)[0], expected(GRADIENTS[0]))


def test_clipping_zero_has_a_finite_derivative():
    clipped = lambda g: optim.clip_by_global_norm(1.0).update(g, optim.EmptyState())[0].sum()
    assert_array_equal(gx.grad(clipped)(gnp.zeros(2)), [1, 1])


def test_states_have_the_paths_that_checkpoints_hold():
    tx = optim.MultiSteps(optim.inject_hyperparams(optim.sgd)(optim.linear_schedule(1, 0, 5), momentum=0.9), 2)
    assert [gx.tree_util.keystr(path) for path, _ in gx.tree.leaves_with_path(tx.init({"w": START}))] == [
        ".mini_step",
        ".gradient_step",
        ".inner_opt_state.count",
        ".inner_opt_state.hyperparams['learning_rate']",
        ".inner_opt_state.hyperparams['momentum']",
        ".inner_opt_state.hyperparams_states['learning_rate'].count",
        ".inner_opt_state.inner_state[0].trace['w']",
        ".acc_grads['w']",
    ]


@pytest.mark.parametrize(
    "tx",
    [
        optim.adamw(lambda t: 0.1 / (t + 1), mu_dtype=gnp.float32),
        optim.adafactor(0.1),
        optim.MultiSteps(optim.adam(1), 2),
    ],
)
def test_narrow_parameters_stay_narrow(tx):
    params = gnp.asarray(START, gnp.bfloat16)
    updates, _ = updates_of(tx, gnp.asarray(np.array(GRADIENTS), gnp.bfloat16), params)
    assert optim.apply_updates(params, updates[-1]).dtype == gnp.bfloat16


def test_labels_and_masks_choose_parameters_even_in_a_callable_module():
    class Model(struct.Module):
        weight: object
        bias: object
        __call__ = print

    params = Model(gnp.ones(2), gnp.ones(()))
    tx = optim.partition({"fast": optim.sgd(2.0, 0.9), "frozen": optim.set_to_zero()}, Model("fast", "frozen"))
    updates, state = tx.update(params, tx.init(params))
    assert (updates.weight.tolist(), updates.bias) == ([-2, -2], 0)
    assert optim.tree.get(state, "trace").bias == optim.MaskedNode()
    assert gx.tree.leaves(optim.tree.map_params(tx, gnp.size, state)) == [2]
    frozen = optim.freeze(lambda tree: gx.tree.map(lambda x: x.ndim > 0, tree))
    assert optim.tree.sum(frozen.update(params, frozen.init(params))[0]) == 1
    with pytest.raises(ValueError, match="'slow'"):
        optim.partition({"fast": optim.sgd(1.0)}, Model("fast", "slow")).init(params)


def test_accumulated_steps_equal_steps_on_the_mean():
    gradients = np.array(GRADIENTS)
    tx = optim.MultiSteps(optim.adam(RATE), 4, accumulator_dtype=float)
    updates, state = updates_of(tx, gradients)
    assert_allclose(updates[3::4], [-RATE * adam(g) for g in prefixes(gradients.reshape(2, 4, 3, 4).mean(1))])
    assert not updates[:3].any() and tx.has_updated(state)


def test_what_is_not_finite_is_skipped():
    gradients, params = np.array([1, np.nan, 3, np.inf, np.inf]), np.zeros(())
    updates, state = updates_of(optim.apply_if_finite(optim.trace(0.5), 1), gradients, params)
    assert (updates.tolist(), state.total_notfinite) == ([1, 0, 3.5, 0, np.inf], 3)
    tx = optim.MultiSteps(optim.identity(), 2, should_skip_update_fn=optim.skip_not_finite)
    assert updates_of(tx, gradients, params)[0].tolist() == [0, 0, 2, 0, 0]
    assert updates_of(optim.zero_nans(), gradients, params)[0].tolist() == [1, 0, 3, np.inf, np.inf]
    tx = optim.MultiSteps(optim.identity(), 2)  # A NaN spoils one step, and not all that follow.
    assert_array_equal(updates_of(tx, np.array([np.nan, 1, 2, 4]), params)[0], [0, np.nan, 0, 3])


def test_injected_hyperparameters_can_be_set_and_scheduled():
    tx = optim.inject_hyperparams(optim.sgd)(1.0, momentum=lambda t: 0.25 * t, accumulator_dtype=gnp.float32)
    _, state = tx.update(1.0, tx.init(0.0))
    state.hyperparams["learning_rate"] = 2.0
    update, state = gx.jit(tx.update)(1.0, state)
    assert (update, state.hyperparams["momentum"]) == (-2.5, 0.25)


def test_entries_of_a_state_are_found_by_name():
    state = optim.adam(lambda t: 1.0).init({"w": START})
    with pytest.raises(KeyError, match="ScaleByScheduleState.count"):
        optim.tree.get(state, "count")
    in_adam = lambda path, _: path[-1].tuple_name == "ScaleByAdamState"
    changed = optim.tree.set(state, in_adam, count=7)
    assert [count for _, count in optim.tree.get_all_with_path(changed, "count")] == [7, 0]
    assert optim.tree.get(changed, "ScaleByAdamState").count == 7
    with pytest.raises(KeyError, match="no values"):
        optim.tree.set(state, momentum=0)


def test_trees_are_vectors():
    x, y = [START[0], {"rest": START[1:]}], [GRADIENTS[0][0], {"rest": GRADIENTS[0][1:]}]
    combination = optim.tree.sub(optim.tree.add(x, x), optim.tree.scale(3, y))
    for order in 1, 2, np.inf:
        assert_allclose(optim.tree.norm(combination, order), norm((2 * START - 3 * GRADIENTS[0]).ravel(), order))
    assert_allclose(optim.tree.vdot(x, y), np.vdot(START, GRADIENTS[0]))
    assert_allclose(optim.incremental_update(x, y, 0.25)[0], 0.25 * x[0] + 0.75 * y[0])


def test_lbfgs_applies_the_dense_bfgs_matrix_of_its_last_pairs():
    points = np.random.default_rng(1).uniform(0.9, 1.1, (5, 3))
    gradients, tx = np.array([rosen_der(x) for x in points]), optim.scale_by_lbfgs(memory_size=3)
    state = tx.init(points[0])
    for x, gradient in zip(points, gradients):
        direction, state = tx.update(gradient, state, x)
    steps, changes = np.diff(points, axis=0)[-3:], np.diff(gradients, axis=0)[-3:]
    inverse = np.eye(3) * (steps[-1] @ changes[-1]) / (changes[-1] @ changes[-1])
    for s, y in zip(steps, changes):
        v = np.eye(3) - np.outer(y, s) / (y @ s)
        inverse = v.T @ inverse @ v + np.outer(s, s) / (y @ s)
    assert_allclose(direction, inverse @ gradients[-1])


def minimise(tx, f, x, steps, **extra_args):
    def step(carry, _):
        x, state = carry
        value, grad = optim.value_and_grad_from_state(f)(x, state=state, **extra_args)
        update, state = tx.update(grad, state, x, value=value, grad=grad, value_fn=f, **extra_args)
        return (optim.apply_updates(x, update), state), x

    return np.asarray(gx.lax.scan(step, (x, tx.init(x)), length=steps)[1])


def test_lbfgs_takes_wolfe_steps_to_the_minimum():
    f = lambda x, stiffness: gnp.sum(stiffness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
    path = minimise(optim.lbfgs(), f, np.zeros(5), 60, stiffness=100.0)
    for x, y in itertools.pairwise(path[:20]):
        slope = rosen_der(x) @ (y - x)
        assert rosen(y) <= rosen(x) + 1e-4 * slope and abs(rosen_der(y) @ (y - x)) <= -0.9 * slope
    assert_allclose(path[-1], 1, rtol=1e-8)


@pytest.mark.parametrize(
    "search", [optim.scale_by_zoom_linesearch(20), optim.scale_by_backtracking_linesearch(50, store_grad=True)]
)
def test_line_searches_back_out_of_where_the_objective_is_nan(search):
    path = minimise(optim.chain(optim.sgd(1.0), search), lambda x: 30 * x - gnp.log(x), np.array(1.0), 60)
    assert_allclose(path[-1], 1 / 30, rtol=2e-2)


def test_missing_parameters_are_named():
    with pytest.raises(ValueError, match=r"Weight decay needs the current parameters"):
        optim.adamw(RATE).update(START, optim.adamw(RATE).init(START))


def test_adams_state_keeps_its_types_as_a_weak_parameter_turns_strong():
    optimiser, param = optim.adam(0.1), gnp.asarray(1.0)
    state = optimiser.init(param)
    types = gx.tree.map(gx.typeof, state)
    for _ in range(2):
        updates, state = optimiser.update(param, state)
        param = optim.apply_updates(param, updates)
        assert gx.tree.map(gx.typeof, state) == types

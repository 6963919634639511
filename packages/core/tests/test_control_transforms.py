"""Loops and branches under compositions of transformations, against Python control flow and finite differences."""

import contextlib
import functools
import types

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix._tracing.core import reference_evaluation


def python_while(test, body, value, checkpoints=None):
    while test(value):
        value = body(value)
    return value


def python_scan(f, carry, xs, reverse=False):
    ys = [None] * len(xs)
    for i in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[i] = f(carry, xs[i])
    return carry, np.array(ys)


PYTHON = types.SimpleNamespace(
    while_loop=python_while,
    scan=python_scan,
    cond=lambda pred, yes, no, *operands: (yes if pred else no)(*operands),
    switch=lambda index, branches, *operands: branches[min(max(index, 0), len(branches) - 1)](*operands),
    fori_loop=lambda low, high, f, value: functools.reduce(lambda v, i: f(i, v), range(low, high), value),
)


# Each takes the control flow, the array module, a parameter w[3] and an example x[3] whose x[0] steers it.
def recurrence(c, m, w, x):
    def step(state, row):
        h, total = state
        h = m.tanh(h * m.exp(w) + row)
        return (h, total + h @ w), h * row

    (h, total), ys = c.scan(step, (x, 0.0), m.stack([x, w, x * w, x + 1]), reverse=True)
    return h.sum() * total + (ys**2).sum()


def shift_register(c, m, w, x):
    """The derivative takes several steps to reach every carry."""
    state = c.fori_loop(0, 5, lambda i, s: (s[1], s[2], m.sin(s[0] + w[i % 3]) * x[1]), (1.0, 2.0, 3.0))
    return state[0] * state[2]


def branches(c, m, w, x):
    options = [
        lambda v: m.sqrt(1 - x[0]) * v,
        lambda v: m.sin(v * w) / w,
        lambda v: m.ones(3),
        lambda v: v * m.log(x[0]),
    ]
    return (c.switch(m.floor(x[0]).astype("int32"), options, w + x) ** 2).sum()


def adaptive(c, m, w, x, checkpoints=None):
    """It would give NaN if it took one step too many."""

    def step(state):
        t, y = state
        dt = 0.3 + 0.1 * m.sin(y[0])
        return t + dt, y + dt * m.sqrt(x[0] - t) * m.cos(w * y[::-1])

    t, y = c.while_loop(lambda state: state[0] < x[0], step, (0.0, x), checkpoints=checkpoints)
    return t * (y**2).sum()


def few_checkpoints(c, m, w, x):
    return adaptive(c, m, w, x, checkpoints=4)


def cond_in_while_in_scan(c, m, w, x):
    def grow(state):
        y = c.cond(state[0] % 2 == 0, lambda v: m.sin(v) * w, lambda v: v + x * w[0], state[1])
        return state[0] + 1, y

    def step(y, limit):
        y = c.while_loop(lambda state: state[0] < limit, grow, (0, y))[1]
        return y, y[0]

    return c.scan(step, w, x)[1].prod()


def scan_in_while_in_cond(c, m, w, x):
    def step(state):
        return state[0] + 1, c.scan(lambda y, a: (m.cos(y * a) + x[1], y), state[1], w)[1].sum()

    def loop():
        return c.while_loop(lambda state: state[0] < x[0], step, (0, w[0]))[1]

    return c.cond(x[0] > 0.7, loop, lambda: w @ x**2)


def nested_whiles(c, m, w, x):
    def inner(state):
        y = c.while_loop(lambda s: s[0] <= state[0], lambda s: (s[0] + 1, m.sin(s[1] * w[s[0] % 3]) + x), (0, state[1]))
        return state[0] + 1, y[1]

    return c.while_loop(lambda state: state[0] < x[0], inner, (0, w))[1].prod()


CASES = [
    recurrence,
    shift_register,
    branches,
    adaptive,
    few_checkpoints,
    cond_in_while_in_scan,
    scan_in_while_in_cond,
    nested_whiles,
]
W = np.array([0.7, -0.4, 1.1])
XS = np.array([[-0.5, 0.3, 1.2], [0.6, 1.4, 0.2], [1.3, -0.7, 2.1], [3.4, 0.5, -0.9], [2.2, 2.6, 0.4]])


@pytest.fixture(autouse=True)
def double_precision():
    with gx.enable_x64():
        yield


@pytest.fixture(params=["evaluated", "compiled"])
def run(request):
    def run(f, *args):
        with reference_evaluation() if request.param == "evaluated" else contextlib.nullcontext():
            return gx.tree.map(np.asarray, gx.jit(f)(*args))

    return run


@pytest.fixture(params=CASES, ids=lambda case: case.__name__)
def case(request):
    return functools.partial(request.param, lax, gnp), functools.partial(request.param, PYTHON, np)


def slopes(f, x, h=1e-6):
    """Central differences, with the axis of `x` last."""
    return np.stack([(f(x + h * e) - f(x - h * e)) / (2 * h) for e in np.eye(len(x))], -1)


def close(actual, expected, tolerance=1e-6):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def test_nested_vmaps(case, run):
    f, oracle = case
    ws = np.stack([W * scale for scale in (1, 0.5, -1, 2, 0.1)])

    def both_orders(ws, xs):
        examples_inside = gx.vmap(gx.vmap(f, (None, 0)), (0, None))
        return examples_inside(ws, xs), gx.vmap(gx.vmap(f, (0, None)), (None, 0), 1)(ws, xs)

    for result in run(both_orders, ws, XS):
        close(result, [[oracle(w, x) for x in XS] for w in ws], 1e-10)


def test_gradients_inside_and_outside_vmap(case, run):
    f, oracle = case
    dw = np.stack([slopes(lambda w, x=x: oracle(w, x), W) for x in XS])
    dx = np.stack([slopes(functools.partial(oracle, W), x) for x in XS])
    inside = run(gx.vmap(gx.grad(f, (0, 1)), (None, 0)), W, XS)
    outside = run(gx.grad(lambda w, xs: gx.vmap(f, (None, 0))(w, xs).sum(), (0, 1)), W, XS)
    for actual, expected in zip([*inside, *outside], [dw, dx, dw.sum(0), dx], strict=True):
        close(actual, expected)


def test_eager_derivatives(case):
    f, oracle = case
    expected = slopes(lambda w: oracle(w, XS[3]), W)
    with reference_evaluation():
        x = gnp.asarray(XS[3])
        close(gx.jacfwd(f)(W, x), expected)
        close(gx.grad(f)(W, x), expected)
        close(gx.grad(gx.checkpoint(f))(W, x), expected)
        linear = gx.linearize(lambda w: f(w, x), W)[1]
        close(linear(W), expected @ W)
        close(gx.linear_transpose(linear, W)(1.0)[0], expected)
        pull = gx.vjp(lambda w: f(w, x), W)[1]
        close(gx.linear_transpose(pull, 1.0)((W,))[0], expected @ W)


@pytest.mark.parametrize("outer, inner", [("jacfwd", "jacrev"), ("jacrev", "jacrev"), ("jacrev", "jacfwd")])
def test_second_derivatives(case, outer, inner):
    f, oracle = case
    xs = XS[[0, 4]]
    expected = slopes(lambda w: slopes(lambda w: sum(oracle(w, x) for x in xs), w, 1e-4), W, 1e-4)
    with reference_evaluation():
        hessian = getattr(gx, outer)(getattr(gx, inner)(lambda w: gx.vmap(f, (None, 0))(w, xs).sum()))(W)
    close(hessian, expected, 2e-5)


@pytest.mark.parametrize("checkpoints", [None, 2])
def test_higher_derivatives_of_a_power(run, checkpoints):
    def power(x):
        return lax.while_loop(lambda y: y < 10, lambda y: y * x, 1.0, checkpoints=checkpoints)

    close(run(gx.hessian(power), 1.5), 30 * 1.5**4)
    close(run(gx.grad(gx.grad(power)), 1.5), 30 * 1.5**4)


def test_third_derivative_of_a_power():
    with reference_evaluation():
        third = gx.grad(gx.grad(gx.grad(lambda x: lax.while_loop(lambda y: y < 10, lambda y: y * x, 1.0))))
        close(third(1.5), 120 * 1.5**3)

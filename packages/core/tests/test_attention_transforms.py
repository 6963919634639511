"""The attention primitives under every transformation, against NumPy and finite differences."""

import functools
import itertools

import numpy as np
import pytest
from scipy import special

import gradix as gx
from gradix._tracing.core import reference_evaluation
from gradix.nn import dot_product_attention

RANDOM = np.random.default_rng(0)
SHAPES = (2, 5, 4, 3), (2, 6, 2, 3), (2, 6, 2, 7)
POINT, DIRECTION = ([RANDOM.standard_normal(shape) for shape in SHAPES] for _ in range(2))
WEIGHTS = RANDOM.standard_normal((2, 5, 4, 7))

attend = functools.partial(dot_product_attention, is_causal=True, scale=0.7)


@pytest.fixture(autouse=True, params=["compiled", "evaluated"])
def mode(request):
    with gx.enable_x64(), reference_evaluation() if request.param == "evaluated" else gx.enable_x64():
        yield


def reference(query, key, value):
    scores = 0.7 * np.einsum("btnh,bsnh->bnts", query, key.repeat(2, 2))
    weights = special.softmax(np.where(np.tri(5, 6, dtype=bool), scores, -np.inf), -1)
    return np.einsum("bnts,bsnh->btnh", weights, value.repeat(2, 2))


def loss(*point, f=attend):
    return (f(*point) ** 2 * WEIGHTS).sum()


def slope(f, direction=DIRECTION):
    up, down = (f(*[x + h * dx for x, dx in zip(POINT, direction)]) for h in (1e-6, -1e-6))
    return gx.tree.map(lambda a, b: (np.asarray(a) - np.asarray(b)) / 2e-6, up, down)


def assert_close(actual, expected):
    for got, wanted in zip(gx.tree.leaves(actual), gx.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-6)


@pytest.mark.parametrize("varied", [(0,), (1,), (2,), (0, 1, 2)], ids=str)
def test_first_derivatives(varied):
    def of_varied(*xs):
        return attend(*[xs[varied.index(k)] if k in varied else x for k, x in enumerate(POINT)])

    direction, tangents = [dx * (k in varied) for k, dx in enumerate(DIRECTION)], [DIRECTION[k] for k in varied]
    expected = reference(*POINT), slope(reference, direction)
    assert_close(gx.jvp(of_varied, [POINT[k] for k in varied], tangents), expected)
    grads = gx.grad(loss, varied)(*POINT)
    assert_close(sum(map(np.vdot, grads, tangents)), slope(functools.partial(loss, f=reference), direction))


def test_second_derivatives_in_every_order():
    gradient = gx.grad(loss, (0, 1, 2))
    expected = slope(gradient)
    assert_close(gx.jvp(gradient, POINT, DIRECTION)[1], expected)
    assert_close(gx.vjp(gradient, *POINT)[1](tuple(DIRECTION)), expected)
    assert_close(gx.grad(lambda *xs: gx.jvp(loss, xs, tuple(DIRECTION))[1], (0, 1, 2))(*POINT), expected)


def test_the_gradient_transposes_back_to_the_tangent():
    _, pull_back = gx.vjp(attend, *POINT)
    assert_close(gx.linear_transpose(pull_back, WEIGHTS)(tuple(DIRECTION)), slope(reference))


def test_vmap_of_the_gradient_with_a_shared_key():
    f, (query, key, value) = gx.value_and_grad(loss, (0, 1, 2)), POINT
    queries, values = np.stack([query, DIRECTION[0]]), np.stack([value, DIRECTION[2]])
    expected = gx.tree.map(lambda *xs: np.stack(xs), *map(f, queries, itertools.repeat(key), values))
    assert_close(gx.vmap(f, (0, None, 0))(queries, key, values), expected)
    assert gx.vmap(f, (0, None, 0))(queries[:0], key, values[:0])[1][1].shape == (0, *key.shape)


def test_no_matrix_of_weights_is_saved():
    saved = {x.shape for x in gx.tree.leaves(gx.vjp(attend, *POINT)[1])}
    assert saved == {*SHAPES, WEIGHTS.shape, (2, 4, 5)}


def test_the_composition_agrees():
    composed = functools.partial(attend, implementation="xla", return_residual=True)
    assert_close(composed(*POINT), attend(*POINT, return_residual=True))
    assert_close(gx.jit(lambda scale: attend(*POINT, scale=scale))(0.7), reference(*POINT))

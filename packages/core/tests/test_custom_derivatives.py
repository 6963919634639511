"""Custom rules. Most differ from the true derivative on purpose, so that a lost rule shows."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix._base.dtypes import FLOAT0
from gradix.custom_derivatives import SymbolicZero

X = np.array([0.3, -1.2, 2.0], np.float32)


def by_jvp(scale, primal_scale=1.0):
    """A sine whose derivative is `scale` times itself."""
    f = gx.custom_jvp(lambda x: primal_scale * gnp.sin(x))
    f.defjvp(lambda primals, tangents: (f(*primals), scale * f(*primals) * tangents[0]))
    return f


def by_vjp(scale, primal_scale=1.0):
    f = gx.custom_vjp(lambda x: primal_scale * gnp.sin(x))
    f.defvjp(lambda x: (f(x), f(x)), lambda saved, cotangent: (scale * saved * cotangent,))
    return f


WRAPPERS = {
    "plain": lambda f: f,
    "jit": gx.jit,
    "checkpoint": gx.checkpoint,
    "vmap": lambda f: lambda x: gx.vmap(gx.vmap(f))(x[None, None])[0, 0],
    "scan": lambda f: lambda x: lax.scan(lambda c, _: (f(c), None), x, length=1)[0],
    "cond": lambda f: lambda x: lax.cond(x < 100, f, gnp.cos, x),
}


@pytest.mark.parametrize("make", [by_jvp, by_vjp])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_rules_survive_other_transformations_to_second_order(make, wrapper):
    f = WRAPPERS[wrapper](make(3.0))
    assert_allclose(gx.vmap(f)(X), np.sin(X), rtol=1e-5)
    assert_allclose(gx.vmap(gx.grad(f))(X), 3 * np.sin(X), rtol=1e-5)
    assert_allclose(gx.grad(gx.grad(f))(gnp.float32(0.3)), 9 * np.sin(0.3), rtol=1e-5)


@pytest.mark.parametrize("make", [by_jvp, by_vjp])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_functions_and_rules_may_close_over_tracers(make, wrapper):
    f = lambda x, scale, primal_scale: WRAPPERS[wrapper](make(scale, primal_scale))(x)
    expected = X * 2 * X * np.sin(X)
    assert_allclose(gx.vmap(gx.grad(f))(X, X, 2 * X), expected, rtol=1e-5)
    assert_allclose(gx.grad(lambda x: gx.vmap(f)(x, X, 2 * X).sum())(X), expected, rtol=1e-5)
    assert_allclose(gx.grad(gx.grad(gx.jit(f)))(0.3, 3.0, 2.0), 18 * np.sin(0.3), rtol=1e-5)


@pytest.mark.parametrize("make", [by_jvp, by_vjp])
@pytest.mark.parametrize("wrapper", ["plain", "jit"])
def test_differentiating_a_closed_over_value_is_refused(make, wrapper):
    with pytest.raises(gx.errors.UnexpectedTracerError, match="closure_convert"):
        gx.grad(WRAPPERS[wrapper](lambda w: make(1.0, w)(w)))(1.0)


@pytest.mark.parametrize("make", [by_jvp, by_vjp])
def test_a_value_that_only_the_rule_reads_does_not_affect_the_result(make):
    assert_allclose(gx.grad(gx.jit(lambda w: w * make(w)(1.0)))(2.0), np.sin(1), rtol=1e-6)


def test_eager_functions_and_rules_may_branch_on_values():
    f = gx.custom_jvp(lambda x: x if x > 0 else -x)
    f.defjvp(lambda xs, dxs: (f(*xs), dxs[0] * (2 if xs[0] > 0 else 5)))
    g = gx.custom_vjp(lambda x: x if x > 0 else -x)
    g.defvjp(lambda x: (g(x), x), lambda x, cotangent: (2 * cotangent if x > 0 and cotangent > 0 else 5 * cotangent,))
    for function in (f, g):
        assert (function(-1.0), gx.grad(function)(1.0), gx.grad(function)(-1.0)) == (1, 2, 5)


def test_nondiff_arguments_defaults_and_keywords():
    @functools.partial(gx.custom_jvp, nondiff_argnums=(1,))
    def f(x, function, shift=1.0):
        return function(x) + shift

    f.defjvp(lambda function, xs, dxs: (f(xs[0], function, xs[1]), function(xs[1]) * dxs[0]))
    assert gx.grad(f)(2.0, gnp.negative) == -1
    assert gx.grad(f)(2.0, function=gnp.square, shift=3.0) == 9

    @functools.partial(gx.custom_vjp, nondiff_argnames=("limit",))
    def clip_gradient(x, limit):
        return x

    clip_gradient.defvjp(lambda x, limit: (x, None), lambda limit, _, ct: (gnp.clip(ct, -limit, limit),))
    assert gx.grad(gx.jit(lambda x, limit: 10 * clip_gradient(x, limit)), (0, 1))(1.0, 2.0) == (2, 0)


def test_pytrees_integers_and_none_cotangents():
    @gx.custom_vjp
    def f(pair, rest, n):
        return {"sum": pair[0] + pair[1] + rest["c"], "count": n + 1}

    def backward(note, cotangent):
        assert (note, cotangent["count"].dtype) == ("text", FLOAT0)
        return (2 * cotangent["sum"], None), None, None

    f.defvjp(lambda *args: (f(*args), "text"), backward)
    for wrapper in (lambda f: f, gx.jit):
        assert gx.grad(lambda *xs: wrapper(f)(*xs, 1)["sum"], (0, 1))((1.0, 1.0), {"c": 1.0}) == ((2, 0), {"c": 0})


def test_defjvps():
    f = gx.custom_jvp(lambda x, y, z: x * y * z)
    f.defjvps(lambda dx, result, x, y, z: dx * result, None, lambda dz, result, x, y, z: 7 * dz)
    assert gx.grad(f, (0, 1, 2))(2.0, 3.0, 4.0) == (24, 0, 7)
    assert gx.grad(f, 1)(2.0, 3.0, 4.0) == 0


def test_symbolic_zeros():
    seen = []
    f = gx.custom_jvp(lambda x, y: (x, y))
    f.defjvp(lambda xs, dxs: seen.append([isinstance(dx, SymbolicZero) for dx in dxs]) or (xs, dxs), True)
    assert gx.grad(lambda x: sum(f(x, 1.0)))(1.0) == 1

    def forward(x, y):
        seen.append([x.perturbed, y.perturbed])
        return (x.value, y.value), None

    g = gx.custom_vjp(lambda x, y: (x, y))
    g.defvjp(forward, lambda _, cts: seen.append([isinstance(ct, SymbolicZero) for ct in cts]) or cts, True)
    assert gx.grad(lambda x: g(x, 1.0)[0])(1.0) == 1
    assert seen == [[False, True], [True, False], [False, True]]


def test_an_argument_that_the_examples_share_gets_the_summed_cotangent():
    f = gx.custom_vjp(lambda x, w: x * w)
    f.defvjp(lambda x, w: (x * w, x), lambda x, cotangent: (None, 2 * x * cotangent))
    assert_allclose(gx.grad(lambda w: gx.vmap(f, (0, None))(X, w).sum())(1.0), 2 * X.sum(), rtol=1e-6)


def test_a_custom_function_of_tangents_is_transposed_through_its_body():
    double = gx.custom_jvp(lambda x: 2 * x)
    double.defjvp(lambda xs, dxs: (double(*xs), double(*dxs)))
    assert gx.grad(double)(1.0) == 2
    assert gx.grad(gx.grad(lambda x: double(x) ** 2))(1.0) == 8


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_zeros_from_a_jvp_rule_are_not_mistaken_for_forward_mode(wrapper):
    flat = with_jvp(lambda xs, dxs: (xs[0], gnp.zeros_like(dxs[0])))
    assert gx.grad(WRAPPERS[wrapper](lambda x: by_vjp(3.0)(flat(x)) + x))(gnp.float32(1)) == 1


def test_a_backward_rule_gets_its_cotangent_with_the_mask_applied():
    f = gx.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent + 1,))
    slope = gx.grad(lambda x: gnp.where(x > 0, gnp.log(f(x)), 0).sum())(np.float32([0, 2]))
    assert_allclose(slope, [1, 1.5])


def test_custom_gradient():
    @gx.custom_gradient
    def f(x, y):
        return x * y, lambda cotangent: (cotangent * x, cotangent * y)

    assert f(2.0, 3.0) == 6
    assert gx.grad(gx.jit(f), (0, 1))(2.0, 3.0) == (2, 3)
    assert gx.grad(gx.custom_gradient(lambda x: (x, lambda cotangent: cotangent * x)))(5.0) == 5


def test_closure_convert_makes_closed_over_values_differentiable():
    @functools.partial(gx.custom_vjp, nondiff_argnums=(0,))
    def doubled_slope(function, *args):
        return function(*args)

    doubled_slope.defvjp(gx.vjp, lambda function, pullback, cotangent: pullback(2 * cotangent))

    def f(w):
        converted, hoisted = gx.closure_convert(lambda x: w * w * x, 1.0)
        return doubled_slope(converted, 5.0, *hoisted)

    assert gx.grad(f)(3.0) == gx.grad(gx.jit(f))(3.0) == 60
    with pytest.raises(TypeError, match="like its examples"):
        gx.closure_convert(gnp.sin, 1.0)[0](X)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_custom_vjp_has_no_forward_mode(wrapper):
    with pytest.raises(TypeError, match="forward-mode"):
        gx.jacfwd(WRAPPERS[wrapper](by_vjp(1.0)))(1.0)


def with_jvp(rule):
    f = gx.custom_jvp(lambda x: x)
    f.defjvp(rule)
    return f


def with_vjp(forward, backward):
    f = gx.custom_vjp(lambda x: x)
    f.defvjp(forward, backward)
    return f


@pytest.mark.parametrize(
    ("error", "message", "function"),
    [
        (AttributeError, "No JVP defined", gx.custom_jvp(gnp.sin)),
        (AttributeError, "No VJP defined", gx.custom_vjp(gnp.sin)),
        (TypeError, "must return a pair", with_jvp(lambda xs, dxs: xs[0])),
        (TypeError, "one structure", with_jvp(lambda xs, dxs: (xs[0], dxs))),
        (TypeError, r"float32\[3\]", with_jvp(lambda xs, dxs: (xs[0], dxs[0] * X))),
        (TypeError, "like that of the function", gx.jit(with_jvp(lambda xs, dxs: (X, dxs[0] * X)))),
        (ValueError, "depends on a tangent", with_jvp(lambda xs, dxs: (dxs[0], dxs[0]))),
        (TypeError, "must return a pair", with_vjp(lambda x: x, lambda _, ct: (ct,))),
        (TypeError, "must return a tuple", with_vjp(lambda x: (x, None), lambda _, ct: ct)),
        (TypeError, "must return a tuple", with_vjp(lambda x: (x, None), lambda _, ct: (ct, ct))),
        (ValueError, r"`x`.*float32\[3\]", with_vjp(lambda x: (x, None), lambda _, ct: (X,))),
        (TypeError, "forward-mode", gx.jacfwd(by_vjp(1.0))),
    ],
)
def test_bad_rules(error, message, function):
    with pytest.raises(error, match=message):
        gx.grad(function)(1.0)

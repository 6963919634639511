"""jvp, vjp, grad and their relatives, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix._base.dtypes import FLOAT0
from gradix.flatten_util import ravel_pytree
from gradix.test_util import check_grads

X = np.array([0.3, -1.2, 2.0], np.float32)
A = np.arange(6, dtype=np.float32).reshape(2, 3) / 5


def test_derivatives_of_any_order():
    f = lambda x: x * gnp.sin(x)
    for order in range(1, 5):
        f = gx.grad(f)
        expected = 0.7 * np.sin(0.7 + order * np.pi / 2) + order * np.sin(0.7 + (order - 1) * np.pi / 2)
        assert_allclose(f(0.7), expected, rtol=1e-5)


def test_nested_derivatives_do_not_confuse_their_perturbations():
    slope = lambda f, x: gx.jvp(f, (x,), (1.0,))[1]
    assert slope(lambda x: x * slope(lambda y: x + y, 1.0), 1.0) == 1
    assert gx.grad(lambda x: x * gx.grad(lambda y: x * y)(2.0))(3.0) == 6


def test_python_control_flow_on_primal_values():
    def f(x):
        while x < 10:
            x = x * x
        return x if int(x) % 2 == 0 else -x

    assert gx.grad(f)(2.0) == 32
    assert gx.grad(gx.grad(f))(2.0) == 48


@pytest.mark.parametrize("convert", [float, np.asarray])
def test_a_conversion_that_would_lose_the_derivative_is_refused(convert):
    with pytest.raises(TypeError, match="being differentiated"):
        gx.grad(lambda x: convert(x) * x)(1.0)


def test_argnums_pytrees_keywords_and_aux():
    def f(params, label, x, scale):
        return scale * gnp.sum(params["w"] * x), {"label": label, "twice": 2 * x}

    (value, aux), (dx, dparams) = gx.value_and_grad(f, (-1, 0), has_aux=True)({"w": X}, "text", 2 * X, scale=3)
    assert_allclose(value, 6 * X @ X, rtol=1e-6)
    assert_allclose(dx, 3 * X)
    assert_allclose(dparams["w"], 6 * X)
    assert aux["label"] == "text"
    assert_allclose(np.asarray(aux["twice"]), 4 * X)


def test_aux_stays_differentiable_by_an_outer_transformation():
    assert gx.grad(lambda x: gx.grad(lambda y: (y, y**3), has_aux=True)(x)[1])(2.0) == 12


def test_integers_have_float0_derivatives():
    dx, dn = gx.grad(lambda x, n: x * n, (0, 1), allow_int=True)(1.5, 4)
    assert (dx, dn.dtype) == (4, FLOAT0)
    _, (dy, dflag) = gx.jvp(lambda x, n: (x * n, x > 0), (X, 2), (X, np.zeros((), FLOAT0)))
    assert_allclose(dy, 2 * X)
    assert (dflag.shape, dflag.dtype) == ((3,), FLOAT0)
    assert_allclose(gx.vjp(lambda x: (2 * x, x > 0), X)[1]((X, dflag))[0], 2 * X)


def test_float0_results_pass_through_jit_and_vmap():
    gradient = gx.vmap(gx.jit(gx.grad(lambda x, n: x * n, (0, 1), allow_int=True)))
    dx, dn = gradient(X, np.arange(3))
    assert_array_equal(dx, [0, 1, 2])
    assert (dn.shape, dn.dtype) == ((3,), FLOAT0)


def test_unused_arguments_get_zeros_of_their_own_type():
    gradient = gx.grad(lambda x, y: 1.0, (0, 1))(X, np.float16(1))
    assert_array_equal(np.asarray(gradient[0]), np.zeros(3, np.float32), strict=True)
    assert gradient[1].dtype == np.float16
    assert gx.grad(lambda x: (x * X).sum())(1.0).weak_type


def test_complex_conventions():
    z = np.complex64(1 + 2j)
    assert_allclose(gx.grad(lambda z: gnp.abs(z) ** 2)(z), 2 * np.conj(z), rtol=1e-6)
    for derivative in (gx.grad, gx.jacfwd, gx.jacrev):
        assert_allclose(derivative(gnp.sin, holomorphic=True)(z), np.cos(z), rtol=1e-6)


@pytest.mark.parametrize("jacobian", [gx.jacfwd, gx.jacrev])
def test_jacobians_nest_arguments_within_results(jacobian):
    blocks, aux = jacobian(lambda a, x: ({"product": a @ x, "flat": gnp.ones(4)}, x + 1), (0, 1), has_aux=True)(A, X)
    assert_allclose(blocks["product"][0], np.einsum("ij,k->ijk", np.eye(2), X))
    assert_allclose(blocks["product"][1], A)
    assert_array_equal(np.asarray(blocks["flat"][0]), np.zeros((4, 2, 3), np.float32), strict=True)
    assert_allclose(aux, X + 1)
    assert jacobian(lambda x: 2 * x)(np.zeros(0, np.float32)).shape == (0, 0)


def test_hessian():
    expected = A.T @ np.diag(np.exp(A @ X)) @ A
    assert_allclose(gx.hessian(lambda x: gnp.exp(A @ x).sum())(X), expected, rtol=1e-5)


def test_linearize_runs_the_function_once():
    calls = []
    result, derivative = gx.linearize(lambda x: calls.append(1) or gnp.sin(x), X)
    assert_allclose(result, np.sin(X), rtol=1e-6)
    assert_allclose(gx.vmap(derivative)(A), A * np.cos(X), rtol=1e-6)
    assert len(calls) == 1


def test_the_vjp_function_is_a_pytree_of_the_residuals_that_it_needs():
    _, pullback = gx.vjp(lambda x: (gnp.tan(x), gnp.sin(x))[1], X)
    (residual,) = gx.tree.leaves(pullback)
    assert_allclose(residual, np.cos(X), rtol=1e-6)
    assert_allclose(gx.tree.map(lambda r: 2 * r, pullback)(X)[0], 2 * X * np.cos(X), rtol=1e-6)
    pullbacks = gx.vmap(lambda x: gx.vjp(gnp.sin, x)[1])(X)
    assert_allclose(gx.vmap(lambda pullback: pullback(1.0)[0])(pullbacks), np.cos(X), rtol=1e-6)


def test_linear_transpose():
    assert_allclose(gx.linear_transpose(lambda x: A @ x, gx.ShapeDtypeStruct((3,), np.float32))(X[:2])[0], X[:2] @ A)
    assert gx.linear_transpose(lambda m, n, unused: 2 * m - n, 1, 1, 1)(5) == (10, -5, 0)
    with pytest.raises(NotImplementedError, match="not linear"):
        gx.linear_transpose(lambda x: x * x, 1.0)(1.0)


def test_a_program_may_be_far_longer_than_the_recursion_limit():
    def f(x):
        for _ in range(1500):
            x = gnp.where(x > 0, x + 1, -x)
        return x

    assert gx.grad(f)(1.0) == 1


@pytest.mark.parametrize(
    ("error", "message", "action"),
    [
        (TypeError, r"`p\['n'\]`.*int32", lambda: gx.grad(lambda p: 1.0)({"n": 1, "x": 1.0})),
        (TypeError, r"scalar-output.*float32\[3\]", lambda: gx.grad(gnp.sin)(X)),
        (TypeError, "scalar-output", lambda: gx.grad(lambda x: (x, x))(1.0)),
        (TypeError, "real-valued outputs", lambda: gx.grad(lambda x: x * 1j)(1.0)),
        (TypeError, "complex inputs", lambda: gx.grad(gnp.sin, holomorphic=True)(1.0)),
        (TypeError, "argnums has 2", lambda: gx.grad(gnp.add, 2)(1.0, 1.0)),
        (TypeError, "argnums must be", lambda: gx.grad(gnp.sin, "x")),
        (TypeError, "callable", lambda: gx.grad(3)),
        (TypeError, "must return a pair", lambda: gx.grad(gnp.sin, has_aux=True)(1.0)),
        (TypeError, "`name`.*str", lambda: gx.grad(lambda name: 1.0)("text")),
        (TypeError, "`result`.*str", lambda: gx.vjp(lambda x: "text", 1.0)),
        (TypeError, "tuples or lists", lambda: gx.jvp(gnp.sin, X, X)),
        (TypeError, "tree structure", lambda: gx.jvp(gnp.sin, (X,), (X, X))),
        (ValueError, r"float32\[3\], but got float32\[\]", lambda: gx.jvp(gnp.sin, (X,), (1.0,))),
        (TypeError, "int32", lambda: gx.jvp(gnp.sin, (1.0,), (1,))),
        (TypeError, "float0", lambda: gx.jvp(lambda n: n, (1,), (1,))),
        (ValueError, "shape and dtype", lambda: gx.vjp(gnp.sin, X)[1](1.0)),
        (ValueError, "tree structure", lambda: gx.vjp(gnp.sin, X)[1]((X,))),
        (TypeError, "one tuple", lambda: gx.vjp(lambda x: (x, x), X)[1](X, X)),
        (TypeError, "real-valued inputs", lambda: gx.jacfwd(gnp.sin)(1j)),
        (NotImplementedError, "reduce_axes", lambda: gx.grad(gnp.sin, reduce_axes=("i",))),
    ],
)
def test_bad_input(error, message, action):
    with pytest.raises(error, match=message):
        action()


def test_a_leaked_tracer_names_its_function():
    stash = []

    def leaky(x):
        stash.append(x * 2)
        return x

    gx.grad(leaky)(1.0)
    with pytest.raises(gx.errors.UnexpectedTracerError, match="`leaky`"):
        stash[0] + 1


# Below 1 the square root is not chosen, and its slope is NaN or infinite.
V = np.array([-4.0, 0.0, 4.0, 9.0], np.float32)
SLOPE, CURVATURE = np.array([3, 3, 1 / 4, 1 / 6]), np.array([0, 0, -1 / 32, -1 / 108])


def fan_out(v):
    root = gnp.sqrt(v)
    return gnp.where(v > 1, root / 2, 3 * v) + gnp.where(v <= 1, 0, root) / 4 + gnp.where(v > 2, root * 0.25, 0)


GUARDED = {
    "plain": lambda v: gnp.where(v > 1, gnp.sqrt(v), 3 * v),
    "chain": lambda v: gnp.where(v > 1, gnp.exp(0.5 * gnp.log(v)), 3 * v),
    "nested": lambda v: gnp.where(v > 1, gnp.where(v > -9, gnp.sqrt(v), gnp.log(-v)), 3 * v),
    "fan_out": fan_out,
    "reshape": lambda v: gnp.where(v > 1, gnp.sqrt(v.reshape(2, 2).T).T.ravel(), 3 * v),
    "concatenate": lambda v: gnp.where(v > 1, gnp.concatenate([gnp.sqrt(v[:1]), gnp.sqrt(v[1:])]), 3 * v),
    "jit_of_branch": lambda v: gnp.where(v > 1, gx.jit(gnp.sqrt)(v), 3 * v),
    "jit_of_where": lambda v: gx.jit(lambda c, x, y: gx.jit(gnp.where)(c, x, y))(v > 1, gnp.sqrt(v), 3 * v),
    "checkpoint": lambda v: gnp.where(v > 1, gx.checkpoint(gnp.sqrt)(v), 3 * v),
    "vmap": gx.vmap(lambda v: gnp.where(v > 1, gnp.sqrt(v) * gnp.ones(2), 3 * v).mean()),
}


@pytest.mark.parametrize("name", GUARDED)
def test_the_side_that_where_does_not_choose_cannot_poison_derivatives(name):
    total = lambda v: GUARDED[name](v).sum()
    assert_allclose(gx.grad(total)(V), SLOPE, rtol=1e-5)
    for outer, inner in [(gx.jacfwd, gx.grad), (gx.jacrev, gx.grad), (gx.jacrev, gx.jacfwd)]:
        assert_allclose(np.diag(outer(inner(total))(V)), CURVATURE, rtol=1e-5)


def test_masks_are_applied_before_sums_and_products():
    shared = gx.grad(lambda s: gnp.where(V > 1, gnp.sqrt(s * V), 0).sum())(1.0)
    product = gx.grad(lambda w: gnp.where(V > 1, gnp.sqrt(V[:, None] @ w), 0).sum())(gnp.ones(1))
    assert_allclose([shared, product[0]], 2.5, rtol=1e-6)


def test_a_nan_on_the_chosen_side_is_kept():
    assert np.isnan(gx.grad(lambda v: gnp.where(v < 1, gnp.sqrt(v), v))(-1.0))
    assert np.isnan(gx.grad(lambda v: gnp.where(v > 1, gnp.sqrt(v), 0) + 0 * gnp.sqrt(v))(-1.0))


def primitive_names(function, *args):
    return [equation.primitive.name for equation in gx.jit(function).trace(*args).jaxpr.program.equations]


def test_there_is_no_mask_work_without_a_select():
    names = primitive_names(gx.grad(lambda x: gnp.sum(gnp.sqrt(x) * gnp.sin(x))), X)
    assert not {"select", "and", "or", "not"} & set(names)


def test_cotangents_of_reads_accumulate_in_one_array():
    table, indices = np.arange(200, dtype=np.float32), np.array([3, 7, 3, 150])
    gradient = gx.grad(lambda t, i: sum(t[i[k]] for k in range(4)) + t[5:9].sum() + 2 * t[7])
    assert_allclose(gradient(table, indices), np.bincount([*indices, 5, 6, 7, 8, 7, 7], minlength=200))
    assert primitive_names(gradient, table, indices).count("scatter") == 5


def test_check_grads_finds_a_rule_that_is_wrong_only_at_second_order():
    f = gx.custom_jvp(gnp.sin)
    f.defjvps(lambda dx, result, x: dx * lax.stop_gradient(gnp.cos(x)))
    for mode in ("fwd", "rev"):
        check_grads(f, (X,), 1, [mode])
        with pytest.raises(AssertionError):
            check_grads(f, (X,), 2, [mode])


def test_ravel_pytree():
    vector, unravel = ravel_pytree({"a": A, "n": np.array([1, 2]), "none": None})
    assert_array_equal(np.asarray(vector), np.float32([*A.ravel(), 1, 2]), strict=True)
    restored = unravel(2 * vector)
    assert_array_equal(restored["a"], 2 * A)
    assert_array_equal(np.asarray(restored["n"]), np.int32([2, 4]), strict=True)
    assert unravel == ravel_pytree(restored)[1]
    assert ravel_pytree([])[0].shape == (0,)
    with pytest.raises(TypeError, match="float32"):
        unravel(np.zeros(8, np.int32))
    with pytest.raises(ValueError, match=r"\[8\]"):
        unravel(vector[1:])

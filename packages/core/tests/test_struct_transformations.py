"""The `filter_*` transformations and `error_if`."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradix as gx
from gradix import numpy as gnp
from gradix import struct

X = np.array([0.5, 2.0], np.float32)
REPEATS = 12  # Enough for a call to get generated code.


class Layer(struct.Module):
    weight: gx.Array
    activation: object = gnp.sin
    power: int = 1

    def __call__(self, x):
        return self.activation(self.weight * x) ** self.power

    @struct.filter_jit
    def total(self, x):
        return self(x).sum()


def test_jit_traces_once_for_each_static_value():
    seen = []

    @struct.filter_jit
    def scale(x, *, by):
        seen.append(by)
        return x * by, by, {"unhashable"}

    for by in [1, 1.0, True, 2, 0.0, -0.0] * 2:
        for _ in range(REPEATS):
            product, echo, rest = scale(X, by=by)
            assert (repr(echo), rest) == (repr(by), {"unhashable"})
            assert product.tolist() == (X * by).tolist()
    assert repr(seen) == "[1, 1.0, True, 2, 0.0, -0.0]"


def test_a_leaf_may_change_between_array_and_number():
    is_traced = struct.filter_jit(lambda x: struct.is_array(x))
    for x in [gnp.asarray(1.0), 1.0, np.float32(1), "s", gnp.asarray(1.0)]:
        assert {is_traced(x) for _ in range(REPEATS)} == {struct.is_array(x)}


def test_jit_and_filter_jit_of_one_function_do_not_share_traces():
    one = lambda: 1
    assert struct.is_array(gx.jit(one)()) and type(struct.filter_jit(one)()) is int


def test_jitted_modules_and_methods_are_functions_of_their_arrays():
    layer = Layer(gnp.asarray(X), power=2)
    jitted = struct.filter_jit(layer)
    assert_allclose(jitted(3.0), np.sin(3 * X) ** 2, rtol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(jitted))(1.0), np.sin(X) ** 2, rtol=1e-5)
    assert_allclose(struct.filter_grad(lambda f: f(1.0).sum())(jitted).fun.weight, np.sin(2 * X), rtol=1e-5)
    assert_allclose(layer.total(X), (np.sin(X * X) ** 2).sum(), rtol=1e-5)


def test_compiled_code_takes_the_static_arguments_again():
    compiled = Layer(gnp.asarray(X)).total.lower(gx.ShapeDtypeStruct((2,), np.float32)).compile()
    for _ in range(REPEATS):
        assert_allclose(compiled(X), np.sin(X * X).sum(), rtol=1e-5)
    compiled = struct.filter_jit(lambda x, n: x * n).lower(X, 2).compile()
    assert_array_equal(compiled(X, 2), 2 * X)
    with pytest.raises(TypeError, match="compiled for"):
        compiled(X, 3)


@pytest.mark.parametrize("wrap", [lambda f: f, struct.Partial])
@pytest.mark.parametrize(
    ("donate", "deleted"), [("none", [False] * 3), ("all", [True] * 3), ("all-except-first", [False, True, True])]
)
def test_donation(wrap, donate, deleted):
    arrays = a, b, c = [gnp.asarray(X) + i for i in range(3)]
    struct.filter_jit(wrap(lambda a, b, c: (a[1] + 1, b + 1, c + 1)), donate=donate)(("s", a), b, c=c)
    assert [x.is_deleted() for x in arrays] == deleted


def test_jit_errors_name_the_argument():
    with pytest.raises(gx.errors.TracerBoolConversionError, match=r"`layer.weight`"):
        struct.filter_jit(lambda n, layer: bool(layer.weight[0]))(1, Layer(X))
    with pytest.raises(ValueError, match="got a set"):
        struct.filter_jit(lambda x: x)({1})
    with pytest.raises(ValueError, match="static_argnums"):
        struct.filter_jit(len, static_argnums=0)


def test_shapes_and_programs():
    like = struct.filter_eval_shape(Layer, gx.ShapeDtypeStruct((3,), np.float32), power=2)
    assert (like.weight.shape, like.power) == ((3,), 2)
    program, (aval, _), static = struct.filter_make_jaxpr(lambda x, f: (f(x), "s"))(X, gnp.sin)
    assert "sin" in str(program) and aval.shape == (2,) and static == (None, "s")


def test_derivatives_skip_what_is_not_an_inexact_array():
    layer = Layer(gnp.asarray(X), power=gnp.asarray(1))
    (value, aux), gradient = struct.filter_value_and_grad(lambda m, x: (m(x).sum(), "s"), has_aux=True)(layer, 2.0)
    assert (aux, gradient.activation, gradient.power) == ("s", None, None)
    assert_allclose([value, *gradient.weight], [np.sin(2 * X).sum(), *(2 * np.cos(2 * X))], rtol=1e-5)
    for jacobian in struct.filter_jacfwd, struct.filter_jacrev:
        assert_allclose(jacobian(lambda m: {"y": m(1.0)})(layer)["y"].weight, np.diag(np.cos(X)), rtol=1e-5)
    hessian = struct.filter_hessian(lambda m: m(1.0).sum())(Layer(gnp.asarray(X)))
    assert_allclose(hessian.weight.weight, np.diag(-np.sin(X)), rtol=1e-5)
    checkpointed = struct.filter_checkpoint(lambda m: m(1.0).sum())
    assert_allclose(struct.filter_grad(checkpointed)(layer).weight, np.cos(X), rtol=1e-5)


def test_jvp_and_vjp_use_none_for_zero():
    f = lambda x, rest: (x * x, rest[0] * 2, rest[1])
    result, tangent = struct.filter_jvp(f, (X, (X, "s")), (np.ones_like(X), None))
    assert (result[2], tangent[1:]) == ("s", (None, None))
    assert_array_equal(tangent[0], 2 * X)
    _, pull_back = struct.filter_vjp(f, X, (X, "s"))
    dx, (dy, ds) = struct.filter_jit(pull_back)((np.ones_like(X), None, None))
    assert (dx.tolist(), dy.tolist(), ds) == ((2 * X).tolist(), [0, 0], None)


def test_vmap_makes_and_applies_an_ensemble():
    ensemble = struct.filter_vmap(lambda w: Layer(w, power=2))(X)
    apply = struct.filter_vmap(lambda layer, x: (layer(x), x, 1.0), in_axes={"x": None}, out_axes=(-1, None, 0))
    y, x, ones = apply(ensemble, np.arange(3.0))
    assert_allclose(y, np.sin(np.outer(np.arange(3), X)) ** 2, rtol=1e-5)
    assert (x.shape, ones.tolist()) == ((3,), [1, 1])
    with pytest.raises(ValueError, match="if_array"):
        struct.filter_vmap(lambda layer: 0, in_axes=0)(ensemble)


def test_pmap_and_shard():
    total, text = struct.filter_pmap(lambda x, s: (gx.lax.psum(x, "i"), s), axis_name="i")(X[None], "s")
    assert (total.tolist(), text) == ([X.tolist()], "s")
    assert struct.filter_pmap(lambda: gnp.ones(2), axis_size=1)().shape == (1, 2)
    placed = struct.filter_shard(Layer(X), gx.devices()[0])
    assert isinstance(placed.weight, gx.Array) and placed.power == 1


def test_custom_jvp_sees_none_for_what_does_not_move():
    @struct.filter_custom_jvp
    def f(x, y, function, *, scale):
        return function(x + y), "s"

    @f.def_jvp
    def _(primals, tangents, *, scale):
        assert tangents[1:] == (None, None)
        return f(*primals, scale=scale), (scale * tangents[0], None)

    assert gx.grad(lambda x: f(x, gnp.ones(()), gnp.sin, scale=7.0)[0])(1.0) == 7
    with pytest.raises(RuntimeError, match="Unexpected tangent"):
        gx.grad(lambda x: f(x, x, gnp.sin, scale=x)[0])(1.0)


def test_custom_vjp_differentiates_a_converted_closure():
    @struct.filter_custom_vjp
    def doubled_gradient(function, x):
        return function(x, "s")

    @doubled_gradient.def_fwd
    def _(perturbed, function, x):
        assert gx.tree.leaves(perturbed) == [True]
        return struct.filter_vjp(lambda function: function(x, "s"), function)

    @doubled_gradient.def_bwd
    def _(pull_back, cotangent, perturbed, function, x):
        return pull_back(2 * cotangent)[0]

    def loss(w):
        return doubled_gradient(struct.filter_closure_convert(lambda x, s: (w * x).sum(), X, "s"), X)

    assert gx.jit(gx.grad(loss))(1.0) == 2 * X.sum()
    with pytest.raises(ValueError, match="like its examples"):
        struct.filter_closure_convert(lambda x, s: x, X, "s")(X, "t")


def test_pure_callback_passes_other_leaves_through():
    def call(x, text):
        expected = gx.ShapeDtypeStruct(x.shape, x.dtype), "s"
        return struct.filter_pure_callback(lambda x, s: (np.flip(x), s), x, text, result_shape_dtypes=expected)

    flipped, text = struct.filter_jit(call)(X, "s")
    assert (flipped.tolist(), text) == ([2.0, 0.5], "s")


def test_a_lowered_function_can_be_copied():
    lowered = struct.filter_jit(lambda x: x + 1).lower(X)
    assert copy.copy(lowered).as_text() == lowered.as_text()


def test_custom_vjp_needs_its_first_argument_by_position():
    with pytest.raises(TypeError, match="first argument, which must be positional"):
        struct.filter_custom_vjp(lambda x: x)(x=X)


@pytest.mark.parametrize("transform", [lambda f: f, gx.jit, gx.vmap, lambda f: gx.grad(lambda x: f(x).sum())])
def test_error_if_raises_only_when_the_predicate_holds(transform):
    checked = transform(lambda x: struct.error_if(x, x < 0, "{x} is negative"))
    assert checked(gnp.asarray(X)).shape == (2,)
    with pytest.raises(struct.EquinoxRuntimeError, match="{x} is negative"):
        checked(gnp.asarray(X) - 1)


def test_error_if_can_choose_a_message_or_give_nan():
    with pytest.raises(struct.EquinoxRuntimeError, match="second"):
        gx.jit(lambda i: struct.branched_error_if(i, i > 0, i, ["first", "second"]))(1)
    x, n, key = struct.error_if((X, np.int8(1), gx.random.key(0)), X > 1, "", on_error="nan")
    assert np.isnan(x).all() and n == 127 and key == gx.random.key(0)

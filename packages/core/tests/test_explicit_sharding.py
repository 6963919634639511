"""Explicit mesh axes: shardings in types."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradix as gx
import gradix.numpy as gnp
from gradix import P, lax
from gradix.sharding import AxisType, NamedSharding, auto_axes, explicit_axes

A, B = np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float32)


@pytest.fixture(autouse=True)
def mesh(eight_devices):
    mesh = gx.make_mesh((4, 2), ("x", "y"))
    with gx.set_mesh(mesh):
        yield mesh


def spec_of(x):
    return gx.typeof(x).sharding.spec


MATRIX = ((1,), (0,)), ((), ())


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a: gnp.sin(a.T) * 2, "float32[8@y,8@x]"),
        (lambda a: a.sum(1), "float32[8@x]"),
        (lambda a: gx.nn.softmax(a)[:, None], "float32[8@x,1,8@y]"),
        (lambda a: gnp.concatenate([a, a]), "float32[16@x,8@y]"),
        (lambda a: a @ B, "float32[8@x,8]"),
        (gnp.zeros_like, "float32[8@x,8@y]"),
        (lambda a: gx.reshard(a, P(("y", "x"))), "float32[8@(y,x),8]"),
        (lambda a: lax.scan(lambda h, _: (h + a, h), a, length=2)[1], "float32[2,8@x,8@y]"),
        (lambda a: lax.cond(a.sum() > 0, gnp.sin, gx.jit(gnp.cos), a), "float32[8@x,8@y]"),
        (gx.grad(lambda a: gx.reshard(a, P()).sum()), "float32[8@x,8@y]"),
        (lambda a: lax.dot_general(a, a.T, MATRIX, out_sharding=P("y")), "float32[8@y,8]"),
        (lambda a: gnp.einsum("ij,ik->jk", a, a, out_sharding=P(None, "x")), "float32[8,8@x]"),
        (lambda a: lax.broadcast_in_dim(a[0], (4, 8), (1,), out_sharding=P("x", "y")), "float32[4@x,8@y]"),
        (lambda a: lax.reshape(a, (2, 32), out_sharding=P("y", "x")), "float32[2@y,32@x]"),
        (lambda a: a.at[np.arange(4)].get(out_sharding=P("x")), "float32[4@x,8]"),
        (lambda a: gnp.arange(8, out_sharding=P("y")), "int32[8@y]"),
        (lambda a: gx.random.normal(gx.random.key(0), (8, 2), out_sharding=P("x", "y")), "float32[8@x,2@y]"),
        (lambda a: gx.nn.initializers.he_normal()(gx.random.key(0), (8, 2), out_sharding=P("x")), "float32[8@x,2]"),
    ],
)
def test_types_state_the_layout_eagerly_and_under_jit(function, expected, mesh):
    def checked(a):
        result = function(a)
        assert str(gx.typeof(result)) == expected
        return result

    a = gx.device_put(A, P("x", "y"))
    results = checked(a), gx.jit(checked)(a)
    with gx.set_mesh(gx.make_mesh((1, 1), ("x", "y"))):
        whole = function(gnp.asarray(A))
    for result in results:
        assert result.sharding == NamedSharding(mesh, spec_of(result)) and str(gx.typeof(result)) == expected
        assert_allclose(result, whole, atol=1e-5)


def test_a_conflict_is_for_the_user_to_resolve():
    rows, columns = gx.device_put((A, B), (P("x"), P(None, "x")))
    for wrap in gx.jit, lambda f: f:
        with pytest.raises(TypeError, match="Contracting dimensions are sharded.*out_sharding"):
            wrap(gnp.matmul)(columns, rows)
        with pytest.raises(TypeError, match="illegally sharded"):
            wrap(gnp.add)(rows, columns)
        with pytest.raises(TypeError, match="incompatible shardings"):
            wrap(gnp.add)(rows, gx.reshard(B, P("y")))


def test_gradients_are_sharded_like_their_arguments():
    x, w = gx.device_put((A, B), (P("x"), P("x", "y")))
    slopes = gx.grad(lambda x, w, _: (gnp.dot(x, w, out_sharding=P("x", "y")) ** 2).sum() / 2, (0, 1, 2))
    for results in slopes(x, w, w), gx.jit(slopes)(x, w, w):
        assert [y.sharding for y in results] == [x.sharding, w.sharding, w.sharding]
        assert_allclose(results, [A @ B @ B.T, A.T @ A @ B, 0 * B], atol=1e-4)
    assert "psum_scatter[axis_name=x" in gx.jit(slopes).lower(x, w, w).as_text()


def test_under_vmap_the_mapped_dimension_keeps_its_axis():
    def f(row):
        assert spec_of(row) == P("y")
        return gnp.dot(row, gx.reshard(B, P("y")), out_sharding=P()), gnp.zeros(2), gx.reshard(row, P())

    a = gx.device_put(A, P("x", "y"))
    for mapped in gx.vmap(f, out_axes=(0, 1, 0)), gx.jit(gx.vmap(gx.jit(f), out_axes=(0, 1, 0))):
        assert [y.sharding.spec for y in mapped(a)] == [P("x"), P(None, "x"), P("x")]
        assert_allclose(mapped(a)[0], A @ B, atol=1e-5)
    with pytest.raises(ValueError, match="should be sharded the same"):
        gx.vmap(gnp.add)(a, gx.device_put(A, P("y")))
    with pytest.raises(ValueError, match="Only one of spmd_axis_name"):
        gx.vmap(gnp.sin, spmd_axis_name="y")(a)
    with pytest.raises(ValueError, match="cannot appear"):
        gx.vmap(lambda row: gx.reshard(row, P("x")))(a)


def test_shard_map_reads_its_specs_from_the_types():
    total = gx.shard_map(lambda part: lax.psum(part.sum(-1), "y"), out_specs=P("x"))(gx.device_put(A, P("x", "y")))
    rows = gx.vmap(gx.shard_map(lambda part: lax.psum(part.sum(), "y"), out_specs=P()))(gx.device_put(A, P("x", "y")))
    assert spec_of(total) == spec_of(rows) == P("x")
    assert_allclose([total, rows], [A.sum(1)] * 2, atol=1e-5)


@pytest.mark.parametrize("wrap", [gx.jit, lambda f: f])
def test_axes_change_their_type_for_a_function(wrap):
    @explicit_axes(axes="x", in_sharding=P("x"))
    def inner(a):
        assert spec_of(a) == P("x")
        return a * 2

    @auto_axes
    def outer(a):
        assert spec_of(a) == P() and gx.sharding.get_abstract_mesh().are_all_axes_auto
        return inner(a + a.T) @ a

    result = wrap(lambda a: outer(a, out_sharding=P(None, "y")))(gx.device_put(A, P("x", "y")))
    assert spec_of(result) == result.sharding.spec == P(None, "y")
    assert_allclose(result, 2 * (A + A.T) @ A, atol=1e-5)
    with pytest.raises(TypeError, match="needs `out_sharding`"):
        outer(A)


def test_auto_axes_spread_beside_explicit_ones():
    mixed = gx.make_mesh((4, 2), ("x", "y"), (AxisType.Explicit, AxisType.Auto))
    with gx.set_mesh(mixed):
        result = gx.jit(lambda a: gx.reshard(gnp.sin(a), P("x")))(gx.device_put(A, P(None, "y")))
        assert (spec_of(result), result.sharding.spec) == (P("x"), P("x", "y"))
        assert_array_equal(result, gx.jit(gnp.sin)(A))


def test_stand_ins_have_types_too():
    stand_in = gx.ShapeDtypeStruct((8, 8), np.float32, sharding=P("x"))
    assert gx.eval_shape(gnp.transpose, stand_in).sharding.spec == P(None, "x")
    assert gnp.zeros(3).sharding.is_fully_replicated and gnp.zeros(3).sharding.num_devices == 8

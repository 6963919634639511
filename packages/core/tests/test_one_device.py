"""The names for many devices and processes in their forms for one, and the other names that libraries use."""

import dataclasses
import logging

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import P, lax
from gradix._compiler.simplify import simplify
from gradix._ir.evaluate import evaluate_program
from gradix.backend import get_backend
from gradix.sharding import Mesh, NamedSharding, SingleDeviceSharding

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def mesh():
    return gx.make_mesh((1, 1), ("data", "model"))


def test_there_is_one_process_with_one_device(mesh):
    assert (gx.process_index(), gx.process_count(), gx.local_device_count()) == (0, 1, 1)
    assert gx.local_devices() == gx.devices() == mesh.devices.ravel().tolist()
    assert mesh.shape == {"data": 1, "model": 1} and len({mesh, gx.make_mesh((1, 1), ("data", "model"))}) == 1


def test_every_way_to_lay_out_an_array_keeps_it_whole(mesh):
    sharding = NamedSharding(mesh, P("data", None))
    arrays = [
        gx.device_put(X, sharding),
        gnp.asarray(X, device=sharding),
        gx.jit(lambda n, x: x * n, static_argnums=0, in_shardings=[sharding], out_shardings=sharding)(1, X),
        gx.jit(gx.grad(lambda x: lax.with_sharding_constraint(x * x / 2, sharding).sum()))(X),
        gx.make_array_from_callback(X.shape, sharding, X.__getitem__),
        gx.make_array_from_process_local_data(sharding, X),
    ]
    for x in arrays:
        (shard,) = x.addressable_shards
        assert x.sharding.mesh == mesh and x.sharding.is_equivalent_to(SingleDeviceSharding(shard.device), 2)
        np.testing.assert_array_equal(shard.data, X[shard.index], strict=True)
    assert gnp.zeros(2, device=gx.typeof(X).sharding).device == shard.device
    assert gx.ShapeDtypeStruct((2,), "int8", sharding=sharding).update(shape=(2, 2)).sharding == sharding


def test_a_bare_spec_needs_a_mesh_in_scope(mesh):
    for scope in (lambda: mesh, lambda: gx.set_mesh(mesh)):
        with scope():
            np.testing.assert_array_equal(gx.reshard({"x": X}, P(("data", "model")))["x"], X)
        with pytest.raises(RuntimeError, match="needs a mesh"):
            lax.with_sharding_constraint(X, P("data"))
    assert P(("a",), (), ["b", "c"]) == P("a", None, ("b", "c")) != P("a")


def test_mapped_functions_have_their_collectives(mesh):
    @gx.shard_map(mesh=mesh, in_specs=P("data"), out_specs=P())
    def loss(x):
        return lax.pmean((x**2).sum(), "data") + lax.axis_index("model") + lax.axis_size("model")

    value, slope = gx.jit(gx.value_and_grad(loss))(X)
    assert value == 56 and (slope == 2 * X).all()
    step = gx.pmap(
        lambda x, mode, y: lax.psum(x, "i") * len(mode) + y, "i", in_axes=(0, 0, None), static_broadcasted_argnums=1
    )
    np.testing.assert_array_equal(step(X[None], "two", 1.0), 3 * X[None] + 1, strict=True)


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda mesh: gx.make_mesh((2,), ("data",)), ValueError, "needs 2 devices"),
        (lambda mesh: Mesh(gx.devices() * 2, "data"), ValueError, "only once"),
        (lambda mesh: Mesh(gx.devices(), ("a", "b")), ValueError, "name and a type for each axis"),
        (lambda mesh: gx.pmap(gnp.sin)(X), ValueError, "axis of size 2"),
        (lambda mesh: gx.local_devices(1), ValueError, "must be below 1"),
        (lambda mesh: NamedSharding(mesh, P("other")), ValueError, "only the mesh's axes"),
        (lambda mesh: NamedSharding(mesh, P("data", "data")), ValueError, "each once"),
        (lambda mesh: gx.device_put(1.0, NamedSharding(mesh, P("data"))), ValueError, "more axes"),
        (lambda mesh: gx.jit(gnp.sum, out_shardings=NamedSharding(mesh, P("data")))(X), ValueError, "more axes"),
        (lambda mesh: gx.jit(gnp.sum, in_shardings=(None, NamedSharding(mesh, P())))(X), ValueError, "tuple"),
        (lambda mesh: gx.make_array_from_callback((2,), NamedSharding(mesh, P()), lambda _: X), ValueError, "one part"),
        (lambda mesh: gx.jit(lambda x: x.sharding)(X), AttributeError, "traced value"),
    ],
)
def test_what_does_not_fit_raises(attempt, error, message, mesh):
    with pytest.raises(error, match=message):
        attempt(mesh)


def test_the_compiler_shares_nothing_across_a_barrier():
    def twice(x):
        return gnp.sin(x) + gnp.sin(lax.optimization_barrier({"x": x})["x"])

    program = simplify(gx.make_jaxpr(twice)(X).program, get_backend().machine)
    assert [equation.primitive.name for equation in program.equations].count("sin") == 2
    np.testing.assert_allclose(gx.jit(gx.vmap(gx.grad(twice)))(X[0]), 2 * np.cos(X[0]), rtol=1e-6)


def test_the_platform_is_chosen_when_a_program_is_compiled():
    def scale(x):
        return lax.platform_dependent(x, tpu=lambda x: 2 * x, cpu=lambda x: 3 * x, default=lambda x: 5 * x)

    with gx.default_device("cpu"):
        assert scale(1.0) == gx.grad(scale)(1.0) == gx.jit(gx.vmap(gx.grad(scale)))(X[0])[0] == 3
    for platform, factor in (("tpu", 2), ("other", 5)):
        machine = dataclasses.replace(get_backend().machine, platform=platform)
        program = simplify(gx.make_jaxpr(scale)(X).program, machine)
        assert len(program.equations) == 1 and (evaluate_program(program, [X])[0] == factor * X).all()
    for transform in (lambda f: f, gx.jit):
        with pytest.raises(NotImplementedError, match="Give it a `default`"):
            transform(lambda x: lax.platform_dependent(x, tpu=gnp.sin))(1.0)


def test_compilations_are_logged_on_request(caplog):
    def rare_function(x):
        return x * 12345.678

    with caplog.at_level(logging.WARNING, "gradix"):
        gx.jit(rare_function)(X)
        with gx.log_compiles():
            gx.jit(rare_function)(X)
            gx.jit(rare_function)(X[0])
    (message,) = caplog.messages
    assert "Compiling rare_function" in message and "float32[3]" in message


@pytest.mark.parametrize("transform", [gx.jit, gx.vmap, gx.jacrev])
def test_a_leak_is_found_even_if_it_is_never_used(transform):
    kept = []
    with pytest.raises(gx.errors.UnexpectedTracerError, match="escaped from `<lambda>`"), gx.checking_leaks():
        transform(lambda x: kept.append(x + 1) or x)(X)


def test_what_gradix_itself_keeps_is_no_leak():
    @gx.jit
    def model(w, x):
        hidden = lax.scan(lambda h, row: (gx.nn.relu(h * w + row), None), x[0], x)[0]
        return lax.cond(w > 0, gx.checkpoint(lambda: gx.nn.softmax(hidden * w)[0]), lambda: gx.jit(lambda: w)())

    with gx.checking_leaks():
        slopes = gx.vmap(gx.grad(model), (0, None))(gnp.array([-1.0]), X)
    assert slopes.tolist() == [1]

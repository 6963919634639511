"""Modules on meshes of several devices, against the same training on one."""

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
import gradix_nn as nnx
from gradix import NamedSharding, P, lax, struct
from gradix.sharding import AxisType
from gradix_nn import checkpoint, optim
from gradix_nn import struct as layers

pytestmark = pytest.mark.usefixtures("eight_devices")
X, Y = np.random.default_rng(0).standard_normal((2, 16, 8), np.float32)


def mesh_of(*sizes, kind=AxisType.Auto):
    return gx.make_mesh(sizes, ("data", "model"), (kind,) * 2)


class Net(nnx.Module):
    def __init__(self, seed=0, axis_name=None):
        rngs, init = nnx.Rngs(seed), nnx.initializers.lecun_normal()
        self.up = nnx.Linear(8, 32, kernel_init=nnx.with_partitioning(init, (None, "model")), rngs=rngs)
        self.norm = nnx.BatchNorm(32, axis_name=axis_name, rngs=rngs)
        self.down = nnx.Linear(32, 8, kernel_init=nnx.with_partitioning(init, ("model", None)), rngs=rngs)
        self.dropout = nnx.Dropout(0.0 if axis_name else 0.2, rngs=rngs)

    def __call__(self, x, **placement):
        return self.down(self.dropout(nnx.gelu(self.norm(self.up(x)))), **placement)


def step(model, optimizer, x, y, mean=lambda value: value, **placement):
    loss, grads = nnx.value_and_grad(lambda model: gnp.mean(gnp.square(model(x, **placement) - y)))(model)
    optimizer.update(model, mean(grads))
    return mean(loss)


def trained(update, x=X, y=Y, build=Net, steps=6):
    model = build()
    optimizer = nnx.Optimizer(model, optim.sgd(0.1, momentum=0.9), wrt=nnx.Param)
    return [update(model, optimizer, x, y) for _ in range(steps)], model, optimizer


def without_dropout():
    model = Net()
    model.dropout.rate = 0.0
    return model


def assert_close(found, expected):
    numbers = lambda tree: gx.tree.leaves(nnx.state(tree, nnx.Not(nnx.RngState)) if isinstance(tree, Net) else tree)
    for one, other in zip(found, expected, strict=True):
        for a, b in zip(numbers(one), numbers(other), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def shard_shape(variable):
    return variable[...].addressable_shards[0].data.shape


@pytest.mark.parametrize(("kind", "build"), [(AxisType.Auto, nnx.jit(lambda: Net())), (AxisType.Explicit, Net)])
def test_partitioned_weights_and_their_momentum_stay_partitioned(kind, build):
    placement = {"out_sharding": P("data")} if kind is AxisType.Explicit else {}
    with gx.set_mesh(mesh_of(2, 4, kind=kind)):
        update = nnx.jit(lambda *arguments: step(*arguments, **placement), donate_argnums=(0, 1))
        losses, model, optimizer = trained(update, *gx.device_put((X, Y), P("data")), build)
    assert_close([losses, model], trained(nnx.jit(step))[:2])
    momentum = optimizer.opt_state[0].trace
    assert shard_shape(model.up.kernel) == shard_shape(momentum["up"]["kernel"]) == (8, 8)
    assert shard_shape(model.down.kernel) == shard_shape(momentum["down"]["kernel"]) == (8, 8)


def by_row(*names):
    return nnx.with_partitioning(nnx.initializers.normal(), ("model", *names))


@pytest.mark.parametrize(
    ("build", "x", "spec"),
    [
        (lambda r: nnx.LinearGeneral(8, (2, 3), kernel_init=by_row(), rngs=r), X, P("data", "model")),
        (lambda r: nnx.Einsum("bi,io->bo", (8, 4), kernel_init=by_row(), rngs=r), X, P("data", "model")),
        (lambda r: nnx.Embed(4, 8, embedding_init=by_row(), rngs=r), np.arange(16) % 4, P("data")),
        (
            lambda r: nnx.Embed(4, 8, embedding_metadata={"out_sharding": (None, "model")}, rngs=r).attend,
            X,
            P("data", "model"),
        ),
        (
            lambda r: nnx.Conv(8, 4, (2,), kernel_metadata={"out_sharding": (None, "model")}, rngs=r),
            X.reshape(4, 4, 8),
            P("data", None, "model"),
        ),
    ],
)
def test_out_sharding_settles_a_product_over_a_split_axis(build, x, spec):
    expected = build(nnx.Rngs(0))(x)
    with gx.set_mesh(mesh_of(2, 4, kind=AxisType.Explicit)):
        found = build(nnx.Rngs(0))(gx.device_put(x, spec), out_sharding=P("data"))
        assert found.sharding.is_equivalent_to(NamedSharding(found.sharding.mesh, P("data")), found.ndim)
    assert_close([found], [expected])


def test_named_shardings_place_a_model_and_serve_jit():
    mesh, model = mesh_of(2, 4), without_dropout()
    expected, (graphdef, state) = model(X), nnx.split(without_dropout())
    shardings = nnx.get_named_sharding(state, mesh)
    assert shard_shape(nnx.merge(graphdef, gx.device_put(state, shardings)).up.kernel) == (8, 8)
    rows = NamedSharding(mesh, P("data"))
    for of_model in (
        nnx.StateSharding(shardings),
        nnx.StateSharding({nnx.Param: NamedSharding(mesh, P("model")), ...: None}),
    ):
        model = without_dropout()
        found = nnx.jit(lambda model, x: model(x), in_shardings=(of_model, rows), out_shardings=rows)(model, X)
        assert_close([found], [expected])
        assert found.sharding == rows and shard_shape(model.down.kernel) == (8, 8)


def test_shard_map_with_statistics_over_all_devices():
    def update(model, optimizer, x, y):
        def loss(model):
            return lax.pmean(gnp.mean(gnp.square(model(x) - y)), "data")

        value, grads = nnx.value_and_grad(loss)(model)
        optimizer.update(model, grads)
        return value

    mapped = nnx.shard_map(update, mesh=mesh_of(8, 1), in_specs=(P(), P(), P("data"), P("data")), out_specs=P())
    found = trained(nnx.jit(mapped), build=lambda: Net(axis_name="data"))
    assert_close(found[:2], trained(nnx.jit(step), build=without_dropout)[:2])


def test_shard_map_with_a_spec_for_each_variable():
    model = nnx.Linear(8, 4, rngs=nnx.Rngs(0))
    specs = nnx.StateSharding({nnx.PathContains("kernel"): P("model"), ...: P()})

    @nnx.shard_map(mesh=mesh_of(2, 4), in_specs=(specs, P("data", "model")), out_specs=P("data"))
    def forward(model, x):
        model.kernel[...] *= 2
        return lax.psum(x @ model.kernel[...], "model")

    expected = 2 * X @ np.asarray(model.kernel[...])
    assert_close([forward(model, X)], [expected])
    assert shard_shape(model.kernel) == (2, 4)


def test_pmap_of_a_training_step():
    update = lambda *arguments: step(*arguments, mean=lambda value: lax.pmean(value, "data"))
    mapped = nnx.pmap(update, axis_name="data", in_axes=(None, None, 0, 0), out_axes=None)
    found = trained(mapped, X.reshape(8, 2, 8), Y.reshape(8, 2, 8), lambda: Net(axis_name="data"))
    assert_close(found[:2], trained(nnx.jit(step), build=without_dropout)[:2])


def test_pmap_donates_an_argument_and_gives_a_donated_module_new_arrays():
    models = nnx.pmap(lambda seed: nnx.Linear(8, 8, rngs=nnx.Rngs(seed)))(gnp.arange(8))
    x, y = (gx.pmap(lambda row: row + 0)(part[:8]) for part in (X, Y))
    old, kernel = models.kernel.get_value(), np.array(models.kernel[...])
    found = nnx.pmap(lambda model, x, y: model(x) + y, donate_argnums=(0, 1))(models, x, y)
    assert old.is_deleted() and x.is_deleted() and not y.is_deleted()
    assert_close([found, models.kernel[...]], [np.einsum("bi,bio->bo", X[:8], kernel) + Y[:8], kernel])


def test_pmap_gives_each_device_its_own_model_and_random_stream():
    def build(seed):
        return nnx.Sequential(nnx.Linear(8, 3, rngs=nnx.Rngs(seed)), nnx.Dropout(0.5, rngs=nnx.Rngs(seed)))

    seeds, call = gnp.arange(8), lambda model, x: model(x)
    models, expected = nnx.pmap(build)(seeds), nnx.vmap(build)(seeds)
    for _ in range(2):
        assert_close([nnx.pmap(call, in_axes=(0, None))(models, X)], [nnx.vmap(call, in_axes=(0, None))(expected, X)])
    assert shard_shape(models.layers[0].kernel) == (1, 8, 3)


def squared_error(model, x, y):
    return gnp.mean(gnp.square(gx.vmap(model)(x) - y))


def test_filter_pmap():
    model = layers.MLP(8, 8, 16, 1, key=gx.random.key(0))

    @struct.filter_pmap(in_axes=(None, 0, 0), out_axes=(0, None), axis_name="data")
    def gradients(model, x, y):
        loss, grads = struct.filter_value_and_grad(squared_error)(model, x, y)
        return loss, lax.pmean(grads, "data")

    losses, grads = gradients(model, X.reshape(8, 2, 8), Y.reshape(8, 2, 8))
    assert len(losses.devices()) == 8
    assert_close([losses.mean(), grads], struct.filter_value_and_grad(squared_error)(model, X, Y))


def test_filter_shard():
    mesh, model = mesh_of(2, 4), layers.MLP(8, 8, 16, 1, key=gx.random.key(0))
    by_row, batch = NamedSharding(mesh, P("model")), NamedSharding(mesh, P("data"))

    @struct.filter_jit(donate="all")
    def gradients(model, x, y):
        return struct.filter_shard(
            struct.filter_grad(squared_error)(model, *struct.filter_shard((x, y), batch)), by_row
        )

    expected, placed = struct.filter_grad(squared_error)(model, X, Y), struct.filter_shard(model, by_row)
    assert placed.layers[0].weight.sharding == by_row and placed.activation is model.activation
    on_one = struct.filter_shard(placed, gx.devices()[3])
    assert on_one.layers[0].weight.devices() == {gx.devices()[3]}
    found = gradients(placed, X, Y)
    assert_close([found], [expected])
    assert found.layers[0].weight.sharding == by_row


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_checkpoint_from_one_mesh_resumes_on_another(tmp_path, kind):
    path, update = tmp_path / "run.safetensors", nnx.jit(lambda *xs: step(*xs, out_sharding=P("data")))
    with gx.set_mesh(mesh_of(2, 4, kind=AxisType.Explicit)):
        _, *saved = trained(update, *gx.device_put((X, Y), P("data")), steps=2)
        checkpoint.save(path, saved)
        expected = update(*saved, *gx.device_put((X, Y), P("data")))
    with gx.set_mesh(mesh_of(1, 2, kind=kind)):
        model, optimizer = checkpoint.load(path, list(trained(None, build=lambda: Net(seed=1), steps=0)[1:]))
        assert shard_shape(model.up.kernel) == shard_shape(optimizer.opt_state[0].trace["up"]["kernel"]) == (8, 16)
        resumed = update if kind is AxisType.Explicit else nnx.jit(step)
        assert_close([resumed(model, optimizer, *gx.device_put((X, Y), P("data"))), model], [expected, saved[0]])
    graphdef, shapes = nnx.get_abstract_model(Net, mesh_of(1, 8, kind=kind))
    abstract = nnx.merge(graphdef, checkpoint.load(path, [shapes], allow_extra=True)[0])
    assert shard_shape(abstract.down.kernel) == (4, 8)
    alone = checkpoint.load(path, [Net()], allow_extra=True)[0]
    assert len(alone.up.kernel[...].devices()) == 1
    assert_close([alone], [abstract])

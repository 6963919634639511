"""Modules on several devices."""

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
import gradix_nn as nn
from gradix.sharding import AxisType
from gradix_nn import optim

pytestmark = pytest.mark.usefixtures("eight_devices")
X = np.arange(32, dtype=np.float32).reshape(8, 4)


class Columns(nn.Module):
    def __init__(self, axis="model"):
        self.weight = nn.Param(nn.with_partitioning(gnp.arange, (axis,))(4.0))
        self.calls = nn.BatchStat(gnp.zeros(()))

    def __call__(self, x):
        self.calls[...] += 1
        return self.weight * x


def make_mesh(kind=AxisType.Auto):
    return gx.make_mesh((4, 2), ("data", "model"), axis_types=(kind, kind))


def shard_shape(x):
    return x.sharding.shard_shape(x.shape)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_parameters_and_optimiser_state_are_sharded_from_the_start_and_stay_so(kind):
    with gx.set_mesh(make_mesh(kind)):
        model = nn.jit(Columns)()
        optimizer = nn.Optimizer(model, optim.sgd(0.5, momentum=0.0), wrt=nn.Param)
        step = nn.jit(lambda model, optimizer, x: optimizer.update(model, nn.grad(lambda m: m(x).sum())(model)))
        for _ in range(6):
            step(model, optimizer, gx.device_put(X, gx.P("data")))
    assert shard_shape(model.weight) == shard_shape(optimizer.opt_state[0].trace.weight) == (2,)
    np.testing.assert_array_equal(model.weight, np.arange(4) - 3 * X.sum(0))


def test_specs_and_shardings_follow_the_metadata_and_the_rules():
    mesh, state = make_mesh(), nn.state(Columns("features"))
    with nn.logical_axis_rules([("features", "data")]):
        assert nn.pure(nn.get_partition_spec(state)) == {"weight": gx.P("data"), "calls": gx.P()}
        assert shard_shape(gx.device_put(state, nn.get_named_sharding(state, mesh)).weight) == (1,)
    assert shard_shape(nn.get_abstract_model(Columns, mesh)[1].weight) == (2,)


def test_jit_lays_out_arguments_and_results():
    mesh, model = make_mesh(), Columns()
    rows = gx.NamedSharding(mesh, gx.P("data"))
    of_model = nn.StateSharding(nn.get_named_sharding(nn.state(model), mesh))
    y = nn.jit(lambda m, n, x: n * m(x), static_argnums=1, in_shardings=(of_model, rows), out_shardings=rows)(
        model, 2, X
    )
    np.testing.assert_array_equal(y, 2 * X * np.arange(4))
    assert (shard_shape(y), shard_shape(model.weight), model.calls[...]) == ((2, 4), (2,), 1)


def test_pmap_shares_a_module_between_devices():
    model = Columns()
    y = nn.pmap(lambda m, x: gx.lax.psum(m(x), "i"), axis_name="i", in_axes=(None, 0))(model, X)
    np.testing.assert_array_equal(y, np.broadcast_to(X.sum(0) * np.arange(4), (8, 4)))
    assert model.calls[...] == 1


def test_shard_map_gives_each_variable_its_spec_and_differentiates():
    specs = nn.StateSharding({nn.Param: gx.P("model"), ...: gx.P()}), gx.P("data", "model")

    @nn.shard_map(mesh=make_mesh(), in_specs=specs, out_specs=gx.P())
    def total(model, x):
        assert model.weight.shape == (2,)
        return gx.lax.psum(model(x).sum(), ("data", "model"))

    model = Columns()
    value, grads = nn.value_and_grad(total)(model, X)
    assert value == (X * np.arange(4)).sum() and model.calls[...] == 1
    np.testing.assert_array_equal(grads.weight, X.sum(0))

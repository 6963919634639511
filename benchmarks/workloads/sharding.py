"""Training steps on a mesh of four CPU devices, whatever the default device is.

The first call includes partitioning. The weights that a step returns have the shardings that they came with.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from spec import integers, normal, workload

DEVICES, CLASSES, RATE = 4, 16, 0.1
SIZES = dict(small=dict(batch=16, width=32), cpu=dict(batch=256, width=256), gpu=dict(batch=2048, width=1024))

jax.config.update("jax_num_cpu_devices", DEVICES)


def loss(layers, x, labels):
    for w, b in layers[:-1]:
        x = jax.nn.gelu(x @ w + b)
    w, b = layers[-1]
    return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(x @ w + b), labels[:, None], axis=1))


def descend(layers, x, labels, mean=lambda value: value):
    value, gradients = jax.value_and_grad(lambda layers: mean(loss(layers, x, labels)))(layers)
    return value, jax.tree.map(lambda weight, gradient: weight - RATE * gradient, layers, gradients)


def problem(batch, width, layer_specs, batch_spec):
    """The mesh, and on it a classifier with four layers and a batch."""
    mesh = Mesh(np.array(jax.devices("cpu")[:DEVICES]), ("devices",))
    layers = [(normal(width, out, scale=width**-0.5), normal(out, scale=0.1)) for out in (width, width, width, CLASSES)]
    shardings = jax.tree.map(lambda spec: NamedSharding(mesh, spec), (layer_specs, batch_spec, batch_spec))
    return mesh, jax.device_put((layers, normal(batch, width), integers(CLASSES, batch)), shardings)


def partitioned_step(batch, width, layer_specs, batch_spec):
    mesh, arguments = problem(batch, width, layer_specs, batch_spec)
    unchanged = jax.tree.map(lambda weight: weight.sharding, arguments[0])
    return jax.jit(descend, out_shardings=(NamedSharding(mesh, P()), unchanged)), arguments


@workload(**SIZES)
def data_parallel_step(batch, width):
    return partitioned_step(batch, width, P(), P("devices"))


@workload(**SIZES)
def data_parallel_step_by_shard_map(batch, width):
    mesh, arguments = problem(batch, width, P(), P("devices"))

    @jax.shard_map(mesh=mesh, in_specs=(P(), P("devices"), P("devices")), out_specs=P())
    def step(layers, x, labels):
        return descend(layers, x, labels, lambda value: lax.pmean(value, "devices"))

    return jax.jit(step), arguments


@workload(**SIZES)
def tensor_parallel_step(batch, width):
    by_column, by_row = (P(None, "devices"), P("devices")), (P("devices"), P())
    return partitioned_step(batch, width, [by_column, by_row] * 2, P())


@workload(**SIZES)
def fully_sharded_step(batch, width):
    return partitioned_step(batch, width, P("devices"), P("devices"))

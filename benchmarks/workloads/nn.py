"""Training steps through the module library, object handling included."""

import functools

import jax.numpy as jnp
import optax
from flax import nnx

from spec import integers, normal, workload


def trainer(model):
    weights = nnx.state(model, nnx.Param)
    for _, variable in sorted(nnx.to_flat_state(weights), key=lambda item: str(item[0])):
        variable[...] = normal(*variable.shape, scale=0.1)
    nnx.update(model, weights)
    optimizer = nnx.Optimizer(model, optax.adamw(1e-3), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, x, labels):
        def loss(model):
            return optax.softmax_cross_entropy_with_integer_labels(model(x), labels).mean()

        value, grads = nnx.value_and_grad(loss)(model)
        optimizer.update(model, grads)
        return value

    return lambda x, labels: step(model, optimizer, x, labels)


@workload(small=dict(batch=4), cpu=dict(batch=32), gpu=dict(batch=256), tolerance=1e-2)
def residual_mlp_step(batch):
    class Block(nnx.Module):
        def __init__(self, rngs):
            self.norm, self.linear = nnx.LayerNorm(64, rngs=rngs), nnx.Linear(64, 64, rngs=rngs)

        def __call__(self, x):
            return x + nnx.gelu(self.linear(self.norm(x)))

    rngs = nnx.Rngs(0)
    model = nnx.Sequential(*(Block(rngs) for _ in range(8)), nnx.Linear(64, 10, rngs=rngs))
    return trainer(model), (normal(batch, 64), integers(10, batch))


@workload(small=dict(batch=2), cpu=dict(batch=32), gpu=dict(batch=1024), tolerance=1e-2)
def batch_norm_cnn_step(batch):
    class Net(nnx.Module):
        def __init__(self, rngs):
            self.conv1, self.norm1 = nnx.Conv(1, 16, (3, 3), rngs=rngs), nnx.BatchNorm(16, rngs=rngs)
            self.conv2, self.norm2 = nnx.Conv(16, 32, (3, 3), rngs=rngs), nnx.BatchNorm(32, rngs=rngs)
            self.head = nnx.Linear(32, 10, rngs=rngs)

        def __call__(self, x):
            x = nnx.max_pool(nnx.relu(self.norm1(self.conv1(x))), (2, 2), (2, 2))
            return self.head(jnp.mean(nnx.relu(self.norm2(self.conv2(x))), (1, 2)))

    return trainer(Net(nnx.Rngs(0))), (normal(batch, 28, 28, 1), integers(10, batch))


@workload(small=dict(layers=2), cpu=dict(layers=50), gpu=dict(layers=50))
def module_call_overhead(layers):
    """Two variables a layer, with next to nothing to compute: the time is that of handling the graph."""
    model = nnx.Sequential(*(nnx.Linear(4, 4, rngs=nnx.Rngs(seed)) for seed in range(layers)))
    return functools.partial(nnx.jit(lambda model, x: model.layers[-1](x)), model), (normal(4),)

"""Elementwise work, reductions and data movement on large arrays."""

import jax
import jax.numpy as jnp

from spec import integers, normal, workload

FLAT = dict(small=dict(n=1000), cpu=dict(n=1 << 21), gpu=dict(n=1 << 26))
ROWS = dict(small=dict(rows=8), cpu=dict(rows=2048), gpu=dict(rows=65536))


@workload(**FLAT)
def gelu(n):
    return jax.jit(lambda x, b: jax.nn.gelu(x + b)), (normal(n), normal(n))


@workload(**FLAT)
def sample_normal(n):
    return jax.jit(lambda key: jax.random.normal(key, (n,))), (jax.random.key(0),)


@workload(**ROWS)
def cross_entropy_grad(rows):
    def loss(logits, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    return jax.jit(jax.value_and_grad(loss)), (normal(rows, 1000), integers(1000, rows))


@workload(**ROWS, tolerance=1e-3)
def layer_norm_grad(rows):
    def loss(x, scale, weights):
        centred = x - x.mean(-1, keepdims=True)
        return jnp.sum(weights * scale * centred * jax.lax.rsqrt(jnp.mean(centred**2, -1, keepdims=True) + 1e-5))

    return jax.jit(jax.grad(loss, (0, 1))), (normal(rows, 768), normal(768), normal(rows, 768))


@workload(small=dict(n=32), cpu=dict(n=1500), gpu=dict(n=16384), tolerance=1e-3)
def n_body_forces(n):
    def potential(x):
        return jnp.sum(jax.lax.rsqrt(jnp.sum((x[:, None] - x[None]) ** 2, -1) + 0.01))

    return jax.jit(jax.grad(potential)), (normal(n, 3),)


@workload(small=dict(n=16), cpu=dict(n=512), gpu=dict(n=4096))
def diffusion_stencil(n):
    def step(_, u):
        inner = u[1:-1, 1:-1]
        return u.at[1:-1, 1:-1].set(inner + 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inner))

    return jax.jit(lambda u: jax.lax.fori_loop(0, 50, step, u)), (normal(n, n),)


@workload(small=dict(nodes=50), cpu=dict(nodes=10_000), gpu=dict(nodes=500_000))
def message_passing(nodes):
    def layer(h, senders, receivers):
        return jax.ops.segment_sum(jnp.tanh(h[senders] - h[receivers]), receivers, nodes)

    return jax.jit(layer), (normal(nodes, 32), integers(nodes, 10 * nodes), integers(nodes, 10 * nodes))


@workload(small=dict(n=100), cpu=dict(n=1 << 18), gpu=dict(n=1 << 24), tolerance=1e-3)
def sort_and_cumsum(n):
    return jax.jit(lambda x, w: jnp.cumsum(w[jnp.argsort(x)] ** 2)), (normal(n), normal(n))

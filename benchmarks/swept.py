"""The programs whose sizes `sweep.py` varies. Each default is the point from which one size at a time departs."""

import jax
import jax.numpy as jnp
from jax import lax

from spec import normal


def ensemble(state=8, batch=1000, dtype="float32"):
    def solve(y, forcing):
        def lorenz_96(y):
            return (jnp.roll(y, -1) - jnp.roll(y, 2)) * jnp.roll(y, 1) - y + forcing

        return lax.fori_loop(0, 20, lambda _, y: y + 0.01 * lorenz_96(y + 0.005 * lorenz_96(y)), y)

    return jax.jit(jax.vmap(solve)), (normal(batch, state).astype(dtype), normal(batch).astype(dtype))


def recurrent(state=32, batch=16, dtype="float32", transposed=False, gradient=False):
    def run(weights, xs):
        def step(h, x):
            return jnp.tanh(h @ (weights[0].T if transposed else weights[0]) + x @ weights[1] + weights[2]), None

        return jnp.mean(lax.scan(step, jnp.zeros((batch, state), dtype), xs)[0].astype(float) ** 2)

    weights = [normal(state, state, scale=state**-0.5), normal(8, state, scale=0.3), normal(state, scale=0.1)]
    arguments = jax.tree.map(lambda x: x.astype(dtype), (weights, normal(32, batch, 8)))
    return jax.jit(jax.grad(run) if gradient else run), arguments


def reduction(rows=1000, columns=128, axis=1, dtype="float32", kind="sum"):
    return jax.jit(lambda x: getattr(jnp, kind)(x, axis)), (normal(rows, columns, scale=9).astype(dtype),)


def product(m=128, k=128, n=128, batch=(), dtype="float32", transposed=""):
    def operand(name, *shape):
        return normal(*batch, *(shape[::-1] if name in transposed else shape), scale=2).astype(dtype)

    def multiply(a, b):
        return (a.mT if "a" in transposed else a) @ (b.mT if "b" in transposed else b)

    return jax.jit(multiply), (operand("a", m, k), operand("b", k, n))


def attention(length=512, gradient=False):
    def attend(*operands):
        return jax.nn.dot_product_attention(*operands, is_causal=True)

    function = jax.grad(lambda *operands: jnp.sum(attend(*operands) ** 2), (0, 1, 2)) if gradient else attend
    return jax.jit(function), [normal(1, length, 4, 64) for _ in range(3)]

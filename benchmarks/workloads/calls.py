"""What each call costs in Python: dispatch, eager operations, untransformed autodiff."""

import jax
import jax.numpy as jnp

from spec import normal, workload

ANY = dict(small={}, cpu={}, gpu={})


@workload(**ANY)
def jit_one_array():
    return jax.jit(lambda x: x + 1), (normal(8),)


@workload(**ANY)
def jit_pytree():
    params = {f"layer{i}": {"w": normal(4, 4), "b": normal(4)} for i in range(50)}
    return jax.jit(lambda tree: jax.tree.map(lambda x: 0.9 * x, tree)), (params,)


@workload(**ANY, tolerance=1e-2)
def eager_operations():
    def analyse(x, w):
        z = (x - x.mean(0)) / x.std(0)
        scores = jnp.where(z > 0, z, 0.1 * z) @ w
        return jnp.concatenate([scores[:5], scores[-5:]]).at[0].set(0.0).cumsum(), jnp.exp(-jnp.abs(scores)).sum()

    return analyse, (normal(100, 16), normal(16))


@workload(**ANY, tolerance=1e-2)
def eager_grad():
    def loss(w, x):
        return jnp.sum(jnp.tanh(x @ w) ** 2) + jnp.sum(jnp.sin(w))

    return jax.grad(loss), (normal(16, 4), normal(32, 16))

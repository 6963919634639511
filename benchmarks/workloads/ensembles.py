"""vmap over loops: many independent simulations."""

import jax
import jax.numpy as jnp
from jax import lax

from spec import normal, uniform, workload


@workload(small=dict(paths=64), cpu=dict(paths=8192), gpu=dict(paths=1 << 20), tolerance=1e-3)
def heston_paths(paths):
    def path(key):
        def step(state, i):
            price, variance = state
            z = jax.random.normal(jax.random.fold_in(key, i), (2,)) * 0.1
            vol = jnp.sqrt(jnp.maximum(variance, 1e-4))
            price = price * jnp.exp((0.02 - 0.5 * variance) * 0.01 + vol * z[0])
            return (price, variance + 2.0 * (0.09 - variance) * 0.01 + 0.2 * vol * (0.6 * z[0] + 0.8 * z[1])), None

        return lax.scan(step, (jnp.float32(100.0), jnp.float32(0.09)), jnp.arange(100))[0][0]

    return jax.jit(jax.vmap(path)), (jax.random.split(jax.random.key(0), paths),)


@workload(small=dict(n=16), cpu=dict(n=384), gpu=dict(n=2048), tolerance=2e-2)
def escape_time(n):
    def count(cr, ci):
        def step(s):
            return s[0] ** 2 - s[1] ** 2 + cr, 2 * s[0] * s[1] + ci, s[2] + 1

        return lax.while_loop(lambda s: (s[0] ** 2 + s[1] ** 2 < 4) & (s[2] < 200), step, (cr, ci, 0))[2]

    grid = jax.vmap(jax.vmap(count, (0, None)), (None, 0))
    return jax.jit(grid), (jnp.linspace(-2, 0.6, n), jnp.linspace(-1.2, 1.2, n))


@workload(small=dict(n=8), cpu=dict(n=2048), gpu=dict(n=1 << 17), tolerance=1e-3)
def pendulum_sensitivities(n):
    def cost(gains, state):
        def step(s, _):
            torque = jnp.tanh(-gains @ s)
            velocity = s[1] + 0.02 * (torque - 9.8 * jnp.sin(s[0]) - 0.5 * s[1])
            s = jnp.array([s[0] + 0.02 * velocity, velocity])
            return s, s @ s + 0.1 * torque**2

        return lax.scan(step, state, length=200)[1].sum()

    return jax.jit(jax.vmap(jax.value_and_grad(cost))), (uniform(0.1, 1, n, 2), normal(n, 2, scale=0.4))


@workload(small=dict(n=16), cpu=dict(n=20_000), gpu=dict(n=1 << 20), x64=True)
def newton_systems(n):
    def root(target):
        def residual(x):
            return x + 0.3 * jnp.sin(jnp.roll(x, 1)) + 0.1 * x**3 - target

        def step(x):
            return x - jnp.linalg.solve(jax.jacfwd(residual)(x), residual(x))

        return lax.while_loop(lambda x: jnp.max(jnp.abs(residual(x))) > 1e-10, step, jnp.zeros(3))

    return jax.jit(jax.vmap(root)), (normal(n, 3, dtype="float64"),)

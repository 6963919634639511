"""Differential equations through the solver library."""

import diffrax
import jax
import jax.numpy as jnp

from spec import normal, uniform, workload


@workload(small=dict(n=8), cpu=dict(n=4096), gpu=dict(n=1 << 20), tolerance=1e-3)
def lorenz_ensemble(n):
    def field(t, y, rho):
        return jnp.stack([10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]])

    def solve(rho):
        controller = diffrax.PIDController(rtol=1e-5, atol=1e-6)
        y0 = jnp.array([1.0, 0.0, 0.0])
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field), diffrax.Tsit5(), 0, 1, 0.01, y0, rho, stepsize_controller=controller
        ).ys

    return jax.jit(jax.vmap(solve)), (uniform(0, 21, n),)


@workload(small=dict(end=1.0), cpu=dict(end=1e4), gpu=dict(end=1e2), x64=True)
def stiff_kinetics(end):
    def field(t, y, k):
        slow, fast, fastest = k[0] * y[0], k[1] * y[1] * y[2], k[2] * y[1] ** 2
        return jnp.stack([fast - slow, slow - fast - fastest, fastest])

    def solve(k):
        controller = diffrax.PIDController(rtol=1e-8, atol=1e-10)
        y0 = jnp.array([1.0, 0.0, 0.0])
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field), diffrax.Kvaerno5(), 0, end, 1e-4, y0, k, stepsize_controller=controller
        ).ys

    return jax.jit(solve), (jnp.array([0.04, 1e4, 3e7]),)


@workload(small=dict(batch=2), cpu=dict(batch=32), gpu=dict(batch=1024), tolerance=2e-2)
def neural_ode_grad(batch):
    def field(t, y, params):
        return jnp.tanh(jnp.tanh(y @ params[0]) @ params[1]) @ params[2]

    def solve(params, y0):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field), diffrax.Tsit5(), 0, 5, 0.1, y0, params,
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 5, 20)),
            stepsize_controller=diffrax.PIDController(rtol=1e-4, atol=1e-6),
        ).ys  # fmt: skip

    def loss(params, y0):
        return jnp.mean(jax.vmap(solve, (None, 0))(params, y0) ** 2)

    params = [normal(2, 32, scale=0.5), normal(32, 32, scale=0.2), normal(32, 2, scale=0.2)]
    return jax.jit(jax.value_and_grad(loss)), (params, normal(batch, 2))


@workload(small=dict(paths=256), cpu=dict(paths=256), gpu=dict(paths=1 << 15), tolerance=0.1)
def brownian_tree_sde(paths):
    """Compared by a moment, since two correct trees may draw different paths from one key."""

    def solve(key):
        path = diffrax.VirtualBrownianTree(0, 2, 1e-3, (2,), key, levy_area=diffrax.SpaceTimeLevyArea)
        drift = diffrax.ODETerm(lambda t, y, _: jnp.sin(y) - y + 1)
        noise = diffrax.ControlTerm(lambda t, y, _: 0.3 * jnp.eye(2), path)
        return diffrax.diffeqsolve(diffrax.MultiTerm(drift, noise), diffrax.ShARK(), 0, 2, 0.02, jnp.ones(2)).ys

    return jax.jit(lambda keys: jnp.mean(jax.vmap(solve)(keys) ** 2)), (jax.random.split(jax.random.key(0), paths),)

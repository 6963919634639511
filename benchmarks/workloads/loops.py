"""Long sequential loops over small state: filters, samplers, simulators, recurrent networks."""

import jax
import jax.numpy as jnp
from jax import lax

from spec import normal, workload


@workload(small=dict(steps=100), cpu=dict(steps=50_000), gpu=dict(steps=5000), x64=True)
def rk4_oscillator(steps):
    def field(y):
        return jnp.stack([y[1], 1.5 * (1 - y[0] ** 2) * y[1] - y[0]])

    def step(y, _):
        h = 1e-3
        k1 = field(y)
        k2 = field(y + h / 2 * k1)
        k3 = field(y + h / 2 * k2)
        k4 = field(y + h * k3)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return jax.jit(lambda y: lax.scan(step, y, length=steps)[1]), (jnp.array([2.0, 0.0]),)


@workload(small=dict(steps=50), cpu=dict(steps=5000), gpu=dict(steps=1000), x64=True)
def kalman_likelihood_grad(steps):
    observe = normal(2, 4, dtype="float64")

    def log_likelihood(transition, ys):
        def step(state, y):
            mean, cov = state
            mean, cov = transition @ mean, transition @ cov @ transition.T + 0.1 * jnp.eye(4)
            innovation, s = y - observe @ mean, observe @ cov @ observe.T + jnp.eye(2)
            gain = jnp.linalg.solve(s, observe @ cov).T
            score = innovation @ jnp.linalg.solve(s, innovation) + jnp.linalg.slogdet(s)[1]
            return (mean + gain @ innovation, cov - gain @ s @ gain.T), -0.5 * score

        return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), ys)[1].sum()

    args = normal(4, 4, scale=0.3, dtype="float64"), normal(steps, 2, dtype="float64")
    return jax.jit(jax.value_and_grad(log_likelihood)), args


@workload(small=dict(draws=10), cpu=dict(draws=500), gpu=dict(draws=100), x64=True)
def hmc_logistic(draws):
    features = normal(200, 8, dtype="float64")
    labels = (normal(200) > 0).astype("float64")

    def energy(w):
        logits = features @ w
        return jnp.sum(jnp.logaddexp(0.0, logits) - labels * logits) + 0.5 * w @ w

    def leapfrog(_, state):
        w, p = state
        w = w + 0.01 * p
        p = p - 0.02 * jax.grad(energy)(w)
        return w + 0.01 * p, p

    def draw(w, key):
        momentum_key, accept_key = jax.random.split(key)
        p = jax.random.normal(momentum_key, w.shape)
        w_new, p_new = lax.fori_loop(0, 10, leapfrog, (w, p))
        gain = energy(w) + 0.5 * p @ p - energy(w_new) - 0.5 * p_new @ p_new
        w = jnp.where(jnp.log(jax.random.uniform(accept_key)) < gain, w_new, w)
        return w, w

    return jax.jit(lambda key: lax.scan(draw, jnp.zeros(8), jax.random.split(key, draws))[1]), (jax.random.key(0),)


@workload(small=dict(steps=20, batch=1), cpu=dict(steps=500, batch=4), gpu=dict(steps=500, batch=32), tolerance=5e-3)
def gru_grad(steps, batch):
    width = 32

    def loss(params, xs):
        def cell(h, x):
            reset, update = jnp.split(jax.nn.sigmoid(jnp.concatenate([x, h], -1) @ params["gates"]), 2, -1)
            candidate = jnp.tanh(jnp.concatenate([x, reset * h], -1) @ params["candidate"])
            h = (1 - update) * h + update * candidate
            return h, h

        return jnp.mean(lax.scan(cell, jnp.zeros((batch, width)), xs)[1] ** 2)

    params = {"gates": normal(8 + width, 2 * width, scale=0.2), "candidate": normal(8 + width, width, scale=0.2)}
    return jax.jit(jax.grad(loss)), (params, normal(steps, batch, 8))


@workload(small=dict(n=16), cpu=dict(n=128), gpu=dict(n=512), x64=True)
def conjugate_gradient(n):
    def operator(u):
        p = jnp.pad(u, 1)
        return 4.01 * u - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]

    def iterate(state):
        x, r, p, rr = state
        q = operator(p)
        alpha = rr / jnp.vdot(p, q)
        x, r = x + alpha * p, r - alpha * q
        rr_new = jnp.vdot(r, r)
        return x, r, r + rr_new / rr * p, rr_new

    def solve(b):
        return lax.while_loop(lambda s: s[3] > 1e-14, iterate, (jnp.zeros_like(b), b, b, jnp.vdot(b, b)))[0]

    return jax.jit(solve), (normal(n, n, dtype="float64"),)

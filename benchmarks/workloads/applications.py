"""Programs as users in several fields write them, with no thought for either compiler."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.ndimage import map_coordinates
from jax.scipy.special import logsumexp
from jax.scipy.stats import multivariate_normal, norm

from spec import integers, normal, uniform, workload

# Graphics


@workload(small=dict(side=16), cpu=dict(side=192), gpu=dict(side=2048), tolerance=2e-2)
def ray_marching(side):
    def distance(p, balls):
        each = jnp.linalg.norm(p - balls[:, :3], axis=1) - balls[:, 3]
        return jnp.minimum(-logsumexp(-8 * each) / 8, p[1] + 1.5)

    def shade(u, v, balls):
        ray = jnp.array([u, v, 1.0])
        ray /= jnp.linalg.norm(ray)
        eye = jnp.array([0.0, 0.0, -4.0])
        depth = lax.fori_loop(0, 32, lambda _, t: jnp.minimum(t + distance(eye + t * ray, balls), 10.0), 0.0)
        surface = jax.grad(distance)(eye + depth * ray, balls)
        return jnp.clip(surface @ jnp.array([0.5, 0.7, -0.5]), 0, 1) * jnp.array([1.0, 0.8, 0.6])

    def render(balls):
        axis = jnp.linspace(-0.5, 0.5, side)
        return jax.vmap(jax.vmap(shade, (0, None, None)), (None, 0, None))(axis, axis, balls)

    return jax.jit(render), (jnp.concatenate([normal(6, 3, scale=0.7), uniform(0.3, 0.6, 6, 1)], axis=1),)


@workload(small=dict(side=8, n=16), cpu=dict(side=96, n=256), gpu=dict(side=512, n=2048), tolerance=1e-3)
def gaussian_splats_grad(side, n):
    def loss(splats, image):
        grid = jnp.stack(jnp.meshgrid(jnp.linspace(0, 1, side), jnp.linspace(0, 1, side)), -1)
        offset = (grid[:, :, None] - splats["centre"]) * jnp.exp(splats["sharpness"])
        alpha = jax.nn.sigmoid(splats["opacity"]) * jnp.exp(-jnp.sum(offset**2, -1))
        colour = alpha @ splats["colour"] / (alpha.sum(-1, keepdims=True) + 1e-2)
        return jnp.mean((colour - image) ** 2)

    splats = dict(centre=uniform(0, 1, n, 2), sharpness=uniform(1, 2, n, 2), opacity=normal(n), colour=normal(n, 3))
    return jax.jit(jax.grad(loss)), (splats, normal(side, side, 3))


# Finance


@workload(small=dict(paths=256), cpu=dict(paths=20_000), gpu=dict(paths=1 << 21), tolerance=1e-2)
def american_option(paths):
    def price(key, strike):
        steps, rate, volatility = 50, 0.05, 0.3
        shocks = volatility / np.sqrt(steps) * jax.random.normal(key, (steps, paths))
        spots = jnp.exp(jnp.cumsum((rate - volatility**2 / 2) / steps + shocks, axis=0))

        def exercise(value, spot):
            value *= np.exp(-rate / steps)
            payoff = jnp.maximum(strike - spot, 0)
            basis = jnp.vander(spot - 1, 4) * (payoff > 0)[:, None]
            weights = jnp.linalg.solve(basis.T @ basis + 1e-3 * jnp.eye(4), basis.T @ value)
            return jnp.where((payoff > 0) & (payoff > basis @ weights), payoff, value), None

        return lax.scan(exercise, jnp.maximum(strike - spots[-1], 0), spots[:-1], reverse=True)[0].mean()

    return jax.jit(price), (jax.random.key(0), 1.05)


@workload(small=dict(options=2), cpu=dict(options=64), gpu=dict(options=16384), tolerance=1e-3)
def implicit_scheme_vega(options):
    def thomas(lower, diagonal, upper, right):
        def eliminate(previous, row):
            pivot = row[1] - row[0] * previous[0]
            current = row[2] / pivot, (row[3] - row[0] * previous[1]) / pivot
            return current, current

        _, reduced = lax.scan(eliminate, (0.0, 0.0), (lower, diagonal, upper, right))
        return lax.scan(lambda x, row: (row[1] - row[0] * x,) * 2, 0.0, reduced, reverse=True)[1]

    def price(volatility, strike):
        nodes, dt = jnp.arange(128.0), 1 / 50
        diffusion, drift = dt / 2 * (volatility * nodes) ** 2, dt / 2 * 0.03 * nodes
        bands = drift - diffusion, 1 + 2 * diffusion + 0.03 * dt, -drift - diffusion
        return lax.fori_loop(0, 50, lambda _, v: thomas(*bands, v), jnp.maximum(strike - nodes / 40, 0))[40]

    return jax.jit(jax.vmap(jax.value_and_grad(price))), (uniform(0.1, 0.5, options), uniform(0.8, 1.2, options))


# Control


def cart_pole(state, force):
    _, speed, angle, spin = state
    push = (force + 0.05 * spin**2 * jnp.sin(angle)) / 1.1
    turn = (9.8 * jnp.sin(angle) - jnp.cos(angle) * push) / (0.5 * (4 / 3 - 0.1 * jnp.cos(angle) ** 2 / 1.1))
    return state + 0.02 * jnp.array([speed, push - 0.05 * turn * jnp.cos(angle) / 1.1, spin, turn])


@workload(small=dict(horizon=10), cpu=dict(horizon=100), gpu=dict(horizon=100), tolerance=1e-2)
def iterative_lqr(horizon):
    step = lambda x, u: cart_pole(x, u[0])
    state_cost, input_cost = jnp.diag(jnp.array([1.0, 0.1, 10.0, 0.1])), 0.1 * jnp.eye(1)

    def backward(value, point):
        (slope, curvature), (x, u, a, b) = value, point
        quu, qux, qu = input_cost + b.T @ curvature @ b, b.T @ curvature @ a, input_cost @ u + b.T @ slope
        shift, gain = -jnp.linalg.solve(quu, qu), -jnp.linalg.solve(quu, qux)
        value = state_cost @ x + a.T @ slope + qux.T @ shift, state_cost + a.T @ curvature @ a + qux.T @ gain
        return value, (shift, gain)

    def improve(_, plan):
        xs, us = plan
        a, b = jax.vmap(jax.jacfwd(step, (0, 1)))(xs, us)
        _, policy = lax.scan(backward, (jnp.zeros(4), state_cost), (xs, us, a, b), reverse=True)

        def rollout(size):
            def forward(x, point):
                old_x, old_u, shift, gain = point
                u = old_u + size * shift + gain @ (x - old_x)
                return step(x, u), (x, u)

            return lax.scan(forward, xs[0], (xs, us, *policy))[1]

        xs, us = jax.vmap(rollout)(0.5 ** jnp.arange(8))
        best = jnp.argmin(jnp.einsum("kti,ij,ktj->k", xs, state_cost, xs) + 0.1 * jnp.sum(us**2, (1, 2)))
        return xs[best], us[best]

    def solve(start):
        return lax.fori_loop(0, 10, improve, (jnp.tile(start, (horizon, 1)), jnp.zeros((horizon, 1))))[1]

    return jax.jit(solve), (jnp.array([0.0, 0.0, 0.05, 0.0]),)


@workload(small=dict(samples=16), cpu=dict(samples=2048), gpu=dict(samples=1 << 18), tolerance=1e-2)
def path_integral_control(samples):
    def plan(key, start, forces):
        noise = jax.random.normal(key, (samples, len(forces)))

        def cost(forces):
            def step(state, force):
                return cart_pole(state, force), state[0] ** 2 + 10 * (1 - jnp.cos(state[2])) + 0.01 * force**2

            return lax.scan(step, start, forces)[1].sum()

        return forces + jax.nn.softmax(-jax.vmap(cost)(forces + noise) / 20) @ noise

    return jax.jit(plan), (jax.random.key(0), jnp.array([0.0, 0.0, 0.2, 0.0]), normal(50))


# Bioinformatics


@workload(small=dict(reads=2, length=20), cpu=dict(reads=128, length=150), gpu=dict(reads=32768, length=150))
def smith_waterman(reads, length):
    def score(read, reference, substitution):
        def row(above, base):
            def cell(left, inputs):
                diagonal, up, match = inputs
                value = jnp.max(jnp.array([0, diagonal + match, up - 2, left - 2]))
                return value, value

            current = lax.scan(cell, 0, (above[:-1], above[1:], substitution[base, reference]))[1]
            return jnp.pad(current, (1, 0)), current.max()

        return lax.scan(row, jnp.zeros(len(reference) + 1, jnp.int32), read)[1].max()

    arguments = integers(4, reads, length), integers(4, 2 * length), 5 * jnp.eye(4, dtype=jnp.int32) - 3
    return jax.jit(jax.vmap(score, (0, None, None))), arguments


@workload(small=dict(length=50), cpu=dict(length=4000), gpu=dict(length=4000), tolerance=1e-2)
def hidden_markov_decoding(length):
    def decode(transition, emission, symbols):
        transition, evidence = jax.nn.log_softmax(transition), jax.nn.log_softmax(emission)[:, symbols].T
        total = lax.scan(lambda a, e: (logsumexp(a[:, None] + transition, 0) + e, None), evidence[0], evidence[1:])[0]

        def extend(best, e):
            scores = best[:, None] + transition
            return scores.max(0) + e, scores.argmax(0)

        best, pointers = lax.scan(extend, evidence[0], evidence[1:])
        return logsumexp(total), lax.scan(lambda s, p: (p[s], s), best.argmax(), pointers, reverse=True)[1]

    return jax.jit(decode), (normal(24, 24), normal(24, 20), integers(20, length))


# Fluids


@workload(small=dict(nx=16, ny=8), cpu=dict(nx=300, ny=100), gpu=dict(nx=4096, ny=1024), tolerance=1e-3)
def lattice_boltzmann(nx, ny):
    moves = np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)])
    weights, opposite = jnp.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4), np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])

    def run(f, solid):
        def step(_, f):
            density = f.sum(-1, keepdims=True)
            velocity = f @ moves / density
            along = velocity @ moves.T
            speed = jnp.sum(velocity**2, -1, keepdims=True)
            balanced = density * weights * (1 + 3 * along + 4.5 * along**2 - 1.5 * speed)
            f = jnp.where(solid[..., None], f[..., opposite], f + 1.2 * (balanced - f))
            return jnp.stack([jnp.roll(f[..., k], tuple(move), (0, 1)) for k, move in enumerate(moves)], -1)

        return lax.fori_loop(0, 20, step, f)

    return jax.jit(run), (weights * uniform(0.9, 1.1, nx, ny, 9), uniform(0, 1, nx, ny) < 0.05)


@workload(small=dict(n=16), cpu=dict(n=128), gpu=dict(n=2048), tolerance=1e-3)
def spectral_turbulence(n):
    def run(vorticity):
        kx, ky = jnp.meshgrid(jnp.fft.fftfreq(n, 1 / n), jnp.fft.rfftfreq(n, 1 / n), indexing="ij")
        k2 = kx**2 + ky**2

        def step(w, _):
            stream = w / k2.at[0, 0].set(1)
            u, v, wx, wy = (jnp.fft.irfft2(1j * k * x) for k, x in ((ky, stream), (-kx, stream), (kx, w), (ky, w)))
            advection = jnp.fft.rfft2(u * wx + v * wy) * (k2 < (n / 3) ** 2)
            return (w - 0.01 * advection) / (1 + 1e-5 * k2), None

        return jnp.fft.irfft2(lax.scan(step, jnp.fft.rfft2(vorticity), length=20)[0])

    return jax.jit(run), (normal(n, n),)


@workload(small=dict(n=16), cpu=dict(n=160), gpu=dict(n=2048), tolerance=1e-3)
def smoke_advection(n):
    def difference(x, axis):
        return (jnp.roll(x, -1, axis) - jnp.roll(x, 1, axis)) / 2

    def step(fields, _):
        origins = jnp.mgrid[:n, :n] - fields[:2]
        u, v, smoke = jax.vmap(lambda x: map_coordinates(x, list(origins), order=1, mode="wrap"))(fields)
        divergence = difference(u, 0) + difference(v, 1)

        def relax(_, p):
            return (sum(jnp.roll(p, shift, axis) for shift in (1, -1) for axis in (0, 1)) - divergence) / 4

        pressure = lax.fori_loop(0, 20, relax, jnp.zeros_like(u))
        return jnp.stack([u - difference(pressure, 0), v - difference(pressure, 1), smoke]), None

    return jax.jit(lambda fields: lax.scan(step, fields, length=5)[0]), (normal(3, n, n, scale=0.3),)


# Reinforcement learning


@workload(small=dict(agents=4), cpu=dict(agents=128), gpu=dict(agents=16384), tolerance=5e-2)
def policy_gradient(agents):
    def network(params, state):
        out = jnp.tanh(jnp.tanh(state @ params[0]) @ params[1]) @ params[2]
        return out[..., :2], out[..., 2]

    def update(params, key):
        def act(states, key):
            logits, values = network(params, states)
            actions = jax.random.categorical(key, logits)
            following = jax.vmap(cart_pole)(states, 20.0 * actions - 10)
            done = jnp.abs(following[:, 2]) > 0.2
            return jnp.where(done[:, None], 0, following), (states, actions, values, done)

        def advantage(later, step):
            (gain, next_value), (value, done) = later, step
            gain = 1 - value + 0.99 * ~done * (next_value + 0.95 * gain)
            return (gain, value), gain

        _, (states, actions, values, done) = lax.scan(act, jnp.zeros((agents, 4)), jax.random.split(key, 64))
        gains = lax.scan(advantage, (jnp.zeros(agents),) * 2, (values, done), reverse=True)[1]

        def loss(params):
            logits, predicted = network(params, states)
            chosen = jnp.take_along_axis(jax.nn.log_softmax(logits), actions[..., None], -1)[..., 0]
            return jnp.mean((predicted - gains - values) ** 2 - chosen * (gains - gains.mean()) / gains.std())

        return jax.grad(loss)(params)

    params = [normal(4, 64, scale=0.5), normal(64, 64, scale=0.1), normal(64, 3, scale=0.1)]
    return jax.jit(update), (params, jax.random.key(0))


@workload(small=dict(states=64), cpu=dict(states=10_000), gpu=dict(states=1 << 21))
def value_iteration(states):
    def solve(successors, chances, rewards):
        def backup(carry):
            value, _ = carry
            improved = jnp.max(rewards + 0.9 * jnp.sum(chances * value[successors], -1), -1)
            return improved, jnp.abs(improved - value).max()

        return lax.while_loop(lambda carry: carry[1] > 1e-3, backup, (jnp.zeros(states), jnp.inf))[0]

    return jax.jit(solve), (integers(states, states, 4, 3), jax.nn.softmax(normal(states, 4, 3)), normal(states, 4))


# Probabilistic programming


@workload(small=dict(particles=64), cpu=dict(particles=2000), gpu=dict(particles=1 << 20), tolerance=5e-2)
def particle_filter(particles):
    def likelihood(key, returns):
        def step(volatility, inputs):
            key, observed = inputs
            move_key, pick_key = jax.random.split(key)
            volatility = 0.9 * volatility + 0.3 * jax.random.normal(move_key, (particles,))
            weights = norm.logpdf(observed, scale=jnp.exp(volatility / 2))
            points = (jax.random.uniform(pick_key) + jnp.arange(particles)) / particles
            picked = jnp.searchsorted(jnp.cumsum(jax.nn.softmax(weights)), points)
            return volatility[picked], logsumexp(weights) - np.log(particles)

        return lax.scan(step, jnp.zeros(particles), (jax.random.split(key, len(returns)), returns))[1].sum()

    return jax.jit(likelihood), (jax.random.key(0), normal(100))


@workload(small=dict(rows=100), cpu=dict(rows=5000), gpu=dict(rows=1 << 20), tolerance=1e-3)
def variational_inference(rows):
    def fit(key, features, groups, counts):
        def log_joint(z):
            slopes, scale, effects = z[:5], jnp.exp(z[5]), z[6:]
            rate = jnp.exp(features @ slopes + scale * effects[groups])
            return norm.logpdf(z).sum() + jax.scipy.stats.poisson.logpmf(counts, rate).sum()

        def loss(guide, key):
            draws = guide[0] + jnp.exp(guide[1]) * jax.random.normal(key, (4, 56))
            return -(jax.vmap(log_joint)(draws).mean() + guide[1].sum()) / rows

        def step(guide, key):
            value, slope = jax.value_and_grad(loss)(guide, key)
            return jax.tree.map(lambda x, dx: x - 0.05 * dx, guide, slope), value

        return lax.scan(step, (jnp.zeros(56), jnp.full(56, -2.0)), jax.random.split(key, 50))

    return jax.jit(fit), (jax.random.key(0), normal(rows, 5, scale=0.3), integers(50, rows), integers(4, rows))


@workload(small=dict(points=200), cpu=dict(points=10_000), gpu=dict(points=1 << 21), tolerance=1e-2)
def mixture_em(points):
    def fit(x):
        def step(_, model):
            shares, means, covariances = model
            joint = jax.vmap(multivariate_normal.logpdf, (None, 0, 0), 1)(x, means, covariances) + jnp.log(shares)
            belief = jax.nn.softmax(joint)
            mass = belief.sum(0)
            means = belief.T @ x / mass[:, None]
            centred = x[:, None] - means
            covariances = jnp.einsum("nk,nki,nkj->kij", belief, centred, centred) / mass[:, None, None]
            return mass / points, means, covariances + 1e-2 * jnp.eye(6)

        return lax.fori_loop(0, 5, step, (jnp.ones(8) / 8, x[:8], jnp.tile(jnp.eye(6), (8, 1, 1))))

    return jax.jit(fit), (normal(points, 6),)


# Physics and optimal transport


@workload(small=dict(side=2), cpu=dict(side=7), gpu=dict(side=20), tolerance=1e-3)
def molecular_dynamics(side):
    box = 1.15 * side

    def energy(x):
        apart = x[:, None] - x
        squared = jnp.sum((apart - box * jnp.round(apart / box)) ** 2, -1)
        inverse = jnp.where(jnp.eye(len(x), dtype=bool), 0, 1 / (squared + jnp.eye(len(x)))) ** 3
        return 2 * jnp.sum(inverse**2 - inverse)

    def step(_, state):
        x, v = state
        v -= 0.002 * jax.grad(energy)(x)
        return jnp.mod(x + 0.002 * v, box), v

    lattice = 1.15 * (0.5 + jnp.mgrid[:side, :side, :side].reshape(3, -1).T)
    return jax.jit(lambda x, v: lax.fori_loop(0, 10, step, (x, v))), (lattice, normal(side**3, 3))


@workload(small=dict(n=16), cpu=dict(n=400), gpu=dict(n=8192), tolerance=1e-3)
def sinkhorn_grad(n):
    def distance(x, y):
        cost = jnp.sum((x[:, None] - y) ** 2, -1) / 0.5

        def step(g, _):
            f = np.log(n) - logsumexp(g - cost, 1)
            return np.log(n) - logsumexp(f[:, None] - cost, 0), f

        g, fs = lax.scan(step, jnp.zeros(n), length=20)
        return fs[-1].mean() + g.mean()

    return jax.jit(jax.value_and_grad(distance)), (normal(n, 3), normal(n, 3))

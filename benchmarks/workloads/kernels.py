"""Hand-written kernels, each beside the same function in plain array code (`*_plain`).

JAX can only interpret a kernel on a CPU. On a GPU it compiles those that keep no state from step to step.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl

from spec import normal, workload

IS_JAX = jax.__name__ == "jax"
pallas_call = functools.partial(pl.pallas_call, interpret=IS_JAX and jax.default_backend() == "cpu")

SQUARE = dict(small=dict(n=64, block=32), cpu=dict(n=1024, block=128), gpu=dict(n=8192, block=64), tolerance=1e-3)
ROWS = dict(small=dict(rows=16), cpu=dict(rows=4096), gpu=dict(rows=65536))
HEADS = dict(
    small=dict(heads=2, length=64, block=32),
    cpu=dict(heads=8, length=1024, block=128),
    gpu=dict(heads=64, length=4096, block=64),
    tolerance=2e-3,
)
WIDTH = 64  # Of a head.


def like(*arrays):
    return [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]


@workload(**SQUARE)
def matmul(n, block):
    def kernel(a, b, out):
        def add_term(k, total):
            inner = pl.ds(k * block, block)
            return total + a[:, inner] @ b[inner, :]

        out[...] = lax.fori_loop(0, n // block, add_term, jnp.zeros(out.shape))

    product = pallas_call(
        kernel,
        jax.ShapeDtypeStruct((n, n), jnp.float32),
        grid=(n // block, n // block),
        in_specs=[pl.BlockSpec((block, n), lambda i, j: (i, 0)), pl.BlockSpec((n, block), lambda i, j: (0, j))],
        out_specs=pl.BlockSpec((block, block), lambda i, j: (i, j)),
    )
    return jax.jit(product), (normal(n, n), normal(n, n))


@workload(**SQUARE)
def matmul_over_grid(n, block):
    def kernel(a, b, out):
        @pl.when(pl.program_id(2) == 0)
        def _():
            out[...] = jnp.zeros_like(out)

        out[...] += a[...] @ b[...]

    def tiles(index_map):
        return pl.BlockSpec((block, block), index_map)

    product = pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((n, n), jnp.float32),
        grid=(n // block,) * 3,
        in_specs=[tiles(lambda i, j, k: (i, k)), tiles(lambda i, j, k: (k, j))],
        out_specs=tiles(lambda i, j, k: (i, j)),
        interpret=IS_JAX,
    )
    return jax.jit(product), (normal(n, n), normal(n, n))


@workload(**SQUARE)
def matmul_plain(n, block):
    return jax.jit(jnp.matmul), (normal(n, n), normal(n, n))


@workload(**ROWS)
def softmax(rows):
    def kernel(x, out):
        weights = jnp.exp(x[...] - x[...].max(-1, keepdims=True))
        out[...] = weights / weights.sum(-1, keepdims=True)

    x, block = normal(rows, 1024), pl.BlockSpec((8, 1024), lambda i: (i, 0))
    return jax.jit(pallas_call(kernel, *like(x), grid=(rows // 8,), in_specs=[block], out_specs=block)), (x,)


@workload(**ROWS)
def softmax_plain(rows):
    return jax.jit(jax.nn.softmax), (normal(rows, 1024),)


def blocks(block, *rest):
    """One block of positions of one head."""
    return pl.BlockSpec((None, block, *rest), lambda h, i: (h, i, *[0] * len(rest)))


def head(length, *rest):
    return pl.BlockSpec((None, length, *rest), lambda h, i: (h, 0, *[0] * len(rest)))


def forward_kernel(q, k, v, out, lse):
    block = q.shape[0]

    def step(j, state):
        (peak, norm, total), keys = state, pl.ds(j * block, block)
        scores = q[...] @ k[keys, :].T * WIDTH**-0.5
        new_peak = jnp.maximum(peak, scores.max(-1))
        weights, fade = jnp.exp(scores - new_peak[:, None]), jnp.exp(peak - new_peak)
        return new_peak, fade * norm + weights.sum(-1), fade[:, None] * total + weights @ v[keys, :]

    start = jnp.full(block, -jnp.inf), jnp.zeros(block), jnp.zeros(q.shape)
    peak, norm, total = lax.fori_loop(0, k.shape[0] // block, step, start)
    out[...], lse[...] = total / norm[:, None], peak + jnp.log(norm)


def backward_kernel(k, v, q, g, lse, offset, dq, dk, dv):
    block = k.shape[0]

    @pl.when(pl.program_id(1) == 0)
    def _():
        dq[...] = jnp.zeros_like(dq)

    def step(i, totals):
        rows = pl.ds(i * block, block)
        weights = jnp.exp(q[rows, :] @ k[...].T * WIDTH**-0.5 - lse[rows][:, None])
        slopes = weights * (g[rows, :] @ v[...].T - offset[rows][:, None]) * WIDTH**-0.5
        dq[rows, :] += slopes @ k[...]
        return totals[0] + slopes.T @ q[rows, :], totals[1] + weights.T @ g[rows, :]

    dk[...], dv[...] = lax.fori_loop(0, q.shape[0] // block, step, (jnp.zeros(k.shape),) * 2)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def blockwise_attention(block, q, k, v):
    return attend(block, q, k, v)[0]


def attend(block, q, k, v):
    heads, length, _ = q.shape
    out, lse = pallas_call(
        forward_kernel,
        like(q, q[..., 0]),
        grid=(heads, length // block),
        in_specs=[blocks(block, WIDTH), head(length, WIDTH), head(length, WIDTH)],
        out_specs=[blocks(block, WIDTH), blocks(block)],
    )(q, k, v)
    return out, (q, k, v, out, lse)


def pull_back(block, saved, g):
    q, k, v, out, lse = saved
    heads, length, _ = q.shape
    some, every = blocks(block, WIDTH), head(length, WIDTH)
    return pl.pallas_call(
        backward_kernel,
        like(q, k, v),
        grid=(heads, length // block),
        in_specs=[some, some, every, every, head(length), head(length)],
        out_specs=[every, some, some],
        interpret=IS_JAX,
    )(k, v, q, g, lse, (g * out).sum(-1))


blockwise_attention.defvjp(attend, pull_back)


def plain_attention(q, k, v):
    return jax.nn.softmax(q @ k.mT * WIDTH**-0.5) @ v


def heads_of(count, heads, length):
    return [normal(heads, length, WIDTH) for _ in range(count)]


def pulled_back(function):
    return jax.jit(lambda g, *operands: jax.vjp(function, *operands)[1](g))


@workload(**HEADS)
def attention(heads, length, block):
    return jax.jit(functools.partial(blockwise_attention, block)), heads_of(3, heads, length)


@workload(**HEADS)
def attention_plain(heads, length, block):
    return jax.jit(plain_attention), heads_of(3, heads, length)


@workload(**HEADS)
def attention_grad(heads, length, block):
    return pulled_back(functools.partial(blockwise_attention, block)), heads_of(4, heads, length)


@workload(**HEADS)
def attention_grad_plain(heads, length, block):
    return pulled_back(plain_attention), heads_of(4, heads, length)

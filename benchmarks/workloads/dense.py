"""Programs dominated by matrix products, where the hardware's peak rate is the ceiling."""

import itertools

import jax
import jax.numpy as jnp

from spec import integers, normal, workload

TF32 = 1e-2  # A GPU multiplies float32 matrices at reduced precision by default.


@workload(small=dict(n=32), cpu=dict(n=1024), gpu=dict(n=8192), tolerance=TF32)
def matmul(n):
    return jax.jit(jnp.matmul), (normal(n, n), normal(n, n))


@workload(
    small=dict(batch=8, width=32), cpu=dict(batch=128, width=256), gpu=dict(batch=1024, width=1024), tolerance=TF32
)
def mlp_step(batch, width):
    def loss(params, x, y):
        for w, b in params[:-1]:
            x = jnp.tanh(x @ w + b)
        return jnp.mean((x @ params[-1][0] + params[-1][1] - y) ** 2)

    sizes = [64, width, width, width, 10]
    params = [(normal(m, n, scale=m**-0.5), normal(n, scale=0.1)) for m, n in itertools.pairwise(sizes)]
    return jax.jit(jax.value_and_grad(loss)), (params, normal(batch, 64), normal(batch, 10))


@workload(
    small=dict(batch=1, length=16, width=64, dtype="float32"),
    cpu=dict(batch=4, length=128, width=256, dtype="float32"),
    gpu=dict(batch=16, length=1024, width=768, dtype="bfloat16"),
    tolerance=5e-2,
)
def transformer_step(batch, length, width, dtype):
    def norm(x):
        return (x * jax.lax.rsqrt(jnp.mean(x.astype("float32") ** 2, -1, keepdims=True) + 1e-6)).astype(dtype)

    def loss(params, tokens):
        x = params["embed"][tokens[:, :-1]].astype(dtype)
        for block in jax.tree.map(lambda w: w.astype(dtype), params["blocks"]):
            q, k, v = jnp.split((norm(x) @ block["qkv"]).reshape(batch, length, -1, 64), 3, axis=2)
            x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ block["out"]
            x += jax.nn.gelu(norm(x) @ block["up"]) @ block["down"]
        logits = (norm(x) @ params["embed"].T.astype(dtype)).astype("float32")
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), tokens[:, 1:, None], -1).mean()

    shapes = dict(qkv=(width, 3 * width), out=(width, width), up=(width, 4 * width), down=(4 * width, width))
    blocks = [{name: normal(*shape, scale=0.02) for name, shape in shapes.items()} for _ in range(4)]
    params = {"embed": normal(1024, width, scale=0.05), "blocks": blocks}
    return jax.jit(jax.value_and_grad(loss)), (params, integers(1024, batch, length + 1))


@workload(small=dict(batch=1), cpu=dict(batch=16), gpu=dict(batch=1024), tolerance=2e-2)
def convnet_step(batch):
    def loss(kernels, x):
        for kernel, stride in zip(kernels, (1, 2, 1, 2)):
            x = jax.lax.conv_general_dilated(
                x, kernel, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            x = jax.nn.silu(x)
        return jnp.mean(x**2)

    kernels = [normal(3, 3, m, n, scale=(4 * m) ** -0.5) for m, n in ((3, 32), (32, 64), (64, 64), (64, 128))]
    return jax.jit(jax.value_and_grad(loss)), (kernels, normal(batch, 32, 32, 3))


@workload(small=dict(n=20), cpu=dict(n=600), gpu=dict(n=4096), x64=True)
def gaussian_process_grad(n):
    def evidence(log_scales, x, y):
        z = x * jnp.exp(log_scales)
        chol = jnp.linalg.cholesky(jnp.exp(-0.5 * jnp.sum((z[:, None] - z[None]) ** 2, -1)) + 0.1 * jnp.eye(n))
        return 0.5 * y @ jax.scipy.linalg.cho_solve((chol, True), y) + jnp.log(jnp.diag(chol)).sum()

    return jax.jit(jax.value_and_grad(evidence)), (
        jnp.zeros(3),
        normal(n, 3, dtype="float64"),
        normal(n, dtype="float64"),
    )

"""Times workloads beside what users might pick in place of JAX: Numba for loops, and PyTorch for networks.

    pip install numba torch && python benchmarks/rivals.py

Each rival gets the workload's own arguments, at the size `cpu`, and must agree with gradix. The training steps of the
`nn` group start from other weights, so they are only timed. Ratios are the rival's time over gradix's.
"""

import functools
import runpy
import statistics
import timeit

import numba
import numpy as np
import torch
from torch import nn
from torch.nn import functional

import gradix
import gradix.compat
from run import HERE


@numba.njit(fastmath={"contract"})
def rk4_oscillator(start, steps):
    def field(x, v):
        return v, 1.5 * (1 - x * x) * v - x

    (x, v), h, path = start, 1e-3, np.empty((steps, 2))
    for i in range(steps):
        k1 = field(x, v)
        k2 = field(x + h / 2 * k1[0], v + h / 2 * k1[1])
        k3 = field(x + h / 2 * k2[0], v + h / 2 * k2[1])
        k4 = field(x + h * k3[0], v + h * k3[1])
        path[i, 0] = x = x + h / 6 * (k1[0] + 2 * k2[0] + 2 * k3[0] + k4[0])
        path[i, 1] = v = v + h / 6 * (k1[1] + 2 * k2[1] + 2 * k3[1] + k4[1])
    return path


@numba.njit(fastmath={"contract", "reassoc"})
def conjugate_gradient(b, n):
    x, r, q, p = np.zeros_like(b), b.copy(), np.empty_like(b), np.zeros((n + 2, n + 2))
    p[1:-1, 1:-1], rr = b, np.sum(b * b)
    while rr > 1e-14:
        pq = following = 0.0
        for i in range(n):
            for j in range(n):
                q[i, j] = 4.01 * p[i + 1, j + 1] - p[i, j + 1] - p[i + 2, j + 1] - p[i + 1, j] - p[i + 1, j + 2]
                pq += p[i + 1, j + 1] * q[i, j]
        alpha = rr / pq
        for i in range(n):
            for j in range(n):
                x[i, j] += alpha * p[i + 1, j + 1]
                r[i, j] -= alpha * q[i, j]
                following += r[i, j] ** 2
        beta = following / rr
        for i in range(n):
            for j in range(n):
                p[i + 1, j + 1] = r[i, j] + beta * p[i + 1, j + 1]
        rr = following
    return x


def mlp_loss(params, x, y):
    for w, b in params[:-1]:
        x = torch.tanh(x @ w + b)
    return torch.mean((x @ params[-1][0] + params[-1][1] - y) ** 2)


def transformer_loss(params, tokens):
    x = params["embed"][tokens[:, :-1]]
    norm = functools.partial(functional.rms_norm, normalized_shape=x.shape[-1:], eps=1e-6)
    for block in params["blocks"]:
        heads = (norm(x) @ block["qkv"]).unflatten(-1, (-1, 64)).transpose(1, 2).chunk(3, 1)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + attended.transpose(1, 2).flatten(2) @ block["out"]
        x = x + functional.gelu(norm(x) @ block["up"], approximate="tanh") @ block["down"]
    return functional.cross_entropy((norm(x) @ params["embed"].T).flatten(0, 1), tokens[:, 1:].flatten().long())


def convnet_loss(kernels, x):
    x = x.permute(0, 3, 1, 2)
    for kernel, stride in zip(kernels, (1, 2, 1, 2)):
        padded, padding = (x, 1) if stride == 1 else (functional.pad(x, (0, 1, 0, 1)), 0)
        x = functional.silu(functional.conv2d(padded, kernel.permute(3, 2, 0, 1), stride=stride, padding=padding))
    return torch.mean(x**2)


def evidence(log_scales, x, y):
    z = x * torch.exp(log_scales)
    factor = torch.linalg.cholesky(torch.exp(-0.5 * ((z[:, None] - z) ** 2).sum(-1)) + 0.1 * torch.eye(len(y)))
    return 0.5 * y @ torch.cholesky_solve(y[:, None], factor)[:, 0] + factor.diag().log().sum()


def with_gradient(loss):
    def build(prepare, params, *data):
        leaves, run = [leaf.requires_grad_() for leaf in gradix.tree.leaves(params)], prepare(loss)
        return lambda: (value := run(params, *data), torch.autograd.grad(value, leaves))

    return build


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def residual_mlp():
    blocks = [Residual(nn.LayerNorm(64), nn.Linear(64, 64), nn.GELU("tanh")) for _ in range(8)]
    return nn.Sequential(*blocks, nn.Linear(64, 10))


def batch_norm_cnn():
    first, second = ([nn.Conv2d(m, n, 3, padding=1), nn.BatchNorm2d(n), nn.ReLU()] for m, n in ((1, 16), (16, 32)))
    layers = *first, nn.MaxPool2d(2), *second, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def training(make_model):
    def build(prepare, x, labels):
        model, x, labels = make_model(), x.permute(0, 3, 1, 2) if x.ndim == 4 else x, labels.long()
        optimiser, run = torch.optim.AdamW(model.parameters(), fused=True), prepare(model)

        def step():
            optimiser.zero_grad()
            functional.cross_entropy(run(x), labels).backward()
            optimiser.step()

        return step

    return build


NUMBA = {"loops.rk4_oscillator": rk4_oscillator, "loops.conjugate_gradient": conjugate_gradient}
PYTORCH = {
    "dense.matmul": lambda prepare, a, b: functools.partial(prepare(torch.matmul), a, b),
    "dense.mlp_step": with_gradient(mlp_loss),
    "dense.transformer_step": with_gradient(transformer_loss),
    "dense.convnet_step": with_gradient(convnet_loss),
    "dense.gaussian_process_grad": with_gradient(evidence),
    "nn.residual_mlp_step": training(residual_mlp),
    "nn.batch_norm_cnn_step": training(batch_norm_cnn),
}


def rivals(title, arguments, sizes):
    if title in NUMBA:
        return {"Numba": functools.partial(NUMBA[title], *map(np.array, arguments), *sizes.values())}
    tensors = gradix.tree.map(lambda x: torch.from_numpy(np.array(x)), arguments)
    modes = {"PyTorch": lambda f: f, "PyTorch compiled": torch.compile}
    return {name: PYTORCH[title](prepare, *tensors) for name, prepare in modes.items()}


def seconds(run):
    timer = timeit.Timer(run)
    calls = timer.autorange()[0]
    return statistics.median(timer.repeat(5, calls)) / calls


def main():
    gradix.compat.install()
    for title in (*NUMBA, *PYTORCH):
        group, name = title.split(".")
        build = runpy.run_path(HERE / "workloads" / f"{group}.py")[name]
        gradix.config.update("enable_x64", build.x64)
        function, arguments = build(**build.sizes["cpu"])
        expected, ours = function(*arguments), seconds(functools.partial(function, *arguments))
        line = f"{title:30} gradix {ours * 1e3:8.3f} ms"
        for rival, run in rivals(title, arguments, build.sizes["cpu"]).items():
            for got, want in zip(gradix.tree.leaves(run()), gradix.tree.leaves(expected)):
                error = np.linalg.norm(torch.as_tensor(got).detach().numpy() - want) / np.linalg.norm(want)
                assert error <= build.tolerance, f"{title}: {rival} differs by {error:.1e}"
            line += f" | {rival} {seconds(run) / ours:5.2f}x"
        print(line, flush=True)


if __name__ == "__main__":
    main()

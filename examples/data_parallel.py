"""Trains a classifier of spirals with data parallelism. Any number of processes gives the same losses.

python examples/data_parallel.py
mpiexec -n 4 python examples/data_parallel.py
"""

import argparse

import numpy as np

import gradix as gx
import gradix_nn as nnx
from gradix_nn import optim

ARMS = 3


def spirals(step: int, rows: range) -> tuple[np.ndarray, np.ndarray]:
    """Some rows of one step's batch. Each has its own seed, so a process makes only the rows that it trains on."""
    draws = np.array([np.random.default_rng([step, row]).random(3) for row in rows], np.float32)
    labels, radius, noise = (ARMS * draws[:, 0]).astype(np.int32), draws[:, 1:2], draws[:, 2:]
    angle = 2 * np.pi * labels[:, None].astype(np.float32) / ARMS + 4 * radius + noise / 2
    return radius * np.hstack([np.cos(angle), np.sin(angle)]), labels


def classifier(rngs: nnx.Rngs, width: int = 64) -> nnx.Sequential:
    first, second = nnx.Linear(2, width, rngs=rngs), nnx.Linear(width, width, rngs=rngs)
    return nnx.Sequential(first, nnx.tanh, second, nnx.tanh, nnx.Linear(width, ARMS, rngs=rngs))


@nnx.jit
def train_step(model: nnx.Sequential, optimizer: nnx.Optimizer, points: gx.Array, labels: gx.Array) -> gx.Array:
    """Written for the whole batch. Since that is split, the compiler sums the gradients over the processes."""

    def loss(model: nnx.Sequential) -> gx.Array:
        return optim.softmax_cross_entropy_with_integer_labels(model(points), labels).mean()

    value, gradients = nnx.value_and_grad(loss)(model)
    optimizer.update(model, gradients)
    return value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=96, help="the rows of all processes together")
    options = parser.parse_args()

    gx.distributed.initialize()
    if options.batch < 1 or options.batch % gx.device_count():
        parser.error(f"--batch must be a positive multiple of the number of devices, {gx.device_count()}")
    by_row = gx.NamedSharding(gx.sharding.Mesh(gx.devices(), ("data",)), gx.P("data"))
    share = options.batch // gx.process_count()
    rows = range(gx.process_index() * share, (gx.process_index() + 1) * share)

    model = classifier(nnx.Rngs(0))  # The same seed, and so the same weights, in every process.
    optimizer = nnx.Optimizer(model, optim.adam(1e-2), wrt=nnx.Param)
    for step in range(1, options.steps + 1):
        loss = train_step(model, optimizer, *gx.make_array_from_process_local_data(by_row, spirals(step, rows)))
        if gx.process_index() == 0 and step % 20 == 0:
            print(f"step {step:4}  loss {float(loss):.5f}")


if __name__ == "__main__":
    main()

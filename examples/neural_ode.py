"""Learns the vector field of a damped pendulum from noisy trajectories, by differentiating through an adaptive solver.

The data come from SciPy. The model is y' = MLP(y), and is judged on trajectories that it was not trained on.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp
from tqdm import trange

import gradix as gx
import gradix.numpy as gnp
import gradix_diffeq as dfx
from gradix import struct
from gradix_nn import optim
from gradix_nn.struct import MLP

TIMES = np.linspace(0, 8, 41, dtype=np.float32)
NOISE, BATCH, WINDOW = 0.02, 32, 10


def pendulum(t: float, y: np.ndarray) -> list[float]:
    return [y[1], -np.sin(y[0]) - 0.2 * y[1]]


def trajectories(count: int, rng: np.random.Generator) -> np.ndarray:
    starts = rng.uniform([-2, -1], [2, 1], (count, 2))
    solutions = [solve_ivp(pendulum, TIMES[[0, -1]], y0, t_eval=TIMES, rtol=1e-6) for y0 in starts]
    return np.array([solution.y.T for solution in solutions], np.float32)


@struct.filter_jit
def predict(field: MLP, starts: gx.Array, times: gx.Array) -> gx.Array:
    """The model's trajectory from each start. Each takes its own steps."""
    term, saveat = dfx.ODETerm(lambda t, y, args: field(y)), dfx.SaveAt(ts=times)
    controller = dfx.PIDController(rtol=1e-3, atol=1e-5)

    def solve(y0: gx.Array) -> gx.Array:
        arguments = term, dfx.Tsit5(), 0, times[-1], 0.1, y0
        return dfx.diffeqsolve(*arguments, saveat=saveat, stepsize_controller=controller).ys

    return gx.vmap(solve)(starts)


def train(data: np.ndarray, steps: int, rng: np.random.Generator) -> tuple[MLP, list[float]]:
    """Fits short windows of the trajectories, whose loss has fewer local minima than that of whole ones."""
    field = MLP(2, 2, width_size=32, depth=2, activation=gnp.tanh, key=gx.random.key(0))
    optimiser = optim.adam(optim.cosine_decay_schedule(1e-2, steps))

    def loss(field: MLP, windows: gx.Array) -> gx.Array:
        return gnp.mean((predict(field, windows[:, 0], TIMES[:WINDOW]) - windows) ** 2)

    @struct.filter_jit
    def step(field: MLP, state: optim.OptState, windows: gx.Array) -> tuple[MLP, optim.OptState, gx.Array]:
        value, gradient = struct.filter_value_and_grad(loss)(field, windows)
        updates, state = optimiser.update(gradient, state)
        return struct.apply_updates(field, updates), state, value

    state, losses = optimiser.init(struct.filter(field, struct.is_array)), []
    for _ in trange(steps, disable=None):
        rows, first = rng.integers(len(data), size=(BATCH, 1)), rng.integers(len(TIMES) - WINDOW + 1, size=(BATCH, 1))
        field, state, value = step(field, state, data[rows, first + np.arange(WINDOW)])
        losses.append(float(value))
    return field, losses


def plot(truth: np.ndarray, predicted: np.ndarray, losses: list[float], file: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    training, phase = figure.subplots(1, 2)
    training.semilogy(losses)
    training.set(xlabel="step", ylabel="mean squared error")
    dots, lines = phase.plot(*truth.T, ".", color="grey"), phase.plot(*predicted.T)
    phase.legend([dots[0], lines[0]], ["unseen trajectories", "neural ODE"])
    phase.set(xlabel="angle", ylabel="angular velocity")
    figure.savefig(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=2000, help="default: %(default)s")
    parser.add_argument("--plot", type=Path, default=Path("neural_ode.png"), help="default: %(default)s")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    rng = np.random.default_rng(0)
    data, unseen = trajectories(64, rng), trajectories(4, rng)
    field, losses = train(data + NOISE * rng.standard_normal(data.shape, np.float32), options.steps, rng)
    predicted = np.asarray(predict(field, unseen[:, 0], TIMES))
    print(f"Root-mean-square error on unseen trajectories: {np.sqrt(np.mean((predicted - unseen) ** 2)):.4f}")
    plot(unseen, predicted, losses, options.plot)
    print(f"Saved the plot to {options.plot}.")


if __name__ == "__main__":
    main()

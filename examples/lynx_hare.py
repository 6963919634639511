"""Fits the Lotka-Volterra model to the Hudson's Bay Company's pelt counts with Hamiltonian Monte Carlo.

    hare' = (alpha - beta * lynx) * hare        lynx' = (delta * hare - gamma) * lynx

The model and priors are those of B. Carpenter's Stan case study (2018). All chains advance in one compiled function,
jit(vmap(scan(grad(ODE solve)))), in which each chain has its own SIMD lane.
"""

import argparse
import csv
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from matplotlib.figure import Figure
from tqdm import tqdm

import gradix as gx
import gradix.numpy as gnp
from gradix import lax

DATA = Path(__file__).with_name("lynx_hare.csv")
SPECIES = ("hare", "lynx")
PARAMETERS = ("alpha", "beta", "gamma", "delta", "initial hare", "initial lynx", "sigma hare", "sigma lynx")
PUBLISHED = {"alpha": 0.55, "beta": 0.028, "gamma": 0.80, "delta": 0.024, "sigma hare": 0.25, "sigma lynx": 0.25}

RATE_PRIOR = np.array([1, 0.05, 1, 0.05], np.float32), np.array([0.5, 0.05, 0.5, 0.05], np.float32)
START_PRIOR = math.log(10), 1.0  # These two are normal in the logarithm.
NOISE_PRIOR = -1.0, 1.0

STEPS_PER_YEAR = 4
LEAPFROG_STEPS = 8
TARGET_ACCEPTANCE = 0.85
ROUND = 50  # Iterations in one compiled call.
WARM_UP_ROUNDS = 10
FREE_ROUNDS = 3  # Until then, chains are still on their way in from the prior, and none counts as stuck.
STUCK_GAP = 20.0  # A chain in the main mode is this far below the best log density with probability under 1e-5.
MAX_R_HAT = 1.02


class DataError(ValueError):
    """The counts cannot be read, or the model cannot be fitted to them."""


def read_pelts(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The years, and the counts of each species in them, with shape (years, 2)."""
    columns = ("year", *SPECIES)
    rows: list[list[float]] = []
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file, delimiter=max(",;\t", key=file.readline().count))
        file.seek(0)
        reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or []]
        if missing := [name for name in columns if name not in reader.fieldnames]:
            raise DataError(f"the first line must name the columns {', '.join(columns)}, but lacks {missing}")
        for row in reader:
            if not any(str(cell or "").strip() for cell in row.values()):
                continue
            try:
                year, *counts = (float(row[name]) for name in columns)
            except (TypeError, ValueError):
                raise DataError(f"line {reader.line_num} needs a number for each of {', '.join(columns)}") from None
            if None in row:
                raise DataError(f"line {reader.line_num} has more fields than the first line")
            if not all(0 < count < math.inf for count in counts):
                raise DataError(f"line {reader.line_num}: counts must be positive and finite, but are {counts}")
            if rows and year != rows[-1][0] + 1:
                raise DataError(f"line {reader.line_num}: expected the year {rows[-1][0] + 1:g}, but got {year:g}")
            rows.append([year, *counts])
    if len(rows) < 2:
        raise DataError("it must have counts for at least two years")
    table = np.array(rows)
    return table[:, 0], table[:, 1:].astype(np.float32)


def populations(parameters: gx.Array, count: int, interval: float = 1.0) -> gx.Array:
    """Both populations at `count` times, `interval` years apart, by the classical Runge-Kutta method."""
    alpha, beta, gamma, delta = parameters[:4]
    steps = math.ceil(STEPS_PER_YEAR * interval)
    h = interval / steps

    def field(y: gx.Array) -> gx.Array:
        hare, lynx = y
        return gnp.stack([(alpha - beta * lynx) * hare, (delta * hare - gamma) * lynx])

    def step(_: gx.Array, y: gx.Array) -> gx.Array:
        k1 = field(y)
        k2 = field(y + h / 2 * k1)
        k3 = field(y + h / 2 * k2)
        k4 = field(y + h * k3)
        return y + h / 6 * (k1 + 2 * (k2 + k3) + k4)

    return lax.scan(lambda y, _: (lax.fori_loop(0, steps, step, y), y), parameters[4:6], length=count)[1]


def normal_exponent(x: gx.Array, mean: npt.ArrayLike, scale: npt.ArrayLike) -> gx.Array:
    return -0.5 * gnp.sum(((x - mean) / scale) ** 2)


def log_posterior(position: gx.Array, log_pelts: gx.Array) -> gx.Array:
    """The log density, up to a constant, of the logarithms of the parameters."""
    parameters = gnp.exp(position)
    prior = normal_exponent(parameters[:4], *RATE_PRIOR) + gnp.sum(position[:4])  # The sum is the Jacobian of exp.
    prior += normal_exponent(position[4:6], *START_PRIOR) + normal_exponent(position[6:], *NOISE_PRIOR)
    fit = gnp.log(populations(parameters, len(log_pelts)))
    return prior + normal_exponent(log_pelts, fit, parameters[6:]) - len(log_pelts) * gnp.sum(position[6:])


class Point(NamedTuple):
    position: gx.Array
    log_density: gx.Array
    gradient: gx.Array


class Chain(NamedTuple):
    point: Point
    step_size: gx.Array


def transition(
    log_density: Callable[[gx.Array], gx.Array], chain: Chain, key: gx.Array, scale: gx.Array, adaptation: float
) -> Chain:
    """One HMC iteration whose inverse mass matrix is `scale @ scale.T`. `adaptation` is the step size's gain."""
    momentum_key, choice_key = gx.random.split(key)
    initial_momentum = gx.random.normal(momentum_key, chain.point.position.shape)
    jitter, threshold = gx.random.uniform(choice_key, (2,))
    h = chain.step_size * (0.5 + jitter)  # A path of fixed length could be a whole orbit, and go nowhere.

    def leapfrog(_: gx.Array, state: tuple[Point, gx.Array]) -> tuple[Point, gx.Array]:
        point, momentum = state
        momentum += h / 2 * (point.gradient @ scale)
        position = point.position + h * (scale @ momentum)
        point = Point(position, *gx.value_and_grad(log_density)(position))
        return point, momentum + h / 2 * (point.gradient @ scale)

    proposal, momentum = lax.fori_loop(0, LEAPFROG_STEPS, leapfrog, (chain.point, initial_momentum))
    gain = proposal.log_density - chain.point.log_density
    gain += (initial_momentum @ initial_momentum - momentum @ momentum) / 2
    acceptance = gnp.where(gnp.isnan(gain), 0, gnp.exp(gnp.minimum(gain, 0)))  # The solution may have blown up.
    point = gx.tree.map(lambda new, old: gnp.where(threshold < acceptance, new, old), proposal, chain.point)
    return Chain(point, chain.step_size * gnp.exp(adaptation * (acceptance - TARGET_ACCEPTANCE)))


@gx.jit
def advance(
    chains: Chain, seed: int, number: int, log_pelts: gx.Array, scale: gx.Array, adaptation: float
) -> tuple[Chain, gx.Array]:
    """Runs the round with this number. Returns the chains, and their draws with shape (chains, ROUND, parameters)."""

    def iterate(chain: Chain, key: gx.Array) -> tuple[Chain, gx.Array]:
        chain = transition(lambda position: log_posterior(position, log_pelts), chain, key, scale, adaptation)
        return chain, chain.point.position

    keys = gx.random.split(gx.random.fold_in(gx.random.key(seed), number), len(chains.step_size))
    return gx.vmap(lambda chain, key: lax.scan(iterate, chain, gx.random.split(key, ROUND)))(chains, keys)


def initial_chains(count: int, rng: np.random.Generator) -> Chain:
    """Chains spread about the centre of the prior. With no density yet, each takes its first sound proposal."""
    centre = np.concatenate([np.log(RATE_PRIOR[0]), [START_PRIOR[0]] * 2, [NOISE_PRIOR[0]] * 2])
    position = (centre + 0.5 * rng.standard_normal((count, len(centre)))).astype(np.float32)
    point = Point(position, np.full(count, -np.inf, np.float32), np.zeros_like(position))
    return Chain(point, np.full(count, 0.01, np.float32))


def pool(chains: Chain, draws: np.ndarray, rng: np.random.Generator) -> tuple[Chain, np.ndarray]:
    """Shares what the chains have learnt, and returns them with a new scale.

    The posterior has minor modes, with the wrong period or with all variation put down to noise, which a chain would
    never leave. So each chain that is far below the best restarts as a copy of one that is not.
    """
    log_density = np.asarray(chains.point.log_density)
    if not np.isfinite(log_density).any():
        raise DataError("no chain found parameters at which the model can be solved")
    sound = log_density > log_density.max() - STUCK_GAP
    sources = np.where(sound, np.arange(len(sound)), rng.choice(np.flatnonzero(sound), len(sound)))
    point = gx.tree.map(lambda x: np.asarray(x)[sources], chains.point)
    step_size = np.full_like(log_density, np.median(np.asarray(chains.step_size)[sound]))
    recent = draws[sound, ROUND // 2 :].reshape(-1, len(PARAMETERS))
    covariance = np.cov(recent, rowvar=False) + 1e-6 * np.eye(len(PARAMETERS))
    return Chain(point, step_size), np.linalg.cholesky(covariance).astype(np.float32)


def sample(pelts: np.ndarray, chain_count: int, draw_count: int, seed: int) -> np.ndarray:
    """Draws of the parameters after warm-up, with shape (chains, draws, parameters)."""
    rng = np.random.default_rng(seed)
    chains, scale = initial_chains(chain_count, rng), np.eye(len(PARAMETERS), dtype=np.float32)
    rounds, kept = WARM_UP_ROUNDS + math.ceil(draw_count / ROUND), []
    with tqdm(total=rounds * ROUND, desc="compiling") as progress:
        for number in range(rounds):
            warming = number < WARM_UP_ROUNDS
            adaptation = 0.5 * (1 - number / WARM_UP_ROUNDS) if warming else 0.0
            chains, draws = advance(chains, seed, number, np.log(pelts), scale, adaptation)
            if not warming:
                kept.append(np.asarray(draws))
            elif number >= FREE_ROUNDS:
                chains, scale = pool(chains, np.asarray(draws), rng)
            progress.set_description("warming up" if warming else "sampling", refresh=False)
            progress.update(ROUND)
    return np.exp(np.concatenate(kept, axis=1, dtype=np.float64)[:, :draw_count])


def split_r_hat(draws: np.ndarray) -> np.ndarray:
    """For each parameter, how much wider all chains together are than half of one. It tends to 1 from above."""
    length = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :length], draws[:, -length:]])
    within, between = halves.var(axis=1, ddof=1).mean(axis=0), halves.mean(axis=1).var(axis=0, ddof=1)
    return np.sqrt((length - 1) / length + between / within)


def print_summary(draws: np.ndarray, published: dict[str, float]) -> None:
    r_hat = split_r_hat(draws)
    print(f"{'':14}{'mean':>9}{'sd':>9}{'R-hat':>8}" + (f"{'published':>11}{'difference':>12}" if published else ""))
    for name, mean, deviation, r in zip(PARAMETERS, draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)), r_hat):
        comparison = f"{published[name]:11.3f}{mean / published[name] - 1:+12.1%}" if name in published else ""
        print(f"{name:14}{mean:9.4f}{deviation:9.4f}{r:8.3f}{comparison}")
    if not r_hat.max() < MAX_R_HAT:
        print(f"R-hat exceeds {MAX_R_HAT}, so the chains disagree. Try more --draws or --chains.", file=sys.stderr)


def plot_fit(years: np.ndarray, pelts: np.ndarray, draws: np.ndarray, path: Path) -> None:
    times = np.linspace(years[0], years[-1], 10 * (len(years) - 1) + 1)
    parameters = draws[:, :: math.ceil(draws.shape[1] / 4)].reshape(-1, len(PARAMETERS)).astype(np.float32)
    curves = gx.jit(gx.vmap(lambda row: populations(row, len(times), interval=0.1)))(parameters)
    low, median, high = np.quantile(np.asarray(curves), [0.05, 0.5, 0.95], axis=0)

    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.add_subplot(xlabel="year", ylabel="pelts (thousands)")
    axes.set_title("Pelt counts, with the posterior median and 90% interval of the model")
    axes.xaxis.get_major_locator().set_params(integer=True)
    for i, name in enumerate(SPECIES):
        axes.fill_between(times, low[:, i], high[:, i], color=f"C{i}", alpha=0.25, linewidth=0)
        axes.plot(times, median[:, i], color=f"C{i}")
        axes.plot(years, pelts[:, i], "o", color=f"C{i}", label=name)
    axes.legend()
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, default=DATA, help="CSV with the columns year, hare and lynx")
    parser.add_argument("--chains", type=int, default=256, help="default: %(default)s")
    parser.add_argument("--draws", type=int, default=500, help="for each chain, after warm-up; default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--plot", type=Path, default=Path("lynx_hare.png"), help="default: %(default)s")
    options = parser.parse_args()
    if options.chains < 2 or options.draws < 4 or not 0 <= options.seed < 2**31:
        parser.error("--chains must be at least 2, --draws at least 4, and --seed from 0 to 2**31 - 1")

    try:
        years, pelts = read_pelts(options.data)
        start = time.perf_counter()
        draws = sample(pelts, options.chains, options.draws, options.seed)
        seconds = time.perf_counter() - start
    except (OSError, UnicodeError, csv.Error, DataError) as error:
        sys.exit(f"Cannot use {options.data}: {getattr(error, 'strerror', None) or error}.")
    print_summary(draws, PUBLISHED if np.array_equal(pelts, read_pelts(DATA)[1]) else {})
    print(f"{options.chains} chains of {options.draws} draws in {seconds:.1f} s, with compilation and warm-up.")
    try:
        plot_fit(years, pelts, draws, options.plot)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot save the plot to {options.plot}: {getattr(error, 'strerror', None) or error}.")
    print(f"Saved the fit to {options.plot}.")


if __name__ == "__main__":
    main()

"""Simulates many particles that noise knocks between the two wells of the potential V(x) = (x² - 1)².

    dx = -V'(x) dt + √(2 T) dW

All start in the left well. Their histogram relaxes to the Boltzmann density, which is proportional to exp(-V(x) / T).
Each particle has its own Brownian path and its own SIMD lane.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import gradix as gx
import gradix.numpy as gnp
import gradix_diffeq as dfx

TEMPERATURE, END, STEP = 0.5, 30.0, 0.02
TIMES = np.linspace(0, END, 301, dtype=np.float32)
GRID = np.linspace(-2.5, 2.5, 1001)


def potential(x):
    return (x**2 - 1) ** 2


def simulate(key: gx.Array) -> gx.Array:
    """One particle's position at each of TIMES."""
    path = dfx.VirtualBrownianTree(0, END, STEP / 2, (), key, levy_area=dfx.SpaceTimeLevyArea)
    drift = dfx.ODETerm(lambda t, x, args: -gx.grad(potential)(x))
    diffusion = dfx.ControlTerm(lambda t, x, args: (2 * TEMPERATURE) ** 0.5, path)
    terms, saveat = dfx.MultiTerm(drift, diffusion), dfx.SaveAt(ts=TIMES)
    return dfx.diffeqsolve(terms, dfx.ShARK(), 0, END, STEP, gnp.float32(-1), saveat=saveat).ys


def boltzmann_density() -> np.ndarray:
    weight = np.exp(-potential(GRID) / TEMPERATURE)
    return weight / np.trapezoid(weight, GRID)


def plot(positions: np.ndarray, file: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    paths, density = figure.subplots(1, 2, sharey=True, width_ratios=[3, 1])
    paths.plot(TIMES, positions[:3].T, linewidth=0.8)
    paths.plot(TIMES, positions.mean(0), color="black", label=f"mean of {len(positions)} particles")
    paths.set(xlabel="time", ylabel="position", ylim=(-2, 2.2))
    density.hist(positions[:, -1], 60, density=True, orientation="horizontal", color="silver", label="at the end")
    density.plot(boltzmann_density(), GRID, color="black", label="Boltzmann")
    density.set(xlabel="density")
    for axes in paths, density:
        axes.legend(loc="upper right")
    figure.savefig(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--particles", type=int, default=8192, help="default: %(default)s")
    parser.add_argument("--plot", type=Path, default=Path("sde_ensemble.png"), help="default: %(default)s")
    options = parser.parse_args()
    if options.particles < 1:
        parser.error("--particles must be at least 1")

    start = time.perf_counter()
    positions = np.asarray(gx.jit(gx.vmap(simulate))(gx.random.split(gx.random.key(0), options.particles)))
    print(f"{options.particles} particles in {time.perf_counter() - start:.1f} s, with compilation.")
    expected = np.trapezoid(GRID**2 * boltzmann_density(), GRID)
    print(f"Mean of x² at the end: {np.mean(positions[:, -1] ** 2):.3f}, against {expected:.3f} in equilibrium.")
    plot(positions, options.plot)
    print(f"Saved the plot to {options.plot}.")


if __name__ == "__main__":
    main()

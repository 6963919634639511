"""Draws work-precision diagrams: the time of one solve against its error, as the tolerance tightens.

gradix stands beside SciPy and, given a Python that has it installed, Diffrax. Times exclude compilation. Errors are
relative to a far tighter solve by SciPy, at the end of the interval.
"""

import argparse
import importlib
import json
import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

LIBRARIES = {"gradix": ("gradix", "gradix_diffeq"), "Diffrax": ("jax", "diffrax")}
Solve = Callable[[float], np.ndarray]  # From a relative tolerance to the last state.
Curves = dict[str, dict[str, list[tuple[float, float]]]]  # Errors and seconds, by problem and then by solver.


class Problem(NamedTuple):
    field: Callable
    y0: list[float]
    end: float
    atol_per_rtol: float
    solvers: list[str]
    scipy_methods: list[str]  # The last also gives the reference.


def lotka_volterra(t, y):
    return [1.5 * y[0] - y[0] * y[1], y[0] * y[1] - 3 * y[1]]


def robertson(t, y):
    slow, fast, fastest = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return [fast - slow, slow - fast - fastest, fastest]


PROBLEMS = {
    "Lotka-Volterra": Problem(lotka_volterra, [1.0, 1.0], 10, 1, ["Tsit5", "Dopri8"], ["RK45", "DOP853"]),
    "Robertson (stiff)": Problem(robertson, [1.0, 0.0, 0.0], 1e4, 1e-4, ["Kvaerno5"], ["Radau", "LSODA"]),
}


def scipy_solve(problem: Problem, method: str, rtol: float) -> np.ndarray:
    atol = rtol * problem.atol_per_rtol
    return solve_ivp(problem.field, (0, problem.end), problem.y0, method, rtol=rtol, atol=atol).y[:, -1]


def compiled_solve(core: ModuleType, dfx: ModuleType, problem: Problem, solver: str) -> Solve:
    """The same program serves gradix and Diffrax."""
    term = dfx.ODETerm(lambda t, y, args: core.numpy.stack(problem.field(t, y)))

    @core.jit
    def solve(rtol):
        controller = dfx.PIDController(rtol=rtol, atol=rtol * problem.atol_per_rtol)
        arguments = term, getattr(dfx, solver)(), 0, problem.end, None, core.numpy.array(problem.y0)
        return dfx.diffeqsolve(*arguments, stepsize_controller=controller, max_steps=100_000).ys[0]

    return lambda rtol: np.asarray(solve(rtol))


def measure(library: str, points: int, repeats: int) -> Curves:
    if library != "SciPy":
        core, dfx = map(importlib.import_module, LIBRARIES[library])
        core.config.update("jax_enable_x64", True)
    curves: Curves = {}
    for name, problem in PROBLEMS.items():
        exact = scipy_solve(problem, problem.scipy_methods[-1], 1e-13)
        if library == "SciPy":
            solves = {method: partial(scipy_solve, problem, method) for method in problem.scipy_methods}
        else:
            solves = {solver: compiled_solve(core, dfx, problem, solver) for solver in problem.solvers}
        tolerances = np.logspace(-3, -9, points).tolist()
        curves[name] = {
            solver: [point(solve, rtol, exact, repeats) for rtol in tolerances] for solver, solve in solves.items()
        }
    return curves


def point(solve: Solve, rtol: float, exact: np.ndarray, repeats: int) -> tuple[float, float]:
    error = float(np.max(np.abs(solve(rtol) / exact - 1)))
    return error, min(timeit.repeat(partial(solve, rtol), number=1, repeat=repeats))


def measure_peer(python: str, points: int, repeats: int) -> Curves:
    command = [python, __file__, "--report", "Diffrax", f"--points={points}", f"--repeats={repeats}"]
    try:
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"Cannot run Diffrax with {python}: {error}")


def plot(results: dict[str, Curves], file: Path) -> None:
    from matplotlib.figure import Figure  # The peer's Python runs this file too, and need not have it.

    figure = Figure(figsize=(11, 4.5), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(PROBLEMS)), PROBLEMS):
        for colour, (library, curves) in enumerate(results.items()):
            for style, (solver, points) in zip(["o-", "s--"], curves[name].items()):
                axes.loglog(*zip(*points), style, color=f"C{colour}", label=f"{library} {solver}")
        axes.set(title=name, xlabel="relative error", ylabel="seconds")
        axes.legend(fontsize="small")
    figure.savefig(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", help="a Python that has benchmarks/peer-requirements.txt installed")
    parser.add_argument("--points", type=int, default=7, help="tolerances from 1e-3 to 1e-9; default: %(default)s")
    parser.add_argument("--repeats", type=int, default=7, help="of which the fastest counts; default: %(default)s")
    parser.add_argument("--plot", type=Path, default=Path("work_precision.png"), help="default: %(default)s")
    parser.add_argument("--report", choices=LIBRARIES, help="only print this library's measurements, as JSON")
    options = parser.parse_args()
    if min(options.points, options.repeats) < 1:
        parser.error("--points and --repeats must be at least 1")
    if options.report:
        print(json.dumps(measure(options.report, options.points, options.repeats)))
        return

    effort = options.points, options.repeats
    peer = {"Diffrax": measure_peer(options.peer_python, *effort)} if options.peer_python else {}
    results = {library: measure(library, *effort) for library in ("gradix", "SciPy")} | peer
    for name in PROBLEMS:
        print(f"{name}, at the tightest tolerance:")
        for library, curves in results.items():
            for solver, (*_, (error, seconds)) in curves[name].items():
                print(f"  {library:8} {solver:9} error {error:.1e} in {seconds * 1e3:8.3f} ms")
    plot(results, options.plot)
    print(f"Saved the plot to {options.plot}.")


if __name__ == "__main__":
    main()

"""Checks that many compilations, and then many calls, leave the memory of the process flat. Linux only.

Each phase first runs long enough to fill the bounded caches, and its growth is measured from there.
"""

import argparse
import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import gradix as gx
import gradix.numpy as gnp
from gradix import lax

REPORTS = 10
WARM_UP = 0.5
ALLOWED_MIB = 4


def resident_mib() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


@gx.jit
def shared(x):
    return x * 2


def compile_one(n: int) -> None:
    """Every program has a shape and a constant of its own, so no cache can answer for it. Later ones are no larger."""
    size = 100 + n * 6181 % 10_007
    programs = (
        lambda x: (x * n).sum(),
        lambda x: lax.fori_loop(0, 3, lambda i, x: x + n, x),
        gx.grad(lambda x: gnp.tanh(x)[0] * n),
        lambda x: gx.pure_callback(np.negative, x, x + n),
        gx.vmap(lambda x: lax.cond(x > n, gnp.negative, gnp.square, x)),
    )
    program = (lambda x: gnp.fft.fft(x + n, 8 * size)[0]) if n % 200 == 0 else programs[n % len(programs)]
    gx.jit(lambda x: program(shared(x)[1:]))(np.ones(size, np.float32))


@gx.jit
def step(state, x):
    return {"total": state["total"] + x.sum(), "table": state["table"] * 0.5}


donating = gx.jit(lambda x: x + 1, donate_argnums=0)
calling_back = gx.jit(lambda x: gx.pure_callback(np.negative, x, x))
STATE = {"total": gnp.float32(0), "table": gnp.ones(20)}
SMALL, LARGE = np.ones(3, np.float32), gnp.ones(20_000)


def call_one(n: int) -> None:
    state = step(STATE, SMALL)
    if n % 10 == 0:
        calling_back(donating(state["table"] + n))
        shared(LARGE)


def is_flat(name: str, action: Callable[[int], None], count: int) -> bool:
    sizes = []
    for part in np.array_split(np.arange(count), REPORTS):
        for n in part.tolist():
            action(n)
        sizes.append(resident_mib())
        print(f"{n + 1:>9} {name}: {sizes[-1]:.1f} MiB", flush=True)
    growth = sizes[-1] - sizes[int(REPORTS * WARM_UP) - 1]
    print(f"{name}: {growth:+.1f} MiB after warming up, of {ALLOWED_MIB} allowed")
    return growth <= ALLOWED_MIB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compilations", type=int, default=10_000)
    parser.add_argument("--calls", type=int, default=1_000_000)
    options = parser.parse_args()
    if min(options.compilations, options.calls) < REPORTS:
        parser.error(f"--compilations and --calls must each be at least {REPORTS}")
    gx.config.update("enable_compilation_cache", False)
    phases = ("compilations", compile_one, options.compilations), ("calls", call_one, options.calls)
    outcomes = [is_flat(*phase) for phase in phases]
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())

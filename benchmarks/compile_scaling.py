"""Shows that the time to trace and compile grows linearly with the length of a program.

python benchmarks/compile_scaling.py [LENGTH ...]
"""

import gc
import sys
import time

import numpy as np

import gradix
import gradix.numpy as gnp


def scalar_chain(x, steps):
    """Four equations a step, as in each of the programs."""
    for step in range(steps):
        x = gnp.abs(x * (1 + 1e-6 * step) - 0.5) * x
    return x


def normalised_vectors(x, steps):
    for step in range(steps):
        x = (x + step) / (x * x).sum()
    return x


def many_results(x, steps):
    return [(x * step + x).max() - 1 for step in range(steps)]


def batched_chain(x, steps):
    return gradix.vmap(lambda x: scalar_chain(x, steps))(x)


PROGRAMS = {scalar_chain: (), batched_chain: (100,), normalised_vectors: (100,), many_results: (100,)}

if __name__ == "__main__":
    gradix.config.update("enable_compilation_cache", False)
    gradix.jit(gnp.sin)(1.0)  # Starts the back end.
    for program, shape in PROGRAMS.items():
        for length in map(int, sys.argv[1:] or (1000, 10_000, 100_000)):
            gradix.clear_caches()
            gc.collect()  # So that no program pays for freeing the one before.
            start = time.process_time()
            gradix.jit(program, static_argnums=1)(np.ones(shape, np.float32), length // 4)
            seconds = time.process_time() - start
            print(f"{program.__name__:20} {length:7} equations {seconds:7.2f} s {seconds / length * 1e6:6.0f} µs each")

"""One side of one workload: reports the first call, then times a round for each line that it reads.

With `--from-start`, it does nothing but reach the first result, and says so at once.
"""

import json
import os
import resource
import runpy
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

ROUND_S = 0.1
SAMPLE_SIZE = 1 << 18
MAXRSS_PER_MB = 1 << 20 if sys.platform == "darwin" else 1 << 10


def sample(leaf: Any) -> np.ndarray:
    """The whole of a small output, an even spread of a large one."""
    values = np.asarray(leaf)
    if values.size > SAMPLE_SIZE:
        values = values.ravel()[:: values.size // SAMPLE_SIZE | 1]
    return values.astype(np.complex128 if np.iscomplexobj(values) else np.float64)


def serve(file: str, name: str, size: str, outputs: str, from_start: bool, reply: Callable[[Any], None]) -> None:
    import jax  # Which library this is depends on the side, so it cannot be imported sooner.

    build = runpy.run_path(file)[name]
    if size.startswith("{"):  # A point of a sweep.
        sizes = json.loads(size)
        x64, tolerance = sizes.get("dtype") == "float64", 5e-2 if "16" in sizes.get("dtype", "") else 1e-3
    else:
        sizes, x64, tolerance = build.sizes[size], build.x64, build.tolerance
    jax.config.update("jax_enable_x64", x64)
    if not from_start:
        jax.block_until_ready(jax.jit(lambda x: x * 3)(np.ones(3, np.float32)))  # Starts the back end.
    fn, args = build(**sizes)
    jax.block_until_ready(args)

    def timed(calls: int) -> tuple[float, Any]:
        start = time.perf_counter()
        for _ in range(calls):
            result = fn(*args)
        jax.block_until_ready(result)
        return (time.perf_counter() - start) / calls, result

    first_s, result = timed(1)
    if from_start:
        reply({"tolerance": tolerance})
    np.savez(outputs, *map(sample, jax.tree.leaves(result)))
    if from_start:
        return
    del result
    timed(1)
    calls = max(1, int(ROUND_S / timed(2)[0]))
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MAXRSS_PER_MB
    reply({"first_s": first_s, "peak_mb": peak_mb, "tolerance": tolerance})
    for _ in sys.stdin:
        reply(timed(calls)[0])


def main(side: str, file: str, name: str, size: str, outputs: str, *flags: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a workload prints must not be taken for a reply.
    if side == "gradix":
        import gradix.compat

        gradix.compat.install()
    from_start = "--from-start" in flags
    serve(file, name, size, outputs, from_start, lambda value: print(json.dumps(value), file=replies, flush=True))


if __name__ == "__main__":
    main(*sys.argv[1:])

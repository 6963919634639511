"""Looks for cliffs: times a few programs beside JAX over many sizes, layouts and dtypes.

python benchmarks/sweep.py --peer-python PEER [ensemble recurrent reduction product attention]
"""

import argparse
import json
import statistics
import sys

from run import HERE, describe, measure, ratio

STATES = (2, 3, 5, 8, 13, 16, 31, 32, 64, 100, 128, 257, 512)
BATCHES = (1, 3, 7, 33, 100, 1001, 10_000, 100_000)
DTYPES = ("float64", "bfloat16", "float16")


def along(name: str, values: tuple, **others: object) -> list[dict]:
    return [{name: value, **others} for value in values]


POINTS = {
    "ensemble": [
        *along("state", STATES),
        *along("batch", BATCHES),
        *along("batch", BATCHES[:5], state=128),
        *along("dtype", DTYPES),
    ],
    "recurrent": [
        *along("state", STATES),
        *along("state", STATES, batch=1),
        *along("state", STATES[::2], gradient=True),
        *along("state", STATES[::2], batch=1, gradient=True),
        *along("batch", BATCHES),
        *along("batch", BATCHES[1:-1:2], gradient=True),
        *along("batch", (1, 16), state=257, transposed=True),
        *along("dtype", DTYPES),
    ],
    "reduction": [
        *(point for axis in (0, 1) for point in along("columns", STATES[::2], axis=axis, rows=10_000)),
        *(point for axis in (0, 1) for point in along("rows", BATCHES[::2], axis=axis)),
        *(point for axis in (0, 1) for point in along("rows", (2, 33), axis=axis, columns=100_000)),
        *(point for axis in (0, 1) for point in along("kind", ("max", "argmax", "var", "cumsum"), axis=axis)),
        *along("dtype", (*DTYPES, "int32", "int8", "complex64")),
    ],
    "product": [
        *({"m": n, "k": n, "n": n} for n in STATES[::2]),
        *({"m": n, "k": n, "n": n, "batch": (500,)} for n in STATES[:9:2]),
        *along("m", BATCHES),
        *along("n", (1, 3, 7, 33), m=10_000),
        *along("k", (1, 3, 7, 100_000)),
        *along("transposed", ("a", "b", "ab"), m=257, k=513, n=255),
        *along("transposed", ("", "a", "b"), m=1, k=1000, n=1000),
        *along("transposed", ("a",), m=8, k=100_000, n=8),
        *along("dtype", (*DTYPES, "int32", "int8", "complex64"), m=256, k=256, n=256),
    ],
    "attention": [point for flag in (False, True) for point in along("length", (64, 500, 2048, 4096), gradient=flag)],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", nargs="*", default=list(POINTS), help="default: all")
    parser.add_argument("--peer-python", required=True, help="interpreter that has the JAX stack")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.programs) - set(POINTS):
        parser.error(f"no program {', '.join(sorted(unknown))}; choose from {', '.join(POINTS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    pythons = {"jax": options.peer_python, "gradix": sys.executable}
    for program in options.programs:
        ratios = []
        for point in POINTS[program]:
            row = measure(HERE / "swept.py", program, pythons, json.dumps(point), options.rounds)
            ratios.append(ratio(row, "run_s"))
            print(f"{program:10} {json.dumps(point):64} {describe(row)}", flush=True)
        mean = statistics.geometric_mean(ratios)
        print(f"{program}: {len(ratios)} points, geometric mean {mean:.2f}x, lowest {min(ratios):.2f}x")


if __name__ == "__main__":
    main()

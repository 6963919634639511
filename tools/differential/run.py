"""Holds the array functions against JAX's, over generated arguments, and fails on an undocumented difference.

python tools/differential/run.py --peer-python PYTHON_WITH_JAX [--x64] [--timing] [PATTERN]
"""

from __future__ import annotations

import argparse
import collections
import hashlib
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from calls import LARGE, SMALL, Call, Draw
from compare import Difference, differences, reference_agrees, signature_problems
from known import explanation, undocumented
from tables import MODULES, TEMPLATES

SLOW = 1.5
TIMED_CALLS = (20, 300, 300)  # Only what seems slow is timed again, and for long enough to become hot.


class Worker:
    """A process that runs `worker.py`, and is replaced if it dies."""

    def __init__(self, *command: str, cache: Path | None = None) -> None:
        self.command, self.cache = [*command, str(Path(__file__).with_name("worker.py"))], cache
        self.process: subprocess.Popen | None = None

    def ask(self, *request: Any) -> Any:
        self.process = self.process or subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            self.process = None
            return None

    def outcome(self, call: Call) -> dict:
        key = hashlib.sha256(str(call).encode() + b"".join(x.tobytes() for x in call.arrays.values())).hexdigest()
        if self.cache and (self.cache / key).exists():
            return pickle.loads((self.cache / key).read_bytes())
        found = self.ask("outcome", call.text, call.arrays, call.jit) or {"error": ["Crash"], "message": "or a hang"}
        if self.cache:
            self.cache.mkdir(parents=True, exist_ok=True)
            (self.cache / key).write_bytes(pickle.dumps(found))
        return found


def describe(difference: Difference) -> str:
    call, aspect, ours, theirs = difference
    if aspect in ("values", "zeros"):
        same = np.isclose(ours.astype(complex), theirs.astype(complex), 1e-4, equal_nan=True)
        agrees = same if aspect == "values" else np.signbit(ours) == np.signbit(theirs)
        at = np.unravel_index(np.argmin(agrees), agrees.shape)
        given = [str(x[at] if x.ndim else x) for x in call.arrays.values() if x.shape in (ours.shape, ())]
        ours, theirs = f"{ours[at]} at ({', '.join(given)})", theirs[at]
    return f"{aspect}: {call}: gradix {ours}, JAX {theirs}"


def compare_signatures(gradix: Worker, peer: Worker, pattern: str) -> Iterator[Difference]:
    for module in MODULES:
        ours = gradix.ask("signatures", module)
        for name, theirs in peer.ask("signatures", module).items():
            if re.search(pattern, f"{module}.{name}"):
                for problem in signature_problems(ours[name], theirs) if name in ours else ["lacks the function"]:
                    yield Difference(Call(f"{module}.{name}"), "signature", problem, "has it")


def compare(gradix: Worker, peer: Worker, functions: list[str], options: argparse.Namespace) -> int:
    counts: collections.Counter[str] = collections.Counter()

    def report(difference: Difference, agreed: bool = False) -> None:
        known = explanation(difference, agreed)
        counts[f'{known.page}, "{known.words}"' if known else "unexplained"] += 1
        if options.all or not known:
            print(describe(difference) + " (NumPy agrees with gradix)" * agreed, flush=True)

    for difference in compare_signatures(gradix, peer, options.pattern):
        report(difference)
    draws = (Draw(name, seed, x64=options.x64) for seed in range(*options.seeds) for name in functions)
    calls = (draw.fill(TEMPLATES[draw.call.function]) for draw in draws)
    for call in calls:
        ours, theirs = gradix.outcome(call), peer.outcome(call)
        counts["calls"] += 1
        counts["calls that raise on both sides"] += "error" in ours and "error" in theirs
        for difference in differences(call, ours, theirs):
            report(difference, reference_agrees(call, ours))
    print(*[f"{count:6} {what}" for what, count in counts.most_common()], sep="\n")
    return counts["unexplained"]


def time_all(gradix: Worker, peer: Worker, functions: list[str]) -> int:
    slow = set()
    for name in functions:
        for size, sizes in {"small": SMALL, "large": LARGE}.items():
            call = Draw(name, 0, sizes).fill(TEMPLATES[name])
            for jit in (False, True):
                ours = theirs = np.inf
                for calls in TIMED_CALLS:
                    ours = min(ours, gradix.ask("seconds", call.text, call.arrays, jit, calls) or np.inf)
                    theirs = min(theirs, peer.ask("seconds", call.text, call.arrays, jit, calls) or np.inf)
                    if ours <= SLOW * theirs:
                        break
                else:
                    slow.add(name)
                    times = f"{1e6 * ours:.0f} µs against {1e6 * theirs:.0f}"
                    print(f"{ours / theirs:5.1f}x {size} {'jit' if jit else 'eager'} {call.text}: {times}", flush=True)
    print(f"{len(slow)} of {len(functions)} functions are more than {SLOW}x slower than JAX in some case")
    return len(slow)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names such as jnp.fft.rfft")
    parser.add_argument("--peer-python", required=True, help="an interpreter that has JAX")
    parser.add_argument("--seeds", default="0:8", type=lambda text: [*map(int, text.split(":"))], help="START:STOP")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the outcomes of one version of JAX")
    parser.add_argument("--all", action="store_true", help="list the documented differences too")
    parser.add_argument("--x64", action="store_true", help="in 64-bit mode, with 64-bit arrays among the arguments")
    parser.add_argument("--timing", action="store_true", help="compare speed instead")
    options = parser.parse_args()
    if missing := undocumented():
        sys.exit(f"The documentation does not give the reason for {missing}.")
    os.environ["JAX_ENABLE_X64"] = str(int(options.x64))
    cache = options.cache / "x64" if options.cache and options.x64 else options.cache
    gradix, peer = Worker(sys.executable, "-m", "gradix.compat"), Worker(options.peer_python, cache=cache)
    for worker in peer, gradix:  # One that never answers would seem infinitely slow, and so let the other pass.
        if worker.ask("signatures", "nn") is None:
            sys.exit(f"`{' '.join(worker.command)}` does not run. See its error above.")
    functions = [name for name in TEMPLATES if re.search(options.pattern, name)]
    with np.errstate(all="ignore"):
        failures = time_all(gradix, peer, functions) if options.timing else compare(gradix, peer, functions, options)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()

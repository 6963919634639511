"""Checks the random programs of a range of seeds, and prints a shrunk program for each that fails."""

from __future__ import annotations

import argparse
import faulthandler
import sys
import traceback
from collections.abc import Sequence

from gradix._base.config import config
from gradix.testing.checks import CHECKS, ProgramFailure, check_seed
from gradix.testing.generator import generate
from gradix.testing.properties import Disagreement


def seed_range(text: str) -> range:
    start, colon, stop = text.partition(":")
    seeds = range(int(start), int(stop) if colon else int(start) + 1)
    if not seeds or seeds.start < 0:
        raise argparse.ArgumentTypeError(f"expected a seed N or a range A:B with 0 <= A < B, but got {text}")
    return seeds


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m gradix.testing", description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default="0:1000", metavar="A:B", help="default: %(default)s")
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS), help="default: all")
    parser.add_argument("--short", action="store_true", help="make programs of a few steps, which are quicker to check")
    parser.add_argument("--show", action="store_true", help="print the programs instead of checking them")
    options = parser.parse_args(arguments)
    if options.show:
        print("\n".join(generate(seed, short=options.short).script() for seed in options.seeds))
        return 0

    failed = []
    for seed in options.seeds:
        # Shown first, so that the seed is known if native code crashes or hangs.
        print(f"seed {seed}", end="\r" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True)
        try:
            with config.override("enable_compilation_cache", False):
                check_seed(seed, options.checks, short=options.short)
        except ProgramFailure as failure:
            failed.append(seed)
            if not isinstance(failure.__cause__, Disagreement):
                traceback.print_exception(failure.__cause__, limit=-6, file=sys.stdout)
            print(failure, end="\n\n", flush=True)
    print(f"{len(options.seeds) - len(failed)} passed, {len(failed)} failed" + (f": {failed}" if failed else ""))
    return bool(failed)


if __name__ == "__main__":
    faulthandler.enable()
    sys.exit(main())

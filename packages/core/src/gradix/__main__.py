"""The command line: `python -m gradix COMMAND`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import numpy as np

import gradix
from gradix._jit.reproducers.replay import replay
from gradix.backend import Backend, plugins


def doctor(_: argparse.Namespace) -> int:
    """Report versions, plugins and devices, and try each back end."""
    gradix.print_environment_info()
    outcomes = [_works(name) for name, found in plugins.survey().items() if isinstance(found, Backend)]
    return 0 if outcomes and all(outcomes) else 1


def _works(platform: str) -> bool:
    x = np.arange(1000, dtype=np.int32)
    try:
        np.testing.assert_array_equal(gradix.jit(lambda x: (x * x).sum(), backend=platform)(x), x @ x)
    except Exception as error:
        print(f"trial on {platform}: failed: {type(error).__name__}: {error}")
        return False
    print(f"trial on {platform}: compiled and ran")
    return True


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and gives its exit status."""
    parser = argparse.ArgumentParser("python -m gradix")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("doctor", help=doctor.__doc__).set_defaults(run=doctor)
    command = commands.add_parser("replay", help="Compile the reproducer that a failure of the compiler wrote.")
    command.add_argument("file", metavar="FILE")
    command.add_argument("--platform", help="default: the one that it failed on")
    command.set_defaults(run=lambda options: replay(options.file, options.platform))
    options = parser.parse_args(arguments)
    return int(options.run(options))


if __name__ == "__main__":
    sys.exit(main())

"""Runs code written for the JAX stack on gradix, unchanged.

    python -m gradix.compat script.py [arguments]
    python -m gradix.compat -m module [arguments]

Or call `install()` before the first import of JAX.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.abc
import importlib.util
import runpy
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

# Which module stands for which. Submodules follow their package, and the longest match wins.
ALIASES = {
    "jax": "gradix",
    "equinox": "gradix.struct",
    "equinox.nn": "gradix_nn.struct",
    "flax.nnx": "gradix_nn",
    "optax": "gradix_nn.optim",
    "diffrax": "gradix_diffeq",
    "optimistix": "gradix_diffeq.roots",
}


def stand_in(name: str, aliases: Mapping[str, str] = ALIASES) -> str | None:
    """The name of the module that stands for the module `name`, if there is one."""
    matches = [peer for peer in aliases if name == peer or name.startswith(peer + ".")]
    if not matches:
        return None
    peer = max(matches, key=len)
    return aliases[peer] + name.removeprefix(peer)


class _AliasFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, aliases: Mapping[str, str]) -> None:
        self.aliases = aliases

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        # A parent with no stand-in of its own, such as `flax`, becomes an empty package.
        if stand_in(fullname, self.aliases) or any(peer.startswith(fullname + ".") for peer in self.aliases):
            return importlib.util.spec_from_loader(fullname, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if ours := stand_in(name, self.aliases):
            sys.modules[name] = importlib.import_module(ours)  # An import returns whatever it finds here afterwards.
        # `equinox.nn` is an attribute of `equinox`, but its stand-in is in a package that may not be installed.
        for peer in self.aliases:
            if peer.rpartition(".")[0] == name:
                with contextlib.suppress(ModuleNotFoundError):
                    importlib.import_module(peer)


def install(aliases: Mapping[str, str] = ALIASES) -> None:
    """Makes later imports of the JAX stack, in this process, give gradix's modules."""
    for peer, ours in aliases.items():
        if peer in sys.modules and sys.modules[peer].__name__ != ours:
            raise RuntimeError(f"{peer} is already imported. Call gradix.compat.install() before importing it.")
    if not any(isinstance(finder, _AliasFinder) and finder.aliases == aliases for finder in sys.meta_path):
        sys.meta_path.insert(0, _AliasFinder(dict(aliases)))


def main(arguments: Sequence[str]) -> None:
    """Runs a script or module with the aliases installed. Its own options are passed on untouched."""
    match arguments:
        case ["-m", module, *rest]:
            install()
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *rest] if not script.startswith("-"):
            if not Path(script).exists():
                sys.exit(f"gradix.compat: there is no file {script!r}.")
            install()
            sys.argv = [script, *rest]
            sys.path[0] = str(Path(script).resolve().parent)
            runpy.run_path(script, run_name="__main__")
        case ["-h" | "--help"]:
            print(__doc__)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])

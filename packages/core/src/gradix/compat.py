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
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from gradix._base.entry_points import entry_points

# A distribution offers a stand-in with an entry point in this group: the name of the module = the name of its own.
ENTRY_POINT_GROUP = "gradix.aliases"


def installed_aliases() -> dict[str, str]:
    """Which module stands for which: those that gradix itself has, and whatever installed distributions offer."""
    aliases = {"jax": "gradix", "equinox": "gradix.struct"}
    for entry in entry_points(ENTRY_POINT_GROUP):
        if aliases.setdefault(entry.name, entry.value) != entry.value:
            fix = "Uninstall one, or choose with `gradix.compat.install(aliases)`."
            raise RuntimeError(f"Both {aliases[entry.name]} and {entry.value} stand for {entry.name}. {fix}")
    return aliases


def stand_in(name: str, aliases: Mapping[str, str]) -> str | None:
    """The module that stands for the module `name`. Submodules follow their package, and the longest match wins."""
    matches = [peer for peer in aliases if name == peer or name.startswith(peer + ".")]
    if not matches:
        return None
    peer = max(matches, key=len)
    return aliases[peer] + name.removeprefix(peer)


def _exists(name: str) -> bool:
    try:
        return name in sys.modules or importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:  # Its package is missing too.
        return False


class _AliasFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, aliases: Mapping[str, str]) -> None:
        self.aliases = aliases

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        ours = stand_in(fullname, self.aliases)
        # A parent with no stand-in of its own, such as `flax`, becomes an empty package.
        if (ours and _exists(ours)) or any(peer.startswith(fullname + ".") for peer in self.aliases):
            return importlib.util.spec_from_loader(fullname, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if (ours := stand_in(name, self.aliases)) and _exists(ours):
            sys.modules[name] = importlib.import_module(ours)  # An import returns whatever it finds here afterwards.
        # `equinox.nn` is an attribute of `equinox`, but its stand-in is in a package that may not be installed.
        for peer in self.aliases:
            if peer.rpartition(".")[0] == name:
                with contextlib.suppress(ModuleNotFoundError):
                    importlib.import_module(peer)


def install(aliases: Mapping[str, str] | None = None) -> None:
    """Makes later imports of the JAX stack, in this process, give their stand-ins: by default, all those installed."""
    aliases = installed_aliases() if aliases is None else aliases
    for peer, ours in aliases.items():
        if peer in sys.modules and sys.modules[peer].__name__ != ours:
            raise RuntimeError(f"{peer} is already imported. Call gradix.compat.install() before importing it.")
    if not any(isinstance(finder, _AliasFinder) and finder.aliases == aliases for finder in sys.meta_path):
        sys.meta_path.insert(0, _AliasFinder(dict(aliases)))


@contextlib.contextmanager
def _standing_in() -> Iterator[None]:
    """Installs the aliases, and explains a failed import that installing the real library would not mend."""
    aliases = installed_aliases()
    install(aliases)
    try:
        yield
    except ImportError as error:
        package = (error.name or "").partition(".")[0]
        if package in {name.partition(".")[0] for alias in aliases.items() for name in alias}:
            covered = f"gradix stands in for {', '.join(sorted(aliases))}, but lacks this part"
            error.add_note(f'{covered}. "Coming from JAX" in its documentation lists the limits.')
        raise


def main(arguments: Sequence[str]) -> None:
    """Runs a script or module with the aliases installed. Its own options are passed on untouched."""
    match arguments:
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            with _standing_in():
                runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *rest] if not script.startswith("-"):
            if not Path(script).exists():
                sys.exit(f"gradix.compat: there is no file {script!r}.")
            sys.argv = [script, *rest]
            sys.path[0] = str(Path(script).resolve().parent)
            with _standing_in():
                runpy.run_path(script, run_name="__main__")
        case ["-h" | "--help"]:
            print(__doc__)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])

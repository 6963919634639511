"""What installed distributions offer to gradix.

`importlib.metadata` takes longer to import and search than a small program takes to run. So distributions that lie in
ordinary folders are read directly, in the format that the packaging specifications fix.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from typing import Any, NamedTuple


class EntryPoint(NamedTuple):
    name: str
    value: str  # "module" or "module:object.attribute", perhaps followed by "[extras]".

    def load(self) -> Any:
        module, _, path = self.value.partition("[")[0].partition(":")
        return functools.reduce(getattr, re.findall(r"\w+", path), importlib.import_module(module.strip()))


def entry_points(group: str) -> list[EntryPoint]:
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_distributions")]
    if finders != [PathFinder] or any(os.path.isfile(entry) or entry.endswith(".egg") for entry in _path()):
        from importlib import metadata

        return [EntryPoint(entry.name, entry.value) for entry in metadata.entry_points(group=group)]
    return [entry for folder in metadata_folders() for entry in _declared(folder, group)]


def _path() -> list[str]:
    return [entry for entry in sys.path if isinstance(entry, str)]  # Imports too pass over the rest.


def metadata_folders() -> list[str]:
    """For each distribution, the first on the path."""
    folders: dict[str, str] = {}
    for entry in _path():
        with contextlib.suppress(OSError):
            for name in os.listdir(entry or "."):
                if name.endswith((".dist-info", ".egg-info")):
                    distribution = name.rpartition(".")[0].partition("-")[0].replace(".", "_").lower()
                    folders.setdefault(distribution, os.path.join(entry, name))
    return list(folders.values())


def _declared(folder: str, group: str) -> Iterator[EntryPoint]:
    with contextlib.suppress(OSError), open(os.path.join(folder, "entry_points.txt"), "rb") as file:
        section = None
        for line in map(str.strip, file.read().decode(errors="replace").splitlines()):
            if line.startswith("["):
                section = line.strip("[]")
            elif section == group and "=" in line and not line.startswith("#"):
                yield EntryPoint(*map(str.strip, line.split("=", 1)))

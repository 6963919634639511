"""Submodules that load when they are first used."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable
from types import ModuleType


def submodule_loader(package: str) -> Callable[[str], ModuleType]:
    """A `__getattr__` for a package, through which its public submodules need no import statement of their own."""

    def load(name: str) -> ModuleType:
        if name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load

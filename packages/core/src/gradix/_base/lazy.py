"""Names and modules that load when they are first used, so that a program pays only for what it calls."""

from __future__ import annotations

import importlib
import importlib.util
import re
import sys
from collections.abc import Callable
from typing import Any

_IMPORT = re.compile(r"\n    from (\S+) import [(\s]*(\w+) as (\w+)")
_ALIAS = re.compile(r"\n    (\w+) = (\w+)(?=\s)")


def lazy_exports(
    package: str, prepare: Callable[[Any, str, str], Any] = lambda value, package, name: value
) -> Callable[[str], Any]:
    """A `__getattr__` for a package that writes its `from module import name as name` under `if TYPE_CHECKING:`.

    Editors and type checkers read those lines, and any `alias = name` among them, as they stand. At run time each takes
    effect when its name is first used. `dir` and `import *` see every name. Any public submodule loads too, but
    checkers see it only if it has a line. Assign the result under `else:`, or they take every misspelt name for `Any`.
    The package shows what `prepare` makes of each value.
    """
    namespace = vars(sys.modules[package])
    source = namespace["__loader__"].get_data(namespace["__file__"]).decode()
    homes = {name: (module, original) for module, original, name in _IMPORT.findall(source)}
    homes |= {alias: homes[name] for alias, name in _ALIAS.findall(source)}
    namespace.pop("TYPE_CHECKING", None)

    def names() -> list[str]:
        return sorted({*namespace, *homes})

    def is_submodule(name: str) -> bool:
        return name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"{package}.{name}") is not None

    def load(name: str) -> Any:
        if name == "__all__":
            return [name for name in names() if not name.startswith("_")]
        if name not in homes and not is_submodule(name):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module, original = homes.get(name, (package, name))
        if module == package:
            value = importlib.import_module(f"{package}.{original}")
        else:
            value = getattr(importlib.import_module(module), original)
        return namespace.setdefault(name, prepare(value, package, name))  # Later uses find it there.

    namespace["__dir__"] = names
    return load


class LazyModule:
    """Stands for a module that few programs need, but those on a hot path, where an import statement is too slow."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(importlib.import_module(self.__name__), name))


class LazyMethod:
    """Stands for a method of a class until it is first looked up, and then puts what `make` gives in its own place."""

    def __init__(self, cls: type, name: str, make: Callable[[], Any]) -> None:
        self._class, self._name, self._make = cls, name, make

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        method = self._make()
        setattr(self._class, self._name, method)
        return method.__get__(instance, owner)

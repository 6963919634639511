"""From programs to loaded code, by way of a cache in memory and one on disk."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gradix._base.config import config
from gradix._base.log import warn
from gradix._base.version import __version__
from gradix._ir.program import Program
from gradix._jit.artefact import Artefact, Checks
from gradix._jit.fingerprint import fingerprint
from gradix._jit.reproducers.catching import Task, diagnosing
from gradix.backend import disk_cache
from gradix.backend.interface import Backend, Executable

if TYPE_CHECKING:
    from gradix._compiler.pipeline import Lowering

CAPACITY = 2048  # A loaded kernel takes about 50 KB and two memory maps.
_COMPILER = f"{__version__} {np.__version__} {disk_cache.source_stamp(os.path.dirname(os.path.dirname(__file__)))}"


class LoadedCode(NamedTuple):
    executable: Executable
    constants: Sequence[np.ndarray]
    checks: Checks
    size: int  # Of the code, in bytes.
    foreign: tuple[Any, ...]  # Kept alive, so that no other object takes an identity that is in the key.


_loaded: collections.OrderedDict[str, LoadedCode] = collections.OrderedDict()


def clear() -> None:
    _loaded.clear()


@functools.cache
def _backend_fingerprint(backend: Backend) -> str:
    return backend.fingerprint()


def lower(program: Program, backend: Backend, name: str, donated: Sequence[int]) -> Lowering:
    from gradix._compiler import pipeline  # A process that finds all its code on disk never needs it.

    external = fingerprint(program).external
    return pipeline.lower_program(program, backend.machine, name=name, external=external, donated=donated)


def build(program: Program, backend: Backend, name: str, donated: tuple[int, ...]) -> Artefact:
    lowering = lower(program, backend, name, donated)
    return Artefact(backend.compile(lowering.kernel), lowering.result_types, lowering.constants, lowering.checks)


def _load_anew(task: Task, backend: Backend, name: str, key: str) -> LoadedCode:
    def make() -> Artefact:
        with diagnosing(task, backend, name):
            return build(task.program, backend, name, task.donated)

    if config.log_compiles:
        warn("Compiling %s for %s on %s.", name, task.program.in_avals, backend.platform)
    foreign = fingerprint(task.program).foreign
    made = make() if foreign else Artefact.decode(disk_cache.cached(key + _COMPILER, lambda: make().encode()))
    with diagnosing(task._replace(step="load"), backend, name):
        executable = backend.load(made.code, made.result_types)
    executable.label(name)
    return LoadedCode(executable, made.constants, made.checks, len(made.code), foreign)


def load(program: Program, backend: Backend, name: str, donated: tuple[int, ...]) -> LoadedCode:
    """The program's code, which is compiled only if that of no equivalent program is at hand."""
    key = f"{fingerprint(program).digest} {donated} {config.enable_x64} {_backend_fingerprint(backend)}"
    loaded = _loaded.pop(key, None)
    if loaded is None:
        loaded = _load_anew(Task(program, "compile", donated), backend, name, key)
    _loaded[key] = loaded
    if len(_loaded) > CAPACITY:
        with contextlib.suppress(KeyError):  # Another thread may have cleared the cache.
            _loaded.popitem(last=False)
    return loaded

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
from gradix._base.errors import is_fault
from gradix._base.log import warn
from gradix._base.version import __version__
from gradix._ir.program import Program
from gradix._jit.artefact import Artefact, Checks
from gradix._jit.fingerprint import fingerprint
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


def _build_or_diagnose(program: Program, backend: Backend, name: str, donated: tuple[int, ...]) -> Artefact:
    try:
        return build(program, backend, name, donated)
    except Exception as error:
        if config.write_reproducers and is_fault(error):
            from gradix._jit.reproducers.report import diagnosis

            if explained := diagnosis(error, build, program, backend, name, donated):
                raise explained from error
        raise


def load(program: Program, backend: Backend, name: str, donated: tuple[int, ...]) -> LoadedCode:
    """The program's code, which is compiled only if that of no equivalent program is at hand."""
    digest, _, foreign = fingerprint(program)
    key = f"{digest} {donated} {config.enable_x64} {_backend_fingerprint(backend)}"
    make = functools.partial(_build_or_diagnose, program, backend, name, donated)
    loaded = _loaded.pop(key, None)
    if loaded is None:
        if config.log_compiles:
            warn("Compiling %s for %s on %s.", name, program.in_avals, backend.platform)
        made = make() if foreign else Artefact.decode(disk_cache.cached(key + _COMPILER, lambda: make().encode()))
        executable = backend.load(made.code, made.result_types)
        executable.label(name)
        loaded = LoadedCode(executable, made.constants, made.checks, len(made.code), foreign)
    _loaded[key] = loaded
    if len(_loaded) > CAPACITY:
        with contextlib.suppress(KeyError):  # Another thread may have cleared the cache.
            _loaded.popitem(last=False)
    return loaded

"""From an exception in the compiler to an error that names the operation and a file that reproduces it."""

from __future__ import annotations

import os
import platform
import tempfile
import time
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradix._base.config import config
from gradix._base.errors import CompilationError
from gradix._base.source import describe, user_location
from gradix._base.version import __version__
from gradix._ir.program import Equation, Program, nested_equations
from gradix._jit.reproducers.attempt import attempt
from gradix._jit.reproducers.catching import Task
from gradix._jit.reproducers.file import Reproducer, dumps, loads
from gradix._jit.reproducers.operations import DamagedFileError
from gradix._jit.reproducers.shrinking import inlined, shrink
from gradix.backend.interface import Backend

SHRINKING_SECONDS = 10.0
_OPERATIONS_SHOWN = 6


def _origin(error: Exception) -> str:
    """The exception's class and gradix's innermost function. Its message could quote the user, so it is left out."""
    frames = [(frame.f_globals.get("__name__", ""), frame) for frame, _ in traceback.walk_tb(error.__traceback__)]
    module, frame = [(name, frame) for name, frame in frames if name.startswith(("gradix.", "gradix_"))][-1]
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return f"{kind.__name__} in {module}.{frame.f_code.co_qualname}"


def _symptom(error: Exception) -> tuple[Any, ...]:
    """Equal for two failures if they are, as far as can be told, the same."""
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    return type(error), frame.f_code, line


def diagnosis(error: Exception, task: Task, backend: Backend, name: str) -> CompilationError | None:
    """None if the error does not recur, as when it came from a signal handler, or the program is too deep."""
    deadline, symptom = time.monotonic() + SHRINKING_SECONDS, _symptom(error)

    def recurs(task: Task, name: str = name) -> bool:
        try:
            attempt(task, backend, name)
        except Exception as again:
            return _symptom(again) == symptom
        return False

    try:
        plain = _plain(task)
    except RecursionError:
        return None
    if recurs(plain):
        smallest = plain.narrowed(shrink(plain.program, lambda part: recurs(plain.narrowed(part)), deadline))
    elif recurs(task):
        smallest = plain
    else:
        return None
    versions = f"gradix {__version__}, Python {platform.python_version()}, NumPy {np.__version__}"
    about = {"failure": _origin(error), "versions": versions, "back end": backend.description()}
    content = dumps(Reproducer(smallest, backend.platform, config.enable_x64, about))
    try:
        is_faithful = time.monotonic() > deadline or recurs(loads(content).task, "reproducer")
    except DamagedFileError:  # It is beyond the limits of a file.
        is_faithful = False
    cause = "".join(traceback.format_exception_only(error)).splitlines()[0]
    over = f" over {dict(task.mesh.shape)}" if task.step == "partition" else ""
    lines = [
        f"gradix could not {task.step} `{name}`{over} for {backend.platform}: {cause}",
        *_culprits(smallest.program),
    ]
    return CompilationError("\n".join([*lines, _saved(content, is_faithful)]))


def _plain(task: Task) -> Task:
    """The task as a file can hold it: with few kinds of operations, and with no layout stated in a type."""
    return task._replace(program=inlined(task.program), mesh=task.mesh.update(axis_types=None))


def _culprits(program: Program) -> list[str]:
    def types(atoms: Sequence[Any]) -> str:
        return ", ".join(str(atom.aval) for atom in atoms)

    def line(equation: Equation) -> str:
        call = f"{equation.primitive.name}({types(equation.inputs)}) -> {types(equation.outputs) or '()'}"
        return f"  {describe(equation.location or user_location())}: {call}"

    equations = list(nested_equations(program))
    lines = list(map(line, equations[-_OPERATIONS_SHOWN:]))  # The earlier ones are likely only to lead up to these.
    more = [f"  and before these, {len(equations) - len(lines)} more"] * (len(equations) > len(lines))
    return ["The smallest failing part that was found is", *lines, *more] if lines else []


def _saved(content: bytes, is_faithful: bool) -> str:
    """Writes the file, and says what to do with it."""
    try:
        descriptor, path = tempfile.mkstemp(".json", "gradix-reproducer-")
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
    except OSError as error:
        return f"This is a fault in gradix. A reproducer could not be written: {error}."
    doubt = "" if is_faithful else " The failure depends on something that is left out, so the file does not show it."
    return (
        f"This is a fault in gradix. Please report it with the file below, which holds none of your code, names or "
        f"data.{doubt}\n  python -m gradix replay {path}"
    )

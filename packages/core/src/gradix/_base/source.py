"""Places in the user's code, cheap to record and resolved to lines only when shown."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from types import CodeType, FrameType
from typing import TypeAlias

# A code object and the offset of an instruction in it.
Location: TypeAlias = tuple[CodeType, int]


class Backward(tuple[CodeType, int]):
    """The location of an operation that belongs to the backward pass of the code there."""

    __slots__ = ()


_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


class _InternalFiles(dict[str, bool]):
    prefixes: tuple[str, ...] = (_PACKAGE, "<gradix")

    def __missing__(self, filename: str) -> bool:
        internal = filename.startswith(self.prefixes) or filename in (contextlib.__file__, functools.__file__)
        self[filename] = internal
        return internal


_is_internal = _InternalFiles()


def hide_frames(folder: str) -> None:
    """Says that the code in a plugin's or a library's folder is not the user's. Errors name the line that calls it."""
    _is_internal.prefixes += (folder + os.sep,)
    _is_internal.clear()


def is_internal(code: CodeType) -> bool:
    return _is_internal[code.co_filename]


def user_location() -> Location | None:
    """The innermost running line outside gradix."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if not _is_internal[code.co_filename]:
            return code, frame.f_lasti
        frame = frame.f_back
    return None


def describe(location: Location | None) -> str:
    """A location as "train.py:41, in `update`"."""
    if location is None:
        return "an unknown line"
    code, offset = location
    line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    part = "the backward pass of " if isinstance(location, Backward) else ""
    return f"{os.path.basename(code.co_filename)}:{line or code.co_firstlineno}, in {part}`{code.co_name}`"


def located(message: str) -> str:
    """A message, led by the user's running line."""
    return f"{describe(user_location())}: {message}"

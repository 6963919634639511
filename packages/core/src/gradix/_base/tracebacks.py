"""Tracebacks without gradix's own frames. Nothing here runs until an exception is raised."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar

from gradix._base.config import config
from gradix._base.source import is_internal

Function = TypeVar("Function", bound=Callable[..., Any])
_NOTE = "gradix's own frames are hidden. Set GRADIX_TRACEBACK_FILTERING=off to see them."


def hide_own_frames(error: Exception) -> None:
    """For an exception on its way out of gradix. A bare `raise` then adds no frame back."""
    if config.traceback_filtering == "off":
        return
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    for shown in reversed([item for item in entries if not is_internal(item.tb_frame.f_code)]):
        entry = TracebackType(entry, shown.tb_frame, shown.tb_lasti, shown.tb_lineno)
    BaseException.with_traceback(error, entry)
    notes = vars(error).setdefault("__notes__", [])  # `add_note` fails on an exception that is a frozen dataclass.
    if _NOTE not in notes:
        notes.append(_NOTE)


def boundary(function: Function) -> Function:
    """Marks a function through which exceptions leave gradix."""

    @functools.wraps(function)
    def filtering(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            hide_own_frames(error)
            raise

    return filtering  # type: ignore[return-value]

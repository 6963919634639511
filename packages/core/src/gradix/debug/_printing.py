"""Calling back, printing and logging from a running program."""

from __future__ import annotations

import builtins
import functools
import logging
import string
from collections.abc import Callable
from typing import Any

from gradix._base.source import located
from gradix._jit.callbacks import call_back


def callback(
    callback: Any = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    **kwargs: Any,
) -> Any:
    """Calls a Python function on the values of its arguments, each time that the program gets here.

    Calls keep the program's order whether or not they are `ordered`, and one device holds the whole value whether or
    not it is `partitioned`. Under `vmap` there is one for each example that gets here. Without a function, it returns
    one that takes the function and its arguments.
    """
    if callback is None and not args and not kwargs:
        return lambda function, *args, **kwargs: call_back("debug.callback", function, None, (args, kwargs), False)
    return call_back("debug.callback", callback, None, (args, kwargs), is_pure=False)


class _FieldCheck(string.Formatter):
    """Finds, while tracing, the mistakes that formatting would find only when the program runs."""

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> tuple[None, Any]:
        head = field_name.partition(".")[0].partition("[")[0]
        key = int(head) if head.isdigit() else head
        if key not in (range(len(args)) if isinstance(key, int) else kwargs):
            raise ValueError(located(f"debug.print has no argument for the field {{{head}}}."))
        return None, key

    def format_field(self, value: Any, format_spec: str) -> str:
        return ""

    def check_unused_args(self, used_args: Any, args: Any, kwargs: Any) -> None:
        if unused := [key for key in (*range(len(args)), *kwargs) if key not in used_args]:
            fix = "Give each a {} field, and pass values as arguments rather than in an f-string."
            raise ValueError(located(f"The format of debug.print leaves out the arguments {unused}. {fix}"))


def print(
    fmt: str | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> Any:
    """Prints `fmt.format(*args, **kwargs)` with the values of the arguments, as a `callback` would."""
    if fmt is None and not args and not kwargs:
        return functools.partial(print, ordered=ordered, partitioned=partitioned, skip_format_check=skip_format_check)
    return _write("debug.print", builtins.print, fmt, args, kwargs, skip_format_check)


def log(
    fmt: str,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> None:
    """Like `print`, but to the logger "gradix" at the level INFO."""
    _write("debug.log", logging.getLogger("gradix").info, fmt, args, kwargs, skip_format_check)


def _write(name: str, write: Callable[[str], None], fmt: Any, args: Any, kwargs: Any, is_trusted: bool) -> None:
    if not isinstance(fmt, str):
        raise TypeError(located(f"{name} needs a format string first, as in `{name}('{{}}', x)`, got {fmt!r}."))
    if not is_trusted:
        _FieldCheck().vformat(fmt, args, kwargs)
    call_back(name, lambda *a, **k: write(fmt.format(*a, **k)), None, (args, kwargs), is_pure=False)

"""Calling back, printing and logging from a running program."""

from __future__ import annotations

import builtins
import functools
import logging
from collections.abc import Callable, Collection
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


class _StandIn:
    """Takes an argument's place in a trial of the format, and notes whether a field shows it or a part of it."""

    def __init__(self, key: int | str, shown: set[int | str]) -> None:
        self.__key, self.__shown = key, shown

    def __format__(self, specification: str) -> str:
        self.__shown.add(self.__key)
        return "0"  # It may end up inside the specification of another field.

    def __repr__(self) -> str:
        return format(self)

    def __getitem__(self, part: Any) -> _StandIn:
        return self

    __getattr__ = __getitem__


def _check_format(name: str, fmt: str, count: int, keywords: Collection[str]) -> None:
    """Finds, while tracing, the mistakes that formatting would find only when the program runs."""
    shown: set[int | str] = set()
    try:
        fmt.format(*[_StandIn(key, shown) for key in range(count)], **{key: _StandIn(key, shown) for key in keywords})
    except KeyError as error:
        raise ValueError(located(f"{name} has no argument for the field {{{error.args[0]}}}.")) from None
    except (IndexError, ValueError) as error:
        raise ValueError(located(f"{name} cannot format {count} positional arguments with {fmt!r}: {error}.")) from None
    if unused := [key for key in (*range(count), *keywords) if key not in shown]:
        fix = "Give each a {} field, and pass values as arguments rather than in an f-string."
        raise ValueError(located(f"The format of {name} leaves out the arguments {unused}. {fix}"))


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
        _check_format(name, fmt, len(args), kwargs)
    call_back(name, lambda *a, **k: write(fmt.format(*a, **k)), None, (args, kwargs), is_pure=False)

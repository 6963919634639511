"""What `debug_nans` and `debug_infs` need to know of the code that runs eagerly."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from gradix._base.config import config
from gradix._base.pytree import tree_leaves
from gradix._primitives.elementwise import barrier
from gradix._tracing.array import Array

T = TypeVar("T")


class _Watch(threading.local):
    is_suspended = False
    tape: list[Any] | None = None  # Inside `as_one_operation`, the steps that gave invalid values.
    is_provisional = False  # Whether an invalid value may yet be left out, and so is only noted.


watch = _Watch()


def is_watching() -> bool:
    return config.debug_nans or config.debug_infs


def as_one_operation(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Calls gradix's own code, which may compute invalid values that it then leaves out. Only its results count."""
    if watch.tape is not None or not is_watching():
        return function(*args, **kwargs)
    watch.tape, watch.is_provisional = [], True
    try:
        results = function(*args, **kwargs)
        watch.is_provisional = False
        for x in tree_leaves(results):
            if isinstance(x, Array):
                barrier(x)  # Brings the value to the watcher, through whatever transformations lie between.
        return results
    finally:
        watch.tape, watch.is_provisional = None, False

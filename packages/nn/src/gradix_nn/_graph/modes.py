"""Flax's options `graph` and `graph_updates`, which trade references between nodes for speed when they are false.

Here references cost nothing, so most functions do the same in either mode.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


def is_tree_mode(graph: bool | None, graph_updates: bool | None) -> bool:
    return graph is False or graph_updates is False


def in_any_mode(function: Callable[..., Result]) -> Callable[..., Result]:
    """Accepts the options, for a function that gives every program which is valid in a mode that mode's result."""

    @functools.wraps(function)
    def call(*args: Any, graph: bool | None = None, graph_updates: bool | None = None, **kwargs: Any) -> Result:
        return function(*args, **kwargs)

    return call

"""Flax's options `graph` and `graph_updates`, which trade references between nodes for speed when they are false.

Here references cost nothing, so most functions do the same in either mode.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypedDict, TypeVar, cast, overload

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result", covariant=True)


class Mode(TypedDict, total=False):
    """The two options, for a function that has overloads of its own."""

    graph: bool | None
    graph_updates: bool | None


class InAnyMode(Protocol[Parameters, Result]):
    """A function with the two options added, which Python's types can say only through overloads."""

    @overload
    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result: ...
    @overload
    def __call__(self, *args: Any, graph: bool | None, **kwargs: Any) -> Result: ...
    @overload
    def __call__(self, *args: Any, graph_updates: bool | None, **kwargs: Any) -> Result: ...


def is_tree_mode(graph: bool | None, graph_updates: bool | None) -> bool:
    return graph is False or graph_updates is False


def in_any_mode(function: Callable[Parameters, Result]) -> InAnyMode[Parameters, Result]:
    """Accepts the options, for a function that gives every program which is valid in a mode that mode's result."""

    @functools.wraps(function)
    def call(*args: Any, graph: bool | None = None, graph_updates: bool | None = None, **kwargs: Any) -> Result:
        return function(*args, **kwargs)

    return cast("InAnyMode[Parameters, Result]", call)

"""How transformations, and the functions that they make, appear to their callers."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, cast, overload

from gradix.extend import boundary
from gradix_nn._graph.modes import in_any_mode
from gradix_nn._graph.nodes import Node
from gradix_nn._transforms.boundary import Function

Options = ParamSpec("Options")
Parameters = ParamSpec("Parameters")


class Decorator(Protocol):
    """Gives a function that takes the same arguments."""

    def __call__(self, f: Callable[Parameters, Any], /) -> Callable[Parameters, Any]: ...


class Transformation(Protocol[Options]):
    """Takes a function and options, or is a decorator if it gets only options. `InAnyMode` explains the last four."""

    @overload
    def __call__(
        self, f: Callable[Parameters, Any], *args: Options.args, **options: Options.kwargs
    ) -> Callable[Parameters, Any]: ...
    @overload
    def __call__(self, *args: Options.args, **options: Options.kwargs) -> Decorator: ...
    @overload
    def __call__(self, f: Function, *, graph: bool | None, **options: Any) -> Function: ...
    @overload
    def __call__(self, f: Function, *, graph_updates: bool | None, **options: Any) -> Function: ...
    @overload
    def __call__(self, *, graph: bool | None, **options: Any) -> Decorator: ...
    @overload
    def __call__(self, *, graph_updates: bool | None, **options: Any) -> Decorator: ...


def decorator_without_function(transformation: Callable[Concatenate[Any, Options], Any]) -> Transformation[Options]:
    """Lets a transformation be called with its options alone."""
    keyword = next(iter(inspect.signature(transformation).parameters))

    @functools.wraps(transformation)
    @boundary
    def transform(*args: Any, **options: Any) -> Any:
        if not args and keyword not in options:
            return functools.partial(transform, **options)
        if not callable(function := args[0] if args else options[keyword]):
            raise TypeError(f"{transformation.__name__}: Expected a callable value, got {function!r}.")
        return transformation(*args, **options)

    return cast("Transformation[Options]", transform)


def decorator_in_any_mode(transformation: Callable[Concatenate[Any, Options], Any]) -> Transformation[Options]:
    """`decorator_without_function` of `in_any_mode`. Stacked, the two would hide the options from type checkers."""
    return cast("Transformation[Options]", decorator_without_function(in_any_mode(transformation)))


def update_wrapper(wrapper: Function, function: Function) -> Function:
    """A module's attributes are its state, so only a plain function's are copied."""
    return functools.update_wrapper(wrapper, function, updated=["__dict__"] * (not isinstance(function, Node)))


def wraps(function: Function) -> Callable[[Function], Function]:
    """The wrapper is what users call, so it is also a boundary of tracebacks."""
    return lambda wrapper: update_wrapper(boundary(wrapper), function)


def named_like(function: Function, pure: Function) -> Function:
    """Makes gradix's errors and programs give the name and the line of the user's function."""
    inner: Any = lambda *args: pure(*args)
    outer: Any = functools.partial(inner)
    inner.__wrapped__, outer.__signature__ = function, inspect.signature(pure)
    outer.__name__ = getattr(function, "__name__", type(function).__name__)
    return outer

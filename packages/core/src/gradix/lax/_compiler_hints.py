"""Operations that speak to the compiler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from gradix._base.pytree import tree_leaves, tree_map
from gradix._base.source import located
from gradix._jit.placement import Placement
from gradix._primitives.elementwise import barrier
from gradix._primitives.platform import PlatformIndex
from gradix._tracing.core import EAGER, state
from gradix.lax._arguments import operand
from gradix.lax._branches import switch
from gradix.lax._staged_functions import require_callable

T = TypeVar("T")


def optimization_barrier(x: T, /) -> T:
    """The pytree as it is, but the compiler neither rewrites nor shares operations across any of its leaves."""
    return tree_map(lambda leaf: barrier(operand("optimization_barrier", leaf)), x)


def platform_dependent(*args: Any, default: Callable[..., T] | None = None, **per_platform: Callable[..., T]) -> T:
    """Calls the function named after the platform that runs the program, such as `cpu` or `cuda`, or else `default`.

    Under a transformation all are traced, and must give the same types. Only the chosen one is compiled.
    """
    if "gpu" in per_platform:
        raise ValueError(located("platform_dependent needs the name of one platform: use `cuda` in place of `gpu`."))
    require_callable("platform_dependent", **per_platform)
    platforms: list[str | None] = [*per_platform]
    functions = [*per_platform.values()]
    if default is not None:
        platforms, functions = [*platforms, None], [*functions, default]
    index = PlatformIndex(tuple(platforms))
    if state.trace is EAGER:
        return functions[index.position(Placement.of(tree_leaves(args)).backend.platform)](*args)
    if len(functions) == 1:  # `switch` would drop the index, and with it the check of the platform.
        functions *= 2
    return switch(index(), functions, *args)

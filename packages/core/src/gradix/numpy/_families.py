"""Makes NumPy's elementwise functions from functions of arrays that are already promoted."""

from __future__ import annotations

from collections.abc import Callable

from gradix._base.tracebacks import hide_own_frames
from gradix._tracing.array import Array
from gradix.lax._arguments import named
from gradix.numpy._promotion import Domain, promote_one, promote_pair
from gradix.typing import ArrayLike

Unary = Callable[[ArrayLike], Array]
Binary = Callable[[ArrayLike, ArrayLike], Array]


def unary(name: str, apply: Callable[[Array], Array], domain: Domain, doc: str) -> Unary:
    def function(x: ArrayLike) -> Array:
        try:
            return apply(promote_one(name, x, domain))
        except Exception as error:
            hide_own_frames(error)
            raise

    return named(function, name, doc)


def binary(name: str, apply: Callable[[Array, Array], Array], domain: Domain, doc: str) -> Binary:
    def function(x1: ArrayLike, x2: ArrayLike) -> Array:
        try:
            return apply(*promote_pair(name, x1, x2, domain))
        except Exception as error:
            hide_own_frames(error)
            raise

    return named(function, name, doc)


def unary_in(domain: Domain) -> Callable[[Callable[[Array], Array]], Unary]:
    """`unary` as a decorator."""
    return lambda apply: unary(apply.__name__, apply, domain, apply.__doc__ or "")


def binary_in(domain: Domain) -> Callable[[Callable[[Array, Array], Array]], Binary]:
    """`binary` as a decorator."""
    return lambda apply: binary(apply.__name__, apply, domain, apply.__doc__ or "")

"""What a solver may know of a Brownian path over one step.

Over `[s, t]`, with `h = t - s` and the bridge `B(r) = W(r) - W(s) - (r - s) / h * (W(t) - W(s))`:

    W = W(t) - W(s)                                 variance h
    H = ∫ B(r) dr / h                               variance h / 12
    K = ∫ B(r) (h / 2 - (r - s)) dr / h²            variance h / 720

The three are independent Gaussians.
"""

from __future__ import annotations

import dataclasses
from typing import Any, Self

from gradix.struct import AbstractVar, Module
from gradix_diffeq import _trees as trees

VARIANCES = {"W": 1.0, "H": 1 / 12, "K": 1 / 720}  # Over an interval of length 1.


class AbstractBrownianIncrement(Module):
    """Holds at least the length `dt` of an interval and the increment `W` over it."""

    dt: AbstractVar[Any]
    W: AbstractVar[Any]

    def oriented(self, direction: Any) -> Self:
        """This increment if `direction` is 1, and that of the path run backward if it is -1, which has the same H."""
        odd = [name for name in ("dt", *areas_of(type(self))) if name != "H"]
        return dataclasses.replace(self, **{name: trees.scale(direction, getattr(self, name)) for name in odd})


class AbstractSpaceTimeLevyArea(AbstractBrownianIncrement):
    """Also holds the space-time Lévy area `H`."""

    H: AbstractVar[Any]


class AbstractSpaceTimeTimeLevyArea(AbstractSpaceTimeLevyArea):
    """Also holds the space-time-time Lévy area `K`."""

    K: AbstractVar[Any]


class BrownianIncrement(AbstractBrownianIncrement):
    """The increment `W` over an interval of length `dt`."""

    dt: Any
    W: Any


class SpaceTimeLevyArea(AbstractSpaceTimeLevyArea):
    """The increment `W` and the space-time Lévy area `H` over an interval of length `dt`."""

    dt: Any
    W: Any
    H: Any


class SpaceTimeTimeLevyArea(AbstractSpaceTimeTimeLevyArea):
    """The increment `W`, the space-time Lévy area `H` and the space-time-time area `K` over a length `dt`."""

    dt: Any
    W: Any
    H: Any
    K: Any


def areas_of(kind: type[AbstractBrownianIncrement]) -> tuple[str, ...]:
    """Which of W, H and K a class of increments holds."""
    if issubclass(kind, AbstractSpaceTimeTimeLevyArea):
        return "W", "H", "K"
    return ("W", "H") if issubclass(kind, AbstractSpaceTimeLevyArea) else ("W",)

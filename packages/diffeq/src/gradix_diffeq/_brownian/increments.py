"""What a solver may know of a Brownian path over one step.

Over `[s, t]`, with `h = t - s` and the bridge `B(r) = W(r) - W(s) - (r - s) / h * (W(t) - W(s))`:

    W = W(t) - W(s)                                 variance h
    H = ∫ B(r) dr / h                               variance h / 12
    K = ∫ B(r) (h / 2 - (r - s)) dr / h²            variance h / 720

The three are independent Gaussians.
"""

from __future__ import annotations

from typing import Any

from gradix.struct import AbstractVar, Module


class AbstractBrownianIncrement(Module):
    """Holds at least the length `dt` of an interval and the increment `W` over it."""

    dt: AbstractVar[Any]
    W: AbstractVar[Any]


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

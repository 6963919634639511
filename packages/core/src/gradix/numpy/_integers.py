"""Divisors, multiples and packed bits."""

from __future__ import annotations

from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._tracing.array import Array
from gradix.lax._arguments import check_choice
from gradix.lax._hot import fused_when_hot
from gradix.lax._loops import while_loop
from gradix.numpy._creation import arange
from gradix.numpy._families import binary_in
from gradix.numpy._math import fmod
from gradix.numpy._promotion import truth
from gradix.numpy._shapes import along, broadcast_arrays, moveaxis
from gradix.typing import ArrayLike


@binary_in(dtypes.ALL)
@fused()
def gcd(x: Array, y: Array) -> Array:
    """The greatest common divisor of integers, by Euclid's algorithm."""
    if x.dtype not in dtypes.INTEGER:
        raise ValueError(located(f"gcd and lcm need integers, got dtype {x.dtype}."))

    def step(pair: list[Array]) -> list[Array]:
        a, b = pair
        return [ops.select(b == 0, a, b), fmod(a, b)]

    return abs(while_loop(lambda pair: pair[1].any(), step, list(broadcast_arrays(x, y)))[0])


@binary_in(dtypes.ALL)
@fused()
def lcm(x: Array, y: Array) -> Array:
    """The least common multiple of integers."""
    divisor = gcd(x, y)
    return abs(ops.mul(ops.div(x, ops.select(divisor == 0, 1, divisor)), y))


def _bit_places(name: str, bitorder: str) -> Array:
    check_choice(name, "bitorder", bitorder, ("big", "little"))
    return arange(8, dtype=dtypes.UINT8)[:: -1 if bitorder == "big" else 1]


@fused_when_hot
def packbits(a: ArrayLike, axis: int | None = None, bitorder: str = "big") -> Array:
    """Whether each integer or bool along an axis is not zero, packed eight to a uint8."""
    x, axis = along("packbits", a, axis)
    if x.dtype in dtypes.INEXACT:
        raise TypeError(located(f"packbits needs integers or bools, got {x.aval}."))
    bits = moveaxis(truth("packbits", x), axis, -1).astype(dtypes.UINT8)
    bits = shapes.pad(bits, [(0, 0, 0)] * (x.ndim - 1) + [(0, -x.shape[axis] % 8, 0)])
    octets = shapes.reshape(bits, (*bits.shape[:-1], bits.shape[-1] // 8, 8))
    return moveaxis(ops.shift_left(octets, _bit_places("packbits", bitorder)).sum(-1, dtypes.UINT8), -1, axis)


@fused_when_hot
def unpackbits(a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: str = "big") -> Array:
    """The bits of uint8 elements along an axis: `count` of them, or if it is negative all but so many."""
    x, axis = along("unpackbits", a, axis)
    if x.dtype != dtypes.UINT8:
        raise TypeError(located(f"unpackbits needs uint8 elements, got {x.aval}."))
    octets = moveaxis(x, axis, -1)
    bits = ops.shift_right_logical(octets[..., None], _bit_places("unpackbits", bitorder)) & 1
    bits = shapes.reshape(bits, (*octets.shape[:-1], 8 * x.shape[axis]))
    bits = shapes.pad(bits, [(0, 0, 0)] * (x.ndim - 1) + [(0, max((count or 0) - bits.shape[-1], 0), 0)])
    return moveaxis(bits[..., :count], -1, axis)

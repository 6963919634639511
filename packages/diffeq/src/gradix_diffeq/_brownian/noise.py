"""Normal samples that are a function of a key and a time, drawn with as little hashing as possible."""

from __future__ import annotations

import math

import numpy as np

import gradix.numpy as gnp
from gradix import Array, lax, random

Words = tuple[Array, Array]  # The two halves of a key, as uint32.


def hashed(key: Array) -> Words:
    """The words of a key that is independent of `key`, and so unrelated to those of neighbouring seeds."""
    first, second = random.key_data(random.fold_in(key, 0))
    return first, second


def as_key(words: Words) -> Array:
    return random.wrap_key_data(gnp.stack(words))


def stamped(words: Words, time: Array) -> Words:
    """A key of its own for each time. Threefry's keys need only differ, so this takes no hashing."""
    bits = lax.bitcast_convert_type(time, gnp.uint32)
    return (words[0] ^ bits[0], words[1] ^ bits[1]) if bits.ndim else (words[0] ^ bits, words[1])


def normals(words: Words, shape: tuple[int, int], dtype: np.dtype) -> Array:
    """Standard normal samples. A block of Threefry gives one in float64 and, unlike `random.normal`, two in float32."""
    if dtype == gnp.float64:
        return random.normal(as_key(words), shape, dtype)
    count = math.prod(shape)
    bits = random.key_data(random.split(as_key(words), (count + 1) // 2)).T.reshape(-1)[:count]
    return _normal_quantile(bits.reshape(shape))


def cheap_normals(words: Words, shape: tuple[int, int], dtype: np.dtype) -> Array:
    """Standard normal samples with the precision of float32, from a 32-bit hash that costs a tenth of Threefry."""
    position = lax.iota(gnp.uint32, math.prod(shape)).reshape(shape)
    seed = _mix(_mix(words[0]) + words[1])
    return _normal_quantile(_mix(_mix(position) + seed)).astype(dtype)


def _normal_quantile(bits: Array) -> Array:
    """The high 24 bits choose one of evenly spaced points in (-1, 1), which lie symmetrically about zero."""
    uniform = (lax.bitcast_convert_type(bits, gnp.int32) >> 7 | 1).astype(gnp.float32) * 2.0**-24
    return math.sqrt(2) * lax.erf_inv(uniform)


def _mix(x: Array) -> Array:
    """A permutation of uint32 in which every bit affects all the high ones, with MurmurHash3's multipliers."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    return (x ^ x >> 13) * np.uint32(0xC2B2AE35)

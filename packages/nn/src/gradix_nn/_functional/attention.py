"""Attention between sequences [batch..., length, heads, depth], its masks and its rotary position code."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from gradix import Array, nn
from gradix import numpy as gnp
from gradix_nn._functional.arguments import widened


def _check_shapes(query: Array, key: Array, value: Array) -> None:
    if not (
        query.ndim == key.ndim >= 3
        and (query.shape[:-3], query.shape[-1]) == (key.shape[:-3], key.shape[-1])
        and key.shape[:-1] == value.shape[:-1]
        and query.shape[-2] % key.shape[-2] == 0
    ):
        raise ValueError(
            "Attention needs a query [batch..., T, N, H], a key [batch..., S, K, H] and a value [batch..., S, K, V], "
            f"with N a multiple of K, but got {query.shape}, {key.shape} and {value.shape}."
        )


def _without_weights(
    query: Array, key: Array, value: Array, bias: Array | None, mask: Array | None, is_causal: bool
) -> Array:
    """By core's attention, which takes at most one batch axis and need never store the weights."""
    batch = query.shape[:-3]

    def flattened(x: Any) -> Any:
        if x is None or (gnp.ndim(x) <= 4 and len(batch) <= 1):
            return x
        last = (1, 1, 1, *gnp.shape(x))[-3:]
        return gnp.broadcast_to(x, (*batch, *last)).reshape(math.prod(batch), *last)

    result = nn.dot_product_attention(*map(flattened, (query, key, value, bias, mask)), is_causal=is_causal)
    return result.reshape(*batch, *result.shape[-3:])


def attend(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    is_causal: bool = False,
    precision: Any = None,
    on_weights: Callable[[Array], Array] | None = None,
) -> Array:
    """softmax(query · key / sqrt(depth) + bias) · value, over the keys that `mask` allows.

    `on_weights` sees the weights [batch..., heads, query length, key length] and returns those to use.
    """
    _check_shapes(query, key, value)
    mask = None if mask is None else gnp.asarray(mask, bool)
    if on_weights is None and precision is None:
        return _without_weights(query, key, value, bias, mask, is_causal)
    key, value = (gnp.repeat(x, query.shape[-2] // x.shape[-2], axis=-2) for x in (key, value))
    scores = widened(gnp.einsum("...qhd,...khd->...hqk", query / math.sqrt(query.shape[-1]), key, precision=precision))
    if bias is not None:
        scores = scores + bias
    mask = combine_masks(mask, gnp.tri(query.shape[-3], key.shape[-3], dtype=bool) if is_causal else None, dtype=bool)
    if mask is not None:
        scores = gnp.where(mask, scores, gnp.finfo(scores.dtype).min)
    weights = nn.softmax(scores).astype(query.dtype)
    return gnp.einsum(
        "...hqk,...khd->...qhd", on_weights(weights) if on_weights else weights, value, precision=precision
    )


def make_attention_mask(
    query_input: Array,
    key_input: Array,
    pairwise_fn: Callable[[Array, Array], Array] = gnp.multiply,
    extra_batch_dims: int = 0,
    dtype: Any = gnp.float32,
) -> Array:
    """`pairwise_fn` of each query [batch..., T] and key [batch..., S], as a mask [batch..., 1, T, S].

    `extra_batch_dims` axes of size 1 are put in front.
    """
    pairs = pairwise_fn(gnp.expand_dims(query_input, -1), gnp.expand_dims(key_input, -2))
    return gnp.expand_dims(pairs, (*range(extra_batch_dims), -3)).astype(dtype)


def make_causal_mask(x: Array, extra_batch_dims: int = 0, dtype: Any = gnp.float32) -> Array:
    """The mask [batch..., 1, T, T] that hides later positions from earlier ones, for x of shape [batch..., T]."""
    positions = gnp.broadcast_to(gnp.arange(gnp.shape(x)[-1]), gnp.shape(x))
    return make_attention_mask(positions, positions, gnp.greater_equal, extra_batch_dims, dtype)


def combine_masks(*masks: Array | None, dtype: Any = gnp.float32) -> Array | None:
    """The mask that allows what all of `masks` allow. None allows everything."""
    given = [mask for mask in masks if mask is not None]
    return gnp.asarray(functools.reduce(gnp.logical_and, given), dtype) if given else None


def rotary_table(positions: Array, size: int, theta: float) -> tuple[Array, Array]:
    """The cosines and sines [positions..., size / 2] of the angles by which `rotate` encodes positions."""
    if size % 2:
        raise ValueError(f"A rotary position code turns pairs of features, so it needs an even number, got {size}.")
    angles = gnp.asarray(positions)[..., None] / theta ** (gnp.arange(0.0, size, 2) / size)
    return gnp.cos(angles), gnp.sin(angles)


def rotate(x: Array, cos: Array, sin: Array) -> Array:
    """Turns each feature in the first half of x together with its partner in the second half."""
    first, second = gnp.split(x, 2, axis=-1)
    return gnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1).astype(x.dtype)

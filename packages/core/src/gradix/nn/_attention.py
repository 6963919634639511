"""Scaled dot-product attention."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from gradix import numpy as gnp
from gradix._base import dtypes
from gradix._base.source import located
from gradix._ir.types import Shape
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives.dot import Dot
from gradix._primitives.shape import Iota, move_axis, pad_rank
from gradix._tracing.array import Array
from gradix.lax._products import contract
from gradix.scipy._exponential_sums import logsumexp, softmax

# The labels of the batch, a key's head, a query's head within its group, the two positions and the features.
_B, _K, _G, _T, _S, _H = range(6)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(located(f"dot_product_attention: {problem}."))


def _check_operands(query: Array, key: Array, value: Array) -> None:
    given = f"got query {query.aval}, key {key.aval} and value {value.aval}"
    _require(query.ndim == key.ndim == value.ndim == 4, f"each operand needs 3 or 4 axes, but {given}")
    _require(query.dtype == key.dtype == value.dtype, f"the operands need one dtype, but {given}")
    (batch, _, heads, features), (key_batch, _, key_heads, key_features) = query.shape, key.shape
    agree = (batch, features) == (key_batch, key_features) and key.shape[:3] == value.shape[:3]
    _require(agree, f"the shapes must be [B, T, N, H], [B, S, K, H] and [B, S, K, H], but {given}")
    _require(
        key_heads > 0 and heads % key_heads == 0, f"the query's heads must be a multiple of the key's, but {given}"
    )


def _by_group(name: str, x: Array, scores: Shape, heads: Shape) -> Array:
    """An array that broadcasts to [B, N, T, S], with N cut into the axes `heads`."""
    x = pad_rank(x, 4)
    fits = x.ndim == 4 and all(size in (1, whole) for size, whole in zip(x.shape, scores))
    _require(fits, f"{name} must broadcast to {scores}, but it is {x.aval}")
    return x.reshape(x.shape[0], *(heads if x.shape[1] > 1 else [1] * len(heads)), *x.shape[2:])


def _within(name: str, lengths: Any, positions: Array, batch: int) -> Array:
    lengths = gnp.asarray(lengths)
    is_valid = lengths.shape == (batch,) and lengths.dtype in dtypes.INTEGER
    _require(is_valid, f"{name} must hold an integer for each of {batch} sequences, but it is {lengths.aval}")
    return ops.lt(positions, pad_rank(lengths.astype(positions.dtype), 4, at=1))


@fused("is_causal", "local_window_size", "implementation", "return_residual")
def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    scale: Any = None,
    is_causal: bool = False,
    query_seq_lengths: Any = None,
    key_value_seq_lengths: Any = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:
    """softmax(scale * query · key + bias) · value, for a query [B, T, N, H] and a key and value [B, S, K, H].

    The batch axis may be left out. N is a multiple of K: neighbouring query heads then share a key head. `bias` and
    the boolean `mask` broadcast to [B, N, T, S], and `scale` is 1 / sqrt(H) by default. A query sees only keys that
    the mask allows, that are not later than it if `is_causal`, that lie within the sequence's length, and that are in
    the window of (earlier, later) positions. Queries beyond their sequence's length give 0. With `return_residual`,
    the scores' logsumexp, [B, T, N], is returned too.
    """
    _require(implementation in (None, "xla"), f"implementation={implementation!r} is not supported")
    outer = gnp.shape(query)[:-1]
    query, key, value = (pad_rank(gnp.asarray(x), 4) for x in (query, key, value))
    _check_operands(query, key, value)
    (batch, length, count, features), key_length, dtype = query.shape, key.shape[1], query.dtype
    whole, group = (batch, count, length, key_length), count // key.shape[2]
    labels, heads = ((_K, _G), (key.shape[2], group)) if group > 1 else ((_K,), (count,))
    of_query, of_key, of_scores = (_B, _T, *labels, _H), (_B, _S, _K, _H), (_B, *labels, _T, _S)

    wide = np.promote_types(dtypes.accumulator(dtype), dtypes.FLOAT32)
    query = query.reshape(batch, length, *heads, features)
    scores = contract(Dot(of_query, of_key, of_scores), ops.convert(query, wide), ops.convert(key, wide))
    scores = ops.mul(scores, gnp.asarray(1 / math.sqrt(features) if scale is None else scale, wide))
    if bias is not None:
        scores = scores + _by_group("bias", gnp.asarray(bias, wide), whole, heads)

    row, column = (Iota((length, key_length), dtypes.INT32, axis)() for axis in (0, 1))
    allowed = [column <= row] if is_causal else []
    if mask is not None:
        allowed.append(gnp.asarray(mask))
        _require(allowed[-1].dtype == dtypes.BOOL, f"mask must be boolean, but it is {allowed[-1].aval}")
    if local_window_size is not None:
        earlier, later = np.broadcast_to(local_window_size, 2).tolist()
        allowed.append((column >= row - earlier) & (column <= row + later))
    if key_value_seq_lengths is not None:
        allowed.append(_within("key_value_seq_lengths", key_value_seq_lengths, column, batch))
    if query_seq_lengths is not None:
        allowed.append(_within("query_seq_lengths", query_seq_lengths, row, batch))
    if allowed:  # A finite score, so that a query that sees nothing gives no NaN.
        visible = functools.reduce(ops.bitwise_and, [_by_group("mask", x, whole, heads) for x in allowed])
        scores = ops.select(visible, scores, -0.7 * float(np.finfo(wide).max))

    result = contract(Dot(of_scores, of_key, of_query), ops.convert(softmax(scores), dtype), value)
    result = result.reshape(batch, length, count, value.shape[-1])
    if query_seq_lengths is not None:
        positions = Iota((length, 1, 1), dtypes.INT32)()
        result = ops.select(_within("query_seq_lengths", query_seq_lengths, positions, batch), result, 0)
    result = result.reshape(*outer, value.shape[-1])
    if not return_residual:
        return result
    residual = move_axis(logsumexp(ops.stop_gradient(scores), -1).reshape(whole[:3]), 1, 2)
    return result, ops.convert(residual.reshape(outer), dtype)

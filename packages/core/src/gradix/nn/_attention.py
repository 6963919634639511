"""Scaled dot-product attention."""

from __future__ import annotations

import functools
import math
import numbers
from typing import Any

import numpy as np

from gradix import numpy as gnp
from gradix._base import dtypes
from gradix._base.source import located
from gradix._ir.types import Shape
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives.attention import Attention, Heads, hide, score_dtype
from gradix._primitives.shape import Iota, move_axis, pad_rank
from gradix._tracing.array import Array
from gradix.lax._products import is_highest
from gradix.scipy._exponential_sums import logsumexp, softmax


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

    With no bias, mask, lengths or window, and a `scale` that is a Python or NumPy number, float16 and bfloat16 run on
    cuDNN's fused kernels wherever it has them. `implementation="cudnn"` raises if it has none, and "xla" never asks.
    """
    _require(implementation in (None, "xla", "cudnn"), f"implementation={implementation!r} is not 'xla' or 'cudnn'")
    query, key, value = map(gnp.asarray, (query, key, value))
    extras = {
        "bias": bias,
        "mask": mask,
        "query_seq_lengths": query_seq_lengths,
        "key_value_seq_lengths": key_value_seq_lengths,
        "local_window_size": local_window_size,
    }
    obstacles = [f"`{name}` is given" for name, x in extras.items() if x is not None]
    if not (scale is None or isinstance(scale, numbers.Real)):
        obstacles.append("`scale` is an array rather than a number")
    if not all(x.dtype in dtypes.FLOAT and x.size for x in (query, key, value)):
        obstacles.append("an operand is empty or does not hold real floats")
    if implementation == "cudnn" and obstacles:
        Attention.refuse(obstacles[0])
    if implementation == "xla" or obstacles:
        return _composed(query, key, value, scale, is_causal=is_causal, return_residual=return_residual, **extras)
    scale = 1 / math.sqrt(math.prod(query.shape[-1:])) if scale is None else float(scale)
    attention = Attention(scale, bool(is_causal), is_highest(None), must_fuse=implementation == "cudnn")
    return _whole(query, key, value, attention, return_residual)


def _operands(*operands: Array) -> list[Array]:
    arrays = [pad_rank(x, 4) for x in operands]
    _check_operands(*arrays)
    return arrays


def _results(outer: Shape, result: Array, residual: Array | None) -> Any:
    """In the caller's shape, from a result [B, T, N, H] and a logsumexp [B, N, T]."""
    result = result.reshape(*outer, result.shape[-1])
    return result if residual is None else (result, ops.convert(move_axis(residual, 1, 2).reshape(outer), result.dtype))


@fused("attention", "return_residual")
def _whole(query: Array, key: Array, value: Array, attention: Attention, return_residual: bool) -> Any:
    result, residual = attention(*_operands(query, key, value))
    return _results(query.shape[:-1], result, residual if return_residual else None)


@fused("is_causal", "local_window_size", "return_residual")
def _composed(
    query: Array,
    key: Array,
    value: Array,
    scale: Any,
    *,
    bias: Any,
    mask: Any,
    is_causal: bool,
    query_seq_lengths: Any,
    key_value_seq_lengths: Any,
    local_window_size: int | tuple[int, int] | None,
    return_residual: bool,
) -> Any:
    outer = query.shape[:-1]
    query, key, value = _operands(query, key, value)
    (batch, length, count, features), key_length, wide = query.shape, key.shape[1], score_dtype(query.dtype)
    whole, heads = (batch, count, length, key_length), Heads(query.shape, key.shape, is_highest(None))
    scores = ops.mul(heads.scores(query, key), gnp.asarray(1 / math.sqrt(features) if scale is None else scale, wide))
    if bias is not None:
        scores = scores + _by_group("bias", gnp.asarray(bias, wide), whole, heads.sizes)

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
    if allowed:
        masks = [_by_group("mask", x, whole, heads.sizes) for x in allowed]
        scores = hide(scores, functools.reduce(ops.bitwise_and, masks))

    result = heads.over_keys(softmax(scores), value)
    if query_seq_lengths is not None:
        positions = Iota((length, 1, 1), dtypes.INT32)()
        result = ops.select(_within("query_seq_lengths", query_seq_lengths, positions, batch), result, 0)
    residual = logsumexp(ops.stop_gradient(scores), -1).reshape(whole[:3]) if return_residual else None
    return _results(outer, result, residual)

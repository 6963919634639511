"""Multi-head attention, with a cache of keys and values for decoding, and rotary position codes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradix import Array, lax, vmap
from gradix import numpy as gnp
from gradix.core import Tracer
from gradix.extend import boundary
from gradix.nn import initializers
from gradix_nn._functional.arguments import promote_dtype
from gradix_nn._functional.attention import attend, combine_masks, rotary_table, rotate
from gradix_nn._functional.dropout import check_rate, dropout
from gradix_nn._graph.module import Module
from gradix_nn._graph.pytree import data
from gradix_nn._graph.rngs import Rngs
from gradix_nn._graph.variables import Cache, Intermediate, Variable
from gradix_nn._layers.common import (
    LECUN_NORMAL,
    NO_METADATA,
    Initializer,
    Metadata,
    Promoter,
    Randomness,
    flag,
    given,
    next_key,
    own_stream,
    values,
)
from gradix_nn._layers.linear import LinearGeneral
from gradix_nn._layers.normalisation import LayerNorm
from gradix_nn._options import as_tuple


@boundary  # Here, so that a default argument is the very function that is exported.
def dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    broadcast_dropout: bool = True,
    dropout_rng: Array | None = None,
    dropout_rate: float = 0.0,
    deterministic: bool = False,
    dtype: Any = None,
    precision: Any = None,
    module: Module | None = None,
    promote_dtype: Promoter = promote_dtype,
    is_causal: bool = False,
) -> Array:
    """Attention of a query [batch..., T, N, H] to a key and a value [batch..., S, K, H], with N a multiple of K.

    `bias` and `mask` broadcast to the weights [batch..., N, T, S], and a false mask hides a key. With
    `broadcast_dropout` all examples and heads drop the same weights. `module` gets the weights sown into it.
    """
    query, key, value = promote_dtype((query, key, value), dtype=dtype)
    if deterministic or dropout_rate == 0:
        dropout_rng = None
    elif dropout_rng is None:
        raise ValueError("dot_product_attention needs `dropout_rng` for dropout, unless it is `deterministic`.")

    def on_weights(weights: Array) -> Array:
        if module is not None:
            module.sow(Intermediate, "attention_weights", weights)
        shared_axes = range(weights.ndim - 2 if broadcast_dropout else 0)
        return weights if dropout_rng is None else dropout(dropout_rng, weights, dropout_rate, shared_axes)

    needs_weights = dropout_rng is not None or module is not None
    return attend(query, key, value, bias, mask, is_causal, precision, on_weights if needs_weights else None)


class RoPE(Module):
    """Encodes positions in x [..., length, size] by rotating pairs of features.

    Given `embedding_size` and `max_seq_len`, it keeps the angles' cosines and sines in variables.
    """

    def __init__(
        self, theta: float = 10000.0, embedding_size: int | None = None, max_seq_len: int | None = None
    ) -> None:
        self.theta = theta
        self.cached_cos: Any = data(None)
        self.cached_sin: Any = data(None)
        if embedding_size is not None and max_seq_len is not None:
            self.cached_cos, self.cached_sin = map(
                Variable, rotary_table(gnp.arange(max_seq_len), embedding_size, theta)
            )
        elif embedding_size is not None or max_seq_len is not None:
            raise ValueError("RoPE takes `embedding_size` and `max_seq_len` together or not at all.")

    def __call__(self, x: Array, input_positions: Array | None = None) -> Array:
        length, size = x.shape[-2:]
        if input_positions is None and self.cached_cos is not None and length <= len(self.cached_cos[...]):
            return rotate(x, self.cached_cos[:length], self.cached_sin[:length])
        positions = gnp.arange(length) if input_positions is None else input_positions
        return rotate(x, *rotary_table(positions, size, self.theta))


def dot_product_attention_with_rope(
    query: Array, key: Array, value: Array, *, rope: RoPE, input_positions: Array | None = None, **kwargs: Any
) -> Array:
    """`dot_product_attention` after `rope` has encoded positions [batch..., length] in each head of query and key."""
    encode = vmap(lambda head: rope(head, input_positions), -2, -2)
    return dot_product_attention(encode(query), encode(key), value, **kwargs)


class MultiHeadAttention(Module):
    """Attention between sequences [batch..., length, features], with projections before and after.

    With fewer `num_kv_heads`, neighbouring query heads share a key head. `decode` must be set here, in the call or by
    `view`. If it is true, each call adds its tokens to the cache from `init_cache` and attends to all up to each.
    """

    def __init__(
        self,
        num_heads: int,
        in_features: int,
        qkv_features: int | None = None,
        out_features: int | None = None,
        num_kv_heads: int | None = None,
        in_kv_features: int | None = None,
        *,
        dtype: Any = None,
        param_dtype: Any = gnp.float32,
        broadcast_dropout: bool = True,
        dropout_rate: float = 0.0,
        deterministic: bool | None = None,
        precision: Any = None,
        kernel_init: Initializer = LECUN_NORMAL,
        out_kernel_init: Initializer | None = None,
        bias_init: Initializer = initializers.zeros,
        out_bias_init: Initializer | None = None,
        use_bias: bool = True,
        attention_fn: Callable[..., Array] = dot_product_attention,
        decode: bool | None = None,
        normalize_qk: bool = False,
        qkv_promote_dtype: Promoter = promote_dtype,
        out_promote_dtype: Promoter = promote_dtype,
        ln_promote_dtype: Promoter = promote_dtype,
        qkv_dot_general: Callable[..., Array] | None = None,
        out_dot_general: Callable[..., Array] | None = None,
        qkv_dot_general_cls: Any = None,
        out_dot_general_cls: Any = None,
        rngs: Rngs,
        keep_rngs: bool = True,
        kernel_metadata: Metadata = NO_METADATA,
        out_kernel_metadata: Metadata = NO_METADATA,
        bias_metadata: Metadata = NO_METADATA,
        out_bias_metadata: Metadata = NO_METADATA,
        query_ln_scale_metadata: Metadata = NO_METADATA,
        key_ln_scale_metadata: Metadata = NO_METADATA,
    ) -> None:
        self.num_heads, self.num_kv_heads = num_heads, num_kv_heads or num_heads
        self.in_features, self.in_kv_features = in_features, in_kv_features or in_features
        self.qkv_features, self.out_features = qkv_features or in_features, out_features or in_features
        self.head_dim, leftover = divmod(self.qkv_features, num_heads)
        if leftover:
            raise ValueError(f"MultiHeadAttention cannot share {self.qkv_features} features among {num_heads} heads.")
        if num_heads % self.num_kv_heads:
            raise ValueError(f"MultiHeadAttention's {num_heads=} must be a multiple of {num_kv_heads=}.")
        check_rate("dropout_rate", dropout_rate)
        self.dtype, self.param_dtype, self.precision, self.use_bias = dtype, param_dtype, precision, use_bias
        self.dropout_rate, self.broadcast_dropout, self.deterministic = dropout_rate, broadcast_dropout, deterministic
        self.attention_fn, self.decode, self.normalize_qk = attention_fn, decode, normalize_qk

        common: dict[str, Any] = dict(dtype=dtype, param_dtype=param_dtype, rngs=rngs)
        linear: Callable[..., Any] = functools.partial(LinearGeneral, use_bias=use_bias, precision=precision, **common)
        into_heads = functools.partial(
            linear,
            kernel_init=kernel_init,
            bias_init=bias_init,
            promote_dtype=qkv_promote_dtype,
            dot_general=qkv_dot_general,
            dot_general_cls=qkv_dot_general_cls,
            kernel_metadata=kernel_metadata,
            bias_metadata=bias_metadata,
        )
        self.query = into_heads(in_features, (num_heads, self.head_dim))
        self.key = into_heads(self.in_kv_features, (self.num_kv_heads, self.head_dim))
        self.value = into_heads(self.in_kv_features, (self.num_kv_heads, self.head_dim))
        norm = functools.partial(LayerNorm, self.head_dim, use_bias=False, promote_dtype=ln_promote_dtype, **common)
        self.query_ln: Any = norm(scale_metadata=query_ln_scale_metadata) if normalize_qk else data(None)
        self.key_ln: Any = norm(scale_metadata=key_ln_scale_metadata) if normalize_qk else data(None)
        self.out = linear(
            (num_heads, self.head_dim),
            self.out_features,
            axis=(-2, -1),
            kernel_init=out_kernel_init or kernel_init,
            bias_init=out_bias_init or bias_init,
            promote_dtype=out_promote_dtype,
            dot_general=out_dot_general,
            dot_general_cls=out_dot_general_cls,
            kernel_metadata=out_kernel_metadata or kernel_metadata,
            bias_metadata=out_bias_metadata or bias_metadata,
        )
        self.rngs = own_stream(rngs if keep_rngs and dropout_rate > 0 else None, "dropout")
        self.cached_key: Any = data(None)
        self.cached_value: Any = data(None)
        self.cache_index: Any = data(None)

    def __call__(
        self,
        inputs_q: Array,
        inputs_k: Array | None = None,
        inputs_v: Array | None = None,
        *,
        mask: Array | None = None,
        deterministic: bool | None = None,
        rngs: Randomness | Array | None = None,
        sow_weights: bool = False,
        decode: bool | None = None,
        is_causal: bool = False,
        out_sharding: Any = None,
        qkv_sharding: Any = None,
        input_positions: Array | None = None,
    ) -> Array:
        """The keys' input defaults to the queries', and the values' to the keys'. See `dot_product_attention`."""
        query, key, value = self._project(inputs_q, inputs_k, inputs_v, qkv_sharding)
        if flag(self, "decode", decode):
            query, key, value, is_visible = self._extend_cache(query, key, value)
            mask, is_causal = combine_masks(mask, is_visible), False
        drops = self.dropout_rate > 0 and not flag(self, "deterministic", deterministic)
        heads = self.attention_fn(
            query,
            key,
            value,
            mask=mask,
            dropout_rng=next_key(self, rngs, "dropout") if drops else None,
            dropout_rate=self.dropout_rate,
            broadcast_dropout=self.broadcast_dropout,
            deterministic=not drops,
            dtype=self.dtype,
            precision=self.precision,
            module=self if sow_weights else None,
            is_causal=is_causal,
            **given(input_positions=input_positions),
        )
        return self.out(heads, out_sharding)

    def _project(self, for_query: Array, for_key: Array | None, for_value: Array | None, sharding: Any) -> list[Array]:
        if for_key is None and for_value is not None:
            raise ValueError(
                "MultiHeadAttention got `inputs_v` without `inputs_k`. To use one for both, pass `inputs_k`."
            )
        if for_query.shape[-1] != self.in_features:
            raise ValueError(f"MultiHeadAttention has in_features={self.in_features}, but got shape {for_query.shape}.")
        for_key = for_query if for_key is None else for_key
        query, key = self.query(for_query, sharding), self.key(for_key, sharding)
        if self.normalize_qk:
            query, key = self.query_ln(query), self.key_ln(key)
        return [query, key, self.value(for_key if for_value is None else for_value, sharding)]

    def _extend_cache(self, query: Array, key: Array, value: Array) -> list[Array]:
        """Stores the new tokens. Returns the query, all keys and values, and which of them each new token may see."""
        if self.cached_key is None:
            raise ValueError("MultiHeadAttention has no cache to decode with. Call `init_cache` first.")
        keys, stored_values, start = values(self.cached_key, self.cached_value, self.cache_index)
        batch, capacity, count = keys.shape[:-3], keys.shape[-3], query.shape[-3]
        if key.shape != (*batch, count, *keys.shape[-2:]) or count > capacity:
            raise ValueError(f"MultiHeadAttention's cache is {keys.shape}, which does not take keys {key.shape}.")
        fits = start + count <= capacity
        if not isinstance(fits, Tracer) and not fits:
            raise ValueError(
                f"MultiHeadAttention's cache of {capacity} tokens is full. Make it longer in `init_cache`."
            )
        for cache, old, new in ((self.cached_key, keys, key), (self.cached_value, stored_values, value)):
            cache[...] = lax.dynamic_update_slice_in_dim(old, new.astype(old.dtype), start, len(batch))
        self.cache_index[...] = start + count
        is_visible = gnp.arange(capacity)[None] <= start + gnp.arange(count)[:, None]
        is_visible = gnp.broadcast_to(is_visible, (*batch, 1, count, capacity))
        # Compiled code finds out too late that the cache is full, and gives NaN rather than a plausible answer.
        return [gnp.where(fits, query, gnp.nan), *values(self.cached_key, self.cached_value), is_visible]

    def init_cache(self, input_shape: Sequence[int], dtype: Any = gnp.float32) -> None:
        """Makes an empty cache for inputs that together have the shape [batch..., length, features]."""
        shape = (*input_shape[:-1], self.num_kv_heads, self.head_dim)
        self.cached_key, self.cached_value = Cache(gnp.zeros(shape, dtype)), Cache(gnp.zeros(shape, dtype))
        self.cache_index = Cache(gnp.zeros((), gnp.int32))

    def set_view(
        self,
        deterministic: bool | None = None,
        decode: bool | None = None,
        batch_size: int | Sequence[int] | None = None,
        max_length: int | None = None,
    ) -> None:
        """Takes the settings of `view`.

        Args:
          deterministic: whether to leave out dropout.
          decode: whether to use the cache.
          batch_size: with `max_length`, makes a cache for decoding if there is none.
          max_length: how many tokens that cache holds.
        """
        if deterministic is not None:
            self.deterministic = deterministic
        if decode is not None:
            self.decode = decode
        if decode and self.cached_key is None and batch_size is not None and max_length is not None:
            dtype = gnp.float32 if self.dtype is None else self.dtype
            self.init_cache((*as_tuple(batch_size), max_length, self.in_features), dtype)

"""Attention between sequences [length, features], and rotary position codes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradix import Array, random, vmap
from gradix import numpy as gnp
from gradix.struct import Module, field
from gradix_nn._functional.arguments import promote_dtype
from gradix_nn._functional.attention import attend, rotary_table, rotate
from gradix_nn.struct._common import float_dtype
from gradix_nn.struct._elementwise import Dropout
from gradix_nn.struct._linear import Linear


class MultiheadAttention(Module):
    """Attention with projections before and after. Each head has `qk_size` and `vo_size` features.

    Sizes that are left out are `query_size`, or for a head `query_size // num_heads`.
    """

    query_proj: Linear
    key_proj: Linear
    value_proj: Linear
    output_proj: Linear
    dropout: Dropout
    num_heads: int = field(static=True)
    query_size: int = field(static=True)
    key_size: int = field(static=True)
    value_size: int = field(static=True)
    output_size: int = field(static=True)
    qk_size: int = field(static=True)
    vo_size: int = field(static=True)
    use_query_bias: bool = field(static=True)
    use_key_bias: bool = field(static=True)
    use_value_bias: bool = field(static=True)
    use_output_bias: bool = field(static=True)

    def __init__(
        self,
        num_heads: int,
        query_size: int,
        key_size: int | None = None,
        value_size: int | None = None,
        output_size: int | None = None,
        qk_size: int | None = None,
        vo_size: int | None = None,
        use_query_bias: bool = False,
        use_key_bias: bool = False,
        use_value_bias: bool = False,
        use_output_bias: bool = False,
        dropout_p: float = 0.0,
        inference: bool = False,
        dtype: Any = None,
        *,
        key: Array,
    ) -> None:
        self.num_heads, self.query_size, self.output_size = num_heads, query_size, output_size or query_size
        self.key_size, self.value_size = key_size or query_size, value_size or query_size
        self.qk_size, self.vo_size = qk_size or query_size // num_heads, vo_size or query_size // num_heads
        self.use_query_bias, self.use_key_bias = use_query_bias, use_key_bias
        self.use_value_bias, self.use_output_bias = use_value_bias, use_output_bias
        keys, all_qk, all_vo = random.split(key, 4), num_heads * self.qk_size, num_heads * self.vo_size
        self.query_proj = Linear(query_size, all_qk, use_query_bias, dtype, key=keys[0])
        self.key_proj = Linear(self.key_size, all_qk, use_key_bias, dtype, key=keys[1])
        self.value_proj = Linear(self.value_size, all_vo, use_value_bias, dtype, key=keys[2])
        self.output_proj = Linear(all_vo, self.output_size, use_output_bias, dtype, key=keys[3])
        self.dropout = Dropout(dropout_p, inference)

    def __call__(
        self,
        query: Array,
        key_: Array,
        value: Array,
        mask: Array | None = None,
        *,
        key: Array | None = None,
        inference: bool | None = None,
        deterministic: bool | None = None,
        process_heads: Callable[[Array, Array, Array], tuple[Array, Array, Array]] | None = None,
    ) -> Array:
        """A false `mask` [T, S] or [heads, T, S] hides a key. `key` is for dropout.

        `process_heads` may change the projected query, key and value, [length, heads, size], but not their shapes.
        """
        heads = [
            self._heads(*pair) for pair in zip((self.query_proj, self.key_proj, self.value_proj), (query, key_, value))
        ]
        if process_heads is not None:
            shapes, heads = [each.shape for each in heads], list(process_heads(*heads))
            if [each.shape for each in heads] != shapes:
                raise ValueError(
                    f"`process_heads` must keep the shapes {shapes}, got {[each.shape for each in heads]}."
                )

        def drop(weights: Array) -> Array:
            keys = None if key is None else random.split(key, self.num_heads)
            return vmap(lambda head, key: self.dropout(head, key=key, inference=False))(weights, keys)

        is_dropping = self.dropout.is_active(inference, deterministic)
        query, key_, value = promote_dtype(heads)
        attended = attend(query, key_, value, mask=mask, on_weights=drop if is_dropping else None)
        return vmap(self.output_proj)(attended.reshape(len(query), self.num_heads * self.vo_size))

    def _heads(self, projection: Linear, x: Array) -> Array:
        if gnp.ndim(x) != 2:
            raise ValueError(
                f"MultiheadAttention takes [length, features], got {gnp.shape(x)}. Use `vmap` for a batch."
            )
        projected = vmap(projection)(x)
        return projected.reshape(len(x), self.num_heads, projected.shape[1] // self.num_heads)


class RotaryPositionalEmbedding(Module):
    """Encodes positions in x [length, embedding_size] by rotating pairs of features, with a table in `dtype`."""

    embedding_size: int = field(static=True)
    theta: float = field(static=True, default=10000.0)
    dtype: Any = field(static=True, default=None, converter=float_dtype)

    def __call__(self, x: Array, *, key: Array | None = None) -> Array:
        if gnp.shape(x)[1:] != (self.embedding_size,):
            raise ValueError(f"RotaryPositionalEmbedding takes [length, {self.embedding_size}], got {gnp.shape(x)}.")
        table = rotary_table(gnp.arange(len(x)), self.embedding_size, self.theta)
        return rotate(x, *(part.astype(self.dtype) for part in table))

"""Layers that multiply by a kernel or look rows up in a table."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from gradix import Array, lax
from gradix import numpy as gnp
from gradix.nn import initializers
from gradix_nn._functional.arguments import Ints, promote_dtype, sorted_axes
from gradix_nn._functional.linear import affine, einsum_bias_shape, look_up
from gradix_nn._graph.module import Module
from gradix_nn._graph.rngs import Rngs
from gradix_nn._graph.variables import VariableMetadata
from gradix_nn._layers.common import (
    LECUN_NORMAL,
    NO_METADATA,
    Initializer,
    Metadata,
    Promoter,
    given,
    parameter,
    placed,
    values,
)
from gradix_nn._options import as_tuple

_UNIT_ROWS = initializers.variance_scaling(1.0, "fan_in", "normal", out_axis=0)


class Linear(Module):
    """x @ kernel + bias, from [..., in_features] to [..., out_features].

    Like every layer, it stores its parameters in `param_dtype` and computes in `dtype`, which by default is the common
    type of the input and the parameters. `*_metadata` become attributes of the variables.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        use_bias: bool = True,
        dtype: Any = None,
        param_dtype: Any = gnp.float32,
        precision: Any = None,
        kernel_init: Initializer = LECUN_NORMAL,
        bias_init: Initializer = initializers.zeros,
        dot_general: Callable[..., Array] = lax.dot_general,
        promote_dtype: Promoter = promote_dtype,
        preferred_element_type: Any = None,
        rngs: Rngs,
        kernel_metadata: Metadata = NO_METADATA,
        bias_metadata: Metadata = NO_METADATA,
    ) -> None:
        self.kernel = parameter(kernel_init, rngs, (in_features, out_features), param_dtype, kernel_metadata)
        self.bias = parameter(bias_init, rngs, (out_features,), param_dtype, bias_metadata, use_bias)
        self.in_features, self.out_features, self.use_bias = in_features, out_features, use_bias
        self.dtype, self.param_dtype, self.promote_dtype = dtype, param_dtype, promote_dtype
        self.dot_general, self.precision, self.preferred_element_type = dot_general, precision, preferred_element_type

    def __call__(self, inputs: Array, out_sharding: Any = None) -> Array:
        x, kernel, bias = self.promote_dtype((inputs, *values(self.kernel, self.bias)), dtype=self.dtype)
        options = given(preferred_element_type=self.preferred_element_type, out_sharding=out_sharding)
        y = affine(x, kernel, bias, [x.ndim - 1], 0, self.dot_general, precision=self.precision, **options)
        return placed(y, out_sharding)


def _drawn_as(flat_shape: tuple[int, ...], init: Initializer) -> Initializer:
    """`init` on a matrix or vector, so that it finds the right fans, with the result reshaped."""

    def reshaped(key: Array, shape: Sequence[int], dtype: Any) -> Any:
        drawn: Any = init(key, flat_shape, dtype)
        if isinstance(drawn, VariableMetadata):
            return dataclasses.replace(drawn, raw_value=gnp.reshape(drawn.raw_value, shape))
        return gnp.reshape(drawn, shape)

    return reshaped


class LinearGeneral(Module):
    """A linear map from the axes `axis`, of sizes `in_features`, to trailing axes of sizes `out_features`.

    `batch_axis` maps leading axes to their sizes; each position along them has a kernel and a bias of its own.
    """

    def __init__(
        self,
        in_features: Ints,
        out_features: Ints,
        *,
        axis: Ints = -1,
        batch_axis: Mapping[int, int] = MappingProxyType({}),
        use_bias: bool = True,
        dtype: Any = None,
        param_dtype: Any = gnp.float32,
        kernel_init: Initializer = LECUN_NORMAL,
        bias_init: Initializer = initializers.zeros,
        precision: Any = None,
        promote_dtype: Promoter = promote_dtype,
        dot_general: Callable[..., Array] | None = None,
        dot_general_cls: Any = None,
        preferred_element_type: Any = None,
        rngs: Rngs,
        kernel_metadata: Metadata = NO_METADATA,
        bias_metadata: Metadata = NO_METADATA,
    ) -> None:
        self.in_features, self.out_features, self.axis = as_tuple(in_features), as_tuple(out_features), as_tuple(axis)
        if len(self.in_features) != len(self.axis):
            raise ValueError(
                f"LinearGeneral needs a size in `in_features` for each of the axes {axis}, got {in_features}."
            )
        if set(batch_axis) != set(range(len(batch_axis))):
            raise ValueError(f"LinearGeneral's `batch_axis` must name the leading axes, got {list(batch_axis)}.")
        self.batch_axis, self.use_bias = tuple(sorted(batch_axis.items())), use_bias
        self.dtype, self.param_dtype, self.promote_dtype = dtype, param_dtype, promote_dtype
        self.precision, self.preferred_element_type = precision, preferred_element_type
        self.dot_general, self.dot_general_cls = dot_general, dot_general_cls

        batch = [size for _, size in self.batch_axis]
        rows, bias_shape = (*batch, *self.in_features), (*batch, *self.out_features)
        kernel_init = _drawn_as((math.prod(rows), math.prod(self.out_features)), kernel_init)
        bias_init = _drawn_as((math.prod(bias_shape),), bias_init)
        self.kernel = parameter(kernel_init, rngs, rows + self.out_features, param_dtype, kernel_metadata)
        self.bias = parameter(bias_init, rngs, bias_shape, param_dtype, bias_metadata, use_bias)

    def __call__(self, inputs: Array, out_sharding: Any = None) -> Array:
        x, kernel, bias = self.promote_dtype((inputs, *values(self.kernel, self.bias)), dtype=self.dtype)
        product = self.dot_general_cls() if self.dot_general_cls else self.dot_general or lax.dot_general
        axes = sorted_axes(self.axis, x.ndim)
        options = given(preferred_element_type=self.preferred_element_type, out_sharding=out_sharding)
        y = affine(x, kernel, bias, axes, len(self.batch_axis), product, precision=self.precision, **options)
        return placed(y, out_sharding)


def _checked_subscripts(subscripts: str) -> str:
    if "->" not in subscripts or subscripts.count(",") != 1:
        raise ValueError(f"Einsum's `einsum_str` must have the form 'input,kernel->output', got {subscripts!r}.")
    return subscripts.replace(" ", "")


class Einsum(Module):
    """An einsum of the input and a kernel. The bias spans the result's axes that come from the kernel."""

    def __init__(
        self,
        einsum_str: str,
        kernel_shape: Sequence[int],
        bias_shape: Sequence[int] | None = None,
        *,
        dtype: Any = None,
        param_dtype: Any = gnp.float32,
        precision: Any = None,
        kernel_init: Initializer = LECUN_NORMAL,
        bias_init: Initializer = initializers.zeros,
        promote_dtype: Promoter = promote_dtype,
        einsum_op: Callable[..., Array] = gnp.einsum,
        preferred_element_type: Any = None,
        rngs: Rngs,
        kernel_metadata: Metadata = NO_METADATA,
        bias_metadata: Metadata = NO_METADATA,
    ) -> None:
        self.einsum_str = _checked_subscripts(einsum_str)
        self.kernel = parameter(kernel_init, rngs, kernel_shape, param_dtype, kernel_metadata)
        self.bias = parameter(bias_init, rngs, bias_shape or (), param_dtype, bias_metadata, bias_shape is not None)
        self.kernel_shape, self.bias_shape = kernel_shape, bias_shape
        self.dtype, self.param_dtype, self.promote_dtype = dtype, param_dtype, promote_dtype
        self.einsum_op, self.precision, self.preferred_element_type = einsum_op, precision, preferred_element_type

    def __call__(self, inputs: Array, einsum_str: str | None = None, out_sharding: Any = None) -> Array:
        subscripts = _checked_subscripts(einsum_str or self.einsum_str)
        x, kernel, bias = self.promote_dtype((inputs, *values(self.kernel, self.bias)), dtype=self.dtype)
        options = given(preferred_element_type=self.preferred_element_type, out_sharding=out_sharding)
        y = self.einsum_op(subscripts, x, kernel, precision=self.precision, **options)
        if bias is not None:
            y = y + bias.reshape(einsum_bias_shape(subscripts, kernel.ndim, y.shape))
        return placed(y, out_sharding)


class Embed(Module):
    """Maps integers [...] to rows [..., features] of a table. An index beyond the table gives NaN."""

    def __init__(
        self,
        num_embeddings: int,
        features: int,
        *,
        dtype: Any = None,
        param_dtype: Any = gnp.float32,
        embedding_init: Initializer = _UNIT_ROWS,
        promote_dtype: Promoter = promote_dtype,
        rngs: Rngs,
        embedding_metadata: Metadata = NO_METADATA,
    ) -> None:
        self.embedding = parameter(embedding_init, rngs, (num_embeddings, features), param_dtype, embedding_metadata)
        self.num_embeddings, self.features = num_embeddings, features
        self.dtype = self.embedding.dtype if dtype is None else dtype
        self.param_dtype, self.promote_dtype = param_dtype, promote_dtype

    def __call__(self, inputs: Array, out_sharding: Any = None) -> Array:
        (table,) = self.promote_dtype(values(self.embedding), dtype=self.dtype, inexact=False)
        return placed(look_up(table, inputs, "clip" if self.num_embeddings == 1 else "fill"), out_sharding)

    def attend(self, query: Array, out_sharding: Any = None) -> Array:
        """The product of `query` [..., features] with each row, as in a language model whose output layer is tied."""
        query, table = self.promote_dtype((query, *values(self.embedding)), dtype=self.dtype)
        return gnp.matmul(query, table.T, out_sharding=out_sharding)

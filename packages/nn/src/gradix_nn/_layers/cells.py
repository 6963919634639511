"""Recurrent cells: each maps a carry and one step's input [batch..., features] to the next carry and an output."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from gradix import Array, nn
from gradix import numpy as gnp
from gradix.nn import initializers
from gradix_nn._functional.arguments import promote_dtype
from gradix_nn._functional.recurrent import Activation, gru_step, lstm_step
from gradix_nn._graph.module import Module
from gradix_nn._graph.rngs import Rngs
from gradix_nn._layers.common import (
    LECUN_NORMAL,
    NO_METADATA,
    Initializer,
    Metadata,
    Promoter,
    Randomness,
    next_key,
    own_stream,
)
from gradix_nn._layers.linear import Linear

_MakeLinear: TypeAlias = Callable[..., Linear]
_Pair: TypeAlias = tuple[Array, Array]


def _orthogonal(key: Array, shape: Sequence[int], dtype: Any = gnp.float32) -> Array:
    """Factorised in at least float32, as there is no QR for narrower floats."""
    return initializers.orthogonal()(key, shape, gnp.promote_types(dtype, gnp.float32)).astype(dtype)


class RNNCellBase(Module):
    """What `RNN` needs of a cell."""

    def initialize_carry(
        self, input_shape: Sequence[int], rngs: Randomness | None = None, carry_init: Initializer | None = None
    ) -> Any:
        """The carry before the first step, for one step's input of `input_shape`."""
        raise NotImplementedError(f"{type(self).__name__} must define `initialize_carry`.")

    def __call__(self, carry: Any, inputs: Array) -> tuple[Any, Array]:
        raise NotImplementedError(f"{type(self).__name__} must define `__call__`.")

    @property
    def num_feature_axes(self) -> int:
        """How many trailing axes of one step's input are not batch axes."""
        raise NotImplementedError(f"{type(self).__name__} must define `num_feature_axes`.")


class _DenseCell(RNNCellBase):
    """A cell made of linear maps of its input and of its hidden state, which subclasses lay out in `_build`."""

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        *,
        gate_fn: Activation = nn.sigmoid,
        activation_fn: Activation = gnp.tanh,
        kernel_init: Initializer = LECUN_NORMAL,
        recurrent_kernel_init: Initializer = _orthogonal,
        bias_init: Initializer = initializers.zeros,
        dtype: Any = None,
        param_dtype: Any = gnp.float32,
        carry_init: Initializer | None = None,
        promote_dtype: Promoter = promote_dtype,
        keep_rngs: bool = False,
        rngs: Rngs,
        kernel_metadata: Metadata = NO_METADATA,
        recurrent_kernel_metadata: Metadata = NO_METADATA,
        bias_metadata: Metadata = NO_METADATA,
    ) -> None:
        self.in_features, self.hidden_features, self.carry_init = in_features, hidden_features, carry_init
        self.gate_fn, self.activation_fn = gate_fn, activation_fn
        self.dtype, self.param_dtype, self.promote_dtype = dtype, param_dtype, promote_dtype
        self.rngs = own_stream(rngs if keep_rngs else None, "carry")
        linear = functools.partial(
            Linear,
            bias_init=bias_init,
            dtype=dtype,
            param_dtype=param_dtype,
            promote_dtype=promote_dtype,
            rngs=rngs,
            bias_metadata=bias_metadata,
        )
        self._build(
            functools.partial(linear, in_features, kernel_init=kernel_init, kernel_metadata=kernel_metadata),
            functools.partial(
                linear, hidden_features, kernel_init=recurrent_kernel_init, kernel_metadata=recurrent_kernel_metadata
            ),
        )

    def _build(self, of_input: _MakeLinear, of_hidden: _MakeLinear) -> None:
        raise NotImplementedError

    def initialize_carry(
        self, input_shape: Sequence[int], rngs: Randomness | None = None, carry_init: Initializer | None = None
    ) -> Any:
        """Zeros [batch..., hidden_features], or a draw of `carry_init`, for an input [batch..., in_features]."""
        shape, init = (*input_shape[:-1], self.hidden_features), carry_init or self.carry_init
        if init is None and rngs is None and self.rngs is None:
            return gnp.zeros(shape, self.param_dtype)
        return (init or initializers.zeros)(next_key(self, rngs, "carry"), shape, self.param_dtype)

    @property
    def num_feature_axes(self) -> int:
        return 1


class _MemoryCell(_DenseCell):
    """A cell whose carry is (memory, hidden state)."""

    def initialize_carry(
        self, input_shape: Sequence[int], rngs: Randomness | None = None, carry_init: Initializer | None = None
    ) -> _Pair:
        """A memory and a hidden state [batch..., hidden_features]: zeros, or draws of `carry_init`."""
        memory = super().initialize_carry(input_shape, rngs, carry_init)
        return memory, super().initialize_carry(input_shape, rngs, carry_init)

    def _gates(self, x: Array, hidden: Array) -> Sequence[Array]:
        raise NotImplementedError

    def __call__(self, carry: _Pair, inputs: Array) -> tuple[_Pair, Array]:
        memory, hidden = carry
        carry = lstm_step(self._gates(inputs, hidden), memory, self.gate_fn, self.activation_fn)
        return carry, carry[1]


class LSTMCell(_MemoryCell):
    """Long short-term memory with two kernels for each gate. The carry is (memory, hidden state)."""

    def _build(self, of_input: _MakeLinear, of_hidden: _MakeLinear) -> None:
        self.ii, self.if_, self.ig, self.io = (of_input(self.hidden_features, use_bias=False) for _ in range(4))
        self.hi, self.hf, self.hg, self.ho = (of_hidden(self.hidden_features) for _ in range(4))

    def _gates(self, x: Array, hidden: Array) -> Sequence[Array]:
        pairs = (self.ii, self.hi), (self.if_, self.hf), (self.ig, self.hg), (self.io, self.ho)
        return [of_input(x) + of_hidden(hidden) for of_input, of_hidden in pairs]


class OptimizedLSTMCell(_MemoryCell):
    """`LSTMCell` with the four gates side by side in two kernels."""

    def _build(self, of_input: _MakeLinear, of_hidden: _MakeLinear) -> None:
        self.dense_i = of_input(4 * self.hidden_features, use_bias=False)
        self.dense_h = of_hidden(4 * self.hidden_features)

    def _gates(self, x: Array, hidden: Array) -> Sequence[Array]:
        return gnp.split(self.dense_i(x) + self.dense_h(hidden), 4, axis=-1)


class GRUCell(_DenseCell):
    """A gated recurrent unit. The carry is the hidden state, which is also the output."""

    def _build(self, of_input: _MakeLinear, of_hidden: _MakeLinear) -> None:
        self.dense_i = of_input(3 * self.hidden_features)
        self.dense_h = of_hidden(3 * self.hidden_features, use_bias=False)

    def __call__(self, carry: Array, inputs: Array) -> _Pair:
        hidden = gru_step(self.dense_i(inputs), self.dense_h(carry), carry, None, self.gate_fn, self.activation_fn)
        return hidden, hidden


class SimpleCell(_DenseCell):
    """Elman's cell: activation_fn(dense_i(x) + dense_h(h)), with h added before the activation if `residual`."""

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        *,
        activation_fn: Activation = gnp.tanh,
        kernel_init: Initializer = LECUN_NORMAL,
        recurrent_kernel_init: Initializer = _orthogonal,
        bias_init: Initializer = initializers.zeros,
        dtype: Any = gnp.float32,
        param_dtype: Any = gnp.float32,
        carry_init: Initializer | None = None,
        residual: bool = False,
        promote_dtype: Promoter = promote_dtype,
        keep_rngs: bool = False,
        rngs: Rngs,
        kernel_metadata: Metadata = NO_METADATA,
        recurrent_kernel_metadata: Metadata = NO_METADATA,
        bias_metadata: Metadata = NO_METADATA,
    ) -> None:
        super().__init__(
            in_features,
            hidden_features,
            activation_fn=activation_fn,
            kernel_init=kernel_init,
            recurrent_kernel_init=recurrent_kernel_init,
            bias_init=bias_init,
            dtype=dtype,
            param_dtype=param_dtype,
            carry_init=carry_init,
            promote_dtype=promote_dtype,
            keep_rngs=keep_rngs,
            rngs=rngs,
            kernel_metadata=kernel_metadata,
            recurrent_kernel_metadata=recurrent_kernel_metadata,
            bias_metadata=bias_metadata,
        )
        self.residual = residual

    def _build(self, of_input: _MakeLinear, of_hidden: _MakeLinear) -> None:
        self.dense_h = of_hidden(self.hidden_features, use_bias=False)
        self.dense_i = of_input(self.hidden_features)

    def __call__(self, carry: Array, inputs: Array) -> _Pair:
        total = self.dense_i(inputs) + self.dense_h(carry)
        hidden = self.activation_fn(total + carry if self.residual else total)
        return hidden, hidden

"""One step of a recurrent network for one example. Run a cell along a sequence with `lax.scan`."""

from __future__ import annotations

from typing import Any

from gradix import Array, random
from gradix import numpy as gnp
from gradix.struct import Module, field
from gradix_nn._functional.linear import matrix_affine
from gradix_nn._functional.recurrent import gru_step, lstm_step
from gradix_nn.struct._common import uniform_weights


class _GatedCell(Module):
    weight_ih: Array
    weight_hh: Array
    bias: Array | None
    input_size: int = field(static=True)
    hidden_size: int = field(static=True)
    use_bias: bool = field(static=True)

    def __init__(self, gates: int, input_size: int, hidden_size: int, use_bias: bool, dtype: Any, keys: Array) -> None:
        self.weight_ih = uniform_weights(keys[0], (gates * hidden_size, input_size), hidden_size, dtype)
        self.weight_hh = uniform_weights(keys[1], (gates * hidden_size, hidden_size), hidden_size, dtype)
        self.bias = uniform_weights(keys[2], (gates * hidden_size,), hidden_size, dtype) if use_bias else None
        self.input_size, self.hidden_size, self.use_bias = input_size, hidden_size, use_bias


class GRUCell(_GatedCell):
    """A gated recurrent unit: maps an input and a hidden state to the next hidden state."""

    bias_n: Array | None

    def __init__(
        self, input_size: int, hidden_size: int, use_bias: bool = True, dtype: Any = None, *, key: Array
    ) -> None:
        keys = random.split(key, 4)
        super().__init__(3, input_size, hidden_size, use_bias, dtype, keys)
        self.bias_n = uniform_weights(keys[3], (hidden_size,), hidden_size, dtype) if use_bias else None

    def __call__(self, input: Array, hidden: Array, *, key: Array | None = None) -> Array:
        return gru_step(matrix_affine(self.weight_ih, input, self.bias), self.weight_hh @ hidden, hidden, self.bias_n)


class LSTMCell(_GatedCell):
    """Long short-term memory: maps an input and a pair (hidden state, memory) to the next pair."""

    def __init__(
        self, input_size: int, hidden_size: int, use_bias: bool = True, dtype: Any = None, *, key: Array
    ) -> None:
        super().__init__(4, input_size, hidden_size, use_bias, dtype, random.split(key, 3))

    def __call__(self, input: Array, hidden: tuple[Array, Array], *, key: Array | None = None) -> tuple[Array, Array]:
        output, memory = hidden
        gates = matrix_affine(self.weight_ih, input, self.bias) + self.weight_hh @ output
        memory, output = lstm_step(gnp.split(gates, 4), memory)
        return output, memory

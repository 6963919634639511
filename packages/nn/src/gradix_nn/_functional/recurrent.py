"""One step of a gated cell, from the affine maps of its input and its hidden state, and reversal of sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from gradix import Array, nn
from gradix import numpy as gnp

Activation: TypeAlias = Callable[[Array], Array]


def lstm_step(
    gates: Sequence[Array], memory: Array, gate_fn: Activation = nn.sigmoid, activation_fn: Activation = gnp.tanh
) -> tuple[Array, Array]:
    """The next memory and hidden state. `gates` are the input, forget, candidate and output gates before activation."""
    write, keep, candidate, show = gates
    memory = gate_fn(keep) * memory + gate_fn(write) * activation_fn(candidate)
    return memory, gate_fn(show) * activation_fn(memory)


def gru_step(
    from_input: Array,
    from_hidden: Array,
    hidden: Array,
    candidate_bias: Array | None = None,
    gate_fn: Activation = nn.sigmoid,
    activation_fn: Activation = gnp.tanh,
) -> Array:
    """The next hidden state. Both maps hold the reset gate, the update gate and the candidate side by side."""
    x_reset, x_update, x_candidate = gnp.split(from_input, 3, axis=-1)
    h_reset, h_update, h_candidate = gnp.split(from_hidden, 3, axis=-1)
    if candidate_bias is not None:
        h_candidate = h_candidate + candidate_bias
    candidate = activation_fn(x_candidate + gate_fn(x_reset + h_reset) * h_candidate)
    keep = gate_fn(x_update + h_update)
    return (1 - keep) * candidate + keep * hidden


def reverse_sequences(x: Array, lengths: Array | None, time_axis: int) -> Array:
    """Reverses each sequence within its length, so that padding stays at the end. Batch axes precede the features."""
    if lengths is None:
        return gnp.flip(x, time_axis)
    steps = x.shape[time_axis]
    sources = gnp.moveaxis((lengths[..., None] - 1 - gnp.arange(steps)) % steps, -1, time_axis)
    return gnp.take_along_axis(x, gnp.expand_dims(sources, range(sources.ndim, x.ndim)), time_axis)

"""Running a cell along sequences."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from gradix import Array, tree
from gradix import numpy as gnp
from gradix_nn._functional.recurrent import reverse_sequences
from gradix_nn._graph.filters import All
from gradix_nn._graph.module import Module
from gradix_nn._graph.reseeding import split_rngs
from gradix_nn._graph.rngs import RngState, RngStream
from gradix_nn._layers.cells import RNNCellBase
from gradix_nn._layers.common import Randomness, flag, own_stream
from gradix_nn._transforms.prefixes import Carry, StateAxes
from gradix_nn._transforms.scan import scan


def _carry_stream(rngs: Randomness | bool | None) -> Any:
    """True stands for a stream with the seed 0, and False for none."""
    return RngStream(0, tag="carry") if rngs is True else own_stream(rngs or None, "carry")


class RNN(Module):
    """Scans `cell` over inputs [batch..., time, features...], or [time, batch..., features...] if `time_major`.

    It returns the outputs, or (last carry, outputs) with `return_carry`. With `reverse` it reads from the end, and
    `keep_order` then turns the outputs back. `seq_lengths` [batch...] says where each sequence's padding starts.
    The cell's state is carried from step to step, unless `state_axes` says otherwise; streams that the filter
    `broadcast_rngs` selects give the same keys at every step, as recurrent dropout needs.
    """

    def __init__(
        self,
        cell: RNNCellBase,
        *,
        time_major: bool = False,
        return_carry: bool = False,
        reverse: bool = False,
        keep_order: bool = False,
        unroll: int = 1,
        state_axes: Mapping[Any, Any] | StateAxes | None = None,
        broadcast_rngs: Any = None,
        rngs: Randomness | bool = True,
    ) -> None:
        self.cell, self.unroll, self.rngs = cell, unroll, _carry_stream(rngs)
        self.time_major, self.return_carry = time_major, return_carry
        self.reverse, self.keep_order = reverse, keep_order
        self.state_axes, self.broadcast_rngs = StateAxes(dict((state_axes or {...: Carry}).items())), broadcast_rngs

    def __call__(
        self,
        inputs: Array,
        *,
        initial_carry: Any = None,
        seq_lengths: Array | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
        rngs: Randomness | None = None,
    ) -> Any:
        inputs, lengths = gnp.asarray(inputs), None if seq_lengths is None else gnp.asarray(seq_lengths)
        if inputs.ndim <= self.cell.num_feature_axes:
            raise ValueError(f"RNN needs a time axis beside the cell's features, but got shape {inputs.shape}.")
        time_axis = 0 if flag(self, "time_major", time_major) else inputs.ndim - self.cell.num_feature_axes - 1
        if initial_carry is None:
            step_shape = inputs.shape[:time_axis] + inputs.shape[time_axis + 1 :]
            initial_carry = self.cell.initialize_carry(step_shape, self.rngs if rngs is None else rngs)
        if reverse := flag(self, "reverse", reverse):
            inputs = reverse_sequences(inputs, lengths, time_axis)
        carry, outputs = self._scan(initial_carry, inputs, lengths, time_axis)
        if reverse and flag(self, "keep_order", keep_order):
            outputs = tree.map(lambda output: reverse_sequences(output, lengths, time_axis), outputs)
        return (carry, outputs) if flag(self, "return_carry", return_carry) else outputs

    def _scan(self, initial: Any, inputs: Array, lengths: Array | None, time_axis: int) -> tuple[Any, Any]:
        """The carry after each sequence's last element, and all outputs."""

        def step(cell: RNNCellBase, carries: tuple[Any, Any], x: Array, time: Array) -> tuple[tuple[Any, Any], Any]:
            carry, output = cell(carries[0], x)
            return (carry, None if lengths is None else _select(time < lengths, carry, carries[1])), output

        cell_axes = StateAxes({All(RngState, self.broadcast_rngs): None, **dict(self.state_axes.items())})
        run = scan(step, in_axes=(cell_axes, Carry, time_axis, 0), out_axes=(Carry, time_axis), unroll=self.unroll)
        if self.broadcast_rngs is not None:  # Broadcast streams do not advance, so each call gets a fork of them.
            run = split_rngs(splits=1, only=self.broadcast_rngs, squeeze=True)(run)
        carries = initial, None if lengths is None else initial
        (last, last_valid), outputs = run(self.cell, carries, inputs, gnp.arange(inputs.shape[time_axis]))
        return last if lengths is None else last_valid, outputs


def _select(is_new: Array, new: Any, old: Any) -> Any:
    """Chooses between two carries for each sequence."""
    return tree.map(lambda x, y: gnp.where(gnp.expand_dims(is_new, range(is_new.ndim, x.ndim)), x, y), new, old)


def _side_by_side(forward: Array, backward: Array) -> Array:
    return gnp.concatenate([forward, backward], axis=-1)


class Bidirectional(Module):
    """Runs one `RNN` forwards and one backwards, and merges their outputs, by default along the features.

    Carries are pairs (forward, backward). The other arguments are those of `RNN`.
    """

    def __init__(
        self,
        forward_rnn: RNN,
        backward_rnn: RNN,
        *,
        merge_fn: Callable[[Array, Array], Array] = _side_by_side,
        time_major: bool = False,
        return_carry: bool = False,
        rngs: Randomness | bool = True,
    ) -> None:
        self.forward_rnn, self.backward_rnn, self.merge_fn = forward_rnn, backward_rnn, merge_fn
        self.time_major, self.return_carry, self.rngs = time_major, return_carry, _carry_stream(rngs)

    def __call__(
        self,
        inputs: Array,
        *,
        initial_carry: tuple[Any, Any] | None = None,
        rngs: Randomness | None = None,
        seq_lengths: Array | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
    ) -> Any:
        if reverse or keep_order is False:
            raise ValueError("Bidirectional reads both ways and keeps the order; leave out `reverse` and `keep_order`.")
        first, second = (None, None) if initial_carry is None else initial_carry
        common: dict[str, Any] = dict(
            seq_lengths=seq_lengths,
            return_carry=True,
            time_major=flag(self, "time_major", time_major),
            rngs=self.rngs if rngs is None else rngs,
        )
        first, forward = self.forward_rnn(inputs, initial_carry=first, reverse=False, **common)
        second, backward = self.backward_rnn(inputs, initial_carry=second, reverse=True, keep_order=True, **common)
        outputs = tree.map(self.merge_fn, forward, backward)
        return ((first, second), outputs) if flag(self, "return_carry", return_carry) else outputs

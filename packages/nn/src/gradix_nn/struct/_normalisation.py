"""Normalisation of one example, by its own statistics or by those of a mapped batch."""

from __future__ import annotations

from typing import Any

from gradix import Array
from gradix import numpy as gnp
from gradix.struct import Module, field
from gradix_nn._functional.arguments import Ints
from gradix_nn._functional.normalisation import Moments, along, group_moments, moments, moving_average, normalise
from gradix_nn._options import as_tuple
from gradix_nn.struct._common import NO_STATE, float_dtype, with_state
from gradix_nn.struct._state import State, StatefulLayer, StateIndex


def _filled(is_used: bool, shape: Any, value: float, dtype: Any) -> Array | None:
    return gnp.full(shape, value, float_dtype(dtype)) if is_used else None


def _by_channel(layer: GroupNorm | BatchNorm, x: Array, statistics: Moments) -> Array:
    is_promoted = isinstance(layer, BatchNorm) and layer.weight is not None
    dtype = gnp.result_type(x, layer.weight if is_promoted else 1.0)
    return normalise(x, statistics, layer.eps, layer.weight, layer.bias, [0]).astype(dtype)


class _WholeNorm(Module):
    shape: tuple[int, ...] = field(static=True)
    eps: float = field(static=True)
    use_weight: bool = field(static=True)
    use_bias: bool = field(static=True)
    weight: Array | None
    bias: Array | None

    def __init__(
        self, shape: Ints, eps: float = 1e-5, use_weight: bool = True, use_bias: bool = True, dtype: Any = None
    ) -> None:
        self.shape, self.eps, self.use_weight, self.use_bias = as_tuple(shape), eps, use_weight, use_bias
        self.weight, self.bias = _filled(use_weight, self.shape, 1, dtype), _filled(use_bias, self.shape, 0, dtype)

    def _normalise(self, x: Array, is_centred: bool) -> Array:
        x = gnp.asarray(x)
        if x.shape != self.shape:
            raise ValueError(
                f"{type(self).__name__} has shape {self.shape}, but got {x.shape}. Use `vmap` for a batch."
            )
        axes = range(x.ndim)
        y = normalise(x, moments(x, axes, is_centred=is_centred), self.eps, self.weight, self.bias, axes)
        return y.astype(gnp.result_type(x, 1.0))


class LayerNorm(_WholeNorm):
    """Brings an array of `shape` to zero mean and unit variance, then applies an elementwise weight and bias."""

    def __init__(
        self,
        shape: Ints,
        eps: float = 1e-5,
        use_weight: bool = True,
        use_bias: bool = True,
        dtype: Any = None,
        *,
        elementwise_affine: bool | None = None,
    ) -> None:
        if elementwise_affine is not None:
            use_weight = use_bias = elementwise_affine
        super().__init__(shape, eps, use_weight, use_bias, dtype)

    def __call__(self, x: Array, state: Any = NO_STATE, *, key: Array | None = None) -> Any:
        return with_state(self._normalise(x, is_centred=True), state)


class RMSNorm(_WholeNorm, init=False):
    """Divides an array of `shape` by its root mean square, then applies an elementwise weight and bias."""

    def __call__(self, x: Array, state: Any = NO_STATE, *, key: Array | None = None) -> Any:
        return with_state(self._normalise(x, is_centred=False), state)


class GroupNorm(Module):
    """Normalises each of `groups` runs of channels of one example [channels, ...]."""

    groups: int = field(static=True)
    channels: int | None = field(static=True)
    eps: float = field(static=True)
    channelwise_affine: bool = field(static=True)
    weight: Array | None
    bias: Array | None

    def __init__(
        self,
        groups: int,
        channels: int | None = None,
        eps: float = 1e-5,
        channelwise_affine: bool = True,
        dtype: Any = None,
    ) -> None:
        if channels is None and channelwise_affine:
            raise ValueError("GroupNorm needs `channels`, unless `channelwise_affine` is False.")
        if channels is not None and channels % groups:
            raise ValueError(f"GroupNorm's `groups`, {groups}, must divide {channels=}.")
        self.groups, self.channels, self.eps, self.channelwise_affine = groups, channels, eps, channelwise_affine
        self.weight, self.bias = (_filled(channelwise_affine, channels, value, dtype) for value in (1, 0))

    def __call__(self, x: Array, state: Any = NO_STATE, *, key: Array | None = None) -> Any:
        x = gnp.asarray(x)
        return with_state(_by_channel(self, x, group_moments(x, range(x.ndim), 0, self.groups)), state)


class BatchNorm(StatefulLayer):
    """Normalises each channel of an example [channels, ...] over its other axes and the mapped axis `axis_name`.

    Running statistics live in a `State` and serve in `inference`. In training, the `mode` "batch" normalises by the
    batch's own statistics, and "ema", the default, by the running ones.
    """

    weight: Array | None
    bias: Array | None
    ema_first_time_index: Any
    ema_state_index: Any
    batch_counter: Any
    batch_state_index: Any
    axis_name: Any
    inference: bool
    input_size: int = field(static=True)
    eps: float = field(static=True)
    channelwise_affine: bool = field(static=True)
    momentum: float = field(static=True)
    mode: str = field(static=True)

    def __init__(
        self,
        input_size: int,
        axis_name: Any,
        eps: float = 1e-5,
        channelwise_affine: bool = True,
        momentum: float = 0.99,
        inference: bool = False,
        dtype: Any = None,
        mode: str = "legacy",
    ) -> None:
        if mode not in ("ema", "batch", "legacy"):
            raise ValueError(f"BatchNorm's `mode` must be 'ema' or 'batch', got {mode!r}.")
        self.weight, self.bias = (_filled(channelwise_affine, input_size, value, dtype) for value in (1, 0))
        self.axis_name, self.inference, self.input_size, self.eps = axis_name, inference, input_size, eps
        self.channelwise_affine, self.momentum = channelwise_affine, momentum
        self.mode = "batch" if mode == "batch" else "ema"
        self.ema_first_time_index = self.ema_state_index = self.batch_counter = self.batch_state_index = None
        zeros = gnp.zeros(input_size, float_dtype(dtype))
        if self.mode == "batch":
            self.batch_counter, self.batch_state_index = StateIndex(gnp.asarray(0)), StateIndex((zeros, zeros + 1))
        else:  # Each statistic is an array of its own, so that a step can donate both.
            self.ema_first_time_index, self.ema_state_index = StateIndex(True), StateIndex((zeros, zeros.copy()))

    def __call__(
        self, x: Array, state: State, *, key: Array | None = None, inference: bool | None = None
    ) -> tuple[Array, State]:
        x = gnp.asarray(x)
        is_training = not (self.inference if inference is None else inference)
        if is_training:
            latest = moments(x, range(1, x.ndim), axis_name=self.axis_name)
            state = self._record(state, latest)
            if self.mode == "batch":
                return _by_channel(self, x, latest), state
        return _by_channel(self, x, Moments(*(along(each, x, [0]) for each in self._running(state)))), state

    def _record(self, state: State, latest: Moments) -> State:
        if self.mode == "batch":
            index, momentum, count = self.batch_state_index, self.momentum, state.get(self.batch_counter)
            # `_running` corrects for a start at zero, so the variance of 1 that serves before training must go.
            averages = [gnp.where(count == 0, 0, average) for average in state.get(index)]
            state = state.set(self.batch_counter, count + 1)
        else:
            index, momentum = self.ema_state_index, gnp.where(state.get(self.ema_first_time_index), 0.0, self.momentum)
            averages, state = state.get(index), state.set(self.ema_first_time_index, False)
        return state.set(index, tuple(moving_average(old, new, momentum) for old, new in zip(averages, latest)))

    def _running(self, state: State) -> tuple[Array, ...]:
        if self.mode == "ema":
            return state.get(self.ema_state_index)
        count = state.get(self.batch_counter)
        weight_so_far = gnp.where(count == 0, 1.0, 1 - self.momentum**count)
        return tuple(average / weight_so_far for average in state.get(self.batch_state_index))

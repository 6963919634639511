"""Layers that bring their input to zero mean and unit variance, then scale and shift it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradix import Array, lax
from gradix import numpy as gnp
from gradix.nn import initializers
from gradix_nn._functional.arguments import Ints, promote_dtype, sorted_axes
from gradix_nn._functional.normalisation import Moments, along, group_moments, moments, moving_average, normalise
from gradix_nn._graph.module import Module
from gradix_nn._graph.rngs import Rngs
from gradix_nn._graph.variables import BatchStat
from gradix_nn._layers.common import NO_METADATA, Initializer, Metadata, Promoter, flag, parameter, values


class _Normalisation(Module):
    """Subclasses differ in where their statistics come from. One accurate formula serves either `use_fast_variance`."""

    axis_name: Any
    axis_index_groups: Any

    def __init__(
        self, features: int, epsilon: float, dtype: Any, param_dtype: Any, promote: Promoter, use_fast_variance: bool
    ) -> None:
        self.num_features, self.epsilon, self.use_fast_variance = features, epsilon, use_fast_variance
        self.dtype, self.param_dtype, self.promote_dtype = dtype, param_dtype, promote

    def _add_scale(self, is_used: bool, init: Initializer, rngs: Rngs, metadata: Metadata) -> None:
        self.use_scale = is_used
        self.scale = parameter(init, rngs, (self.num_features,), self.param_dtype, metadata, is_used)

    def _add_bias(self, is_used: bool, init: Initializer, rngs: Rngs, metadata: Metadata) -> None:
        self.use_bias = is_used
        self.bias = parameter(init, rngs, (self.num_features,), self.param_dtype, metadata, is_used)

    def _promoted(self, x: Array, *variables: Any) -> tuple[Any, ...]:
        return self.promote_dtype((x, *values(*variables)), dtype=self.dtype)

    def _moments(self, x: Array, axes: Sequence[int], mask: Array | None, is_centred: bool = True) -> Moments:
        return moments(x, axes, mask, self.axis_name, self.axis_index_groups, is_centred)

    def _normalised(self, x: Array, statistics: Moments, scale: Any, bias: Any, feature_axes: Ints) -> Array:
        return normalise(x, statistics, self.epsilon, scale, bias, sorted_axes(feature_axes, x.ndim)).astype(x.dtype)


class BatchNorm(_Normalisation):
    """Normalises each feature, on `axis`, over all other axes and the mapped axis `axis_name`.

    Each call moves the variables `mean` and `var` towards the statistics of the elements that `mask` selects. With
    `use_running_average`, which `eval()` sets, those variables are used instead and stay as they are.
    """

    def __init__(
        self,
        num_features: int,
        *,
        use_running_average: bool | None = False,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-5,
        dtype: Any = None,
        param_dtype: Any = gnp.float32,
        use_bias: bool = True,
        use_scale: bool = True,
        bias_init: Initializer = initializers.zeros,
        scale_init: Initializer = initializers.ones,
        axis_name: Any = None,
        axis_index_groups: Any = None,
        use_fast_variance: bool = True,
        promote_dtype: Promoter = promote_dtype,
        rngs: Rngs,
        bias_metadata: Metadata = NO_METADATA,
        scale_metadata: Metadata = NO_METADATA,
    ) -> None:
        super().__init__(num_features, epsilon, dtype, param_dtype, promote_dtype, use_fast_variance)
        self.axis_name, self.axis_index_groups = axis_name, axis_index_groups
        self._add_scale(use_scale, scale_init, rngs, scale_metadata)
        self._add_bias(use_bias, bias_init, rngs, bias_metadata)
        self.mean = BatchStat(gnp.zeros(num_features, gnp.float32))
        self.var = BatchStat(gnp.ones(num_features, gnp.float32))
        self.use_running_average, self.axis, self.momentum = use_running_average, axis, momentum

    def __call__(self, x: Array, use_running_average: bool | None = None, *, mask: Array | None = None) -> Array:
        x, mean, variance, scale, bias = self._promoted(x, self.mean, self.var, self.scale, self.bias)
        features = sorted_axes(self.axis, x.ndim)
        statistics = Moments(along(mean, x, features), along(variance, x, features))
        if not flag(self, "use_running_average", use_running_average):
            statistics = self._moments(x, [axis for axis in range(x.ndim) if axis not in features], mask)
            for running, latest in zip((self.mean, self.var), statistics):
                running[...] = lax.stop_gradient(moving_average(running[...], latest, self.momentum))
        return self._normalised(x, statistics, scale, bias, features)

    def set_view(self, use_running_average: bool | None = None) -> None:
        """Takes the settings of `view`.

        Args:
          use_running_average: whether to normalise by the stored statistics rather than the batch's.
        """
        if use_running_average is not None:
            self.use_running_average = use_running_average


class LayerNorm(_Normalisation):
    """Normalises each example over `reduction_axes`. The scale and the bias lie along `feature_axes`."""

    def __init__(
        self,
        num_features: int,
        *,
        epsilon: float = 1e-6,
        dtype: Any = None,
        param_dtype: Any = gnp.float32,
        use_bias: bool = True,
        use_scale: bool = True,
        bias_init: Initializer = initializers.zeros,
        scale_init: Initializer = initializers.ones,
        reduction_axes: Ints = -1,
        feature_axes: Ints = -1,
        axis_name: Any = None,
        axis_index_groups: Any = None,
        use_fast_variance: bool = True,
        promote_dtype: Promoter = promote_dtype,
        rngs: Rngs,
        bias_metadata: Metadata = NO_METADATA,
        scale_metadata: Metadata = NO_METADATA,
    ) -> None:
        super().__init__(num_features, epsilon, dtype, param_dtype, promote_dtype, use_fast_variance)
        self.axis_name, self.axis_index_groups = axis_name, axis_index_groups
        self._add_scale(use_scale, scale_init, rngs, scale_metadata)
        self._add_bias(use_bias, bias_init, rngs, bias_metadata)
        self.reduction_axes, self.feature_axes = reduction_axes, feature_axes

    def __call__(self, x: Array, *, mask: Array | None = None) -> Array:
        x, scale, bias = self._promoted(x, self.scale, self.bias)
        statistics = self._moments(x, sorted_axes(self.reduction_axes, x.ndim), mask)
        return self._normalised(x, statistics, scale, bias, self.feature_axes)


class RMSNorm(_Normalisation):
    """Divides by the root mean square over `reduction_axes`, without centring. The scale lies along `feature_axes`."""

    def __init__(
        self,
        num_features: int,
        *,
        epsilon: float = 1e-6,
        dtype: Any = None,
        param_dtype: Any = gnp.float32,
        use_scale: bool = True,
        scale_init: Initializer = initializers.ones,
        reduction_axes: Ints = -1,
        feature_axes: Ints = -1,
        axis_name: Any = None,
        axis_index_groups: Any = None,
        use_fast_variance: bool = True,
        promote_dtype: Promoter = promote_dtype,
        rngs: Rngs,
        scale_metadata: Metadata = NO_METADATA,
    ) -> None:
        super().__init__(num_features, epsilon, dtype, param_dtype, promote_dtype, use_fast_variance)
        self.axis_name, self.axis_index_groups = axis_name, axis_index_groups
        self._add_scale(use_scale, scale_init, rngs, scale_metadata)
        self.reduction_axes, self.feature_axes = reduction_axes, feature_axes

    def __call__(self, x: Array, mask: Array | None = None) -> Array:
        x, scale = self._promoted(x, self.scale)
        statistics = self._moments(x, sorted_axes(self.reduction_axes, x.ndim), mask, is_centred=False)
        return self._normalised(x, statistics, scale, None, self.feature_axes)


class GroupNorm(_Normalisation):
    """Normalises each example of x [batch, ..., features] over its middle axes and a group of neighbouring features.

    Give `num_groups`, or set it to None and give `group_size`. `reduction_axes` must include the last axis.
    """

    def __init__(
        self,
        num_features: int,
        num_groups: int | None = 32,
        group_size: int | None = None,
        *,
        epsilon: float = 1e-6,
        dtype: Any = None,
        param_dtype: Any = gnp.float32,
        use_bias: bool = True,
        use_scale: bool = True,
        bias_init: Initializer = initializers.zeros,
        scale_init: Initializer = initializers.ones,
        reduction_axes: Ints | None = None,
        axis_name: Any = None,
        axis_index_groups: Any = None,
        use_fast_variance: bool = True,
        promote_dtype: Promoter = promote_dtype,
        rngs: Rngs,
        bias_metadata: Metadata = NO_METADATA,
        scale_metadata: Metadata = NO_METADATA,
    ) -> None:
        super().__init__(num_features, epsilon, dtype, param_dtype, promote_dtype, use_fast_variance)
        self.axis_name, self.axis_index_groups = axis_name, axis_index_groups
        self._add_scale(use_scale, scale_init, rngs, scale_metadata)
        self._add_bias(use_bias, bias_init, rngs, bias_metadata)
        if (num_groups is None) == (group_size is None):
            raise ValueError("GroupNorm takes either `num_groups`, or `group_size` together with `num_groups=None`.")
        divisor = num_groups or group_size
        if not divisor or divisor < 0 or num_features % divisor:
            raise ValueError(f"GroupNorm cannot divide {num_features} features with {num_groups=}, {group_size=}.")
        self.num_groups = num_groups or num_features // divisor
        self.group_size, self.reduction_axes, self.feature_axis = num_features // self.num_groups, reduction_axes, -1

    def __call__(self, x: Array, *, mask: Array | None = None) -> Array:
        x, scale, bias = self._promoted(x, self.scale, self.bias)
        last = x.ndim - 1
        axes = sorted_axes((*range(1, last), last) if self.reduction_axes is None else self.reduction_axes, x.ndim)
        if last not in axes:
            raise ValueError(f"GroupNorm's `reduction_axes` must include the last axis, got {self.reduction_axes}.")
        mapped = dict(axis_name=self.axis_name, axis_index_groups=self.axis_index_groups)
        statistics = group_moments(x, axes, last, self.num_groups, mask, **mapped)
        return self._normalised(x, statistics, scale, bias, last)


class InstanceNorm(_Normalisation):
    """Normalises each feature of each example over all axes but the first and `feature_axes`."""

    def __init__(
        self,
        num_features: int,
        *,
        epsilon: float = 1e-6,
        dtype: Any = None,
        param_dtype: Any = gnp.float32,
        use_bias: bool = True,
        use_scale: bool = True,
        bias_init: Initializer = initializers.zeros,
        scale_init: Initializer = initializers.ones,
        feature_axes: Ints = -1,
        axis_name: Any = None,
        axis_index_groups: Any = None,
        use_fast_variance: bool = True,
        promote_dtype: Promoter = promote_dtype,
        rngs: Rngs,
        bias_metadata: Metadata = NO_METADATA,
        scale_metadata: Metadata = NO_METADATA,
    ) -> None:
        super().__init__(num_features, epsilon, dtype, param_dtype, promote_dtype, use_fast_variance)
        self.axis_name, self.axis_index_groups = axis_name, axis_index_groups
        self._add_scale(use_scale, scale_init, rngs, scale_metadata)
        self._add_bias(use_bias, bias_init, rngs, bias_metadata)
        self.feature_axes = feature_axes

    def __call__(self, x: Array, *, mask: Array | None = None) -> Array:
        x, scale, bias = self._promoted(x, self.scale, self.bias)
        features = sorted_axes(self.feature_axes, x.ndim)
        if 0 in features:
            raise ValueError(f"InstanceNorm's `feature_axes` include the batch axis of an input of shape {x.shape}.")
        statistics = self._moments(x, [axis for axis in range(1, x.ndim) if axis not in features], mask)
        return self._normalised(x, statistics, scale, bias, features)

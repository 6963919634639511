"""Metrics that accumulate over batches. Their state is in variables, so they can be updated under `jit`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import gradix
from gradix import extend
from gradix import numpy as gnp
from gradix_nn._graph import operations
from gradix_nn._graph.filters import Filter
from gradix_nn._graph.pytree import Pytree
from gradix_nn._graph.variables import Variable

__all__ = ["Accuracy", "Average", "Metric", "MetricState", "MultiMetric", "Statistics", "Welford"]

_COUNT_TOLERANCE = 1e-5  # Relative. It allows for the rounding of weights that were scaled to a whole sum.


class MetricState(Variable[Any]):
    """What a metric has accumulated."""


class Metric(Pytree):
    """The base class of metrics."""

    def reset(self) -> None:
        """Forgets all updates."""
        raise NotImplementedError(f"{type(self).__name__} must define `reset`.")

    def update(self, **kwargs: Any) -> None:
        """Takes in a batch."""
        raise NotImplementedError(f"{type(self).__name__} must define `update`.")

    def compute(self) -> Any:
        """The value over all batches since the last reset."""
        raise NotImplementedError(f"{type(self).__name__} must define `compute`.")

    def split(self, *filters: Filter) -> tuple[Any, ...]:
        """The same as `gradix_nn.split`."""
        return operations.split(self, *filters)


def _zero(dtype: Any) -> MetricState:
    return MetricState(gnp.zeros((), dtype))


def _clear(*variables: Variable) -> None:
    for variable in variables:
        variable.set_value(gnp.zeros((), variable.dtype))


def _batch(kwargs: Mapping[str, Any], name: str, mask: Any) -> tuple[gradix.Array, Any, Any]:
    """The values, with zero for those that are masked out; their weights; and the sum of the weights."""
    if name not in kwargs:
        raise TypeError(f"Expected keyword argument {name!r}, but got {list(kwargs)}.")
    values = gnp.asarray(kwargs[name]).astype(gnp.float32)
    if mask is None:
        return values, 1, values.size
    mask = gnp.broadcast_to(mask, values.shape)
    return gnp.where(mask, values, 0), mask.astype(gnp.float32), _count(mask)


def _count(mask: gradix.Array) -> gradix.Array:
    if not gnp.issubdtype(mask.dtype, gnp.floating):
        return mask.sum(dtype=gnp.int32)
    total = mask.sum(dtype=gnp.float32)
    count = total.round()
    problem = "A metric keeps an integer count, so `mask` must sum to a whole number, but it sums to {total}."
    fix = "Pass a mask of zeros and ones, or keep one `Average` of weighted values and one of weights."
    extend.check(abs(total - count) <= _COUNT_TOLERANCE * count, f"{problem} {fix}", exception=ValueError, total=total)
    return count.astype(gnp.int32)


class Average(Metric):
    """The mean of all the elements that `update` has been given under the keyword `argname`."""

    def __init__(self, argname: str = "values") -> None:
        self.argname, self.total, self.count = argname, _zero(gnp.float32), _zero(gnp.int32)

    def reset(self) -> None:
        """Forgets all updates."""
        _clear(self.total, self.count)

    def update(self, mask: Any = None, **kwargs: Any) -> None:
        """Takes in an array or a number. Each element counts `mask` times; those must sum to a whole number."""
        values, weights, count = _batch(kwargs, self.argname, mask)
        self.total[...] += (weights * values).sum()
        self.count[...] += count

    def compute(self) -> gradix.Array:
        """The mean, which is NaN before any update."""
        return self.total / self.count


class Accuracy(Average):
    """The share of right predictions: of the largest logit, or of `logits >= threshold` if there is a threshold."""

    def __init__(self, threshold: float | None = None, argname: str = "values") -> None:
        if threshold is not None and not isinstance(threshold, float):
            raise TypeError(f"Accuracy: `threshold` must be a float, but got {threshold!r}.")
        super().__init__(argname)
        self.threshold = threshold

    def update(self, *, logits: Any, labels: Any, mask: Any = None, **_: Any) -> None:  # type: ignore[override]
        """Takes in integer labels, and logits that have one more axis, for the classes, unless there is a threshold."""
        logits, labels = gnp.asarray(logits), gnp.asarray(labels)
        if logits.ndim != labels.ndim + (self.threshold is None):
            needed = "one axis more than" if self.threshold is None else "as many axes as"
            raise ValueError(
                f"Accuracy: logits need {needed} labels, but got shapes {logits.shape} and {labels.shape}."
            )
        if not gnp.issubdtype(labels.dtype, gnp.integer):
            raise ValueError(f"Accuracy: labels must be integers, but have dtype {labels.dtype}.")
        is_right = logits.argmax(-1) == labels if self.threshold is None else (logits >= self.threshold) == (labels > 0)
        super().update(mask, **{self.argname: is_right})


@gradix.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Statistics:
    """What `Welford` computes. The standard deviation is that of the population."""

    mean: Any
    standard_error_of_mean: Any
    standard_deviation: Any


class Welford(Metric):
    """The mean and the spread of all the elements that `update` has been given under the keyword `argname`."""

    def __init__(self, argname: str = "values") -> None:
        self.argname, self.count = argname, _zero(gnp.int32)
        self.mean, self.m2 = _zero(gnp.float32), _zero(gnp.float32)  # `m2` is the sum of squared deviations.

    def reset(self) -> None:
        """Forgets all updates."""
        _clear(self.count, self.mean, self.m2)

    def update(self, mask: Any = None, **kwargs: Any) -> None:
        """Takes in an array or a number. `mask` is as for `Average`."""
        values, weights, count = _batch(kwargs, self.argname, mask)
        mean, earlier = (weights * values).sum() / gnp.maximum(count, 1), self.count[...]
        self.count[...] += count
        deviations, shift = values - mean, mean - self.mean
        step = shift * (count / gnp.maximum(self.count[...], 1))
        self.mean[...] += step
        self.m2[...] += (weights * deviations * deviations).sum() + earlier * step * shift

    def compute(self) -> Statistics:
        """The statistics so far."""
        deviation = gnp.sqrt(self.m2 / self.count)
        return Statistics(self.mean[...], deviation / gnp.sqrt(self.count[...]), deviation)


class MultiMetric(Metric):
    """Several named metrics, which are updated together and are its attributes."""

    def __init__(self, **metrics: Metric) -> None:
        self._metric_names = tuple(metrics)
        for name, metric in metrics.items():
            setattr(self, name, metric)

    def reset(self) -> None:
        """Resets each metric."""
        for name in self._metric_names:
            getattr(self, name).reset()

    def update(self, **updates: Any) -> None:
        """Passes all the keywords to each metric. `mask` may be a dict that has one for some of the names."""
        mask = updates.pop("mask", None)
        for name in self._metric_names:
            own = mask.get(name) if isinstance(mask, Mapping) else mask
            getattr(self, name).update(**updates, **({} if own is None else {"mask": own}))

    def compute(self) -> dict[str, Any]:
        """The value of each metric, by name."""
        return {name: getattr(self, name).compute() for name in self._metric_names}

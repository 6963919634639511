"""Kernel density estimation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradix import numpy as gnp
from gradix import random
from gradix._base.dtypes import COMPLEX
from gradix._base.source import located
from gradix._base.tracebacks import with_boundaries
from gradix._base.tree_nodes import register_pytree_node_class
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._arguments import check_choice
from gradix.lax._numerics import LOG_ROOT_TWO_PI
from gradix.numpy._promotion import promote_dtypes, promote_inexact
from gradix.scipy.linalg import solve_triangular
from gradix.scipy.special import logsumexp, ndtr

_FIELDS = ("neff", "dataset", "weights", "covariance", "inv_cov")


def _real(what: str, value: Any) -> Array:
    (x,) = promote_inexact("gaussian_kde", value)
    if x.dtype in COMPLEX:
        raise NotImplementedError(located(f"gaussian_kde does not support complex {what}."))
    return x


@fused()
def _log_mixture(points: Array, centres: Array, weights: Array, covariance: Array) -> Array:
    """The logarithm of a weighted sum of normal densities. Points and centres are columns, and are whitened once."""
    points, centres, covariance = promote_dtypes("gaussian_kde", points, centres, covariance)
    factor = gnp.linalg.cholesky(covariance)
    points, centres = (solve_triangular(factor, x - centres[:, :1], lower=True) for x in (points, centres))
    distances = gnp.sum(ops.square(points[:, :, None] - centres[:, None, :]), 0)
    log_volume = gnp.sum(ops.log(gnp.diagonal(factor))) + len(factor) * LOG_ROOT_TWO_PI
    return logsumexp(ops.log(weights) - 0.5 * distances, 1) - log_volume


@register_pytree_node_class
@with_boundaries
class gaussian_kde:
    """A density estimate with a normal kernel on each column of `dataset`, of shape `[d, n]` or `[n]`. It is a pytree.

    `bw_method` scales the data's spread to the kernels': "scott" (the default), "silverman", a number, or a function
    of the estimate.
    """

    def __init__(self, dataset: Any, bw_method: Any = None, weights: Any = None) -> None:
        self.dataset = gnp.atleast_2d(_real("data", dataset))
        if self.dataset.ndim > 2 or self.dataset.size < 2:
            raise ValueError(located(f"gaussian_kde needs multiple elements in [d, n], got {self.dataset.aval}."))
        weights = gnp.ones(self.n, self.dataset.dtype) if weights is None else gnp.atleast_1d(_real("weights", weights))
        if weights.shape != (self.n,):
            raise ValueError(located(f"gaussian_kde needs one weight for each of {self.n} points, got {weights.aval}."))
        self.dataset, weights = promote_dtypes("gaussian_kde", self.dataset, weights)
        self.weights = weights / gnp.sum(weights)
        self.neff = 1 / gnp.sum(ops.square(self.weights))
        spread = gnp.atleast_2d(gnp.cov(self.dataset, aweights=self.weights))
        self.covariance = spread * self._bandwidth(bw_method) ** 2
        self.inv_cov = gnp.linalg.inv(self.covariance)

    def _bandwidth(self, method: Any) -> Any:
        if callable(method):
            return method(self)
        if method is None or isinstance(method, str):
            check_choice("gaussian_kde", "bw_method", method, (None, "scott", "silverman"))
            return (self.neff * ((self.d + 2) / 4 if method == "silverman" else 1)) ** (-1 / (self.d + 4))
        if gnp.ndim(method):
            raise ValueError(located("gaussian_kde: `bw_method` must be a name, a scalar or a function."))
        return method

    def tree_flatten(self) -> tuple[list[Array], None]:
        return [getattr(self, name) for name in _FIELDS], None

    @classmethod
    def tree_unflatten(cls, aux_data: None, children: Sequence[Any]) -> gaussian_kde:
        estimate = cls.__new__(cls)
        vars(estimate).update(zip(_FIELDS, children))
        return estimate

    @property
    def d(self) -> int:
        """The number of dimensions."""
        return self.dataset.shape[0]

    @property
    def n(self) -> int:
        """The number of data points."""
        return self.dataset.shape[1]

    def _columns(self, points: Any) -> Array:
        columns = gnp.atleast_2d(_real("coordinates", points))
        if columns.shape == (1, self.d):
            return columns.T
        if columns.shape[:-1] != (self.d,):
            raise ValueError(located(f"gaussian_kde needs points of shape [{self.d}, m], got {columns.aval}."))
        return columns

    def logpdf(self, x: Any) -> Array:
        """The logarithm of the density at each column of `x`."""
        return _log_mixture(self._columns(x), self.dataset, self.weights, self.covariance)

    def evaluate(self, points: Any) -> Array:
        """The density at each column of `points`."""
        return ops.exp(self.logpdf(points))

    __call__ = evaluate

    def pdf(self, x: Any) -> Array:
        """The density at each column of `x`."""
        return self.evaluate(x)

    def integrate_gaussian(self, mean: Any, cov: Any) -> Array:
        """The integral of the density times that of a normal distribution."""
        mean, cov = gnp.atleast_1d(gnp.squeeze(mean)), gnp.atleast_2d(cov)
        if mean.shape != (self.d,) or cov.shape != (self.d, self.d):
            raise ValueError(located(f"The mean {mean.aval} and covariance {cov.aval} must have dimension {self.d}."))
        return ops.exp(_log_mixture(mean[:, None], self.dataset, self.weights, self.covariance + cov)[0])

    def integrate_kde(self, other: gaussian_kde) -> Array:
        """The integral of the product of two estimates."""
        if other.d != self.d:
            raise ValueError(located(f"integrate_kde needs estimates of one dimension, got {self.d} and {other.d}."))
        overlaps = _log_mixture(other.dataset, self.dataset, self.weights, self.covariance + other.covariance)
        return gnp.sum(other.weights * ops.exp(overlaps))

    def integrate_box_1d(self, low: Any, high: Any) -> Array:
        """The probability of an interval, for an estimate in one dimension."""
        if self.d != 1 or gnp.ndim(low) or gnp.ndim(high):
            raise ValueError(located("integrate_box_1d needs an estimate in one dimension, and scalar limits."))
        low, high = ((limit - self.dataset[0]) * ops.rsqrt(self.covariance[0, 0]) for limit in (low, high))
        return gnp.sum(self.weights * gnp.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low)))

    def resample(self, key: Array, shape: Sequence[int] = ()) -> Array:
        """Samples of the estimate, of shape `(d, *shape)`."""
        centre_key, noise_key = random.split(key)
        centres = self.dataset[:, random.choice(centre_key, self.n, shape, p=self.weights)]
        noise = random.multivariate_normal(noise_key, gnp.zeros(self.d), self.covariance, shape, self.dataset.dtype)
        return centres + gnp.moveaxis(noise, -1, 0)

    def integrate_box(self, low_bounds: Any, high_bounds: Any, maxpts: Any = None) -> Array:
        """Not supported, as in JAX."""
        raise NotImplementedError(located("gaussian_kde integrates only over intervals. Use `integrate_box_1d`."))

    def set_bandwidth(self, bw_method: Any = None) -> None:
        """Not supported, as in JAX."""
        raise NotImplementedError(located("A gaussian_kde does not change. Make a new one with this `bw_method`."))

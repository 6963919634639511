"""The samplers and the random initializers as methods, which supply the key.

Each is named within a lambda, so that editors see its signature and yet it is loaded only when it is used.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, cast, overload

import gradix
from gradix import Array
from gradix_nn._graph.pytree import Pytree

Parameters = ParamSpec("Parameters")


class _Keyed(Protocol[Parameters]):
    """A sampler, by its parameters after the key."""

    def __call__(self, key: Array, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Array: ...


class _Sampler(Protocol[Parameters]):
    """A method with those parameters. Python's types can add the keyword `out_sharding` only through an overload."""

    @overload
    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Array: ...
    @overload
    def __call__(self, *args: Any, out_sharding: Any, **kwargs: Any) -> Array: ...


def _sampler(load: Callable[[], _Keyed[Parameters]]) -> _Sampler[Parameters]:
    def sample(self: KeySource, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Array:
        """The function of this name in `gradix.random`, with the next key."""
        return load()(self(), *args, **kwargs)

    return cast("_Sampler[Parameters]", sample)


def _initializer(
    load: Callable[[], Callable[Parameters, Any]],
) -> Callable[Concatenate[KeySource, Parameters], Callable[..., Array]]:
    def make(self: KeySource, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Callable[..., Array]:
        """The function of this name in `gradix.nn.initializers`, whose result takes the next key by itself."""
        initialize = load()(*args, **kwargs)
        return functools.wraps(initialize)(lambda *args, **kwargs: initialize(self(), *args, **kwargs))

    return make


class KeySource(Pytree):
    """Gives a new key on each call."""

    def __call__(self) -> Array:
        raise NotImplementedError

    ball = _sampler(lambda: gradix.random.ball)
    bernoulli = _sampler(lambda: gradix.random.bernoulli)
    beta = _sampler(lambda: gradix.random.beta)
    binomial = _sampler(lambda: gradix.random.binomial)
    bits = _sampler(lambda: gradix.random.bits)
    categorical = _sampler(lambda: gradix.random.categorical)
    cauchy = _sampler(lambda: gradix.random.cauchy)
    chisquare = _sampler(lambda: gradix.random.chisquare)
    choice = _sampler(lambda: gradix.random.choice)
    dirichlet = _sampler(lambda: gradix.random.dirichlet)
    double_sided_maxwell = _sampler(lambda: gradix.random.double_sided_maxwell)
    exponential = _sampler(lambda: gradix.random.exponential)
    f = _sampler(lambda: gradix.random.f)
    gamma = _sampler(lambda: gradix.random.gamma)
    generalized_normal = _sampler(lambda: gradix.random.generalized_normal)
    geometric = _sampler(lambda: gradix.random.geometric)
    gumbel = _sampler(lambda: gradix.random.gumbel)
    laplace = _sampler(lambda: gradix.random.laplace)
    loggamma = _sampler(lambda: gradix.random.loggamma)
    logistic = _sampler(lambda: gradix.random.logistic)
    lognormal = _sampler(lambda: gradix.random.lognormal)
    maxwell = _sampler(lambda: gradix.random.maxwell)
    multinomial = _sampler(lambda: gradix.random.multinomial)
    multivariate_normal = _sampler(lambda: gradix.random.multivariate_normal)
    normal = _sampler(lambda: gradix.random.normal)
    orthogonal = _sampler(lambda: gradix.random.orthogonal)
    pareto = _sampler(lambda: gradix.random.pareto)
    permutation = _sampler(lambda: gradix.random.permutation)
    poisson = _sampler(lambda: gradix.random.poisson)
    rademacher = _sampler(lambda: gradix.random.rademacher)
    randint = _sampler(lambda: gradix.random.randint)
    rayleigh = _sampler(lambda: gradix.random.rayleigh)
    t = _sampler(lambda: gradix.random.t)
    triangular = _sampler(lambda: gradix.random.triangular)
    truncated_normal = _sampler(lambda: gradix.random.truncated_normal)
    uniform = _sampler(lambda: gradix.random.uniform)
    wald = _sampler(lambda: gradix.random.wald)
    weibull_min = _sampler(lambda: gradix.random.weibull_min)

    delta_orthogonal = _initializer(lambda: gradix.nn.initializers.delta_orthogonal)
    glorot_normal = _initializer(lambda: gradix.nn.initializers.glorot_normal)
    glorot_uniform = _initializer(lambda: gradix.nn.initializers.glorot_uniform)
    he_normal = _initializer(lambda: gradix.nn.initializers.he_normal)
    he_uniform = _initializer(lambda: gradix.nn.initializers.he_uniform)
    kaiming_normal = _initializer(lambda: gradix.nn.initializers.kaiming_normal)
    kaiming_uniform = _initializer(lambda: gradix.nn.initializers.kaiming_uniform)
    lecun_normal = _initializer(lambda: gradix.nn.initializers.lecun_normal)
    lecun_uniform = _initializer(lambda: gradix.nn.initializers.lecun_uniform)
    variance_scaling = _initializer(lambda: gradix.nn.initializers.variance_scaling)
    xavier_normal = _initializer(lambda: gradix.nn.initializers.xavier_normal)
    xavier_uniform = _initializer(lambda: gradix.nn.initializers.xavier_uniform)

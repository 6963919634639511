"""Random numbers from explicit keys, in the same streams as JAX's default generator."""

from typing import TYPE_CHECKING

from gradix._base.lazy import lazy_exports as _lazy_exports
from gradix._base.tracebacks import exported as _exported

if TYPE_CHECKING:
    from gradix.random._continuous import cauchy as cauchy
    from gradix.random._continuous import exponential as exponential
    from gradix.random._continuous import gumbel as gumbel
    from gradix.random._continuous import laplace as laplace
    from gradix.random._continuous import logistic as logistic
    from gradix.random._continuous import lognormal as lognormal
    from gradix.random._continuous import multivariate_normal as multivariate_normal
    from gradix.random._continuous import normal as normal
    from gradix.random._continuous import orthogonal as orthogonal
    from gradix.random._continuous import truncated_normal as truncated_normal
    from gradix.random._continuous import uniform as uniform
    from gradix.random._counts import binomial as binomial
    from gradix.random._counts import geometric as geometric
    from gradix.random._counts import multinomial as multinomial
    from gradix.random._counts import poisson as poisson
    from gradix.random._discrete import bernoulli as bernoulli
    from gradix.random._discrete import categorical as categorical
    from gradix.random._discrete import choice as choice
    from gradix.random._discrete import permutation as permutation
    from gradix.random._discrete import rademacher as rademacher
    from gradix.random._discrete import randint as randint
    from gradix.random._gamma import ball as ball
    from gradix.random._gamma import beta as beta
    from gradix.random._gamma import chisquare as chisquare
    from gradix.random._gamma import dirichlet as dirichlet
    from gradix.random._gamma import f as f
    from gradix.random._gamma import gamma as gamma
    from gradix.random._gamma import generalized_normal as generalized_normal
    from gradix.random._gamma import loggamma as loggamma
    from gradix.random._gamma import t as t
    from gradix.random._keys import PRNGKey as PRNGKey
    from gradix.random._keys import bits as bits
    from gradix.random._keys import clone as clone
    from gradix.random._keys import fold_in as fold_in
    from gradix.random._keys import key as key
    from gradix.random._keys import key_data as key_data
    from gradix.random._keys import key_dtype as key_dtype
    from gradix.random._keys import key_impl as key_impl
    from gradix.random._keys import split as split
    from gradix.random._keys import wrap_key_data as wrap_key_data
    from gradix.random._transformed import double_sided_maxwell as double_sided_maxwell
    from gradix.random._transformed import maxwell as maxwell
    from gradix.random._transformed import pareto as pareto
    from gradix.random._transformed import rayleigh as rayleigh
    from gradix.random._transformed import triangular as triangular
    from gradix.random._transformed import wald as wald
    from gradix.random._transformed import weibull_min as weibull_min
else:
    __getattr__ = _lazy_exports(__name__, _exported)

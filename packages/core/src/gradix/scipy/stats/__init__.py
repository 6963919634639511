"""Probability distributions, each a module of functions, and statistics of samples."""

from typing import TYPE_CHECKING

from gradix._base.lazy import lazy_exports as _lazy_exports
from gradix._base.tracebacks import exported as _exported

if TYPE_CHECKING:
    from gradix.scipy.stats import bernoulli as bernoulli
    from gradix.scipy.stats import beta as beta
    from gradix.scipy.stats import betabinom as betabinom
    from gradix.scipy.stats import binom as binom
    from gradix.scipy.stats import cauchy as cauchy
    from gradix.scipy.stats import chi2 as chi2
    from gradix.scipy.stats import dirichlet as dirichlet
    from gradix.scipy.stats import expon as expon
    from gradix.scipy.stats import gamma as gamma
    from gradix.scipy.stats import gennorm as gennorm
    from gradix.scipy.stats import geom as geom
    from gradix.scipy.stats import gumbel_l as gumbel_l
    from gradix.scipy.stats import gumbel_r as gumbel_r
    from gradix.scipy.stats import laplace as laplace
    from gradix.scipy.stats import logistic as logistic
    from gradix.scipy.stats import multinomial as multinomial
    from gradix.scipy.stats import multivariate_normal as multivariate_normal
    from gradix.scipy.stats import nbinom as nbinom
    from gradix.scipy.stats import norm as norm
    from gradix.scipy.stats import pareto as pareto
    from gradix.scipy.stats import poisson as poisson
    from gradix.scipy.stats import t as t
    from gradix.scipy.stats import truncnorm as truncnorm
    from gradix.scipy.stats import uniform as uniform
    from gradix.scipy.stats import vonmises as vonmises
    from gradix.scipy.stats import wrapcauchy as wrapcauchy
    from gradix.scipy.stats._kde import gaussian_kde as gaussian_kde
    from gradix.scipy.stats._summaries import mode as mode
    from gradix.scipy.stats._summaries import rankdata as rankdata
    from gradix.scipy.stats._summaries import sem as sem
else:
    __getattr__ = _lazy_exports(__name__, _exported)

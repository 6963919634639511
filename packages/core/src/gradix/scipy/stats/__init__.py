"""Probability distributions, each a module of functions."""

from gradix.scipy.stats import norm as norm

"""Integration of sampled functions."""

from gradix.numpy import trapezoid as trapezoid

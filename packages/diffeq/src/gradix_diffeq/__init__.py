"""Differential equations, Brownian paths and root finders for gradix."""

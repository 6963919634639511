"""Solvers: each says how to take one step."""

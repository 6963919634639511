"""Differentiation, batching and custom rules."""

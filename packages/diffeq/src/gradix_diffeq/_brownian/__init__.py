"""Brownian motion that is computed from a key rather than stored."""

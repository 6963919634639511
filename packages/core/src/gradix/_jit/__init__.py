"""Compiled functions, their caches and eager execution."""

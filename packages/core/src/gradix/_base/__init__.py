"""Pytrees, dtypes, configuration and errors."""

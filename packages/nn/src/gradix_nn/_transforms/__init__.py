"""Transformations of functions that take and change modules."""

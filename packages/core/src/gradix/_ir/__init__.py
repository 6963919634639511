"""Typed SSA programs over arrays."""

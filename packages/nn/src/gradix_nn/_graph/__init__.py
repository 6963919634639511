"""Mutable objects that hold arrays, and the graphs that they form."""

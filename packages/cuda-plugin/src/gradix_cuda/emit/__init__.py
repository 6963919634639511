"""Prints the launches of a plan as CUDA C++."""

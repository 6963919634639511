"""JAX's programming model on a compiler written in Python."""

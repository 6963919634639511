"""Solvers that need only the product of a matrix with a vector."""

from gradix.scipy.sparse import linalg as linalg

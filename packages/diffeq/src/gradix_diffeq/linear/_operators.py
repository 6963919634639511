"""Linear operators that the vector field of a `ControlTerm` may return in place of a matrix."""

from __future__ import annotations

import gradix as gx
import gradix.numpy as gnp
from gradix.struct import Module
from gradix_diffeq._trees import PyTree


class DiagonalLinearOperator(Module):
    """Multiplies each element of the control by its own element of the pytree `diagonal`, as diagonal noise does."""

    diagonal: PyTree

    def mv(self, vector: PyTree) -> PyTree:
        """The product with a pytree that has the shapes of `diagonal`."""
        if (given := gx.tree.map(gnp.shape, vector)) != (needed := gx.tree.map(gnp.shape, self.diagonal)):
            raise ValueError(f"DiagonalLinearOperator: the diagonal has shape {needed}, but the control has {given}.")
        return gx.tree.map(gnp.multiply, self.diagonal, vector)

"""Products with a kernel, table look-ups and the parametric rectifier."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradix import Array, lax
from gradix import numpy as gnp


def affine(
    x: Array,
    kernel: Array,
    bias: Array | None,
    axes: Sequence[int],
    batch_rank: int = 0,
    dot_general: Callable[..., Array] = lax.dot_general,
    **options: Any,
) -> Array:
    """Contracts `axes` of x with a kernel [batch..., in..., out...] and adds a bias [batch..., out...].

    The first `batch_rank` axes of x pick one of the kernels. The out axes come last in the result.
    """
    batch, inner = tuple(range(batch_rank)), tuple(range(batch_rank, batch_rank + len(axes)))
    sizes = kernel.shape[batch_rank : batch_rank + len(axes)]
    if x.ndim < len(axes) or tuple(x.shape[axis] for axis in axes) != sizes:
        problem = f"needs sizes {sizes} on the axes {tuple(axes)} of its input, but got shape {x.shape}"
        raise TypeError(f"A linear layer with a kernel {kernel.shape} {problem}. Check its `in_features`.")
    y = dot_general(x, kernel, ((tuple(axes), inner), (batch, batch)), **options)
    if bias is None:
        return y
    return y + gnp.expand_dims(bias, range(batch_rank, batch_rank + y.ndim - bias.ndim))


def matrix_affine(weight: Array, x: Array, bias: Array | None = None) -> Array:
    """The same for a weight [out, in] that acts from the left."""
    return weight @ x if bias is None else weight @ x + bias


def einsum_bias_shape(subscripts: str, kernel_rank: int, result: Sequence[int]) -> list[int]:
    """The shape of an einsum's result, with 1 for each axis that does not come from the kernel, its second operand."""
    operands, output = subscripts.replace("...", ".").split("->")
    kernel = operands.split(",")[1]
    unnamed, unnamed_in_kernel = len(result) - len(output) + 1, kernel_rank - len(kernel) + 1
    shared = unnamed_in_kernel if "." in kernel else 0
    labels = output.replace(".", "_" * (unnamed - shared) + "." * shared)
    return [size if label in kernel else 1 for label, size in zip(labels, result)]


def look_up(table: Array, indices: Any, mode: str) -> Array:
    """Rows of `table`. Negative indices count from the end, and `mode` says what those beyond it give."""
    indices = gnp.asarray(indices)
    if not gnp.issubdtype(indices.dtype, gnp.integer):
        raise ValueError(f"An embedding takes integer indices, got {indices.dtype}. Convert them with `astype(int)`.")
    return table.at[indices].get(mode=mode)


def prelu(x: Array, negative_slope: Array) -> Array:
    return gnp.where(x >= 0, x, negative_slope * x)

"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from gradix._base.source import located
from gradix._ir.types import Shape
from gradix._jit.jit import fused
from gradix._primitives import shape as shapes
from gradix._primitives.dot import Dot
from gradix._sharding.constraints import auto_axes, takes_out_sharding
from gradix._tracing.array import Array
from gradix.lax._arguments import as_axes, operand, refuse_out
from gradix.lax._hot import fused_when_hot
from gradix.lax._products import PrecisionLike, contract, general_dot
from gradix.numpy._joining import stack
from gradix.numpy._math import conj, multiply
from gradix.numpy._shapes import moveaxis, ravel
from gradix.typing import ArrayLike, DTypeLike


@functools.lru_cache(4096)
def _matrix_product(x: Shape, y: Shape) -> tuple[Dot, Shape, Shape]:
    """The product, and the operands' shapes without the leading axes along which they would be broadcast."""
    if not x or not y:
        raise ValueError(located(f"matmul needs operands with at least one axis, got shapes {x} and {y}. Use `*`."))
    if x[-1] != y[-min(len(y), 2)]:
        raise TypeError(located(f"matmul needs inner axes of one size, got shapes {x} and {y}."))
    batch = shapes.broadcast_shapes("matmul", x[:-2], y[:-2])
    row, inner, column = range(len(batch), len(batch) + 3)
    rows, columns = (row,) * (len(x) > 1), (column,) * (len(y) > 1)
    x_batch, y_batch = ([a for a in shapes.broadcast_labels(s[:-2], batch) if a is not None] for s in (x, y))
    product = Dot((*x_batch, *rows, inner), (*y_batch, inner, *columns), (*range(len(batch)), *rows, *columns))
    return product, (*[batch[a] for a in x_batch], *x[-2:]), (*[batch[a] for a in y_batch], *y[-2:])


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """a @ b: products of the matrices in the last two axes, whose leading axes broadcast. Either may be a vector."""
    if out_sharding is not None:
        return auto_axes(matmul, out_sharding=out_sharding)(
            a, b, precision=precision, preferred_element_type=preferred_element_type
        )
    x, y = operand("matmul", a), operand("matmul", b)
    product, x_shape, y_shape = _matrix_product(x.aval.shape, y.aval.shape)
    return contract(product, shapes.reshape(x, x_shape), shapes.reshape(y, y_shape), precision, preferred_element_type)


@takes_out_sharding
def tensordot(
    a: ArrayLike,
    b: ArrayLike,
    axes: Any = 2,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The sum of products over the last `axes` axes of a and the first of b, or over a pair of lists of axes."""
    x, y = operand("tensordot", a), operand("tensordot", b)
    if isinstance(axes, int):
        if not 0 <= axes <= min(x.ndim, y.ndim):
            raise TypeError(located(f"tensordot cannot contract {axes} axes of {x.aval} and {y.aval}."))
        axes = range(x.ndim - axes, x.ndim), range(axes)
    if not isinstance(axes, (tuple, list)) or len(axes) != 2:
        raise TypeError(located(f"tensordot needs an integer or a pair for `axes`, got {axes!r}."))
    pairs = as_axes("tensordot", axes[0], x.ndim), as_axes("tensordot", axes[1], y.ndim)
    return contract(general_dot(x.ndim, y.ndim, pairs), x, y, precision, preferred_element_type)


def dot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """The sum of products over the last axis of a and the last but one of b, or its only one. Scalars multiply."""
    if out_sharding is not None:
        return auto_axes(dot, out_sharding=out_sharding)(
            a, b, precision=precision, preferred_element_type=preferred_element_type
        )
    x, y = operand("dot", a), operand("dot", b)
    pairs = ((x.ndim - 1,), (max(y.ndim - 2, 0),)) if x.ndim and y.ndim else ((), ())
    return contract(general_dot(x.ndim, y.ndim, pairs), x, y, precision, preferred_element_type)


def inner(
    a: ArrayLike, b: ArrayLike, *, precision: PrecisionLike = None, preferred_element_type: DTypeLike | None = None
) -> Array:
    """The sum of products over the last axis of each operand. Scalars multiply."""
    x, y = operand("inner", a), operand("inner", b)
    axes = (-1, -1) if x.ndim and y.ndim else 0
    return tensordot(x, y, axes, precision=precision, preferred_element_type=preferred_element_type)


def vdot(
    a: ArrayLike, b: ArrayLike, *, precision: PrecisionLike = None, preferred_element_type: DTypeLike | None = None
) -> Array:
    """The sum of the products of all elements, with those of a conjugated."""
    x, y = conj(operand("vdot", a)), operand("vdot", b)
    if x.shape != y.shape:
        x, y = ravel(x), ravel(y)
    return tensordot(x, y, x.ndim, precision=precision, preferred_element_type=preferred_element_type)


def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The inner products of the vectors along an axis, with those of x1 conjugated. The other axes broadcast."""
    x, y = moveaxis(conj(x1), axis, -1), moveaxis(x2, axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(located(f"vecdot needs vectors of one length, got {x.shape[-1]} and {y.shape[-1]}."))
    products = matmul(x[..., None, :], y[..., None], precision=precision, preferred_element_type=preferred_element_type)
    return products[..., 0, 0]


def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The products of a stack of matrices and a stack of vectors, whose leading axes broadcast."""
    return matmul(x1, operand("matvec", x2)[..., :, None])[..., :, 0]


def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The products of a stack of conjugated vectors and a stack of matrices, whose leading axes broadcast."""
    return matmul(conj(x1)[..., None, :], x2)[..., 0, :]


@fused_when_hot
def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    """The matrix of the products of each element of a with each of b."""
    refuse_out("outer", out)
    return multiply(ravel(a)[:, None], ravel(b)[None, :])


@fused_when_hot
def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: a block for each element of a, which is that element times b."""
    x, y = operand("kron", a), operand("kron", b)
    x, y = shapes.pad_rank(x, y.ndim), shapes.pad_rank(y, x.ndim)
    blocks = shapes.reshape(x, tuple(itertools.chain(*[(n, 1) for n in x.shape])))
    within = shapes.reshape(y, tuple(itertools.chain(*[(1, n) for n in y.shape])))
    return shapes.reshape(multiply(blocks, within), tuple([m * n for m, n in zip(x.shape, y.shape)]))


@fused("axisa", "axisb", "axisc", "axis")
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """The cross products of vectors of three elements, or of two with a third of zero; two such give a scalar."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = list(moveaxis(a, axisa, 0)), list(moveaxis(b, axisb, 0))
    if not {len(x), len(y)} <= {2, 3}:
        raise ValueError(located(f"cross needs vectors of 2 or 3 elements, got {len(x)} and {len(y)}."))
    if len(x) == len(y) == 2:
        return x[0] * y[1] - x[1] * y[0]
    x, y = [*x, 0], [*y, 0]
    return stack([x[i] * y[j] - x[j] * y[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)

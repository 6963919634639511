"""Arithmetic on pytrees of arrays, leaf by leaf."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

import gradix as gx
import gradix.numpy as gnp

PyTree: TypeAlias = Any
Scalar: TypeAlias = Any  # A Python number or an array without axes.


def add(first: PyTree, *others: PyTree) -> PyTree:
    return gx.tree.map(lambda *leaves: functools.reduce(operator.add, leaves), first, *others)


def subtract(left: PyTree, right: PyTree) -> PyTree:
    return gx.tree.map(operator.sub, left, right)


def scale(factor: Scalar, tree: PyTree) -> PyTree:
    """`factor * tree`. A factor known to be one costs nothing."""
    if isinstance(factor, np.generic):
        factor = factor.item()  # Python numbers take the leaf's precision.
    if isinstance(factor, int | float) and factor == 1:
        return tree
    return gx.tree.map(lambda leaf: factor * leaf, tree)


def combine(weights: Iterable[Scalar], trees: Sequence[PyTree], start: PyTree = None) -> PyTree:
    """`start + Σ weights[i] * trees[i]`, without the terms whose weight is known to be zero."""
    terms = [scale(weight, tree) for weight, tree in zip(weights, trees) if not is_known(weight, 0)]
    if not terms:
        return zeros_like(trees[0]) if start is None else start
    # The small terms are summed first, so that they are rounded to the precision of `start` only once.
    return add(*terms) if start is None else add(start, add(*terms))


def horner(coefficients: Sequence[PyTree], x: Scalar) -> PyTree:
    """The polynomial with these coefficients, the constant one first."""
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = combine([x], [value], coefficient)
    return value


def is_known(value: Any, expected: float) -> bool:
    """Whether `value` is a plain number, known while tracing, that equals `expected`."""
    return isinstance(value, int | float | np.generic) and bool(value == expected)


def zeros_like(tree: PyTree) -> PyTree:
    return full_like(tree, 0)


def full_like(tree: PyTree, value: Scalar) -> PyTree:
    return gx.tree.map(lambda leaf: gnp.full_like(leaf, value), tree)


def where(condition: Scalar, if_true: PyTree, if_false: PyTree) -> PyTree:
    """One of two trees. Leaves that they share, which need not be arrays, are passed through."""
    if isinstance(condition, bool):
        return if_true if condition else if_false
    return gx.tree.map(lambda a, b: a if a is b else gnp.where(condition, a, b), if_true, if_false)


def stack(trees: Sequence[PyTree]) -> PyTree:
    return gx.tree.map(lambda *leaves: gnp.stack(leaves), *trees)


def unstack(tree: PyTree, count: int) -> list[PyTree]:
    return [row(tree, index) for index in range(count)]


def row(tree: PyTree, index: Scalar) -> PyTree:
    """Row `index` of every leaf. The index counts from the front and is clamped."""
    if isinstance(index, int):
        return gx.tree.map(lambda leaf: gx.lax.index_in_dim(leaf, index, keepdims=False), tree)
    return gx.tree.map(
        lambda leaf: gx.lax.dynamic_index_in_dim(leaf, index, keepdims=False, allow_negative_indices=False), tree
    )


def any_of(flags: Iterable[Scalar]) -> gx.Array:
    return functools.reduce(operator.or_, flags, gnp.asarray(False))


def has_nan(tree: PyTree) -> gx.Array:
    return any_of(gnp.isnan(leaf).any() for leaf in gx.tree.leaves(tree))


def with_row(tree: PyTree, index: Scalar, values: PyTree) -> PyTree:
    """The tree with row `index` of every leaf replaced. The index counts from the front and is clamped."""

    def replace(leaf: Any, value: Any) -> Any:
        value = gnp.asarray(value, leaf.dtype)
        return gx.lax.dynamic_update_index_in_dim(leaf, value, index, 0, allow_negative_indices=False)

    return gx.tree.map(replace, tree, values)


def updated_if(condition: Scalar, tree: PyTree, update: Callable[[], PyTree]) -> PyTree:
    """`update()`, computed only if `condition` holds, or else `tree`. A Python `False` traces nothing."""
    if isinstance(condition, bool):
        return update() if condition else tree
    return gx.lax.cond(condition, update, lambda: tree)


def holds(tree: PyTree, cls: type) -> bool:
    """Whether any node of the tree is an instance of `cls`."""
    return any(isinstance(node, cls) for node in gx.tree.leaves(tree, is_leaf=lambda node: isinstance(node, cls)))

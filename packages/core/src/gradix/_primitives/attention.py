"""Scaled dot-product attention, its linearisation, and the transpose of that.

A query is [..., T, N, H], a key [..., S, K, H] and a value [..., S, K, V], where each of the K heads serves N / K
neighbouring heads of the query. No matrix of weights passes from one of these primitives to another.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import compress
from typing import Any, ClassVar, NoReturn

import numpy as np

from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._base.errors import deliberate
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.types import ArrayType, Shape
from gradix._primitives import elementwise as ops
from gradix._primitives import reference, shape
from gradix._primitives.dot import Dot
from gradix._primitives.reduction import Reduce
from gradix._tracing.array import Array
from gradix._tracing.primitive import LibraryPrimitive, Tangent


def score_dtype(dtype: DType) -> DType:
    return dtypes.accumulator(dtype) if dtype in dtypes.INEXACT else dtypes.FLOAT32


def hide(scores: Array, visible: Array) -> Array:
    """A hidden score is finite, so that a query that sees nothing gives no NaN."""
    return ops.select(visible, scores, -0.7 * float(np.finfo(scores.dtype).max))


class Heads:
    """The three products between arrays like the query, arrays like the key, and scores [..., *heads, T, S]."""

    def __init__(self, query: Shape, key: Shape, full_precision: bool) -> None:
        *batch, head, member, row, column, feature = range(len(query) + 2)
        group = query[-2] // key[-2]
        labels = (head, member) if group > 1 else (head,)
        self.sizes: Shape = (key[-2], group)[: len(labels)]
        self._rows, self._dot = query[:-1], functools.partial(Dot, full_precision=full_precision)
        self._query, self._key = (*batch, row, *labels, feature), (*batch, column, head, feature)
        self._scores = (*batch, *labels, row, column)

    def _grouped(self, x: Array) -> Array:
        return shape.reshape(x, (*x.shape[:-2], *self.sizes, x.shape[-1]))

    def scores(self, query: Array, key: Array) -> Array:
        wide = score_dtype(query.dtype)
        dot = self._dot(self._query, self._key, self._scores)
        return dot(ops.convert(self._grouped(query), wide), ops.convert(key, wide))

    def over_keys(self, weights: Array, key: Array) -> Array:
        result = self._dot(self._scores, self._key, self._query)(ops.convert(weights, key.dtype), key)
        return shape.reshape(result, (*self._rows, key.shape[-1]))

    def over_queries(self, weights: Array, query: Array) -> Array:
        return self._dot(self._scores, self._query, self._key)(ops.convert(weights, query.dtype), self._grouped(query))


def _along_rows(combiner: str, x: Array) -> Array:
    return shape.reshape(Reduce(combiner, (x.ndim - 1,))(x), (*x.shape[:-1], 1))


def _by_head(query: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
    """Each as [..., N, positions, features], with a copy of a shared head for each head that it serves."""
    return [reference.widened(x).repeat(query.shape[-2] // x.shape[-2], -2).swapaxes(-2, -3) for x in (query, *arrays)]


@dataclass(frozen=True)
class AttentionPrimitive(LibraryPrimitive):
    """The operands begin with the query, the key and the value."""

    core_rank: ClassVar[int] = 3
    # The axis, counted from the end, along which each result has the queries. None marks a sum over them.
    result_rows: ClassVar[tuple[int | None, ...]]

    scale: float
    is_causal: bool = False  # A query sees the keys up to its own position, counted from the start.
    full_precision: bool = False  # As for `Dot`.
    must_fuse: bool = False  # Whether it is an error for a machine to lack the routine.

    @staticmethod
    def refuse(reason: str) -> NoReturn:
        problem = f"dot_product_attention: implementation='cudnn' cannot be used, as {reason}"
        raise deliberate(NotImplementedError(located(f"{problem}. Leave `implementation` out to let gradix choose.")))

    @property
    def _options(self) -> tuple[float, bool, bool, bool]:
        return self.scale, self.is_causal, self.full_precision, self.must_fuse

    @property
    def operand_rows(self) -> tuple[int | None, ...]:
        """Likewise for the operands, of which those like the key have None. Not every primitive has them all."""
        return -3, None, None, -3, -1, -3

    def for_rows(self, start: Array | int, *operands: Array) -> list[Array]:
        """The decomposition, where the first query has the position `start`."""
        raise NotImplementedError

    def decompose(self, *operands: Array) -> Any:
        if self.must_fuse and operands[0].size and not isinstance(self, _Derivative):
            self.refuse("this program is not compiled for a GPU")
        results = self.for_rows(0, *operands)
        return results if self.multiple_results else results[0]

    def _heads(self, query: Array, key: Array) -> Heads:
        return Heads(query.shape, key.shape, self.full_precision)

    def _visible(self, start: Array | int, scores: Array) -> Array:
        row, column = (shape.Iota(scores.shape[-2:], dtypes.INT32, axis)() for axis in (0, 1))
        return shape.pad_rank(ops.le(column, ops.add(row, start)), scores.ndim)

    def _without_hidden(self, start: Array | int, change: Array) -> Array:
        return ops.select(self._visible(start, change), change, 0) if self.is_causal else change

    def _softmax(self, start: Array | int, query: Array, key: Array) -> tuple[Array, Array]:
        """The weights and the logsumexp. All three decompositions begin so, and one program computes them once."""
        scores = ops.mul(self._heads(query, key).scores(query, key), self.scale)
        scores = hide(scores, self._visible(start, scores)) if self.is_causal else scores
        peak = _along_rows("max", ops.stop_gradient(scores))
        powers = ops.exp(ops.sub(scores, peak))
        total = _along_rows("add", powers)
        return ops.mul(powers, ops.div(1, total)), ops.add(ops.log(total), peak)

    def _reference_mask(self, scores: np.ndarray, fill: float) -> np.ndarray:
        return np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, fill) if self.is_causal else scores

    def _reference_softmax(self, query: np.ndarray, key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = self._reference_mask(query @ key.mT * self.scale, -np.inf)
        peak = scores.max(-1, keepdims=True)
        powers = np.exp(scores - peak)
        total = powers.sum(-1, keepdims=True)
        return powers / total, np.log(total) + peak


class Attention(AttentionPrimitive):
    """The result [..., T, N, V], and the scores' logsumexp [..., N, T], which has no derivative."""

    multiple_results = True
    result_rows = -3, -1

    def infer(self, query: ArrayType, key: ArrayType, value: ArrayType) -> list[ArrayType]:
        *batch, length, heads, _ = query.shape
        result = ArrayType((*batch, length, heads, value.shape[-1]), query.dtype)
        return [result, ArrayType((*batch, heads, length), score_dtype(query.dtype))]

    def evaluate(self, *operands: np.ndarray) -> list[np.ndarray]:
        query, key, value = _by_head(*operands)
        weights, logsumexp = self._reference_softmax(query, key)
        return [(weights @ value).swapaxes(-2, -3), logsumexp[..., 0]]

    def tangent(self, result: Sequence[Array], primals: Sequence[Array], tangents: Sequence[Any]) -> list[Tangent]:
        varied = tuple([x is not None for x in tangents])
        return [AttentionTangent(*self._options, varied)(*primals, *result, *compress(tangents, varied)), None]

    def for_rows(self, start: Array | int, *operands: Array) -> list[Array]:
        query, key, value = operands
        weights, logsumexp = self._softmax(start, query, key)
        rows = self.infer(query.aval, key.aval, value.aval)[1].shape
        return [self._heads(query, key).over_keys(weights, value), shape.reshape(logsumexp, rows)]


class _Derivative(AttentionPrimitive):
    """Takes the three operands and the two results of `Attention`, and is linear in the arrays that follow.

    Those results only save a routine some work. The decomposition does without them, so its derivative is complete.
    """

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> None:
        return None

    def _check_linear(self, point: Sequence[Any]) -> None:
        if any(isinstance(x, ArrayType) for x in point):
            raise NotImplementedError(f"{self.name} is not linear in the query, key or value.")


@dataclass(frozen=True)
class AttentionTangent(_Derivative):
    """The result's tangent, from those of the `varied` among the query, the key and the value. It has no routine."""

    result_rows: ClassVar[tuple[int | None, ...]] = (-3,)
    varied: tuple[bool, ...] = (True, True, True)

    @property
    def operand_rows(self) -> tuple[int | None, ...]:
        return *super().operand_rows[:5], *compress(super().operand_rows, self.varied)

    def _spread(self, tangents: Sequence[Any]) -> list[Any]:
        remaining = iter(tangents)
        return [next(remaining) if flag else None for flag in self.varied]

    def infer(self, *operands: ArrayType) -> ArrayType:
        return operands[3]

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        query, key, value, *tangents = _by_head(*operands[:3], *operands[5:])
        (weights, _), (dq, dk, dv) = self._reference_softmax(query, key), self._spread(tangents)
        terms = [] if dv is None else [weights @ dv]
        if changes := [x @ y.mT for x, y in ((dq, key), (query, dk)) if x is not None and y is not None]:
            weighted = weights * self._reference_mask(np.sum(changes, 0) * self.scale, 0)
            terms.append((weighted - weights * weighted.sum(-1, keepdims=True)) @ value)
        return np.sum(terms, 0).swapaxes(-2, -3)

    def transpose(self, cotangent: Array, *operands: Any) -> list[Tangent]:
        self._check_linear(operands[:5])
        pairs = zip(compress(AttentionGrad(*self._options)(*operands[:5], cotangent), self.varied), operands[5:])
        return [*[None] * 5, *[grad if isinstance(x, ArrayType) else None for grad, x in pairs]]

    def for_rows(self, start: Array | int, *operands: Array) -> list[Array]:
        (query, key, value), (dq, dk, dv) = operands[:3], self._spread(operands[5:])
        heads, (weights, _) = self._heads(query, key), self._softmax(start, query, key)
        terms = [] if dv is None else [heads.over_keys(weights, dv)]
        if changes := [heads.scores(x, y) for x, y in ((dq, key), (query, dk)) if x is not None and y is not None]:
            weighted = ops.mul(
                weights, self._without_hidden(start, ops.mul(functools.reduce(ops.add, changes), self.scale))
            )
            terms.append(heads.over_keys(ops.sub(weighted, ops.mul(weights, _along_rows("add", weighted))), value))
        return [functools.reduce(ops.add, terms)]


class AttentionGrad(_Derivative):
    """The cotangents of the query, the key and the value, from that of the result."""

    multiple_results = True
    result_rows = -3, None, None

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        return [ArrayType(x.shape, x.dtype) for x in operands[:3]]

    def evaluate(self, *operands: np.ndarray) -> list[np.ndarray]:
        query, key, value, cotangent = _by_head(*operands[:3], operands[5])
        weights, change = self._reference_softmax(query, key)[0], cotangent @ value.mT
        change = self._reference_mask(weights * (change - (weights * change).sum(-1, keepdims=True)), 0) * self.scale
        grads = change @ key, change.mT @ query, weights.mT @ cotangent
        return [
            grad.swapaxes(-2, -3).reshape(*x.shape[:-1], grad.shape[-3] // x.shape[-2], x.shape[-1]).sum(-2)
            for grad, x in zip(grads, operands)
        ]

    def transpose(self, cotangents: Sequence[Any], *operands: Any) -> list[Tangent]:
        self._check_linear(operands[:5])
        varied = tuple([x is not None for x in cotangents])
        return [*[None] * 5, AttentionTangent(*self._options, varied)(*operands[:5], *compress(cotangents, varied))]

    def for_rows(self, start: Array | int, *operands: Array) -> list[Array]:
        query, key, value, *_, cotangent = operands
        heads, (weights, _) = self._heads(query, key), self._softmax(start, query, key)
        dv, change = heads.over_queries(weights, cotangent), heads.scores(cotangent, value)
        change = ops.mul(weights, ops.sub(change, _along_rows("add", ops.mul(weights, change))))
        change = ops.mul(self._without_hidden(start, change), self.scale)
        dq = heads.over_keys(change, ops.convert(key, change.dtype))
        dk = heads.over_queries(change, ops.convert(query, change.dtype))
        return [ops.convert(dq, query.dtype), ops.convert(dk, key.dtype), dv]

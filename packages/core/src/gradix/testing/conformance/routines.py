"""Cases for products and for library routines, both at sizes that are unrolled and at sizes that are called."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from gradix._base import dtypes
from gradix._primitives import elementwise as ops
from gradix._primitives import linalg, reflections, spectra
from gradix._primitives.attention import Attention, AttentionGrad, AttentionTangent
from gradix._primitives.convolution import Conv, ConvInputGrad, ConvKernelGrad
from gradix._primitives.dot import Dot
from gradix._primitives.fft import Fft
from gradix._primitives.sort import Argsort
from gradix._tracing.array import Array, ConcreteArray
from gradix._tracing.primitive import Primitive
from gradix.testing.conformance.agreement import close_in_norm
from gradix.testing.conformance.suite import Case, Samples, table

_LAPACK_DTYPES = {dtypes.FLOAT32, dtypes.FLOAT64} | dtypes.COMPLEX


def _affine(x: Array, w: Array, bias: Array) -> Array:
    return ops.add(linalg.matmul(x, w), bias)


@table(dtypes.NUMBER)
def products(sample: Samples) -> Iterator[Case]:
    yield Case(Dot((0, 1), (1,), (0,)), sample(9, 21), sample(21))
    yield Case(Dot((0, 2), (2, 1), (0, 1)), sample(17, 20), sample(20, 13))
    yield Case(_affine, sample(16, 8, among=(0, 0, 0, 1)), sample(8, 24), sample(24))
    yield Case(Dot((2, 3, 0), (1, 3, 2), (3, 1, 0)), sample(12, 3, 14), sample(18, 3, 12))


@table(dtypes.NUMBER)
def convolutions(sample: Samples) -> Iterator[Case]:
    """The padding differs between the two ends, and one row of the input is never read."""
    x, kernel, y = sample(2, 8, 7, 6), sample(3, 2, 3, 4), sample(2, 3, 8, 4)
    geometry = (2, 1), (0, 2), (1, 2), 2, True
    yield Case(Conv((3, 8), *geometry), x, kernel, agrees=close_in_norm)
    yield Case(ConvInputGrad((8, 7), *geometry), kernel, y, agrees=close_in_norm)
    yield Case(ConvKernelGrad((3, 2), *geometry), x, y, agrees=close_in_norm)


@table(dtypes.FLOAT)
def attention(sample: Samples) -> Iterator[Case]:
    """Two heads of the query share each of the key's. In narrow floats the weights are rounded, as are results."""
    agrees, options = functools.partial(close_in_norm, narrow_ulps=2), (0.125, True, True)
    operands, cotangent = (sample(1, 32, 4, 8), sample(1, 40, 2, 8), sample(1, 40, 2, 8)), sample(1, 32, 4, 8)
    result, logsumexp = Attention(*options).evaluate(*[x.buffer for x in operands])
    point = *operands, sample.of(result), sample.of(logsumexp, logsumexp.dtype)
    yield Case(Attention(*options), *operands, agrees=agrees)
    yield Case(AttentionGrad(*options), *point, cotangent, agrees=agrees)
    yield Case(AttentionTangent(*options), *point, cotangent, *operands[:0:-1], agrees=agrees)


@table(dtypes.UNSIGNED)
def sorting(sample: Samples) -> Iterator[Case]:
    wide = sample.random.integers(np.iinfo(sample.dtype).max, size=(3, 70), dtype=sample.dtype, endpoint=True)
    yield Case(Argsort(), sample(4, 5))
    yield Case(Argsort(), sample.of(wide))
    yield Case(Argsort(), sample(300), sample.of(sample.random.integers(3, size=300), dtypes.UINT8))


@table(_LAPACK_DTYPES)
def factorisations(sample: Samples) -> Iterator[Case]:
    for batch, size in ((), 3), ((), 11), ((2, 2), 10):
        noise, b = sample(*batch, size, size).buffer, sample(*batch, size, 2)
        dominant = noise + 4 * size * np.eye(size)
        shuffled = sample.of(dominant[..., sample.random.permutation(size), :])  # No two pivots are close.
        yield Case(linalg.Cholesky(), sample.of(dominant + noise.conj().swapaxes(-1, -2)), agrees=close_in_norm)
        yield Case(linalg.Lu(), shuffled, agrees=close_in_norm)
        yield Case(linalg.solve, shuffled, b, agrees=close_in_norm)
        for lower in False, True:
            solve = linalg.TriangularSolve(lower, transposed=bool(batch) == lower)
            yield Case(solve, sample.of(dominant), b, agrees=close_in_norm)
    yield Case(linalg.Cholesky(), sample.of([np.eye(10), -np.eye(10)]))
    for shape in (12, 9), (2, 9, 12):
        yield Case(
            linalg.Lu(), sample.of(sample(*shape).buffer + 50 * np.eye(*shape[-2:])[::-1, ::-1]), agrees=close_in_norm
        )


def _up_to_phases(factorise: Primitive) -> Callable[[Array], list[Array]]:
    """Libraries differ in the sign or phase that they give each vector."""

    def magnitudes(x: Array) -> list[Array]:
        values, *bases = factorise(x)
        return [values, *map(ops.abs, bases)]

    magnitudes.__name__ = repr(factorise)
    return magnitudes


@table(_LAPACK_DTYPES)
def reflections_and_spectra(sample: Samples) -> Iterator[Case]:
    """The diagonals keep the eigenvalues and singular values apart, so that their vectors are well conditioned."""

    def spread(*shape: int) -> ConcreteArray:
        return sample.of(sample(*shape).buffer / 8 + np.eye(shape[-2], shape[-1]) * np.arange(4, 4 + 4 * shape[-1], 4))

    square, squares, tall, wide = spread(6, 6), spread(2, 5, 5), spread(2, 7, 4), spread(4, 5)
    for function, x in (
        (reflections.Householder(), wide),
        (reflections.Qr(full_matrices=True), tall),
        (reflections.Qr(full_matrices=False, pivoting=True), wide),
        (reflections.Hessenberg(), squares),
        (reflections.Tridiagonal(lower=True), square),
        (_up_to_phases(spectra.Eigh()), square),
        (_up_to_phases(spectra.Eigh(lower=False)), squares),
        (_up_to_phases(spectra.Svd()), tall),
        (_up_to_phases(spectra.Svd(full_matrices=True)), wide),
        (spectra.Svd(vectors=False), square),
        (_up_to_phases(spectra.Eig()), square),
        (spectra.Schur(), squares),
    ):
        yield Case(function, x, agrees=close_in_norm)
    yield Case(reflections.HouseholderProduct(), tall, sample(2, 3), agrees=close_in_norm)
    not_finite = sample.of([np.eye(3), np.eye(3) + np.diag([np.inf], -2)])
    yield Case(spectra.Eigh(vectors=False), not_finite)
    yield Case(spectra.Eigh(vectors=False, lower=False), not_finite)
    yield Case(spectra.Svd(vectors=False), not_finite)


@table(_LAPACK_DTYPES)
def fourier_transforms(sample: Samples) -> Iterator[Case]:
    """The half spectra are not Hermitian."""
    is_real = sample.dtype not in dtypes.COMPLEX
    for lengths in (9,), (3, 5, 4):
        yield Case(Fft(lengths, real=is_real), sample(2, *lengths), agrees=close_in_norm)
        for inverse in () if is_real else (Fft(lengths, inverse=True), Fft(lengths, inverse=True, real=True)):
            yield Case(inverse, sample(2, *inverse.spectrum_shape), agrees=close_in_norm)

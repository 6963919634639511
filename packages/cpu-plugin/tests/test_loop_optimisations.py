"""Work that leaves a loop, or is cut into blocks, against NumPy and against the evaluator."""

import re

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix.extend import reference_evaluation


def normal(*shape, dtype=np.float32):
    return (np.random.default_rng(shape).standard_normal(shape) / np.sqrt(shape[-1])).astype(dtype)


def compiled_like_evaluated(function, *arguments, tolerance=2e-5):
    """Returns the explanation."""
    compiled = gx.jit(function).lower(*arguments).compile()
    with reference_evaluation():
        expected = function(*arguments)
    for got, want in zip(gx.tree.leaves(compiled(*arguments)), gx.tree.leaves(expected), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
        assert np.abs(got - want).max() <= tolerance * np.abs(want).max()
    return compiled.explain()


def inside_loops(text):
    return "\n".join(line for line in text.splitlines() if line.startswith(" "))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("batch", [(), (4,)])
def test_a_recurrence_keeps_only_its_recurrent_products(batch, reverse):
    def loss(recurrent, projection, xs):
        def step(h, x):
            h = gnp.tanh(h @ recurrent + x @ projection)
            return h, h.sum()

        return gnp.sum(lax.scan(step, gnp.ones((*batch, 48)), xs, reverse=reverse)[1] ** 2)

    text = compiled_like_evaluated(gx.grad(loss, (0, 1, 2)), normal(48, 48), normal(20, 48), normal(30, *batch, 20))
    assert len(re.findall(r"^call matmul on \(30,", text, re.MULTILINE)) == 4
    assert "20" not in re.sub(r"\(test.*", "", inside_loops(text))


def test_a_sum_of_outer_products_that_a_step_reads_stays_in_the_loop():
    def step(memory, x):
        memory += gnp.outer(x, x)
        return memory, memory @ x

    compiled_like_evaluated(lambda start, xs: lax.scan(step, start, xs), normal(32, 32), normal(12, 32))


def test_the_random_numbers_of_a_scalar_chain_are_drawn_in_lanes():
    def walk(seed):
        step = lambda x, key: (gnp.sin(x) + gx.random.normal(key),) * 2
        return lax.scan(step, 0.0, gx.random.split(gx.random.key(seed), 40))[1]

    assert re.search(r"^region 40, lanes: .*threefry", compiled_like_evaluated(walk, 3, tolerance=1e-4), re.MULTILINE)


@pytest.mark.parametrize(("rows", "size"), [(4, 130), (7, 16), (20, 100), (33, 307)])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_matrix_packed_once_serves_every_step(rows, size, transposed):
    def run(x, matrices):
        def apply(x, matrix):
            matrix = matrix.T if transposed else matrix
            return lax.fori_loop(0, 3, lambda _, x: x @ matrix, x), None

        return lax.scan(apply, x, matrices)[0]

    x, matrices = normal(rows, size), normal(2, size, size)
    expected = x.astype(np.float64)
    for matrix in matrices:
        expected = expected @ np.linalg.matrix_power((matrix.T if transposed else matrix).astype(np.float64), 3)
    np.testing.assert_allclose(gx.jit(run)(x, matrices), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(9, 300), (67, 13), (257, 257), (1031, 31), (5003, 70), (3, 101, 40)])
def test_columns_are_reduced_a_few_rows_at_a_time(shape):
    x = np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)
    total, peak, doubled = gx.jit(lambda x: (x.sum(-2), x.max(-2), 2 * x))(x)
    assert np.array_equal(total, x.sum(-2)) and np.array_equal(peak, x.max(-2)) and np.array_equal(doubled, 2 * x)


def test_a_transpose_of_prime_sides_is_tiled():
    x = normal(521, 523)
    compiled = gx.jit(gnp.transpose).lower(x).compile()
    assert np.array_equal(compiled(x), x.T) and "region 16, loop" in compiled.explain()


def test_large_complex_products_use_the_routine():
    a, b = normal(40, 50) + 1j * normal(50, 40).T, normal(50, 30) + 1j * normal(30, 50).T
    compiled = gx.jit(gnp.matmul).lower(a, b).compile()
    np.testing.assert_allclose(compiled(a, b), a.astype(np.complex128) @ b, atol=1e-6)
    assert compiled.explain().count("call matmul") == 4


@pytest.mark.parametrize(
    ("length", "keys", "is_causal"), [(1101, 1101, True), (700, 1500, True), (1300, 600, True), (333, 2100, False)]
)
def test_long_attention_goes_in_blocks_of_queries(length, keys, is_causal):
    def attend(*operands):
        return gx.nn.dot_product_attention(*operands, is_causal=is_causal, scale=4.0, return_residual=True)

    def with_derivatives(*operands):
        result, pull_back, residual = gx.vjp(attend, *operands, has_aux=True)
        return result, residual, pull_back(result), gx.jvp(attend, operands, operands)[1][0]

    text = compiled_like_evaluated(with_derivatives, normal(length, 2, 8), normal(keys, 1, 8), normal(keys, 1, 8)[::-1])
    assert "one example of a map" in text and not re.search(rf"matmul on \((1, )?{length}", text)


@pytest.mark.parametrize("columns", [2, 3, 4])
def test_a_thin_product_of_many_long_rows(columns):
    a, b = normal(2, 301, 67), normal(2, 67, columns)
    np.testing.assert_allclose(gx.jit(gnp.matmul)(a, b), a.astype(np.float64) @ b, atol=1e-6)

"""Loops and maps whose steps would call a library, and the launches that loops and rows get."""

import numpy as np
import pytest
import scipy.linalg
from cuda_harness import assert_matches_evaluator, gpu_fixture, lowered  # noqa: F401

import gradix as gx
import gradix.numpy as gnp
import gradix.scipy.linalg as gsl
from gradix import lax
from gradix.backend import Call, walk
from gradix_cuda.emit.module import emit_module


def normal(*shape, dtype=np.float32):
    real, imaginary = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def calls(f, *arguments):
    return [statement for statement in walk(lowered(f, *arguments).kernel.body) if isinstance(statement, Call)]


def plan(f, *shapes):
    return emit_module(lowered(f, *[gx.ShapeDtypeStruct(shape, np.float32) for shape in shapes]).kernel)[1]


def stepwise(f):
    return lambda *xs: lax.scan(lambda count, rows: (count + 1, (f(*rows), count)), 0, xs)[1][0]


@pytest.mark.parametrize(("dtype", "batch"), [(np.float32, ()), (np.complex64, (2,))])
def test_small_factorisations_in_a_loop_are_generated_code(gpu, dtype, batch):
    def f(a, positive, b):
        options = [dict(lower=True), dict(lower=True, trans=1, unit_diagonal=True), dict(lower=False)]
        solved = [gsl.solve_triangular(positive / 20, b, **given) for given in options]
        return gsl.lu(a), gsl.lu(a[..., :9]), gsl.lu(a[..., :9, :]), gnp.linalg.cholesky(positive), solved

    a = normal(3, *batch, 11, 11, dtype=dtype)
    arguments = a, a @ a.conj().mT + np.eye(11, dtype=dtype), normal(3, *batch, 11, 2, dtype=dtype)
    assert not calls(stepwise(f), *arguments)
    assert_matches_evaluator(stepwise(f), *arguments, tolerance=1e-4)


def test_factorisations_in_a_loop_fail_as_lapack_does(gpu):
    a = np.stack([np.diag([1.0] * 4 + [last] + [1.0] * 5) for last in (-1, 0, 4)], dtype=np.float32)
    factors, (packed, _) = gx.jit(stepwise(lambda a: (gnp.linalg.cholesky(a), gsl.lu_factor(a))))(a)
    np.testing.assert_array_equal(factors, [*[np.tril(np.full((10, 10), np.nan))] * 2, scipy.linalg.cholesky(a[2])])
    np.testing.assert_array_equal(packed, a)


def test_an_ensemble_that_solves_and_sorts_calls_no_library(gpu):
    def root(target):
        def step(x):
            return x - gnp.linalg.solve(gnp.diag(1 + x**2) + 0.01, x + x**3 / 3 + 0.01 * x.sum() - gnp.sort(target))

        return lax.while_loop(lambda s: s[1] < 3 + target[0], lambda s: (step(s[0]), s[1] + 1), (target, 0))[0]

    assert not calls(gx.vmap(root), normal(70, 9))
    assert_matches_evaluator(gx.vmap(root), normal(70, 9), tolerance=1e-4)


def test_a_matrix_that_outlasts_a_loop_is_factorised_once():
    def f(a, x):
        return lax.while_loop(lambda x: x.max() > 1, lambda x: gnp.linalg.solve(a, x), x)

    assert [call.routine for call in calls(f, normal(12, 12), normal(12))] == ["lu"]


def test_the_examples_of_a_map_share_each_launch(gpu):
    def smooth(x):
        step = lambda s: (gnp.fft.irfft(gnp.fft.rfft(s[0]) / gnp.arange(2, 67)), s[1] + 1)
        return lax.while_loop(lambda s: gnp.abs(s[0]).max() > 0.02, step, (x, 0))

    x = normal(5, 128) * np.float32([[0], [1], [9], [100], [1e4]])
    assert [call.operands[0].shape[0] for call in calls(gx.vmap(smooth), x)] == [5, 5]
    assert_matches_evaluator(gx.vmap(smooth), x, tolerance=1e-4)


def test_a_map_over_large_examples_keeps_its_memory_small():
    f = lambda xs: lax.map(lambda x: gnp.tanh(x @ x.T).sum(), xs)
    assert plan(f, (64, 4096, 64)).arena_bytes < 2 * 4 * 4096**2


def test_a_loop_over_a_small_state_stays_in_one_block():
    def forward(table, evidence):
        return lax.scan(lambda a, e: (gx.nn.logsumexp(a[:, None] + table, 0) + e, None), evidence[0], evidence)[0]

    assert [step.grid.blocks for step in plan(forward, (24, 24), (4000, 24)).steps] == [1]


@pytest.mark.parametrize("shape", [(16, 2048, 2048), (65536, 1000)])
def test_rows_are_read_in_one_launch(shape):
    (step,) = plan(gx.nn.softmax, shape).steps
    assert step.grid.blocks * step.grid.threads >= 1 << 18


def test_equal_layers_share_a_kernel(gpu):
    def layers(x, weights):
        for w in weights:
            x = gnp.tanh(x @ w)
        return x

    arguments = normal(64, 64), list(normal(6, 64, 64) / 8)
    assert len(emit_module(lowered(layers, *arguments).kernel)[1].kernels) <= 3
    with gx.default_matmul_precision("highest"):
        assert_matches_evaluator(layers, *arguments, tolerance=1e-4)


@pytest.mark.parametrize("steps", [100, 100_000])
def test_tapes_take_bounded_memory_and_still_fill_the_multiprocessors(steps):
    def cost(gain):
        return lax.scan(lambda x, _: (gnp.sin(gain * x), x * x), 1.0, length=steps)[1].sum()

    launches = plan(gx.vmap(gx.grad(cost)), (1 << 20,))
    assert launches.arena_bytes <= 4.1 * 2**30 and max(step.grid.blocks for step in launches.steps) >= 132

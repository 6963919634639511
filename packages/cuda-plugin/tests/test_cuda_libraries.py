"""Routines on a GPU: how the compiler calls them, and how their arguments reach the libraries."""

import dataclasses
import itertools
from typing import ClassVar

import numpy as np
import pytest
from cuda_harness import (  # noqa: F401
    ARCHITECTURES,
    assert_matches_evaluator,
    gpu_fixture,
    lowered,
    shim_backend,
    shim_fixture,
)
from cuda_shim import as_default

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix._primitives.sort import Argsort
from gradix._tracing.primitive import LibraryPrimitive
from gradix.backend import Call, Parallel, walk
from gradix_cuda import nvrtc
from gradix_cuda.libraries import factorisations
from gradix_cuda.libraries.routine import source


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def whole(*shape):
    """Exact in TF32."""
    return np.round(3 * normal(*shape))


def calls(f, *arguments):
    body = lowered(f, *arguments).kernel.body
    tasks = [statement for statement in walk(body) if isinstance(statement, Parallel)]
    assert not any(isinstance(statement, Call) for statement in walk(tasks))
    return [statement for statement in walk(body) if isinstance(statement, Call)]


def convolve(x, w, strides=(1, 1), padding="SAME", **options):
    rank = x.ndim - 2
    layout = "N" + "DHW"[-rank:] + "C", "DHW"[-rank:] + "IO", "N" + "DHW"[-rank:] + "C"
    return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=layout, **options)


def test_a_batch_is_one_call():
    (product,) = calls(lambda x, y: gnp.tanh(x @ y), normal(8, 4, 64, 32), normal(8, 4, 32, 16))
    assert [view.shape for view in product.operands] == [(32, 64, 32), (32, 32, 16)]
    (factorisation,) = calls(gx.vmap(gnp.linalg.cholesky), normal(500, 20, 20))
    assert factorisation.results[0].shape == (500, 20, 20)


def test_no_task_calls_a_routine():
    xs = gx.ShapeDtypeStruct((2048, 256, 256), np.float32)  # Too large to become one batch.
    assert len(calls(lambda xs: lax.map(lambda x: gnp.sort(gnp.linalg.cholesky(x)), xs), xs)) == 2


@pytest.mark.parametrize("dtype", [gnp.float16, gnp.bfloat16, gnp.complex64])
def test_products_reach_the_library_in_their_own_dtype(dtype):
    x = normal(32, 32, dtype=dtype)
    assert [call.parameters["dtypes"] for call in calls(gnp.matmul, x, x)] == [(np.dtype(dtype),) * 3]


def test_narrow_operands_give_float32_without_being_widened(gpu):
    f, x = lambda x: gnp.matmul(x, x, preferred_element_type=gnp.float32), normal(32, 32, dtype=gnp.bfloat16)
    assert [call.parameters["dtypes"] for call in calls(f, x)] == [(x.dtype, x.dtype, np.float32)]
    assert_matches_evaluator(f, x)


@pytest.mark.parametrize(
    ("given", "default", "is_full"),
    [(None, None, False), ("high", "highest", False), (None, "float32", True), (("default", "highest"), None, True)],
)
def test_precision_reaches_products_and_convolutions_and_their_gradients(given, default, is_full):
    def loss(x, w, image, kernel):
        product = gx.vmap(lambda x: gnp.einsum("ij,jk", x, w, precision=given))(x)
        return gnp.sin(product).sum() + gnp.sin(convolve(image, kernel, precision=given)).sum()

    arguments = normal(2, 32, 32), normal(32, 32), normal(1, 8, 8, 4), normal(3, 3, 4, 4)
    with gx.default_matmul_precision(default):
        found = calls(gx.grad(loss, range(4)), *arguments)
    assert [call.parameters["full_precision"] for call in found] == [is_full] * 6


def test_only_the_highest_precision_keeps_every_bit(shim):
    x, image, kernel = normal(32, 32), normal(1, 8, 8, 4), normal(3, 3, 4, 4)
    f = gx.jit(lambda x, image, kernel: (x @ x, convolve(image, kernel)))
    exact = gx.jit(f, backend="cpu")(x, image, kernel)
    for precision, least, most in (None, 1e-5, 1e-3), ("highest", 0, 1e-6):
        with gx.default_matmul_precision(precision):
            for got, want in zip(*gx.device_get((f(x, image, kernel), exact))):
                assert least <= np.linalg.norm(got - want) / np.linalg.norm(want) < most


def test_products_of_any_view(gpu):
    def products(x, y):
        views = x[0, :16, :20], x[1, 3:23, 1:17].T, x[0, 15::-1, :20], x[2, ::2, :20][:16], x[1, :16, ::2]
        stretched = gnp.broadcast_to(x[0, 0, :20], (16, 20)), gnp.broadcast_to(x[0, :16, :1], (16, 20))
        batches = x[::-1, :16, :20], x[:, :20, :16].mT, gnp.broadcast_to(views[0], (3, 16, 20))
        interleaved = gnp.einsum("ibk,bkj->jbi", x.reshape(64, 3, 20), y[:, :, :9])
        return [a @ y[0] for a in views + stretched], [(a @ y).mT for a in batches], interleaved

    assert_matches_evaluator(products, whole(3, 32, 40), whole(3, 20, 12), tolerance=0)


def test_a_bias_joins_its_product_unless_a_loop_reads_the_sum_anyway(gpu):
    def layers(x, w, b):
        first, second = x.reshape(4, 8, 24) @ w + b[:16], b[1:].reshape(1, 16) + x[1:, 1:21] @ w.T[:, :20].T
        third = gnp.einsum("kj,ik->ij", w, x[::-1]) + b[:16]
        return first, second, third, gnp.abs(x @ -w + b[:16]), x[:16] @ w + b[:16, None]

    arguments = whole(32, 24), whole(24, 16), whole(17)
    assert sorted(call.routine for call in calls(layers, *arguments)) == ["biased_matmul"] * 3 + ["matmul"] * 2
    assert_matches_evaluator(layers, *arguments, tolerance=0)


@pytest.mark.parametrize("is_refused", [False, True])
def test_products_in_a_while_node(is_refused):
    def f(x, w):
        return lax.while_loop(lambda x: gnp.abs(x).max() < 50, lambda x: x @ w @ w + w[0], x)

    with as_default(shim_backend()) as backend:
        backend.driver.refused.update(["rehearsal"] * is_refused)
        assert_matches_evaluator(f, whole(300, 128), 2 * np.eye(128, dtype=np.float32)[::-1].copy(), tolerance=0)
    assert backend.driver.counts["while"] == (not is_refused)


def test_a_library_that_refuses_its_first_capture_is_asked_again():
    def f(x):
        return lax.fori_loop(0, 3, lambda _, x: gnp.fft.fft(x) / 8, x)

    with as_default(shim_backend()) as backend:
        backend.driver.refused.add("rehearsal")
        compiled, x = gx.jit(f), normal(64, dtype=np.complex64)
        first = compiled(x)
        backend.driver.refused.clear()
        np.testing.assert_allclose([first, compiled(x)], [np.fft.ifft(x) * 8] * 2, atol=1e-5)
    assert backend.driver.counts["replay"] == 1


@pytest.mark.parametrize("dtype", [np.float32, gnp.bfloat16])
def test_what_cublaslt_or_cudnn_refuses_runs_another_way(dtype):
    def f(x, w, image, kernel):
        y, pull_back = gx.vjp(lambda *xs: convolve(*xs, strides=(2, 1), precision="highest"), image, kernel)
        return x @ w + w[0], y, pull_back(y)

    with as_default(shim_backend()) as backend:
        lt, cudnn = backend.driver.libraries["cublasLt"], backend.driver.libraries["cudnn"]
        lt.refused.add("MatmulAlgoGetHeuristic")
        cudnn.refused.update(f"GetConvolution{k}WorkspaceSize" for k in ("Forward", "BackwardData", "BackwardFilter"))
        arguments = [whole(*shape).astype(dtype) for shape in ((32, 24), (24, 16), (1, 6, 6, 4), (3, 3, 4, 4))]
        assert_matches_evaluator(f, *arguments, tolerance=0)
    assert lt.calls["MatmulAlgoGetHeuristic"] and cudnn.calls["GetConvolutionBackwardDataWorkspaceSize"]


CONVOLUTIONS = [
    ((2, 9, 8, 4), (3, 3, 4, 5), {}),
    ((2, 8, 8, 4), (3, 2, 2, 6), dict(strides=(2, 3), feature_group_count=2)),
    ((1, 9, 9, 2), (3, 3, 2, 2), dict(padding=[(-2, 4), (5, -1)], rhs_dilation=(2, 1))),
    ((1, 4, 4, 2), (3, 3, 2, 2), dict(padding=[(2, 1), (0, 3)], lhs_dilation=(2, 3))),
    ((1, 3, 3, 2), (2, 2, 2, 2), dict(padding=[(-4, 5), (0, 0)])),
    ((2, 11, 3), (4, 3, 2), dict(strides=(2,), padding="VALID")),
    ((1, 4, 5, 4, 2), (2, 3, 2, 2, 3), dict(strides=(1, 2, 1))),
]


def test_convolutions_and_their_gradients(gpu):
    def all_three(x, w, options):
        y, pull_back = gx.vjp(lambda x, w: convolve(x, w, precision="highest", **options), x, w)
        return y, pull_back(y)

    operands = [(normal(*x), normal(*w)) for x, w, _ in CONVOLUTIONS]
    assert_matches_evaluator(lambda pairs: [all_three(*pair, c[2]) for pair, c in zip(pairs, CONVOLUTIONS)], operands)


def test_even_padding_needs_no_copy_of_the_input():
    body = lowered(convolve, normal(2, 9, 8, 4), normal(3, 3, 4, 5)).kernel.body
    assert [type(statement) for statement in body] == [Call]


def test_large_matrices_are_factorised_one_by_one(gpu):
    a = normal(2, 260, 260) + 40 * np.eye(260, dtype=np.float32)
    f = lambda a, b: (gnp.linalg.solve(a, b), gnp.linalg.cholesky(a))
    assert_matches_evaluator(f, a, normal(2, 260, 3))


@pytest.mark.parametrize(
    ("shape", "dtypes"), [((150, 9), "u8"), ((1, 2048), "u4 u1"), ((2, 2049), "u1 u2"), ((4500,), "u8")]
)
def test_sorting_is_stable(gpu, shape, dtypes):
    random = np.random.default_rng(0)
    pools = [np.append(random.integers(0, np.iinfo(d).max, 40, d), ~np.zeros(1, d)) for d in dtypes.split()]
    keys = [random.choice(pool, shape) for pool in pools]
    with gx.enable_x64():
        np.testing.assert_array_equal(gx.jit(lambda *keys: Argsort()(*keys))(*keys), np.lexsort(keys[::-1]))


def test_callbacks_run_in_order_between_launches(gpu):
    seen = []

    def step(x, _):
        gx.debug.callback(lambda x: seen.append(float(x.sum())), x)
        return gx.pure_callback(lambda x: np.asarray(x) + 1, x, x), None

    result = gx.jit(lambda x: lax.scan(step, x, length=3)[0])(np.zeros(100, np.float32))
    assert (result.tolist(), seen) == ([3] * 100, [0, 100, 200])


@pytest.mark.parametrize(("module", "architecture"), [*itertools.product(["layout", "sort"], ARCHITECTURES)])
def test_the_helper_kernels_compile(module, architecture):
    assert nvrtc.compile_cubin(source(module), architecture).startswith(b"\x7fELF")


def test_a_missing_library_stops_only_the_programs_that_need_it():
    backend, x = shim_backend(), whole(16, 16)
    del backend.driver.libraries["cudnn"], backend.driver.libraries["cufft"]
    with as_default(backend):
        assert_matches_evaluator(convolve, whole(1, 8, 8, 4), whole(3, 3, 4, 4), tolerance=0)
        with pytest.raises(RuntimeError, match=r"needs cuFFT.*pip install .*cuda.*\[cuda13\]"):
            gx.jit(gnp.fft.rfft)(normal(512))
        np.testing.assert_array_equal(gx.jit(lambda x: x @ x)(x), x @ x)


def test_a_routine_that_the_plugin_lacks_is_named(gpu):
    @dataclasses.dataclass(frozen=True)
    class PolarForm(LibraryPrimitive):
        core_rank: ClassVar[int] = 2

        def infer(self, x):
            return x

    with pytest.raises(NotImplementedError, match="no routine for polar_form"):
        gx.jit(lambda x: PolarForm()(x))(normal(9, 9))


def test_a_long_batch_of_eigenproblems_goes_in_parts(shim, monkeypatch):
    monkeypatch.setattr(factorisations, "_JACOBI_BATCH", 2)
    x = np.random.default_rng(0).standard_normal((5, 19, 19), np.float32)
    found = gx.jit(lambda x: gnp.linalg.eigvalsh(x + x.mT))(x)
    np.testing.assert_allclose(found, np.linalg.eigvalsh(x + x.mT), atol=1e-4)

"""A signal ends a call in the middle of whatever it is doing, and the process goes on."""

import contextlib
import ctypes
import signal

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix_cpu.routines import lapack


def short_loops(x):
    for _ in range(60):
        x = gnp.sin(gnp.cos(x[::-1])) + x.max()
    return x


def many_small_routines(a):
    return lax.fori_loop(0, 10_000, lambda _, a: gnp.linalg.svd(a + 1)[0], a)


def depthwise(x, w):
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", feature_group_count=16)


CASES = {
    "product": (lambda a: a @ a, [(8000, 8000)]),
    "convolution": (lambda x, w: lax.conv(x, w, (1, 1), "SAME"), [(4, 64, 128, 128), (64, 64, 31, 31)]),
    "depthwise": (depthwise, [(1, 16, 400, 400), (16, 1, 201, 201)]),
    "sort": (lambda x: gnp.argsort(x + gnp.arange(x.size, 0, -1)), [(30_000_000,)]),
    "small routines": (many_small_routines, [(12, 12)]),
    "short loops": (short_loops, [(2_000_000,)]),
}


@contextlib.contextmanager
def timer(handler):
    previous = signal.signal(signal.SIGVTALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.002)
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize("name", CASES)
def test_handlers_run_during_a_call_and_can_end_it(name):
    """Signals that wait for the end of a call are handled just once, so the third comes from within."""
    f, shapes = CASES[name]
    arguments, small, sums = [np.zeros(shape, np.float32) for shape in shapes], np.ones((300, 300), np.float32), []
    call, square = (gx.jit(g).lower(*xs).compile() for g, xs in [(f, arguments), (lambda x: x @ x, [small])])

    def handler(number, frame):
        sums.append(np.asarray(square(small)).min())  # Enters the runtime again.
        if len(sums) == 3:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.002)

    with timer(handler), pytest.raises(KeyboardInterrupt):
        call(*arguments)
    assert [*sums, np.asarray(square(small)).min()] == [300] * 4


def test_an_interrupted_solve_gives_blas_its_threads_back():
    threads = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(lapack.symbol_address("lapack_get_num_threads"))
    calls_under_way = ctypes.c_int32.from_address(lapack.symbol_address("lapack_thread_state") + 4)
    a, b, before = np.eye(2000, dtype=np.float32), np.zeros((2000, 16_000), np.float32), threads(0)
    solve = gx.jit(lambda a, b: lax.linalg.triangular_solve(a, b, left_side=True)).lower(a, b).compile()

    def handler(number, frame):
        if calls_under_way.value:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.002)

    with timer(handler), pytest.raises(KeyboardInterrupt):
        for _ in range(20):
            solve(a, b)
    assert calls_under_way.value == 0 and threads(0) == before


def test_a_routine_that_looks_out_for_signals_is_right():
    x = np.random.default_rng(0).integers(-9, 9, (400, 400)).astype(np.float32)
    product, order = gx.jit(lambda x: (x @ x, gnp.argsort(x.ravel())))(x)
    np.testing.assert_array_equal(product, x @ x)
    np.testing.assert_array_equal(order, np.argsort(x.ravel(), kind="stable"))

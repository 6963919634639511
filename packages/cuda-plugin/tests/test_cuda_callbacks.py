"""Printing, callbacks, breakpoints and checks in programs that run on the GPU."""

import io
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda_harness import gpu_fixture  # noqa: F401

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix.experimental import checkify, io_callback

pytestmark = pytest.mark.usefixtures("gpu")


def collatz(n, note, while_loop=lax.while_loop, cond=lax.cond):
    def step(m):
        return cond(m % 2 == 1, lambda: (note("odd", n, m), 3 * m + 1)[1], lambda: m // 2)

    note("start", n, n)
    note("end", n, while_loop(lambda m: m > 1, step, n))


def python_while(test, step, value):
    while test(value):
        value = step(value)
    return value


def test_each_example_calls_back_in_order_and_only_where_it_goes():
    def noting(log):
        return lambda place, n, m: log.setdefault(int(n), []).append((place, int(m)))

    starts, found, expected = np.int32([6, 1, 8, 3]), {}, {}
    gx.jit(gx.vmap(lambda n: collatz(n, lambda *xs: gx.debug.callback(noting(found), *xs))))(starts)
    for n in starts:
        collatz(n, noting(expected), python_while, lambda holds, f, g: f() if holds else g())
    assert found == expected


def test_prints_follow_both_passes_between_large_launches(capsys):
    shown = gx.custom_vjp(lambda x: x)
    shown.defvjp(lambda x: (x, None), lambda _, g: (gx.debug.print("back {}", g.sum()) or g,))

    def step(x, i):
        gx.debug.print("step {i} {}", x.sum(), i=i)
        lax.cond(i == 1, lambda: gx.debug.print("middle"), lambda: None)
        return shown(2 * x[::-1]), None

    gradient = gx.jit(gx.grad(lambda x: lax.scan(step, x, gnp.arange(3))[0].sum()))(np.ones(6000, np.float32))
    forward = ["step 0 6000.0", "step 1 12000.0", "middle", "step 2 24000.0"]
    assert capsys.readouterr().out.splitlines() == [*forward, "back 6000.0", "back 12000.0", "back 24000.0"]
    np.testing.assert_array_equal(gradient, 8)


def test_values_of_every_kind_go_to_the_host_and_back():
    values = gx.random.key(7), gnp.asarray([1.5, -2], "bfloat16"), gnp.asarray(1 - 2j), gnp.eye(2) > 0, gnp.zeros(0)
    key, *others = gx.jit(lambda *xs: gx.pure_callback(lambda *ys: ys, xs, *xs))(*values)
    np.testing.assert_array_equal(gx.random.key_data(key), [0, 7])
    for found, expected in zip(others, values[1:], strict=True):
        np.testing.assert_array_equal(np.asarray(found), np.asarray(expected), strict=True)


def test_a_breakpoint_shows_the_locals_of_the_example_that_reaches_it():
    shown = io.StringIO()

    def f(x, key):
        doubled = 2 * x
        pause = lambda: gx.debug.breakpoint(stdin=io.StringIO("up\np float(doubled), key.shape\nc\n"), stdout=shown)
        lax.cond(doubled > 5, pause, lambda: None)

    gx.jit(gx.vmap(f, (0, None)))(np.float32([1, 3, 2]), gx.random.key(0))
    assert shown.getvalue().count("(6.0, ())") == 1 and "(2.0" not in shown.getvalue()


@pytest.mark.parametrize(
    ("stop", "error"),
    [(lambda: 1 / 0, ZeroDivisionError), (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt)],
    ids=["exception", "ctrl-c"],
)
def test_an_exception_ends_the_loop_and_reaches_the_caller_with_its_traceback(stop, error):
    def watch(i):
        seen.append(int(i))
        if i == 2:
            stop()

    seen, f = [], gx.jit(lambda n: lax.fori_loop(0, n, lambda i, total: gx.debug.callback(watch, i) or total + i, 0))
    with gx.config.override("traceback_filtering", "auto"), pytest.raises(error) as caught:
        f(2**30)
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert "watch" in [frame.name for frame in frames]
    assert error is KeyboardInterrupt or {frame.filename for frame in frames} == {__file__}
    assert (f(2), seen) == (1, [0, 1, 2, 0, 1])


def test_a_callback_may_wait_for_another_thread_that_runs_the_same_program():
    def fetch(x):
        if threading.current_thread() is not threading.main_thread():
            return x
        return np.asarray(threads.submit(f, np.asarray(x) + 1).result(timeout=20))

    f = gx.jit(lambda x: io_callback(fetch, x, 2 * x) + x)
    with ThreadPoolExecutor(1) as threads:
        assert f(np.int32([1, 2])).tolist() == [10, 17]


def test_checkify_names_the_example_that_fails():
    def shrink(x):
        def step(y):
            checkify.check(y != 5, "{} reached {}", x, y)
            return y - 2

        return lax.while_loop(lambda y: y > 0, step, x)

    error, results = gx.jit(checkify.checkify(gx.vmap(shrink)))(np.int32([4, 9, 3]))
    assert "9 reached 5" in error.get() and results.tolist() == [0, -1, -1]

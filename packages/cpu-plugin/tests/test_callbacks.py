"""Python functions called from compiled code."""

import gc

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix.experimental import io_callback


@pytest.fixture(params=["eager", "jit"])
def run(request):
    return gx.jit if request.param == "jit" else lambda function: function


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, gnp.bfloat16, np.bool_])
def test_pure_callback_passes_pytrees_both_ways(run, dtype):
    def host(tree, *, label):
        assert label == "text" and tree["none"].shape == (0, 2)
        return {"flipped": np.asarray(tree["x"])[::-1], "none": np.zeros(0, np.float32)}

    def f(x):
        expected = {"flipped": x.T, "none": gx.ShapeDtypeStruct((0,), np.float32)}
        return gx.pure_callback(host, expected, {"x": x.T, "none": gnp.zeros((0, 2))}, label="text")

    x = np.arange(6).reshape(2, 3).astype(dtype)
    result = run(f)(x)
    np.testing.assert_array_equal(result["flipped"], x.T[::-1], strict=True)
    assert result["none"].shape == (0,)


@pytest.mark.parametrize(
    ("method", "shapes"),
    [(None, [((), ())] * 5), ("broadcast_all", [((5,), (5,))]), ("expand_dims", [((5,), (1,))])],
)
def test_vmap_methods(run, method, shapes):
    seen = []

    def host(x, y):
        seen.append((x.shape, y.shape))
        return np.hypot(x, y)

    x = np.arange(5, dtype=np.float32)
    actual = run(gx.vmap(lambda x, y: gx.pure_callback(host, x, x, y, vmap_method=method), (0, None)))(x, 2.0)
    np.testing.assert_allclose(actual, np.hypot(x, 2), rtol=1e-6)
    assert seen == shapes


def test_effects_keep_their_order_and_skip_examples_that_do_not_reach_them(run):
    log = []

    def count_down(n):
        def step(k):
            lax.cond(
                k % 2 == 1, lambda: gx.debug.callback(lambda *xs: log.append(tuple(map(int, xs))), n, k), lambda: None
            )
            return k - 1

        return lax.while_loop(lambda k: k > 0, step, n)

    def f(ns):
        gx.debug.callback(lambda: log.append("start"))
        result = gx.vmap(count_down)(ns)
        gx.debug.callback(lambda: log.append("end"))
        return result

    run(f)(np.arange(20, dtype=np.int32))
    assert log == ["start", *[(n, k) for n in range(20) for k in range(n, 0, -1) if k % 2], "end"]


def test_io_callback_runs_at_every_step_even_if_nothing_changes_or_uses_it(run):
    numbers = iter(range(100))

    def step(total, _):
        draw = lambda: io_callback(lambda: np.int32(next(numbers)), gx.ShapeDtypeStruct((), np.int32))
        return total + (draw(), draw())[1], None

    assert run(lambda: lax.scan(step, 0, length=3)[0])() == 1 + 3 + 5


def test_a_gradient_prints_each_step_once(run, capsys):
    def step(x):
        gx.debug.print("x = {:.1f} {note}", x, note="{%s}")
        return 2 * x

    assert run(gx.grad(lambda x: lax.while_loop(lambda x: x < 3, step, x)))(1.0) == 4
    assert capsys.readouterr().out == "x = 1.0 {%s}\nx = 2.0 {%s}\n"


def test_an_exception_reaches_the_caller_with_its_traceback_and_the_function_still_works():
    def host(i):
        return np.int32(6 // int(i))

    f = gx.jit(lambda xs: lax.map(lambda i: gx.pure_callback(host, i, i), xs))
    with pytest.raises(ZeroDivisionError) as caught:
        f(np.int32([1, 0, 2]))
    assert caught.traceback[-1].name == "host"
    assert f(np.int32([1, 3, 2])).tolist() == [6, 2, 3]


def test_a_callback_may_call_compiled_code_and_keep_its_arguments():
    kept, square = [], gx.jit(lambda x: x @ x)

    def step(x, _):
        gx.debug.callback(kept.append, x)
        return gx.pure_callback(square, x, x) + x, None

    x = np.eye(200, dtype=np.float32)
    f = gx.jit(lambda x: lax.scan(step, x, length=3)[0])
    f(x)
    gx.clear_caches()
    gc.collect()
    assert f(x)[7, 7] == 42
    assert [float(matrix[7, 7]) for matrix in kept] == [1, 2, 6] * 2


def test_mistakes_are_named(run):
    with pytest.raises(RuntimeError, match=r"test_callbacks.py:\d+.*float32\[2\] as result\['a'\].*float32\[3\]"):
        run(lambda x: gx.pure_callback(lambda x: {"a": np.ones(3)}, {"a": x}, x))(gnp.ones(2))
    with pytest.raises(ValueError, match="custom_jvp"):
        run(gx.grad(lambda x: gx.pure_callback(np.sin, x, x)))(1.0)
    with pytest.raises(ValueError, match=r"leaves out the arguments \[1\]"):
        gx.debug.print("{}", 1, 2)
    with pytest.raises(ValueError, match="no argument for the field {y}"):
        gx.debug.print("{y}")

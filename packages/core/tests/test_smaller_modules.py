"""What JAX programs import besides the main modules."""

import gzip
import json

import numpy as np
import pytest
import scipy.cluster.vq
import scipy.linalg

import gradix as gx
import gradix.numpy as gnp
from gradix.example_libraries import optimizers, stax
from gradix.experimental.ode import odeint
from gradix.experimental.shard_map import shard_map


def test_odeint_and_its_gradients_match_the_closed_form():
    def solved(y0, t, a, b):
        return odeint(lambda y, t, a, n: {"y": -n * a * y["y"] * t - b * y["y"]}, {"y": y0}, t, a, 2)["y"]

    def exact(y0, t, a, b):
        return y0 * gnp.exp(-a * (t**2 - t[0] ** 2) - b * (t - t[0]))[:, None]

    with gx.enable_x64():
        arguments = gnp.array([1.0, -2.0]), gnp.array([0.5, 0.5, 0.9, 2.0]), 0.3, 0.7
        found, expected = (
            gx.value_and_grad(lambda *xs, f=f: gnp.sum(f(*xs) ** 2), (0, 1, 2, 3))(*arguments) for f in (solved, exact)
        )
    for x, y in zip(gx.tree.leaves(found), gx.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-6)


def test_odeint_gives_nan_for_a_time_that_it_does_not_reach():
    times = gnp.array([0, 0.5, 2.0])
    np.testing.assert_allclose(odeint(lambda y, t: y * y, 1.0, times), [1, 2, np.nan], rtol=1e-5)
    assert np.isnan(odeint(lambda y, t: -y, 1.0, times, mxstep=3, hmax=0.1)[1:]).all()
    with pytest.raises(TypeError, match="vector of floats"):
        odeint(lambda y, t: y, 1.0, gnp.arange(3))


@pytest.mark.parametrize(
    ("optimiser", "moved"),
    [
        (optimizers.sgd(optimizers.exponential_decay(1, 1, 0.5)), 2 + 1),
        (optimizers.sgd(optimizers.inverse_time_decay(1, 2, 9, staircase=True)), 2 + 2),
        (optimizers.sgd(optimizers.polynomial_decay(1, 2, 0, 2)), 2 + 0.5),
        (optimizers.sgd(optimizers.piecewise_constant([0], [1, 3])), 2 + 6),
        (optimizers.momentum(1, 0.5), 2 + 3),
        (optimizers.nesterov(1, 0.5), 3 + 3.5),
        (optimizers.adagrad(1, 0), 1 + 0.5**0.5),
        (optimizers.rmsprop(1, 0.75), 2 + 2 / 1.75**0.5),
        (optimizers.rmsprop_momentum(1, 0.75, momentum=0.5), 2 + 1 + 2 / 1.75**0.5),
        (optimizers.adam(1), 2),
        (optimizers.adamax(1), 2),
    ],
)
def test_two_steps_of_an_optimiser_with_a_gradient_of_two(optimiser, moved):
    init, update, params = optimiser
    state = update(0, {"w": gnp.float32(2)}, init({"w": gnp.float32(0)}))
    state = optimizers.pack_optimizer_state(optimizers.unpack_optimizer_state(gx.tree.map(lambda x: x, state)))
    np.testing.assert_allclose(params(update(1, optimizers.clip_grads({"w": 5.0}, 2), state))["w"], -moved, rtol=1e-4)
    with pytest.raises(TypeError, match="gradients"):
        update(2, [1.0], state)


def test_stax_layers_compose():
    pools = stax.parallel(stax.MaxPool((2, 2), (2, 2)), stax.AvgPool((2, 2), (2, 2)))
    layers = stax.Conv(3, (1, 1)), stax.BatchNorm(), stax.Relu, stax.FanOut(2), pools, stax.FanInConcat()
    init, apply = stax.serial(*layers, stax.Flatten, stax.Dense(5))
    shape, params = init(gx.random.key(0), (-1, 4, 4, 2))
    x = np.random.default_rng(0).normal(size=(2, 4, 4, 2)).astype(np.float32)
    (kernel, _), *_, (weights, bias) = gx.device_get(params)
    y = x @ kernel[0, 0]
    y = np.maximum((y - y.mean((0, 1, 2))) / np.sqrt(y.var((0, 1, 2)) + 1e-5), 0).reshape(2, 2, 2, 2, 2, 3)
    expected = np.concatenate([y.max((2, 4)), y.mean((2, 4))], -1).reshape(2, -1) @ weights + bias
    np.testing.assert_allclose(gx.jit(apply)(params, x), expected, atol=1e-4)
    assert shape == (-1, 5)
    dropped = stax.Dropout(0.8)[1]((), gnp.ones(2000), rng=gx.random.key(1))
    assert set(dropped.tolist()) == {0, 1.25} and abs(dropped.mean() - 1) < 0.05


def test_batch_norm_counts_negative_axes_from_the_end():
    init, apply = stax.BatchNorm(axis=(0, -2))
    x = np.random.default_rng(0).normal(size=(4, 3, 2)).astype(np.float32)
    _, params = init(gx.random.key(0), x.shape)
    assert params[0].shape == (2,)
    np.testing.assert_allclose(apply(params, x), (x - x.mean((0, 1))) / np.sqrt(x.var((0, 1)) + 1e-5), atol=1e-5)


def test_minimize_names_an_option_that_it_lacks():
    with pytest.raises(TypeError, match="minimize has no option 'disp'"):
        gx.scipy.optimize.minimize(gnp.sum, gnp.ones(2), method="BFGS", options={"disp": True})


def test_a_trace_holds_the_annotated_blocks(tmp_path):
    with gx.profiler.trace(tmp_path), gx.profiler.StepTraceAnnotation('a "step"', step_num=3):
        assert gx.profiler.annotate_function(abs)(-2) == 2
        with pytest.raises(RuntimeError, match="already"):
            gx.profiler.start_trace(tmp_path)
    (file,) = tmp_path.iterdir()
    inner, step, _ = json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]
    assert (inner["name"], step["name"], step["args"]) == ("abs", 'a "step"', {"step_num": "3"})
    assert step["ts"] <= inner["ts"] and inner["dur"] <= step["dur"]


def test_vq_matches_scipy():
    points, codes = np.random.default_rng(0).normal(size=(2, 9, 3)).astype(np.float32)
    np.testing.assert_allclose(gx.scipy.cluster.vq.vq(points, codes), scipy.cluster.vq.vq(points, codes), rtol=1e-5)


def test_a_traced_program_can_be_evaluated_and_differentiated():
    traced = gx.make_jaxpr(lambda x: x**3)(1.0)
    assert gx.grad(lambda x: gx.core.eval_jaxpr(traced.jaxpr, traced.literals, x)[0])(2.0) == 12
    with pytest.raises(TypeError, match="types"):
        gx.core.eval_jaxpr(traced.jaxpr, (), 1)


def test_former_names_and_common_options():
    mesh = gx.make_mesh((1,), ("i",), (gx.sharding.AxisType.Auto,))
    assert shard_map(lambda x: gx.lax.psum(x, "i"), mesh, gx.P("i"), gx.P(), check_rep=False)(gnp.ones(1)) == 1
    with gx.default_prng_impl("threefry2x32"), gx.enable_x64(), gx.enable_checks():
        assert gx.config.x64_enabled and gx.config.values["jax_enable_checks"]
    with pytest.raises(ValueError, match="threefry2x32"), gx.default_prng_impl("rbg"):
        pass


def test_live_arrays_and_readiness():
    x, y = gx.jit(lambda x: (x + 1, x + 2))(gnp.ones(3))
    y.delete()
    assert {id(x), id(y)} & set(map(id, gx.live_arrays())) == {id(x)}
    assert gx.copy_to_host_async([x])[0].block_until_ready().is_ready()


def test_float0_passes_through_jit_and_loops():
    nothing = np.zeros(3, gx.float0)
    pull_back = gx.jit(lambda dy, dn: (gx.vjp(lambda x: (2 * x, gnp.arange(3)), 1.0)[1]((dy, dn)), dn))
    for _ in range(12):
        (slope,), same = pull_back(4.0, nothing)
    assert (slope, same.shape, same.dtype) == (8, (3,), gx.float0)
    total, same = gx.lax.fori_loop(0, 3, lambda i, carry: (carry[0] + i, carry[1]), (0, nothing))
    assert (total, same.shape, same.dtype) == (3, (3,), gx.float0)


def test_the_derivatives_of_sqrtm():
    a, da = np.random.default_rng(0).normal(size=(2, 3, 3)).astype(np.float32)
    a += 4 * np.eye(3, dtype=np.float32)
    expected = scipy.linalg.sqrtm(np.block([[a, da], [0 * a, a]]).astype(float))[:3, 3:]
    np.testing.assert_allclose(gx.jvp(gx.scipy.linalg.sqrtm, (a,), (da,))[1], expected, atol=1e-5)
    gradient = gx.grad(lambda a: gx.scipy.linalg.sqrtm(a)[0, 1].real)(a)
    np.testing.assert_allclose(np.vdot(gradient, da), expected[0, 1], atol=1e-5)

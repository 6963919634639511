"""Whole programs: the plan that each gets, and its results against the evaluator's."""

import dataclasses
import itertools

import numpy as np
import pytest
from cuda_harness import (
    ARCHITECTURES,
    assert_matches_evaluator,
    evaluated,
    gpu_fixture,  # noqa: F401
    longest_walk,
    lowered,
    shim_backend,
    shim_fixture,  # noqa: F401
)
from cuda_shim import as_default

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix._compiler.cost import SERIAL_STEPS
from gradix.experimental import checkify
from gradix.testing import check_seed
from gradix_cuda import nvrtc, segments
from gradix_cuda.emit import launch
from gradix_cuda.emit.module import emit_module

COMPILED_CHECKS = ["jit", "jit-vjp", "jit-vmap", "jit-vmap-vjp", "jit-jvp", "donate"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def integers(high, *shape):
    return np.random.default_rng(1).integers(0, high, shape, np.int32)


def compiles_for_hardware(sources):
    return sources and all(nvrtc.compile_cubin(source, ARCHITECTURES[-1]) for source in sources)


def test_a_sequential_program_is_one_launch(shim):
    def f(w, xs):
        step = lambda h, x: (h := gnp.tanh(w @ h + x), h.sum())
        return lax.while_loop(lambda y: y.max() > 0.1, lambda y: y / 2, lax.scan(step, gnp.zeros(40), xs)[1])

    assert_matches_evaluator(f, normal(40, 40) / 8, normal(30, 40))
    assert shim.counts == {"launch": 1}


def test_scalar_arguments_cost_no_launch_of_their_own(shim):
    assert_matches_evaluator(lambda x, a, b: gnp.exp(x * (a / b)), normal(20_000), 1.0, 3.0)
    assert shim.counts == {"launch": 1}


def test_an_ensemble_has_a_thread_for_each_example(shim):
    def steps(n):
        collatz = lambda s: (gnp.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1)
        return lax.while_loop(lambda s: s[0] > 1, collatz, (n, 0))[1]

    counts = np.asarray(gx.jit(gx.vmap(steps))(np.arange(1, 1025, dtype=np.int32)))
    assert counts[[0, 1, 26, 96, 870, 1023]].tolist() == [0, 1, 111, 118, 178, 10]
    assert shim.counts == {"launch": 1}
    (step,) = emit_module(lowered(gx.vmap(steps), np.zeros(1 << 16, np.int32)).kernel)[1].steps
    assert step.grid.blocks * step.grid.threads == 1 << 16


def test_a_graph_is_captured_once_and_replayed_with_new_arrays(shim):
    f, xs = gx.jit(lambda x: gnp.exp(x) / gnp.exp(x).sum()), [normal(20_000, seed=seed) for seed in range(4)]
    for x, y in zip(xs, [f(x) for x in xs], strict=True):
        np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(), rtol=1e-5)
    assert (shim.counts["capture"], shim.counts["replay"]) == (1, 4)


def relax(x, limit):
    def step(state):
        x, count = state
        x = lax.cond(count % 2 == 0, lambda: gnp.tanh(gnp.roll(x, 1)), lambda: lax.fori_loop(0, 2, smooth, x))
        return x - x.mean(), count + 1

    smooth = lambda i, x: gnp.sin(x + x[::-1] * i)
    return lax.while_loop(lambda state: gnp.tanh(state[0] ** 2).sum() > limit * (state[1] - 2), step, (x, 0))


def test_a_loop_over_cached_arrays_is_one_cooperative_kernel(shim):
    assert_matches_evaluator(relax, normal(6000), 2000.0, tolerance=1e-4)
    assert shim.counts["cooperative"] == 1 and not shim.counts["while"]
    assert compiles_for_hardware(shim.sources)


@pytest.mark.parametrize("limit", [2000.0, -1e9])  # With the second, the loop makes no step.
def test_larger_loops_and_branches_are_nodes_of_one_graph(limit, monkeypatch):
    monkeypatch.setattr(segments, "_runs_cooperatively", lambda loop: False)
    with as_default(shim_backend()) as backend:
        assert_matches_evaluator(relax, normal(6000), limit, tolerance=1e-4)
    assert [backend.driver.counts[kind] for kind in ("capture", "replay", "while", "if")] == [1, 1, 2, 2]
    assert compiles_for_hardware(backend.driver.sources)
    for_an_old_driver = nvrtc.compile_cubin(backend.driver.sources[-1], ARCHITECTURES[0], conditional_nodes=False)
    assert b"cudaGraphSetConditional" not in for_an_old_driver


def layers(x, weights):
    return lax.scan(lambda x, w: (y := gnp.tanh(x) @ w.T, y @ w), x, weights)


def test_library_calls_in_a_loop_get_fixed_addresses(gpu):
    with gx.default_matmul_precision("highest"):
        assert_matches_evaluator(layers, normal(170, 160), normal(3, 160, 160) / 13)


@pytest.mark.parametrize("refused", ["capture", "while", "replay", "cooperative"])
def test_what_the_driver_refuses_runs_another_way(refused, monkeypatch):
    if refused != "cooperative":
        monkeypatch.setattr(segments, "_runs_cooperatively", lambda loop: False)
    with as_default(shim_backend()) as backend:
        backend.driver.refused.add(refused)
        f, x = gx.jit(lambda x: relax(x, 2000.0)), normal(6000)
        for _ in range(3):
            np.testing.assert_allclose(f(x)[0], evaluated(relax, x, 2000.0)[0], atol=1e-4)
    assert 0 < backend.driver.counts[refused] <= 2  # It does not keep asking.


def test_more_arrays_than_fit_in_a_kernels_parameters(gpu):
    assert_matches_evaluator(lambda xs: [x + k for k, x in enumerate(xs)], list(integers(9, 300, 1)))


def test_long_tapes_share_scratch_among_fewer_blocks(monkeypatch):
    def cost(gain):
        return lax.scan(lambda x, _: (gnp.sin(gain * x), x * x), 1.0, length=300)[1].sum()

    monkeypatch.setattr(launch, "_MOST_SCRATCH", 200_000)
    with as_default(shim_backend()) as backend:
        assert_matches_evaluator(gx.vmap(gx.grad(cost)), np.linspace(0, 0.9, 300, dtype=np.float32))
    assert "scratch" in backend.driver.sources[0] and "+= gridDim.x" in backend.driver.sources[0]


@pytest.mark.parametrize("reverse", [False, True])
def test_long_scans(gpu, reverse):
    def f(x, counts):
        sums = lax.cumsum(counts, 1, reverse=reverse)
        return lax.cumsum(x, reverse=reverse), lax.cummax(x, reverse=reverse), sums

    assert_matches_evaluator(f, normal(9001), integers(100, 2, 300, 3))


@pytest.mark.parametrize("count", [20, 3000])
def test_scatters_with_repeated_indices(gpu, count):
    def f(x, rows, indices):
        at = x.at[indices]
        narrow = x.astype(gnp.bfloat16).at[indices].max(rows.astype(gnp.bfloat16))
        return at.set(rows), at.add(rows), at.min(rows), x[:, 0].at[indices].set(rows[:, 0]), narrow

    assert_matches_evaluator(f, normal(50, 6), normal(count, 6, seed=2), integers(55, count))


def test_the_sums_of_many_tasks(gpu):
    def f(x):
        y = gnp.tanh(x - x.mean(1, keepdims=True))
        return y.sum(0), y.max(), (x > 0).sum(0)

    assert emit_module(lowered(f, normal(300, 200)).kernel)[1].steps[0].grid.blocks > SERIAL_STEPS
    assert_matches_evaluator(f, normal(300, 200))
    assert_matches_evaluator(lambda x: x.sum(1), normal(40, 1024, 5))


@pytest.mark.parametrize(
    ("operation", "shape"),
    [
        *itertools.product([gnp.sum, gnp.cumsum, gnp.argmax], [(1 << 24,), (1 << 20, 16), (16, 1 << 20)]),
        (gnp.sum, (64, 4096, 64)),
    ],
)
def test_no_long_axis_is_left_to_a_few_threads(operation, shape):
    kernel = lowered(lambda x: operation(x, int(np.argmax(shape))), gx.ShapeDtypeStruct(shape, np.float32)).kernel
    steps = longest_walk(kernel.body)
    assert steps <= 1024


def test_huge_arrays_are_indexed_in_64_bits():
    source, _ = emit_module(lowered(lambda x: x[::-1] + 1, gx.ShapeDtypeStruct((1 << 33,), np.int8)).kernel)
    assert "i64 v0 = blockIdx.x" in source or "i64 v" in source.partition("blockIdx.x;")[0][-40:]
    assert compiles_for_hardware([source])


def test_names_do_not_reach_the_source(shim):
    def f(x):
        return x * 5

    f.__name__ = f.__qualname__ = "*/ #error strange\n"
    assert gx.jit(f)(np.int32(2)) == 10 and "strange" not in shim.sources[-1]


@pytest.mark.parametrize("seed", range(8))
def test_random_program(gpu, seed):
    check_seed(seed, COMPILED_CHECKS)


@pytest.mark.parametrize("seed", [100, 101, 102, 103, 105])
def test_random_program_cut_into_many_launches(seed):
    backend = shim_backend()
    backend.machine = dataclasses.replace(backend.machine, launch_work=0, task_work=4)
    with as_default(backend):
        check_seed(seed, COMPILED_CHECKS)
    assert nvrtc.compile_cubin(backend.driver.sources[-1], ARCHITECTURES[seed % 2])


def test_a_check_reports_the_values_of_the_first_failure(shim):
    def count(limit):
        def step(t):
            gx.extend.check(t < limit, "reached {t}", t=t)
            return t + 0.75

        return lax.while_loop(lambda t: t < limit + 2 * (limit < 9), step, 0.0)

    limits = np.where(np.arange(300) < 137, 9, 5).astype(np.float32)
    with as_default(shim_backend()), pytest.raises(RuntimeError, match=r"reached 5.25 \(at index 137\)"):
        gx.jit(gx.vmap(count))(limits)


def test_kernels_carry_the_name_of_the_users_function(shim):
    kernel = dataclasses.replace(lowered(gnp.sin, normal(5000)).kernel, name='train step"); é<1>')
    source, plan = emit_module(kernel)
    assert plan.kernels == ["jit_train_step_1_kernel0"] and "jit_train_step_1_kernel0(" in source


def test_checkify_and_debug_nans_find_the_failing_step(shim):
    def walk(table, indices):
        return lax.scan(lambda total, i: (total + gnp.log(table[i]), None), 0.0, indices)[0]

    table, indices = np.float32([1, 2, -3]), np.int32([0, 9, 2])
    with as_default(shim_backend()):
        checked = gx.jit(checkify.checkify(walk, checkify.all_checks))
        assert "index 9" in checked(table, indices)[0].get()
        assert checked.lower(table, indices).compile().memory_analysis().argument_size_in_bytes == 24
        with gx.debug_nans(), pytest.raises(FloatingPointError, match="in log"):
            gx.jit(walk)(table, indices)

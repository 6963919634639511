"""The benchmark's workloads run at their small size. They and the conformance suite compile for a real GPU."""

import contextlib
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cuda_harness import ARCHITECTURES, assert_matches_evaluator, gpu_fixture, longest_walk, lowered  # noqa: F401

import gradix as gx
from gradix import compat
from gradix._base.config import config
from gradix._compiler.pipeline import lower_program
from gradix.testing import conformance
from gradix_cuda import nvrtc
from gradix_cuda.backend import MACHINE
from gradix_cuda.emit.module import emit_module
from gradix_cuda.plan import Conditional

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
GROUPS = ["calls", "dense", "ensembles", "fused", "loops"]
SEQUENTIAL = ["rk4_oscillator", "kalman_likelihood_grad", "hmc_logistic", "gru_grad"]
SAMPLES = {
    "applications": [
        "hidden_markov_decoding",
        "iterative_lqr",
        "particle_filter",
        "policy_gradient",
        "spectral_turbulence",
    ],
    "diffeq": ["brownian_tree_sde", "lorenz_ensemble", "neural_ode_grad", "stiff_kinetics"],
    "kernels": ["matmul_over_grid", "softmax"],
    "nn": ["batch_norm_cnn_step", "residual_mlp_step"],
}
WHOLE_LOOPS = [  # With the threads that each should have.
    ("applications", "implicit_scheme_vega", 16384),
    ("applications", "smith_waterman", 32768),
    ("diffeq", "lorenz_ensemble", 1 << 20),
    ("diffeq", "stiff_kinetics", 1),
]


@contextlib.contextmanager
def aliased():
    """The workloads import the JAX stack. No other test may find it."""
    peers = {peer.partition(".")[0] for peer in compat.installed_aliases()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "meta_path", [*sys.meta_path])
        compat.install()
        try:
            yield patch
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] in peers]:
                del sys.modules[name]


def load(groups, shapes_only=False):
    """Each load draws the same inputs."""
    with aliased() as patch:
        spec = SimpleNamespace(**runpy.run_path(str(BENCHMARKS / "spec.py")))
        if shapes_only:
            normal, shape_of = spec.normal, gx.ShapeDtypeStruct
            spec.normal = lambda *shape, scale=1, dtype="float32": (
                shape_of(shape, np.dtype(dtype)) if np.prod(shape) > 4096 else normal(*shape, dtype=dtype)
            )
            spec.integers = lambda high, *shape: shape_of(shape, np.dtype("int32"))
        patch.setitem(sys.modules, "spec", spec)
        files = [runpy.run_path(str(BENCHMARKS / "workloads" / f"{group}.py")) for group in groups]
    return {name: build for names in files for name, build in names.items() if hasattr(build, "sizes")}


SMALL, LARGE = load(GROUPS), load(GROUPS, shapes_only=True)


@pytest.mark.parametrize(("group", "name"), [(group, name) for group, names in SAMPLES.items() for name in names])
def test_small_size_matches_the_cpu(gpu, group, name):
    def two_calls():  # A training step changes its model.
        build = load([group])[name]
        with config.override("enable_x64", build.x64):
            f, arguments = build(**build.sizes["small"])
            return gx.tree.leaves(gx.device_get([f(*arguments), f(*arguments)])), build.tolerance

    found, tolerance = two_calls()
    with config.override("platforms", "cpu"):
        expected, _ = two_calls()
    for got, want in zip(found, expected, strict=True):
        assert np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)


@pytest.mark.parametrize(("group", "name", "threads"), WHOLE_LOOPS)
def test_gpu_size_keeps_its_loops_in_one_kernel(group, name, threads):
    build = load([group], shapes_only=True)[name]
    with config.override("enable_x64", build.x64):
        f, arguments = build(**build.sizes["gpu"])
        source, plan = emit_module(lowered(f, *arguments).kernel)
    assert not any(isinstance(step, Conditional) for step in plan.steps) and plan.arena_bytes < 4 << 30
    assert max(step.grid.blocks * step.grid.threads for step in plan.steps) >= threads
    assert nvrtc.compile_cubin(source, ARCHITECTURES[-1]).startswith(b"\x7fELF")


@pytest.mark.parametrize("name", SMALL)
def test_small_size_matches_the_evaluator(gpu, name):
    build = SMALL[name]
    with config.override("enable_x64", build.x64):
        f, arguments = build(**build.sizes["small"])
        assert_matches_evaluator(f, *arguments, tolerance=build.tolerance)


@pytest.mark.parametrize("dtype", conformance.DTYPES, ids=str)
def test_the_conformance_suite_compiles(dtype):
    program = conformance.stage(conformance.cases(dtype))[0]
    with config.override("enable_x64", True):
        source, _ = emit_module(lower_program(program, MACHINE, name="conformance").kernel)
    for architecture in ARCHITECTURES:
        assert nvrtc.compile_cubin(source, architecture).startswith(b"\x7fELF")


@pytest.mark.parametrize("name", LARGE)
def test_gpu_size_is_shared_out_and_compiles(name):
    build = LARGE[name]
    with config.override("enable_x64", build.x64):
        f, arguments = build(**build.sizes["gpu"])
        kernel = lowered(f, *arguments).kernel
    source, plan = emit_module(kernel)
    if name in SEQUENTIAL:
        assert len(plan.steps) <= 3
    else:
        steps = longest_walk(kernel.body)
        assert steps <= (4096 if name == "n_body_forces" else 1024)
    for architecture in ARCHITECTURES:
        assert nvrtc.compile_cubin(source, architecture).startswith(b"\x7fELF")

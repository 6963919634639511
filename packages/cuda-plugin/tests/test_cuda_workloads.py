"""The benchmark's workloads run at their small size. They and the conformance suite compile for a real GPU."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cuda_harness import ARCHITECTURES, assert_matches_evaluator, gpu_fixture, longest_walk, lowered  # noqa: F401

import gradix as gx
import gradix.numpy as gnp
from gradix._base.config import config
from gradix._compiler.pipeline import lower_program
from gradix.testing import conformance
from gradix_cuda import nvrtc
from gradix_cuda.backend import MACHINE
from gradix_cuda.emit.module import emit_module

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
GROUPS = ["calls", "dense", "ensembles", "fused", "loops"]
SEQUENTIAL = ["rk4_oscillator", "kalman_likelihood_grad", "hmc_logistic", "gru_grad"]


def load(shapes_only):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "jax", gx)
        patch.setitem(sys.modules, "jax.numpy", gnp)
        spec = SimpleNamespace(**runpy.run_path(str(BENCHMARKS / "spec.py")))
        if shapes_only:
            normal, shape_of = spec.normal, gx.ShapeDtypeStruct
            spec.normal = lambda *shape, scale=1, dtype="float32": (
                shape_of(shape, np.dtype(dtype)) if np.prod(shape) > 4096 else normal(*shape, dtype=dtype)
            )
            spec.integers = lambda high, *shape: shape_of(shape, np.dtype("int32"))
        patch.setitem(sys.modules, "spec", spec)
        files = [runpy.run_path(str(BENCHMARKS / "workloads" / f"{group}.py")) for group in GROUPS]
    return {name: build for names in files for name, build in names.items() if hasattr(build, "sizes")}


SMALL, LARGE = load(shapes_only=False), load(shapes_only=True)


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

"""The back ends that the CUDA tests run on, and compiling for a GPU without one."""

import functools

import numpy as np
import pytest
import vendor_doubles
from cuda_shim import ShimDriver, as_default
from cudnn_frontend_double import Frontend

import gradix as gx
import gradix.numpy as gnp
from gradix._compiler.pipeline import lower_program
from gradix._tracing.core import reference_evaluation
from gradix.backend import For, Lanes, Parallel, get_backend, inner_blocks
from gradix_cuda.backend import MACHINE, CudaBackend
from gradix_cuda.emit.lanes import most_steps

ARCHITECTURES = (80, 90)
MOST_THREADS = 256


def shim_backend():
    driver = ShimDriver()
    vendor_doubles.install(driver)
    driver.libraries["cudnn_frontend"] = Frontend(driver)
    return CudaBackend(driver)


shared_shim = functools.cache(shim_backend)


@functools.cache
def gpu_or_shim():
    try:
        return get_backend("cuda")
    except RuntimeError:
        return shared_shim()


@pytest.fixture(name="gpu")
def gpu_fixture():
    """Makes a real GPU the default back end, or the shim if there is none."""
    with as_default(gpu_or_shim()) as backend:
        yield backend


@pytest.fixture(name="shim")
def shim_fixture():
    """Makes the shim the default back end, and gives its driver with a clean record."""
    with as_default(shared_shim()) as backend:
        backend.driver.counts.clear()
        backend.driver.sources.clear()
        yield backend.driver


def lowered(f, *arguments, machine=MACHINE):
    return lower_program(gx.make_jaxpr(f)(*arguments).program, machine, name="f")


def longest_walk(block):
    """The most iterations that one thread runs in a launch."""
    longest = 1
    for statement in block:
        steps = max(map(longest_walk, inner_blocks(statement)), default=1)
        if isinstance(statement, Lanes):
            steps *= -(-most_steps(statement.count) // MOST_THREADS)
        elif isinstance(statement, For) and not any(isinstance(s, Parallel) for s in statement.body):
            steps *= most_steps(statement.count)
        longest = max(longest, steps)
    return longest


def evaluated(f, *arguments):
    with reference_evaluation():
        return [np.asarray(leaf) for leaf in gx.tree.leaves(f(*arguments))]


def assert_matches_evaluator(f, *arguments, tolerance=1e-5):
    """Integers must be equal, and floats close in norm."""
    arguments = gx.tree.map(gnp.asarray, arguments)
    expected, compiled = evaluated(f, *arguments), gx.jit(lambda *xs: f(*xs))  # Not code cached for another back end.
    for got, want in zip(map(np.asarray, gx.tree.leaves(compiled(*arguments))), expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want)
        else:
            got, want = got.astype(complex), want.astype(complex)
            assert np.linalg.norm((got - want).ravel()) <= tolerance * np.linalg.norm(want.ravel())

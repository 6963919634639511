"""Failures and awkward arguments on the CUDA back end."""

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda_harness import gpu_fixture, shim_fixture  # noqa: F401

import gradix as gx
import gradix.numpy as gnp
from gradix.__main__ import main


def test_code_that_the_toolchain_refuses_gives_a_reproducer(shim, monkeypatch, tmp_path):
    def refuse_roots(source):
        if "sqrt" in source.rpartition("__global__")[2]:
            raise RuntimeError("NVRTC refused the code")
        return b""

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(shim, "compile", refuse_roots)
    with gx.config.override("enable_compilation_cache", False), pytest.raises(gx.errors.CompilationError) as caught:
        gx.jit(lambda x: gnp.sqrt(x * 3 + 1)[::-1] - x)(np.ones(77, np.float32))
    assert re.search(
        r"(?s)for cuda.* is\n  test_cuda_failures.py:\d+, in `<lambda>`: sqrt\(float32\[77\]\)", str(caught.value)
    )
    (path,) = map(str, tmp_path.iterdir())
    assert [main(["replay", path]), main(["replay", path, "--platform", "cpu"])] == [1, 0]


def test_numpy_arrays_of_any_layout_from_several_threads(gpu):
    x, f = np.arange(6000, dtype=np.float32).reshape(60, 100), gx.jit(lambda x: x.max(0))
    x[7, 9] = np.nan
    misaligned = np.frombuffer(b"?" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    layouts = [x[::-1], np.asfortranarray(x), x.astype(">f4"), misaligned]
    with ThreadPoolExecutor(2) as threads:
        for result in threads.map(f, layouts):
            np.testing.assert_array_equal(result, x.max(0))
    assert f(x[:, :0]).shape == (0,)

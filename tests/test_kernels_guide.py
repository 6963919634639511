import functools
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import gradix as gx


@functools.cache
def guide():
    text, names = (Path(__file__).parents[1] / "docs" / "kernels.md").read_text(), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    return names


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("interpret", [False, True])
def test_the_product_and_the_softmax(interpret):
    a, b = normal(70, 96), normal(96, 40)
    np.testing.assert_allclose(guide()["matmul"](a, b, 32, interpret), a.astype(float) @ b, atol=1e-4)
    np.testing.assert_allclose(guide()["softmax"](a, interpret), scipy.special.softmax(a.astype(float), -1), rtol=1e-5)


def test_attention_and_its_gradient():
    (q, g), (k, v) = normal(2, 3, 64, 16) / 2, normal(2, 3, 96, 16)
    out, pull_back = gx.vjp(gx.vmap(guide()["attention"]), q, k, v)
    weights = scipy.special.softmax(q.astype(float) @ k.mT, -1)
    slopes = weights * (g @ v.mT - (weights * (g @ v.mT)).sum(-1, keepdims=True))
    for got, want in zip([out, *pull_back(g)], [weights @ v, slopes @ k, slopes.mT @ q, weights.mT @ g], strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5)


def test_the_quoted_report():
    assert guide()["report"].endswith(
        "`forgetful`: The kernel reads scratch `total` where it is unwritten. (at index 0)"
    )

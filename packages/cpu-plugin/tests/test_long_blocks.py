"""A long block is cut into functions, which must not change what it computes."""

import re

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix.testing import check_seed
from gradix_cpu import llvm
from gradix_cpu.emit import pieces


@pytest.fixture(autouse=True)
def function_lengths(monkeypatch):
    """With tiny pieces, ordinary programs are cut at every level."""
    lengths, compile_object = [], llvm.compile_object

    def measured(ir, *arguments, **options):
        lengths.extend(body.count("\n") for body in re.findall(r"^define (.*?)^}", ir, re.DOTALL | re.MULTILINE))
        return compile_object(ir, *arguments, **options)

    monkeypatch.setattr(pieces, "PIECE_SIZE", 12)
    monkeypatch.setattr(llvm, "compile_object", measured)
    with gx.config.override("enable_compilation_cache", False):
        yield lengths


@pytest.mark.parametrize("seed", range(500, 520))
def test_random_programs_survive_being_cut(seed):
    check_seed(seed, ["jit"], short=True)


def maxima(x, total, xp):
    peaks = [xp.abs(x[: 60 + k] - total * k).max() for k in range(40)]
    return total + 1e-3 * sum(peak * xp.abs(x[k]) for k, peak in enumerate(peaks)), total > 1


def test_no_function_grows_with_the_body_of_a_loop(function_lengths, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_SIZE", 40)
    x = np.linspace(-1, 1, 100, dtype=np.float32)
    total, flags = gx.jit(lambda x: lax.scan(lambda t, _: maxima(x, t, gnp), gnp.float32(0.5), length=3))(x)
    expected = [(0.5, None)]
    for _ in range(3):
        expected.append(maxima(x, expected[-1][0], np))
    np.testing.assert_allclose(total, expected[-1][0], rtol=1e-5)
    np.testing.assert_array_equal(flags, [flag for _, flag in expected[1:]])
    assert 5 * max(function_lengths) < sum(function_lengths)


def test_a_long_test_of_a_while_loop_keeps_its_condition():
    def goes_on(state):
        return sum(gnp.abs(state - k) for k in range(60)) < 3000

    expected = next(n for n in range(200) if sum(abs(n - k) for k in range(60)) >= 3000)
    assert gx.jit(lambda n: lax.while_loop(goes_on, lambda n: n + 1, n))(0) == expected

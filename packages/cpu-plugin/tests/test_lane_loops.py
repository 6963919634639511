"""Loops that divide their position are reshaped to need no gathers, and must still give what NumPy gives."""

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix_cpu import llvm


def numbers(*shape):
    return np.random.default_rng(shape).integers(-9, 9, shape).astype(np.float32)


def spread(xp, x, step):
    if xp is gnp:
        return lax.pad(x, 7.0, [(1, 2, step - 1)])
    padded = np.full(step * (x.size - 1) + 4, 7, x.dtype)
    padded[1:-2:step] = x
    return padded


CASES = {
    "cropped": (lambda xp, x: x[:, :96].ravel() + 1, (50, 99)),
    "cropped, on tasks that start within rows": (lambda xp, x: x[:, 1:101].ravel() + 1, (3001, 103)),
    "cropped and summed in blocks": (lambda xp, x: x[:, :100].ravel()[:-7] @ xp.ones(299_993, "float32"), (3000, 103)),
    "heads merged": (lambda xp, x: x.transpose(1, 0, 2).reshape(40, 96) * 2, (6, 40, 16)),
    "tiled": (lambda xp, x: xp.tile(x, 30) - xp.arange(2100, dtype="float32"), (70,)),
    "pairs": (lambda xp, x: xp.stack([x[0], -x[1]], -1).ravel()[:-1] + 1, (2, 700)),
    "triples": (lambda xp, x: xp.repeat(x, 3) * xp.arange(3000, dtype="float32"), (1000,)),
    "spread by 2": (lambda xp, x: spread(xp, x, 2), (601,)),
    "spread by 4": (lambda xp, x: spread(xp, x, 4), (302,)),
}


@pytest.mark.parametrize("case", CASES)
def test_reshaped_loops(case, monkeypatch):
    (function, shape), modules, compile_object = CASES[case], [], llvm.compile_object
    monkeypatch.setattr(llvm, "compile_object", lambda ir, *rest, **options: modules.append(ir) or compile_object(ir))
    x = numbers(*shape)
    np.testing.assert_array_equal(gx.jit(lambda x: function(gnp, x))(x), function(np, x), strict=True)
    assert modules and not any("masked.gather" in ir for ir in modules)


@pytest.mark.parametrize("repeats", [2, 3, 32])
def test_the_last_of_repeated_indices_wins(repeats):
    def scattered(targets, values):
        return gnp.zeros(5).at[gnp.tile(targets, (repeats, 1)).T.ravel()[1:]].set(values)

    targets = np.random.default_rng(0).integers(5, size=600)
    values, expected = np.arange(600 * repeats - 1, dtype=np.float32), np.zeros(5)
    for target, value in zip(targets.repeat(repeats)[1:], values):
        expected[target] = value
    np.testing.assert_array_equal(gx.jit(scattered)(targets, values), expected)


def test_a_stencil_that_is_transposed_runs_in_lanes():
    compiled = gx.jit(lambda x: gnp.tanh(x[:, 1:] - x[:, :-1]).T).lower(numbers(300, 300)).compile()
    assert "lanes" in compiled.explain()


def test_rows_that_are_rewritten_in_turn_are_not_cut_into_columns():
    def smooth(m):
        return lax.fori_loop(1, 2048, lambda i, m: m.at[i].set(0.5 * (m[i - 1] + m[i])), m)

    assert gx.jit(smooth).lower(gx.ShapeDtypeStruct((2048, 1024), "float32")).compile().explain().startswith("scan")


@pytest.mark.parametrize("order", [(0, 3, 1, 2), (3, 2, 1, 0), (3, 0, 2, 1)])
def test_large_transpositions_keep_both_last_axes_innermost(order):
    x = numbers(9, 17, 19, 35)
    compiled = gx.jit(lambda x: x.transpose(order) + 1).lower(x).compile()
    np.testing.assert_array_equal(compiled(x), x.transpose(order) + 1)
    assert f"region {x.shape[order[-1]]}, lanes" in compiled.explain()

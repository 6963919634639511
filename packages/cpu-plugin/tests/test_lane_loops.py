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


@pytest.mark.parametrize("dtype", ["float32", "int32", "float64"])
@pytest.mark.parametrize("shape", [(1003, 5), (70, 7), (1000, 10), (301, 4, 4), (5, 6)])
def test_short_rows_are_transposed_in_registers(shape, dtype):
    def mixed(xp, x):
        columns = list(x.reshape(len(x), -1).T)
        return xp.stack([a * b - k for k, (a, b) in enumerate(zip(columns, columns[::-1]))], -1)[::-1]

    with gx.enable_x64(dtype == "float64"):
        x = numbers(*shape).astype(dtype)
        np.testing.assert_array_equal(gx.jit(lambda x: mixed(gnp, x))(x), mixed(np, x), strict=True)


def test_short_rows_of_a_carry_are_read_before_they_are_overwritten():
    def step(xp, state):
        return xp.stack([state[:, k - 1] + state[:, (k + 2) % 6] for k in range(6)], -1)

    x = numbers(1001, 6)
    result = gx.jit(lambda x: lax.fori_loop(0, 2, lambda _, x: step(gnp, x), x))(x)
    np.testing.assert_array_equal(result, step(np, step(np, x)))


def test_two_short_axes_that_are_adjacent_fill_lanes_together():
    compiled = gx.jit(lambda x: x - x.max((1, 2), keepdims=True)).lower(numbers(500, 7, 7)).compile()
    assert "region 7x7, lanes" in compiled.explain()


def test_an_update_through_a_flat_view_is_in_place():
    def counted(table, positions):
        count = lambda table, k: (table.ravel().at[k].add(1, wrap_negative_indices=False).reshape(table.shape), None)
        return lax.scan(count, table, positions)[0]

    table, positions = numbers(20, 30, 7), np.array([0, 4199, 4200, -1, -7, -210, 613, 613, 10**6], np.int32)
    compiled, expected = gx.jit(counted).lower(table, positions).compile(), table.copy()
    np.add.at(expected.reshape(-1), [0, 4199, 613, 613], 1)
    np.testing.assert_array_equal(compiled(table, positions), expected)
    assert compiled.memory_analysis().temp_size_in_bytes < table.nbytes

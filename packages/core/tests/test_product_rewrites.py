"""Products that the compiler computes in another form, against NumPy."""

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax


@pytest.mark.parametrize(
    ("dtype", "result", "depth"),
    [
        ("int8", "int32", 1024),  # The most that float32 holds exactly.
        ("int8", "int32", 1100),
        ("uint8", "int32", 300),
        ("int8", "int8", 40),
        ("uint16", "uint32", 70),
        ("int32", "int32", 300),
        ("uint64", "uint64", 40),
    ],
)
def test_integer_products_are_exact_and_wrap(dtype, result, depth):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    a, b = (rng.integers(limits.min, limits.max, shape, dtype, endpoint=True) for shape in ((13, depth), (depth, 35)))
    a[0] = b[:, 0] = limits.min or limits.max
    a[0, 0] = b[0, 0] = 127  # An odd sum, which a float that is too narrow would round.
    with gx.enable_x64(result == "uint64"):
        product = gx.jit(lambda a, b: lax.dot(a, b, preferred_element_type=result))(a, b)
    np.testing.assert_array_equal(product, a.astype(result) @ b.astype(result), strict=True)


def circuit(xp, state, single, double):
    for k in (0, 4, 9):
        state = xp.moveaxis(xp.tensordot(single, state, (1, k + 1)), 0, k + 1)
    for pair in ((2, 3), (8, 1)):
        state = xp.moveaxis(xp.tensordot(state, double, (pair, (2, 3))), (-2, -1), pair)
    return state


def test_gates_on_a_batch_of_states_of_many_qubits():
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-3, 4, shape).astype(np.float32) for shape in ((5, *[2] * 10), (2, 2), (2,) * 4)]
    compiled = gx.jit(lambda *arrays: circuit(gnp, *arrays)).lower(*arrays).compile()
    np.testing.assert_array_equal(compiled(*arrays), circuit(np, *arrays))
    assert not any("2x2x2x2x2" in line and "dot" in line for line in compiled.explain().splitlines())


@pytest.mark.parametrize("transposed", [False, True])
def test_a_few_rows_read_a_narrow_matrix_with_no_wide_copy(transposed, on_the_cpu):
    rng = np.random.default_rng(0)
    rows, matrix = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((5, 300), (300, 300)))
    compiled = gx.jit(lambda x, w: x @ (w.T if transposed else w)).lower(rows, matrix).compile()
    np.testing.assert_array_equal(compiled(rows, matrix), rows @ (matrix.T if transposed else matrix), strict=True)
    assert compiled.memory_analysis().temp_size_in_bytes < matrix.nbytes

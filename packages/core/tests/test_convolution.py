"""`lax`'s convolutions and their transformations, against SciPy's correlation."""

import functools

import ml_dtypes
import numpy as np
import pytest
from scipy.signal import correlate

import gradix as gx
from gradix import lax

assert_equal = functools.partial(np.testing.assert_array_equal, strict=True)


def draw(rng, shape, dtype=np.float32):
    """Small integers, whose sums are exact."""
    real, imag = rng.integers(-3, 4, (2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def spread(x, steps):
    result = np.zeros([(size - 1) * step + 1 for size, step in zip(x.shape, steps)], x.dtype)
    result[tuple(slice(None, None, step) for step in steps)] = x
    return result


def oracle(x, w, window_strides, padding, lhs_dilation, rhs_dilation, feature_group_count=1, batch_group_count=1):
    """For channels-first arrays, one pair of channels at a time."""

    def plane(image, window):
        image = np.pad(spread(image, lhs_dilation), np.maximum(padding, 0))
        image = image[tuple(slice(max(-low, 0), n + min(high, 0)) for (low, high), n in zip(padding, image.shape))]
        whole = correlate(image, spread(window, rhs_dilation).conj(), "valid", "direct")
        return whole[tuple(slice(None, None, step) for step in window_strides)]

    def channel(o):
        group = o * feature_group_count * batch_group_count // len(w)
        images = np.split(x, batch_group_count)[group % batch_group_count]
        images = np.split(images, feature_group_count, 1)[group % feature_group_count]
        return [sum(map(plane, image, w[o])) for image in images]

    return np.stack([channel(o) for o in range(len(w))], 1).astype(x.dtype)


def random_case(seed, dtype=np.float32, widest=10):
    """Operands in channels-first layout, and the keyword arguments."""
    rng = np.random.default_rng(seed)
    rank, inputs, outputs = rng.integers(1, 3), rng.integers(1, 4), rng.integers(1, 4)
    feature_groups, batch_groups = [(1, 1), (2, 1), (1, 3)][seed % 3]
    x = draw(rng, (2 * batch_groups, inputs * feature_groups, *rng.integers(7, [10, widest][-rank:])), dtype)
    w = draw(rng, (outputs * feature_groups * batch_groups, inputs, *rng.integers(1, 4, rank)), dtype)
    options = {name: rng.integers(1, 3, rank).tolist() for name in ("window_strides", "lhs_dilation", "rhs_dilation")}
    options |= {"feature_group_count": feature_groups, "batch_group_count": batch_groups}
    return x, w, options | {"padding": rng.integers(-1, 3, (rank, 2)).tolist()}


@pytest.fixture(params=["eager", "jit"])
def run(request):
    return gx.jit if request.param == "jit" else lambda f: f


@pytest.mark.parametrize("seed", range(15))
def test_random_arguments_and_layouts(seed, run):
    x, w, options = random_case(seed, [np.float32, np.float32, np.int32, np.complex64][seed % 4])
    specs = [tuple(np.random.default_rng([seed, k]).permutation(x.ndim).tolist()) for k in range(3)]
    conv = functools.partial(lax.conv_general_dilated, dimension_numbers=lax.ConvDimensionNumbers(*specs), **options)
    actual = run(conv)(x.transpose(np.argsort(specs[0])), w.transpose(np.argsort(specs[1])))
    assert_equal(np.asarray(actual).transpose(specs[2]), oracle(x, w, **options))


@pytest.mark.parametrize("seed", range(6))
def test_first_and_second_derivatives(seed, run):
    """The form sum(conv(x, w) * y) is linear in each argument, which fixes every derivative."""
    x, w, options = random_case(seed)
    rng = np.random.default_rng(seed)
    point = x, w, draw(rng, oracle(x, w, **options).shape)
    direction = tuple(draw(rng, a.shape) for a in point)

    def form(*moved):
        x, w, y = (direction[k] if k in moved else point[k] for k in range(3))
        return np.vdot(oracle(x, w, **options), y)

    def gradient(x, w, y):
        result, pull = gx.vjp(functools.partial(lax.conv_general_dilated, **options), x, w)
        return *pull(y), result

    @run
    def derivatives(point, direction):
        first, pull = gx.vjp(gradient, *point)
        return first, pull(direction), gx.jvp(gradient, point, direction)[1]

    first, *seconds = derivatives(point, direction)
    for k in range(3):
        assert np.vdot(first[k], direction[k]) == form(k)
        for second in seconds:
            assert np.vdot(second[k], direction[k]) == sum(form(k, other) for other in range(3) if other != k)


@pytest.mark.parametrize("seed", range(12))
def test_long_rows_of_few_channels(seed):
    """They are sums over windows. Each cotangent is checked by its product with a random direction."""
    x, w, options = random_case(seed, widest=150)
    rng, conv = np.random.default_rng(seed), functools.partial(lax.conv_general_dilated, **options)
    expected = oracle(x, w, **options)
    y, dx, dw = (draw(rng, a.shape) for a in (expected, x, w))
    result, (x_bar, w_bar) = gx.jit(lambda x, w, y: (conv(x, w), gx.vjp(conv, x, w)[1](y)))(x, w, y)
    assert_equal(result, expected)
    assert np.vdot(x_bar, dx) == np.vdot(oracle(dx, w, **options), y)
    assert np.vdot(w_bar, dw) == np.vdot(oracle(x, dw, **options), y)


def test_an_infinite_weight_reaches_only_its_own_inputs_in_a_strided_gradient(run):
    conv = lambda x: lax.conv(x, np.array([[[np.inf, 1]]], np.float32), (2,), "VALID").sum()
    assert_equal(run(gx.grad(conv))(np.ones((1, 1, 64), np.float32))[0, 0], np.tile(np.float32([np.inf, 1]), 32))


def test_a_long_filter_that_leaves_a_loop_copies_no_windows(on_the_cpu):
    def run(rows, taps, matrix):
        step = lambda total, row: (total / 2 + gx.numpy.convolve(row, taps, "valid") @ matrix, None)
        return lax.scan(step, np.zeros(8, np.float32), rows)[0]

    rng = np.random.default_rng(0)
    rows, taps, matrix = (draw(rng, shape) for shape in ((16, 1299), (300,), (1000, 8)))
    compiled = gx.jit(run).lower(rows, taps, matrix).compile()
    terms = [np.convolve(row, taps, "valid") @ matrix / 2.0**k for k, row in enumerate(rows[::-1])]
    np.testing.assert_allclose(compiled(rows, taps, matrix), sum(terms), rtol=1e-5)
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * rows.nbytes


@pytest.mark.parametrize("seed", [0, 1, 2, 4])
@pytest.mark.parametrize("in_axes", [(0, None, None), (None, 0, None), (None, None, 0), (0, 0, 0)])
def test_vmap_is_a_loop(seed, in_axes):
    x, w, options = random_case(seed)
    rng, shapes = np.random.default_rng(seed), (x.shape, w.shape, oracle(x, w, **options).shape)
    arrays = [draw(rng, shape if axis is None else (3, *shape)) for shape, axis in zip(shapes, in_axes)]

    def all_three(x, w, y):
        result, pull = gx.vjp(functools.partial(lax.conv_general_dilated, **options), x, w)
        return result, *pull(y)

    loop = [all_three(*[a if axis is None else a[i] for a, axis in zip(arrays, in_axes)]) for i in range(3)]
    for actual, expected in zip(gx.vmap(all_three, in_axes)(*arrays), zip(*loop)):
        assert_equal(np.asarray(actual), np.stack(expected))


@pytest.mark.parametrize("channels", [1, 2])
def test_narrow_floats_accumulate_in_float32(channels, run):
    x, w = np.ones((1, channels, 1000), ml_dtypes.bfloat16), np.ones((1, channels, 1000), ml_dtypes.bfloat16)
    actual = run(lambda x, w: lax.conv(x, w, (1,), "VALID"))(x, w)
    assert_equal(np.asarray(actual), np.full((1, 1, 1), 1000 * channels, ml_dtypes.bfloat16))


def test_preferred_element_type_widens_before_multiplying(run):
    x = np.full((1, 2, 3), 100, np.int8)
    actual = run(lambda x: lax.conv(x, x, (1,), "VALID", preferred_element_type=np.int32))(x)
    assert_equal(np.asarray(actual), np.full((1, 1, 1), 60000, np.int32))


@pytest.mark.parametrize(
    ("x", "w", "result"),
    [((0, 2, 5), (3, 2, 2), (0, 3, 4)), ((1, 0, 5), (3, 0, 2), (1, 3, 4)), ((1, 2, 5), (3, 2, 9), (1, 3, 0))],
)
def test_empty_arrays(x, w, result, run):
    actual = run(lambda x, w: lax.conv(x, w, (1,), "VALID"))(np.ones(x, "f"), np.ones(w, "f"))
    assert_equal(np.asarray(actual), np.zeros(result, "f"))


def test_layouts_order_spatial_axes_as_the_kernel_does():
    numbers = lax.conv_dimension_numbers((1,) * 4, (1,) * 4, ("NHWC", "WHIO", "NCHW"))
    assert numbers == ((0, 3, 2, 1), (3, 2, 0, 1), (0, 1, 3, 2))


@pytest.mark.parametrize(
    ("name", "pads"),
    [("VALID", [(0, 0)] * 3), ("SAME", [(0, 1), (1, 1), (0, 0)]), ("same_lower", [(1, 0), (1, 1), (0, 0)])],
)
def test_named_padding(name, pads):
    assert lax.padtype_to_pads((5, 7, 8), (2, 3, 1), (1, 2, 4), name) == pads


@pytest.mark.parametrize("padding", ["SAME", "VALID", [(2, 1)]])
@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (4, 2), (2, 3)])
def test_conv_transpose_is_the_adjoint_of_conv(padding, taps, stride):
    rng = np.random.default_rng(0)
    y, w = draw(rng, (2, 5, 4)), draw(rng, (taps, 3, 4))
    dx = lax.conv_transpose(y, w, (stride,), padding, transpose_kernel=True, use_consistent_padding=True)
    length = {"SAME": 5 * stride, "VALID": 4 * stride + max(taps, stride)}.get(str(padding), 4 * stride + taps - 3)
    x = draw(rng, (2, length, 3))
    forward = lax.conv_general_dilated(x, w, (stride,), padding, dimension_numbers=("NHC", "HIO", "NHC"))
    assert np.vdot(dx, x) == np.vdot(forward, y)


@pytest.mark.parametrize("seed", [0, 3, 6, 9])
def test_patches_and_local_kernels_give_the_convolution(seed):
    x, w, options = random_case(seed)
    del options["feature_group_count"], options["batch_group_count"]
    expected, flat = oracle(x, w, **options), w.reshape(len(w), -1)
    patches = lax.conv_general_dilated_patches(x, w.shape[2:], **options)
    assert_equal(np.einsum("nk...,ok->no...", patches, flat), expected)
    repeated = np.einsum("ok,...->ok...", flat, np.ones(expected.shape[2:], "f"))
    assert_equal(np.asarray(lax.conv_general_dilated_local(x, repeated, filter_shape=w.shape[2:], **options)), expected)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"rhs": np.ones((4, 2, 2, 2), "f")}, TypeError, "equal ndim"),
        ({"rhs": np.ones((4, 2, 2), "i")}, TypeError, "float32.*int32"),
        ({"rhs": np.ones((4, 3, 2), "f")}, ValueError, "lhs has 2 features"),
        ({"rhs": np.ones((3, 1, 2), "f"), "feature_group_count": 2}, ValueError, "do not divide"),
        ({"batch_group_count": 4}, ValueError, "batch of 2"),
        ({"feature_group_count": 0}, ValueError, "must be positive"),
        ({"window_strides": (1, 1)}, ValueError, "window_strides"),
        ({"rhs_dilation": (0,)}, ValueError, "rhs_dilation"),
        ({"padding": "FULL"}, RuntimeError, "'FULL'"),
        ({"padding": [1]}, ValueError, "pairs"),
        ({"padding": [(-4, -4)]}, ValueError, "negative padding"),
        ({"lhs_dilation": (2,)}, ValueError, "conv_transpose"),
        ({"dimension_numbers": ("NCH", "OIW", "NCH")}, TypeError, "dimension_numbers"),
    ],
)
def test_bad_arguments(changes, error, message):
    good = {"lhs": np.ones((2, 2, 5), "f"), "rhs": np.ones((4, 2, 2), "f"), "window_strides": (1,), "padding": "SAME"}
    with pytest.raises(error, match=message):
        lax.conv_general_dilated(**good | changes)

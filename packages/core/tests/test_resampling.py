"""Images, `map_coordinates` and grid interpolation, against SciPy and closed forms."""

import numpy as np
import pytest
import scipy.interpolate
import scipy.ndimage

import gradix as gx
from gradix import image
from gradix.scipy.interpolate import RegularGridInterpolator
from gradix.scipy.ndimage import map_coordinates

RANDOM = np.random.default_rng(0)
PICTURE = RANDOM.normal(size=(4, 6)).astype(np.float32)
PLACES = RANDOM.uniform(-9, 14, (2, 200)).astype(np.float32)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("mode", ["constant", "nearest", "wrap", "mirror", "reflect"])
def test_map_coordinates(order, mode):
    their_mode = f"grid-{mode}" if mode in ("constant", "wrap") else mode
    expected = scipy.ndimage.map_coordinates(PICTURE, PLACES, order=order, mode=their_mode, cval=2)
    np.testing.assert_allclose(map_coordinates(PICTURE, PLACES, order, mode, 2), expected, atol=1e-5, strict=True)


def test_map_coordinates_rounds_integers_and_has_slopes():
    np.testing.assert_array_equal(map_coordinates(np.array([0, 10]), [np.array([0.26])], 1), np.int32([3]), strict=True)
    assert gx.grad(lambda x: map_coordinates(np.float32([1, 4, 9]), [x], 1))(1.0) == 5


@pytest.mark.parametrize(("method", "fill_value"), [("linear", None), ("linear", np.nan), ("nearest", 3.0)])
def test_grid_interpolation(method, fill_value):
    axes, values = (np.float32([-5, 0, 1, 9]), np.float32([12, 7, 3, 2, 0, -4])), np.stack([PICTURE, -PICTURE], -1)
    ours = RegularGridInterpolator(axes, values, method, fill_value=fill_value)
    theirs = scipy.interpolate.RegularGridInterpolator(axes, values, method, False, fill_value)
    np.testing.assert_allclose(gx.jit(lambda f: f(PLACES.T))(ours), theirs(PLACES.T), atol=1e-5)
    np.testing.assert_allclose(ours((0.5, 1.0)), theirs((0.5, 1.0)), atol=1e-5, strict=False)


@pytest.mark.parametrize("method", ["linear", "nearest"])
def test_grid_interpolation_at_nan_is_nan(method):
    interpolate = RegularGridInterpolator([np.arange(3.0)], np.ones((3, 2)), method, fill_value=0)
    np.testing.assert_array_equal(interpolate([np.nan, 1]), [[np.nan] * 2, [1] * 2])


def test_resizing_by_simple_methods():
    zoomed = scipy.ndimage.zoom(PICTURE, (2.5, 1.5), order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(image.resize(PICTURE, (10, 9), "bilinear"), zoomed, atol=1e-5)
    np.testing.assert_allclose(
        image.resize(PICTURE, (2, 2), "area"), PICTURE.reshape(2, 2, 2, 3).mean((1, 3)), atol=1e-6
    )
    np.testing.assert_array_equal(image.resize(PICTURE, (8, 2), "nearest"), PICTURE.repeat(2, 0)[:, 1::3])


def lanczos(radius):
    return lambda d: np.sinc(d) * np.sinc(d / radius) * (d < radius)


def keys(a):
    return lambda d: np.select(
        [d < 1, d < 2], [np.polyval([a + 2, -a - 3, 0, 1], d), a * np.polyval([1, -5, 8, -4], d)]
    )


@pytest.mark.parametrize(
    ("method", "kernel", "antialias"),
    [
        ("lanczos3", lanczos(3), True),
        ("lanczos5", lanczos(5), False),
        ("cubic", keys(-0.5), True),
        ("cubic-pytorch", keys(-0.75), False),
    ],
)
def test_shrinking_weighs_pixels_by_the_kernel(method, kernel, antialias):
    sources = np.arange(-3, 9) if method == "cubic-pytorch" else np.arange(6)
    weights = kernel(abs(1.5 * (np.arange(4) + 0.5) - (sources[:, None] + 0.5)) / (1.5 if antialias else 1))
    expected = PICTURE[:, sources.clip(0, 5)] @ (weights / weights.sum(0))
    np.testing.assert_allclose(image.resize(PICTURE, (4, 4), method, antialias), expected, atol=1e-5)


def test_translation_moves_the_image_and_has_a_slope():
    moved = lambda shift: image.scale_and_translate(
        np.float32([1, 4, 9]), (4,), (0,), np.ones(1), shift[None], "linear"
    )
    np.testing.assert_allclose(moved(np.float32(1)), [0, 1, 4, 9])
    np.testing.assert_allclose(gx.jacrev(moved)(0.25), [0, -3, -5, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: image.resize(PICTURE, (2,), "linear"), ValueError, "one size for each axis"),
        (lambda: image.resize(PICTURE, (2, 2), "smooth"), ValueError, "`method` must be"),
        (lambda: map_coordinates(PICTURE, PLACES[:1], 1), ValueError, "each of its axes"),
        (lambda: map_coordinates(PICTURE, PLACES, 3), NotImplementedError, "orders 0 and 1"),
        (lambda: RegularGridInterpolator([np.arange(3)], PICTURE), ValueError, "one for each value"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()

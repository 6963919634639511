"""The generated convolution and its two gradients, against sums over explicit index arrays."""

import numpy as np
import pytest
from routine_harness import TARGETS, run


def reference(x, w, y, strides, padding, dilation, groups):
    """The three partial derivatives of the trilinear form, through a matrix of the positions that windows meet."""
    spatial, window, positions = x.shape[1:-1], w.shape[:-2], y.shape[1:-1]
    p, t = (np.indices(shape).reshape(len(shape), -1).T for shape in (positions, window))
    met = p[:, None] * strides + t * dilation - padding
    inside = ((met >= 0) & (met < spatial)).all(-1)[..., None, None]
    flat = np.ravel_multi_index(np.moveaxis(met, -1, 0), spatial, mode="clip")
    images = x.reshape(len(x), -1, groups, w.shape[-2])
    kernel, outputs = w.reshape(len(t), w.shape[-2], groups, -1), y.reshape(len(y), len(p), groups, -1)
    patches, dx = images[:, flat] * inside, np.zeros_like(images)
    np.add.at(dx, (slice(None), flat), np.einsum("tigo,npgo->nptgi", kernel, outputs, optimize=True) * inside)
    dw = np.einsum("nptgi,npgo->tigo", patches, outputs, optimize=True)
    dy = np.einsum("nptgi,tigo->npgo", patches, kernel, optimize=True)
    return dx.reshape(x.shape), dw.reshape(w.shape), dy.reshape(y.shape)


def check(shapes, dtype=np.float32, target=None, may_fork=True, **parameters):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-3, 4, shape).astype(dtype) for shape in shapes]  # Small, so that sums are exact.
    names = "conv_input_grad", "conv_kernel_grad", "conv"
    for role, (name, expected) in enumerate(zip(names, reference(*arrays, **parameters))):
        guarded = np.full(expected.size + 128, 77, dtype)
        result = guarded[64:-64].reshape(expected.shape)
        run(name, arrays[:role] + arrays[role + 1 :], [result], parameters, target=target, may_fork=may_fork)
        np.testing.assert_array_equal(guarded, np.pad(expected.ravel(), 64, constant_values=77), err_msg=name)


def random_case(seed):
    rng = np.random.default_rng(seed)
    rank, examples, groups = rng.choice([1, 2, 2, 3]), int(rng.choice([1, 2, 5])), int(rng.choice([1, 1, 3]))
    inputs, outputs = rng.choice([1, 2, 3, 8, 17, 40], 2).tolist()

    def draw(low, high):
        return tuple(rng.integers(low, high, rank).tolist())

    side = [0, 200, 20, 7][rank]
    x, y = (examples, *draw(1, side), groups * inputs), (examples, *draw(1, side), groups * outputs)
    return {
        "shapes": (x, (*draw(1, 5), inputs, groups * outputs), y),
        "dtype": [np.float32, np.float32, np.float64, np.int32, np.uint8, np.int64, np.int16][seed % 7],
        "target": TARGETS[seed % len(TARGETS)],
        "may_fork": bool(rng.integers(3)),
        "strides": draw(1, 4),
        "padding": draw(-2, 4),
        "dilation": draw(1, 3),
        "groups": groups,
    }


@pytest.mark.parametrize("seed", range(28))
def test_random_geometries(seed):
    check(**random_case(seed))


@pytest.mark.parametrize(
    ("shapes", "stride", "padding"),
    [
        ([(1, 70, 30, 16), (3, 3, 16, 24), (1, 70, 30, 24)], 1, 1),  # Bands of one image.
        ([(2, 4001, 8), (5, 8, 20), (2, 1333, 20)], 3, 0),
        ([(19, 16, 16, 8), (3, 3, 8, 32), (19, 8, 8, 32)], 2, 0),  # Several images to a task.
        ([(2, 7, 7, 130), (3, 3, 130, 300), (2, 7, 7, 300)], 1, 1),  # A kernel of several cache blocks.
    ],
)
def test_convolutions_that_are_shared_out(shapes, stride, padding):
    rank = len(shapes[0]) - 2
    check(shapes, strides=(stride,) * rank, padding=(padding,) * rank, dilation=(1,) * rank, groups=1)


@pytest.mark.parametrize(("examples", "channels", "stride", "dilation"), [(1, 43, 1, 1), (3, 5, 2, 1), (9, 32, 1, 2)])
def test_depthwise(examples, channels, stride, dilation):
    shapes = (examples, 60, 22, channels), (3, 4, 1, channels), (examples, 60 // stride, 22 // stride, channels)
    check(shapes, strides=(stride,) * 2, padding=(1, 2), dilation=(dilation,) * 2, groups=channels)

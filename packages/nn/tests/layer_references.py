"""What the tests of both styles of layers compare with: the definitions, in NumPy and float64."""

import numpy as np
from scipy.special import expit, softmax


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(actual, np.float64), expected, rtol=2e-5, atol=2e-5)


def f64(variable):
    return np.asarray(variable[...], np.float64)


def windows(x, window, strides, pads, dilation=None, **fill):
    """[out space..., channels, window...] from one example [space..., channels]."""
    dilation = dilation or [1] * len(window)
    spans = [(size - 1) * step + 1 for size, step in zip(window, dilation)]
    view = np.lib.stride_tricks.sliding_window_view(np.pad(x, [*pads, (0, 0)], **fill), spans, range(len(window)))
    return view[tuple(slice(None, None, step) for step in (*strides, 1, *dilation))]


def convolution(x, kernel, strides, pads, dilation=None, groups=1, mode="constant"):
    """One example [space..., in] with a kernel [window..., in / groups, out]."""
    rank = kernel.ndim - 2
    patches = np.split(windows(x, kernel.shape[:rank], strides, pads, dilation, mode=mode), groups, rank)
    kernels = np.split(np.moveaxis(kernel, -2, 0), groups, -1)
    return np.concatenate([np.tensordot(patch, part, rank + 1) for patch, part in zip(patches, kernels)], -1)


def transposed(linear, input_shape, y):
    """The transpose of a linear function, applied to y."""
    units = np.eye(np.prod(input_shape)).reshape(-1, *input_shape)
    return np.reshape([np.sum(linear(unit) * y) for unit in units], input_shape)


def standardised(x, axes, epsilon, where=True):
    x = np.asarray(x, np.float64)
    return (x - x.mean(axes, keepdims=True, where=where)) / np.sqrt(x.var(axes, keepdims=True, where=where) + epsilon)


def attention_weights(query, key, mask=True, bias=0):
    key = np.repeat(key, query.shape[-2] // key.shape[-2], -2)
    scores = np.einsum("...qhd,...khd->...hqk", query, key, dtype=np.float64) / np.sqrt(query.shape[-1])
    return softmax(np.where(mask, scores + bias, -1e300), -1)


def attention(query, key, value, mask=True, bias=0):
    value = np.repeat(value, query.shape[-2] // value.shape[-2], -2)
    return np.einsum("...hqk,...khd->...qhd", attention_weights(query, key, mask, bias), value)


def rotated(x, positions, theta=10000.0):
    half = x.shape[-1] // 2
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * np.outer(positions, theta ** (-np.arange(half) / half)))
    return np.concatenate([turned.real, turned.imag], -1)


def lstm(gates, memory):
    i, f, g, o = np.split(gates, 4, -1)
    memory = expit(f) * memory + expit(i) * np.tanh(g)
    return memory, expit(o) * np.tanh(memory)


def gru(of_input, of_hidden, hidden):
    (xr, xz, xn), (hr, hz, hn) = np.split(of_input, 3, -1), np.split(of_hidden, 3, -1)
    candidate = np.tanh(xn + expit(xr + hr) * hn)
    return candidate + expit(xz + hz) * (hidden - candidate)

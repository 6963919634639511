"""`gradix.nn`, against formulas in NumPy's float64 and finite differences of them."""

import numpy as np
import pytest
from scipy import special

import gradix as gx
import gradix.numpy as gnp
from gradix import nn, random
from gradix.nn import initializers

X = np.array([-60, -7, -2.5, -0.6, -1e-3, 0.2, 1.3, 4, 6.5, 50], np.float32)
RNG = np.random.default_rng(0)
A, WEIGHTS = RNG.standard_normal((2, 3, 4, 5), np.float32)
MASK = (RNG.random(A.shape) < 0.6) | (np.arange(4) == 0)[:, None]

ACTIVATIONS = {
    "celu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "gelu": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "hard_tanh": lambda x: np.clip(x, -1, 1),
    "identity": lambda x: x,
    "leaky_relu": lambda x: np.maximum(x, x / 100),
    "log_sigmoid": special.log_expit,
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "selu": lambda x: 1.05070098 * np.where(x > 0, x, 1.67326324 * np.expm1(x)),
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "soft_sign": lambda x: x / (1 + abs(x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "sparse_plus": lambda x: np.where(x > 1, x, np.maximum(x + 1, 0) ** 2 / 4),
    "sparse_sigmoid": lambda x: np.clip((x + 1) / 2, 0, 1),
    "squareplus": lambda x: (x + np.hypot(x, 2)) / 2,
}


def slope_along(function, x, direction, step=1e-5):
    x = x.astype(float)
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_and_their_slopes(name):
    value, slope = gx.jit(gx.vmap(gx.value_and_grad(getattr(nn, name))))(X)
    np.testing.assert_allclose(value, ACTIVATIONS[name](X.astype(float)), rtol=2e-6, atol=1e-12)
    np.testing.assert_allclose(slope, slope_along(ACTIVATIONS[name], X, 1), rtol=1e-5, atol=1e-6)


def test_activations_at_special_points():
    assert (gx.grad(nn.relu)(0.0), gx.grad(nn.softplus)(0.0), gx.hessian(nn.softplus)(0.0)) == (0, 0.5, 0.25)
    np.testing.assert_array_equal(nn.relu(np.array([np.nan, -np.inf, np.inf])), [np.nan, 0, np.inf])
    np.testing.assert_array_equal(nn.softplus(np.array([np.nan, -np.inf, np.inf])), [np.nan, 0, np.inf])
    assert nn.relu(gnp.arange(-1, 2)).dtype == np.int32
    np.testing.assert_allclose(nn.gelu(X[1:], False), X[1:] * special.ndtr(X[1:].astype(float)), rtol=1e-5)
    np.testing.assert_allclose(nn.log1mexp(np.float32([1e-9, 40])), [np.log(1e-9), -np.exp(-40)], rtol=1e-6)
    np.testing.assert_allclose(nn.glu(A, 1), A[:, :2] * special.expit(A[:, 2:]), rtol=1e-6)


@pytest.mark.parametrize(("axis", "where"), [(-1, None), ([0, 2], None), (1, MASK)])
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_exponential_sums_and_their_gradients(name, axis, where):
    def expected(x):
        return getattr(special, name)(np.where(True if where is None else where, x, -np.inf), tuple(np.ravel(axis)))

    def actual(x):
        return getattr(nn, name)(x, axis, where=where)

    def score(xp, y):
        return xp.sin(xp.where(xp.isfinite(y), y, 0)).sum()

    np.testing.assert_allclose(actual(A + 200), expected((A + 200).astype(float)), rtol=1e-5, atol=1e-6)
    gradient = gx.jit(gx.grad(lambda x: score(gnp, actual(x))))(A)
    slope = slope_along(lambda x: score(np, expected(x)), A, WEIGHTS)
    np.testing.assert_allclose(np.vdot(gradient, WEIGHTS), slope, rtol=1e-4)


def test_exponential_sums_at_the_edges():
    assert nn.softmax(X, where=X > 99).tolist() == [0] * len(X)
    assert [float(nn.logsumexp(np.float32(x))) for x in ([-np.inf] * 2, [np.inf, 0], [])] == [-np.inf, np.inf, -np.inf]
    value, sign = nn.logsumexp(np.float32([1, 2, 999]), b=np.float32([1, -1, 0]), return_sign=True)
    np.testing.assert_allclose([value, sign], [np.log(np.e**2 - np.e), -1], rtol=1e-6)
    np.testing.assert_allclose(nn.logmeanexp(A, 1, MASK), np.log(np.mean(np.exp(A), 1, where=MASK)), atol=1e-6)
    assert nn.softmax(gnp.zeros(4096, gnp.bfloat16))[0] == 1 / 4096


def test_one_hot_and_standardize():
    assert nn.one_hot(np.array([2, -1, 3]), 3, dtype=int, axis=0).tolist() == [[0, 0, 0], [0, 0, 0], [1, 0, 0]]
    assert nn.one_hot(np.uint8(3), 300).sum() == 1
    expected = (A - A.mean(1, keepdims=True)) / np.sqrt(A.var(1, keepdims=True) + 1e-5)
    for algorithm in ("fast", "stable"):
        np.testing.assert_allclose(nn.standardize(A, 1, algorithm=algorithm), expected, atol=1e-4)


ROW, COLUMN = np.indices((5, 6))
PAIRS = RNG.standard_normal((2, 4, 5, 6), np.float32)
LENGTHS = np.array([3, 5])


@pytest.mark.parametrize(
    ("key_heads", "options", "visible"),
    [
        (4, {}, True),
        (2, {"is_causal": True, "scale": 0.3}, COLUMN <= ROW),
        (2, {"bias": PAIRS, "mask": PAIRS[:, :1] > -1}, PAIRS[:, :1] > -1),
        (1, {"local_window_size": (1, 2)}, (COLUMN >= ROW - 1) & (COLUMN <= ROW + 2)),
        (4, {"key_value_seq_lengths": LENGTHS, "query_seq_lengths": LENGTHS}, LENGTHS[:, None, None, None] > COLUMN),
    ],
)
def test_attention(key_heads, options, visible):
    rng = np.random.default_rng(1)
    query, (key, value) = rng.standard_normal((2, 5, 4, 3), "f"), rng.standard_normal((2, 2, 6, key_heads, 3), "f")
    all_keys, all_values = (np.repeat(x, 4 // key_heads, 2).astype(float) for x in (key, value))
    scores = np.einsum("btnh,bsnh->bnts", query, all_keys) * options.get("scale", 3**-0.5) + options.get("bias", 0)
    expected = np.einsum("bnts,bsnh->btnh", special.softmax(np.where(visible, scores, -np.inf), -1), all_values)
    expected[np.arange(5) >= options.get("query_seq_lengths", np.array([5, 5]))[:, None]] = 0
    np.testing.assert_allclose(nn.dot_product_attention(query, key, value, **options), expected, atol=1e-5)


def test_attention_scores_integers_in_float32():
    x = np.arange(6, dtype=np.int32).reshape(3, 1, 2)
    residual = nn.dot_product_attention(x, x, x, scale=1, is_causal=True, return_residual=True)[1]
    assert residual.ravel().tolist() == [1, 13, 41]


def test_attention_refuses_operands_that_do_not_fit():
    with pytest.raises(ValueError, match="multiple of the key's"):
        nn.dot_product_attention(A, A[:, :3], A[:, :3])
    with pytest.raises(ValueError, match="mask must be boolean"):
        nn.dot_product_attention(A, A, A, mask=np.ones((3, 3)))


def test_attention_refuses_an_implementation_that_it_cannot_use():
    with pytest.raises(ValueError, match="'flash' is not 'xla' or 'cudnn'"):
        nn.dot_product_attention(A, A, A, implementation="flash")
    with pytest.raises(NotImplementedError, match="'cudnn' cannot be used, as `bias` is given"):
        nn.dot_product_attention(A, A, A, bias=1.0, implementation="cudnn")
    with pytest.raises(NotImplementedError, match="'cudnn' cannot be used"):
        nn.dot_product_attention(A, A, A, implementation="cudnn")


@pytest.mark.parametrize(
    ("initializer", "dtype", "variance"),
    [
        (initializers.he_normal(), "float32", 2 / 120),
        (initializers.he_normal(), "complex64", 2 / 120),
        (initializers.glorot_uniform(), "float32", 2 / (120 + 600)),
        (initializers.lecun_uniform(batch_axis=0), "complex64", 1 / 40),
        (initializers.variance_scaling(3, "fan_out", "normal"), "float32", 3 / 600),
        (initializers.normal(0.5), "float32", 0.25),
    ],
)
def test_initializers_have_their_variance(initializer, dtype, variance):
    weights = np.asarray(initializer(random.key(0), (3, 40, 200), dtype))
    assert weights.dtype == dtype
    np.testing.assert_allclose(np.mean(abs(weights) ** 2), variance, rtol=0.04)


def test_orthogonal_initializers():
    kernel = np.asarray(initializers.delta_orthogonal(2.0)(random.key(0), (3, 4, 6)))
    np.testing.assert_allclose(kernel[1] @ kernel[1].T, 4 * np.eye(4), atol=1e-5)
    assert not kernel[[0, 2]].any()
    with pytest.raises(ValueError, match="at least two axes"):
        initializers.orthogonal()(random.key(0), (3,))

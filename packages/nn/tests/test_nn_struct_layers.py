import numpy as np
import pytest
from layer_references import (
    assert_close,
    attention,
    convolution,
    f64,
    gru,
    lstm,
    normal,
    rotated,
    standardised,
    transposed,
    windows,
)

import gradix as gx
import gradix.numpy as gnp
from gradix import struct
from gradix_nn import struct as nn

KEY = gx.random.key(0)


def dense(layer, x):
    return x @ f64(layer.weight).T + (0 if layer.bias is None else f64(layer.bias))


def kernel_of(layer):
    return np.moveaxis(f64(layer.weight), (0, 1), (-1, -2))


def test_linear_draws_uniformly_from_the_halves_of_its_key():
    layer, (first, second) = nn.Linear(4, 3, key=KEY), gx.random.split(KEY)
    np.testing.assert_array_equal(layer.weight, gx.random.uniform(first, (3, 4), minval=-0.5, maxval=0.5))
    np.testing.assert_array_equal(layer.bias, gx.random.uniform(second, (3,), minval=-0.5, maxval=0.5))
    assert_close(layer(normal(4)), dense(layer, normal(4)))
    scalar = nn.Linear("scalar", "scalar", use_bias=False, key=KEY)
    assert_close(scalar(2.0), 2 * f64(scalar.weight)[0, 0])


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_mlp_with_a_learnt_slope_for_each_unit_is_the_same_when_scanned(depth):
    slopes, x = normal(depth, 4), normal(2)
    plain, scanned = (
        struct.tree_at(
            lambda mlp: mlp.activation.negative_slope,
            nn.MLP(2, 3, 4, depth, nn.PReLU(), gnp.exp, scan=scan, key=KEY),
            gnp.asarray(slopes),
        )
        for scan in (False, True)
    )
    hidden = x
    for layer, slope in zip(plain.layers, slopes):
        hidden = dense(layer, hidden) * np.where(dense(layer, hidden) < 0, slope, 1)
    for mlp in (plain, scanned):
        assert_close(mlp(x), np.exp(dense(plain.layers[-1], hidden)))


def test_embedding():
    assert_close(gx.vmap(nn.Embedding(weight=normal(5, 3)))(np.array([3, -1])), normal(5, 3)[[3, -1]])
    np.testing.assert_array_equal(nn.Embedding(5, 3, key=KEY).weight, gx.random.normal(KEY, (5, 3)))


@pytest.mark.parametrize(
    ("padding", "pads", "fill", "mode"),
    [
        (((1, 0), 2), [(1, 0), (2, 2)], "ZEROS", "constant"),
        ("same", [(0, 1), (1, 1)], "reflect", "reflect"),
        ("SAME_LOWER", [(1, 0), (1, 1)], "REPLICATE", "edge"),
        (1, [(1, 1), (1, 1)], "CIRCULAR", "wrap"),
    ],
)
def test_conv(padding, pads, fill, mode):
    layer, x = nn.Conv2d(4, 6, (3, 2), (2, 1), padding, (1, 2), 2, padding_mode=fill, key=KEY), normal(6, 5, 4)
    expected = convolution(x, kernel_of(layer), (2, 1), pads, (1, 2), groups=2, mode=mode)
    assert_close(layer(x.transpose(2, 0, 1)), expected.transpose(2, 0, 1) + f64(layer.bias))


@pytest.mark.parametrize(
    ("options", "length", "pads", "mode"),
    [
        (dict(padding=1, output_padding=1), 10, (1, 1), "constant"),
        (dict(padding="SAME"), 8, (1, 2), "constant"),
        (dict(padding="SAME", output_padding=1), 7, (2, 2), "constant"),
        (dict(padding="SAME_LOWER", padding_mode="CIRCULAR"), 8, (2, 1), "wrap"),
    ],
)
def test_conv_transpose_is_the_transpose_of_a_convolution(options, length, pads, mode):
    layer, y = nn.ConvTranspose1d(3, 2, 5, 2, use_bias=False, **options, key=KEY), normal(4, 3)
    kernel = kernel_of(layer)[::-1].swapaxes(1, 2)
    assert_close(layer(y.T).T, transposed(lambda x: convolution(x, kernel, [2], [pads], mode=mode), (length, 2), y))


def test_pools():
    x = normal(6, 5, 2)
    patches = windows(x, (3, 3), (2, 2), [(1, 2), (1, 1)], constant_values=np.nan).transpose(2, 0, 1, 3, 4)
    x = x.transpose(2, 0, 1)
    assert_close(nn.MaxPool2d(3, 2, 1, use_ceil=True)(x), np.nanmax(patches, (-2, -1)))
    assert_close(nn.AvgPool2d(3, 2, 1)(x), np.nansum(patches, (-2, -1))[:, :-1] / 9)
    assert_close(nn.AdaptiveAvgPool1d(3)(x[0]), np.stack([run.mean(1) for run in np.array_split(x[0], 3, 1)], 1))
    assert_close(nn.AdaptiveMaxPool2d(1)(x), x.max((1, 2), keepdims=True))


def test_norms_of_one_example():
    x = normal(6, 4)
    for layer, expected in [
        (nn.LayerNorm((6, 4)), standardised(x, None, 1e-5)),
        (nn.RMSNorm((6, 4), 0.1), x / np.sqrt(np.mean(x**2) + 0.1)),
        (nn.GroupNorm(2, 6), standardised(x.reshape(2, -1), 1, 1e-5).reshape(6, 4)),
    ]:
        weight, bias = normal(*layer.weight.shape, seed=1), normal(*layer.bias.shape, seed=2)
        layer = struct.tree_at(lambda norm: (norm.weight, norm.bias), layer, (weight, bias))
        assert_close(layer(x), expected * weight.reshape(6, -1) + bias.reshape(6, -1))
        assert layer(x.astype(gnp.bfloat16), "state")[0].dtype == gnp.bfloat16


@struct.filter_jit
def over_batch(model, x, state):
    return gx.vmap(model, (0, None), (0, None), axis_name="batch")(x, state)


@pytest.mark.parametrize("mode", ["ema", "batch"])
def test_batch_norm_keeps_running_statistics_in_a_state(mode):
    make = lambda: nn.Sequential([nn.Identity(), nn.BatchNorm(3, "batch", momentum=0.5, mode=mode)])
    (model, state), batches = nn.make_with_state(make)(), 5 + normal(2, 4, 3, 2)
    assert len(gx.tree.leaves(struct.filter(model, struct.is_array))) == 2  # The statistics are no parameters.
    for x in batches:
        y, state = over_batch(model, x, state)
    means, variances = batches.mean((1, 3))[..., None], batches.var((1, 3))[..., None]
    mean, variance = means.mean(0), variances.mean(0)
    if mode == "batch":
        mean, variance = (means[0] + 2 * means[1]) / 3, (variances[0] + 2 * variances[1]) / 3
    by_running = (x - mean) / np.sqrt(variance + 1e-5)
    assert_close(y, by_running if mode == "ema" else standardised(x, (0, 2), 1e-5))
    assert_close(nn.inference_mode(nn.make_with_state(make)()[0])(x[0], state)[0], by_running[0])


def test_weight_norm_keeps_the_lengths_of_rows_and_spectral_norm_divides_by_the_largest_singular_value():
    linear, x = nn.Linear(3, 4, use_bias=False, key=gx.random.key(0)), normal(3)
    weight = np.asarray(linear.weight)
    stretched = struct.tree_at(lambda norm: norm.layer.weight, nn.WeightNorm(linear), weight * [[1], [2], [3], [4]])
    assert_close(stretched(x), weight @ x)
    spectral, state = nn.make_with_state(nn.SpectralNorm)(linear, "weight", 40, key=gx.random.key(1))
    y, state = spectral(x, state)
    assert_close(y, weight @ x / np.linalg.norm(weight, 2))
    assert nn.inference_mode(spectral)(x, state)[1] is state


def test_a_state_checks_new_values_and_retires_when_changed():
    (first, second), state = nn.make_with_state(lambda: [nn.StateIndex(0), nn.StateIndex(gnp.zeros(2))])()
    with pytest.raises(ValueError, match="cannot become"):
        state.set(second, gnp.zeros(3))
    changed = state.update(state.substate(first).set(first, 7))
    assert (changed.get(first), changed.get(second).tolist()) == (7, [0, 0])
    with pytest.raises(ValueError, match="old State"):
        state.get(first)


def test_cells():
    x, hidden, memory = normal(3), normal(4), normal(4, seed=1)
    cell = nn.GRUCell(3, 4, key=KEY)
    of_hidden = f64(cell.weight_hh) @ hidden + np.pad(f64(cell.bias_n), (8, 0))
    assert_close(cell(x, hidden), gru(f64(cell.weight_ih) @ x + f64(cell.bias), of_hidden, hidden))
    cell = nn.LSTMCell(3, 4, key=KEY)
    gates = f64(cell.weight_ih) @ x + f64(cell.weight_hh) @ hidden + f64(cell.bias)
    assert_close(cell(x, (hidden, memory)), lstm(gates, memory)[::-1])


def test_attention_drops_weights_only_in_training():
    layer = nn.MultiheadAttention(2, 4, 3, 5, 6, 2, 7, use_key_bias=True, use_output_bias=True, dropout_p=0.5, key=KEY)
    inputs, mask = (normal(3, 4), normal(5, 3), normal(5, 5)), normal(2, 3, 5) > 0
    projections = layer.query_proj, layer.key_proj, layer.value_proj
    heads = [dense(projection, x).reshape(len(x), 2, -1) for projection, x in zip(projections, inputs)]
    expected = dense(layer.output_proj, attention(*heads, mask).reshape(3, -1))
    assert_close(nn.inference_mode(layer)(*inputs, mask), expected)
    assert not np.allclose(layer(*inputs, mask, key=KEY), expected, atol=1e-2)


def test_rotary_positions():
    assert_close(nn.RotaryPositionalEmbedding(6, 50.0)(normal(4, 6)), rotated(normal(4, 6), range(4), 50.0))


def test_sequential_gives_each_layer_a_key_of_its_own():
    model, x = nn.Sequential([nn.Lambda(gnp.exp), nn.Dropout(0.25)]), normal(20)
    is_kept = gx.random.bernoulli(gx.random.split(KEY)[1], 0.75, (20,))
    assert_close(model(x, key=KEY), np.where(is_kept, np.exp(x) / 0.75, 0))
    assert_close(model[:1](x), np.exp(x))


def test_shared_weights_get_the_sum_of_their_gradients():
    tied = nn.Shared([gnp.float32(3), gnp.float32(0)], lambda pair: pair[1], lambda pair: pair[0])
    assert gx.tree.leaves(struct.filter_grad(lambda tied: tied()[0] * tied()[1])(tied)) == [6]


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Conv1d(2, 2, 1, key=KEY),
        lambda: nn.MaxPool1d(1),
        lambda: nn.LayerNorm(2),
        lambda: nn.Embedding(2, 2, key=KEY),
        lambda: nn.Linear("scalar", 2, key=KEY),
    ],
)
def test_a_batch_in_place_of_an_example_is_refused(layer):
    with pytest.raises(ValueError, match="Use `vmap`"):
        layer()(gnp.ones((2, 2, 2)))


def test_the_layers_are_also_an_attribute_of_the_core_module():
    from gradix.struct.nn import Linear

    assert gx.struct.nn.Linear is Linear and Linear.__module__.startswith("gradix_nn.struct")

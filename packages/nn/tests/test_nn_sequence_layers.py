import functools

import numpy as np
import pytest
from layer_references import assert_close, attention, attention_weights, f64, gru, lstm, normal, rotated, standardised

import gradix as gx
import gradix.numpy as gnp
import gradix_nn as nnx

RANDOM = nnx.initializers.normal(1.0)


def dense(layer, x, axes=1):
    return np.tensordot(x, f64(layer.kernel), axes) + (0 if layer.bias is None else f64(layer.bias))


def multi_head(layer, x, context, mask=True):
    query, key = dense(layer.query, x), dense(layer.key, context)
    if layer.normalize_qk:
        query, key = standardised(query, -1, 1e-6), standardised(key, -1, 1e-6)
    return dense(layer.out, attention(query, key, dense(layer.value, context), mask), 2)


@pytest.mark.parametrize("batch", [(), (2,), (2, 3)])
@pytest.mark.parametrize("precision", [None, "highest"])
def test_attention_with_shared_key_heads_a_bias_and_masks(batch, precision):
    query, key, value = normal(*batch, 3, 4, 2), normal(*batch, 5, 2, 2), normal(*batch, 5, 2, 6)
    bias, mask = normal(4, 3, 5), (normal(*batch, 1, 3, 5) > 0) | (np.arange(5) == 0)
    result = nnx.dot_product_attention(query, key, value, bias, mask.astype("f"), precision=precision, is_causal=True)
    assert_close(result, attention(query, key, value, mask & np.tri(3, 5, dtype=bool), bias))


def test_plain_attention_is_the_fused_primitive():
    layer = nnx.MultiHeadAttention(2, 4, decode=False, rngs=nnx.Rngs(0))
    assert "attention" in str(gx.make_jaxpr(lambda x: layer(x, is_causal=True))(normal(2, 3, 4))).lower()


def test_masks():
    is_real = np.array([[1, 1, 0]])
    mask = nnx.combine_masks(nnx.make_attention_mask(is_real, is_real), None, nnx.make_causal_mask(is_real))
    np.testing.assert_array_equal(mask, np.float32([[[[1, 0, 0], [1, 1, 0], [0, 0, 0]]]]), strict=True)
    assert nnx.make_causal_mask(is_real, extra_batch_dims=2).shape == (1, 1, 1, 1, 3, 3)
    assert nnx.combine_masks(None) is None


def test_cross_attention():
    layer = nnx.MultiHeadAttention(4, 5, 12, 6, 2, 3, normalize_qk=True, bias_init=RANDOM, rngs=nnx.Rngs(0))
    x, context = normal(2, 3, 5), normal(2, 4, 3)
    assert_close(layer(x, context, decode=False), multi_head(layer, x, context))
    assert (layer.key.kernel.shape, layer.out.kernel.shape) == ((3, 2, 3), (4, 3, 6))


def test_attention_sows_its_weights_and_drops_the_same_ones_in_every_head():
    query, sink, one_hot = (
        normal(2, 5, 3, 4),
        nnx.Module(),
        np.broadcast_to(np.eye(5, dtype="f")[:, None], (2, 5, 3, 5)),
    )
    used = nnx.dot_product_attention(query, query, one_hot, dropout_rng=gx.random.key(0), dropout_rate=0.5, module=sink)
    (weights,), used = sink.attention_weights.get_value(), np.swapaxes(used, 1, 2)
    assert_close(weights, attention_weights(query, query))
    is_kept = used[0, 0] > 0
    assert 0 < is_kept.sum() < 25
    assert_close(used, 2 * np.asarray(weights) * is_kept)


def test_decoding_in_pieces_equals_causal_attention_and_a_full_cache_is_noticed():
    layer, x = nnx.MultiHeadAttention(4, 8, num_kv_heads=2, rngs=nnx.Rngs(0)), normal(2, 5, 8)
    decoder, step = nnx.view(layer, decode=True, batch_size=2, max_length=5), nnx.jit(lambda layer, x: layer(x))
    pieces = [decoder(x[:, :3]), step(decoder, x[:, 3:4]), step(decoder, x[:, 4:])]
    assert_close(np.concatenate(pieces, 1), multi_head(layer, x, x, np.tri(5, dtype=bool)))
    with pytest.raises(ValueError, match="cache of 5 tokens is full"):
        decoder(x[:, :1])
    assert np.isnan(step(decoder, x[:, :1])).all()


def test_attention_asks_for_what_it_lacks():
    layer, x = nnx.MultiHeadAttention(2, 4, dropout_rate=0.1, rngs=nnx.Rngs(0)), gnp.ones((3, 4))
    for options, message in [({}, "needs `decode`"), (dict(decode=True), "init_cache"), (dict(decode=False), "determ")]:
        with pytest.raises(ValueError, match=message):
            layer(x, **options)


def test_rotary_positions():
    x = normal(2, 3, 6)
    assert_close(nnx.RoPE(100.0, 6, 8)(x), rotated(x, range(3), 100.0))
    assert_close(nnx.RoPE()(x, np.array([4, 0, 9])), rotated(x, [4, 0, 9]))
    with_rope = functools.partial(nnx.dot_product_attention_with_rope, rope=nnx.RoPE())
    layer = nnx.MultiHeadAttention(1, 6, attention_fn=with_rope, decode=False, rngs=nnx.Rngs(0))
    assert_close(layer(x, input_positions=np.arange(3) + 2), np.asarray(layer(x)))  # Only distances matter.


def reference_step(cell, carry, x):
    if isinstance(cell, nnx.GRUCell):
        return (gru(dense(cell.dense_i, x), dense(cell.dense_h, carry), carry),) * 2
    if isinstance(cell, nnx.SimpleCell):
        return (np.tanh(dense(cell.dense_i, x) + dense(cell.dense_h, carry) + cell.residual * carry),) * 2
    pairs = (
        [(cell.dense_i, cell.dense_h)]
        if hasattr(cell, "dense_i")
        else zip((cell.ii, cell.if_, cell.ig, cell.io), (cell.hi, cell.hf, cell.hg, cell.ho))
    )
    carry = lstm(np.concatenate([dense(of_x, x) + dense(of_h, carry[1]) for of_x, of_h in pairs], -1), carry[0])
    return carry, carry[1]


def reference_run(cell, sequence):
    carry, outputs = gx.tree.map(np.asarray, cell.initialize_carry(sequence.shape[1:])), []
    for x in sequence:
        carry, output = reference_step(cell, carry, x)
        outputs.append(output)
    return np.array(carry), np.array(outputs)


@pytest.mark.parametrize(
    "make", [nnx.LSTMCell, nnx.OptimizedLSTMCell, nnx.GRUCell, functools.partial(nnx.SimpleCell, residual=True)]
)
def test_cells_along_a_sequence(make):
    cell, x = make(3, 4, bias_init=RANDOM, rngs=nnx.Rngs(0)), normal(5, 2, 3)
    for actual, expected in zip(nnx.RNN(cell, time_major=True, return_carry=True)(x), reference_run(cell, x)):
        assert_close(actual, expected)


@pytest.mark.parametrize("time_major", [False, True])
def test_bidirectional_reads_each_sequence_only_within_its_length(time_major):
    cells, x, lengths = [nnx.GRUCell(3, 2, rngs=nnx.Rngs(seed)) for seed in range(2)], normal(3, 5, 3), [5, 2, 0]
    layer, to_layout = (
        nnx.Bidirectional(*map(nnx.RNN, cells), time_major=time_major),
        lambda x: x.swapaxes(0, time_major),
    )
    carries, outputs = layer(to_layout(x), seq_lengths=np.array(lengths), return_carry=True)
    for row, length in enumerate(lengths):
        forward, backward = reference_run(cells[0], x[row, :length]), reference_run(cells[1], x[row, :length][::-1])
        assert_close([carry[row] for carry in carries], [forward[0], backward[0]])
        assert_close(to_layout(outputs)[row, :length], np.hstack([forward[1], backward[1][::-1]]).reshape(length, 4))


class Noisy(nnx.RNNCellBase):
    num_feature_axes = 1

    def __init__(self):
        self.dropout, self.calls = nnx.Dropout(0.5, rngs=nnx.Rngs(dropout=0)), nnx.BatchStat(gnp.int32(0))

    def __call__(self, carry, x):
        self.calls[...] += 1
        return carry, self.dropout(x)


@pytest.mark.parametrize("broadcast_rngs", [None, "dropout"])
def test_rnn_carries_the_cells_state_and_can_share_a_dropout_mask_between_steps(broadcast_rngs):
    layer = nnx.RNN(Noisy(), broadcast_rngs=broadcast_rngs)
    first, second = (np.asarray(layer(gnp.ones((3, 64)), initial_carry=())) for _ in range(2))
    assert (first == first[0]).all() == (broadcast_rngs is not None)
    assert (first != second).any()
    assert layer.cell.calls[...] == 6

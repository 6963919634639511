"""Attention on a GPU: which problems reach cuDNN, and that either way the results are right."""

import functools

import numpy as np
import pytest
from cuda_harness import gpu_fixture, lowered, shared_shim, shim_backend, shim_fixture  # noqa: F401
from cuda_shim import as_default
from scipy import special

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix.backend import Call, walk
from gradix.nn import dot_product_attention

BOTH = ["attention", "attention_grad"]


def operands(dtype=gnp.bfloat16, batch=(2,), lengths=(32, 40), heads=(4, 2), widths=(8, 8)):
    """A query, a key, a value and a cotangent."""
    (t, s), (n, k), (h, v), random = lengths, heads, widths, np.random.default_rng(0)
    shapes = (t, n, h), (s, k, h), (s, k, v), (t, n, v)
    return [random.standard_normal((*batch, *shape)).astype(dtype) for shape in shapes]


def reference(query, key, value, is_causal=False, scale=None):
    key, value = (np.repeat(x, query.shape[-2] // x.shape[-2], -2) for x in (key, value))
    scores = np.einsum("...tnh,...snh->...nts", query, key) * (scale or query.shape[-1] ** -0.5)
    visible = np.tri(*scores.shape[-2:], dtype=bool) | (not is_causal)
    return np.einsum("...nts,...snh->...tnh", special.softmax(np.where(visible, scores, -np.inf), -1), value)


def with_gradients(f):
    def both(query, key, value, cotangent):
        result, pull_back = gx.vjp(f, query, key, value)
        return result, pull_back(cotangent)

    return both


def assert_right(f, oracle, arrays):
    """Holds the result to the oracle, and each gradient to its central differences in a few directions."""
    tolerance = 2 * float(gnp.finfo(arrays[0].dtype).eps)
    result, grads = gx.tree.map(lambda x: np.asarray(x, float), gx.jit(with_gradients(f))(*arrays))
    *point, cotangent = (x.astype(float) for x in arrays)
    assert np.linalg.norm(result - oracle(*point)) < tolerance * np.linalg.norm(result)
    for position, grad in enumerate(grads):
        for direction in np.random.default_rng(1).standard_normal((3, *grad.shape)):
            up, down = ([x + h * direction if k == position else x for k, x in enumerate(point)] for h in (1e-5, -1e-5))
            slope = np.vdot(cotangent, oracle(*up) - oracle(*down)) / 2e-5
            assert abs(np.vdot(grad, direction) - slope) < 2 * tolerance * np.linalg.norm(grad)


def fused_calls(arrays, backend=None, **options):
    f = with_gradients(functools.partial(dot_product_attention, **options))
    body = lowered(f, *arrays, machine=(backend or shared_shim()).machine).kernel.body
    return [s.routine for s in walk(body) if isinstance(s, Call) and s.routine in BOTH]


@pytest.mark.parametrize(
    ("sizes", "options", "routines"),
    [
        ({}, dict(is_causal=True), BOTH),
        (dict(dtype=np.float16, lengths=(48, 24), heads=(3, 3), widths=(16, 8)), dict(is_causal=True, scale=0.5), BOTH),
        (dict(batch=(), lengths=(3, 5), heads=(2, 1)), {}, []),
        (dict(batch=(), heads=(1, 1), widths=(136, 136)), {}, ["attention"]),
        (dict(widths=(12, 12)), dict(is_causal=True), []),
    ],
)
def test_results_and_gradients(gpu, sizes, options, routines):
    assert fused_calls(operands(**sizes), **options) == routines
    f, oracle = (functools.partial(g, **options) for g in (dot_product_attention, reference))
    assert_right(f, oracle, operands(**sizes))


def test_a_fused_step_is_two_calls_and_nothing_else():
    f = with_gradients(dot_product_attention)
    body = lowered(f, *operands(), machine=shared_shim().machine).kernel.body
    assert [statement.routine for statement in body if isinstance(statement, Call)] == BOTH
    assert max(view.buffer.size for s in walk(body) if isinstance(s, Call) for view in s.operands) == 2 * 32 * 4 * 8


def test_a_mapped_batch_is_one_call(shim):
    calls = shim.cudnn_frontend().calls
    calls.clear()
    assert_right(gx.vmap(dot_product_attention), reference, operands(batch=(3, 2)))
    assert (calls["forward"], calls["backward"]) == (1, 1)


def test_layers_in_a_loop_share_their_plans():
    def layers(query, key, value):
        step = gx.checkpoint(lambda x, _: (dot_product_attention(x, key, value) + x, None))
        return lax.scan(step, query, length=2)[0]

    def oracle(query, key, value):
        first = reference(query, key, value) + query
        return reference(first, key, value) + first

    with as_default(shim_backend()) as backend:
        assert_right(layers, oracle, operands())
        assert backend.driver.cudnn_frontend().calls["build"] == 2


def test_the_residual_is_the_logsumexp(gpu):
    query = operands(np.float16, heads=(2, 2))[0]
    _, residual = dot_product_attention(query, query, query, return_residual=True)
    scores = np.einsum("btnh,bsnh->btns", *[query.astype(float)] * 2) / np.sqrt(8)
    np.testing.assert_allclose(residual, special.logsumexp(scores, -1), rtol=1e-3)


def test_the_implementation_can_be_chosen():
    assert fused_calls(operands(), implementation="xla") == []
    assert fused_calls(operands(lengths=(3, 5)), implementation="cudnn") == BOTH


@pytest.mark.parametrize(
    ("sizes", "options", "reason"),
    [
        (dict(dtype=np.float32), {}, "not float32"),
        (dict(widths=(12, 12)), {}, "multiple of 8"),
        ({}, dict(scale=-1.0), "must be positive"),
    ],
)
def test_what_cudnn_refuses_is_composed_unless_it_was_asked_for(sizes, options, reason):
    assert fused_calls(operands(**sizes), **options) == []
    with pytest.raises(NotImplementedError, match=f"implementation='cudnn' cannot be used.*{reason}"):
        fused_calls(operands(**sizes), implementation="cudnn", **options)


def test_an_old_card_or_a_missing_package_only_stops_the_fusion():
    old, bare = shim_backend(), shim_backend()
    old.driver.cudnn_frontend().architecture = 75
    del bare.driver.libraries["cudnn_frontend"]
    for backend, reason in (old, "SM80"), (bare, "nvidia-cudnn-frontend could not be loaded"):
        assert fused_calls(operands(), backend) == []
        with pytest.raises(NotImplementedError, match=reason):
            fused_calls(operands(), backend, implementation="cudnn")

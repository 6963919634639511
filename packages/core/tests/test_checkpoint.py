"""Rematerialisation: the same derivatives from fewer saved values."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradix as gx
import gradix.numpy as gnp
from gradix import checkpoint_policies as policies
from gradix import lax
from gradix._primitives.check import check
from gradix._tracing.core import reference_evaluation
from gradix._tracing.primitive import Primitive
from gradix.ad_checkpoint import checkpoint_name
from gradix.test_util import check_grads

X = np.array([0.3, -1.2, 2.0], np.float32)
W = np.arange(12, dtype=np.float32).reshape(4, 3) / 10
SLOPE = W.T @ (np.cos(np.sin(W @ X)) * np.cos(W @ X))


def layer(x):
    return gnp.sin(checkpoint_name(gnp.sin(W @ x), "hidden")).sum()


@pytest.mark.parametrize("inner", [lambda f: f, gx.jit])
@pytest.mark.parametrize(
    ("policy", "saved"),
    [
        (None, [X]),
        (policies.nothing_saveable, [X]),
        (policies.dots_saveable, [W @ X]),
        (policies.dots_with_no_batch_dims_saveable, [W @ X]),
        (policies.everything_saveable, [np.cos(W @ X), np.cos(np.sin(W @ X))]),
        (policies.save_only_these_names("hidden"), [X, np.sin(W @ X)]),
        (policies.save_any_names_but_these("hidden"), [X]),
        (
            policies.save_from_both_policies(policies.dots_saveable, policies.save_only_these_names("hidden")),
            [W @ X, np.sin(W @ X)],
        ),
    ],
)
def test_policies_choose_what_is_saved(policy, saved, inner):
    _, pullback = gx.vjp(gx.checkpoint(inner(layer), policy=policy), X)
    by_first_element = lambda arrays: np.concatenate(sorted(map(np.asarray, arrays), key=lambda x: x[0]))
    assert_allclose(by_first_element(gx.tree.leaves(pullback)), by_first_element(saved), rtol=1e-5)
    assert_allclose(pullback(1.0)[0], SLOPE, rtol=1e-5)


def test_a_scan_of_a_checkpoint_saves_only_its_carries():
    step = gx.checkpoint(lambda x, _: (gnp.sin(gnp.sin(gnp.sin(x))), None))
    _, pullback = gx.vjp(lambda x: lax.scan(step, x, length=5)[0], X)
    assert [x.shape for x in gx.tree.leaves(pullback) if x.size > 3] == [(5, 3)]


def test_nesting_closures_loops_and_higher_orders():
    def f(x, w):
        inner = gx.checkpoint(lambda x: gnp.tanh(w * x), policy=policies.dots_saveable)
        return gx.checkpoint(lambda x: lax.fori_loop(0, 2, lambda _, x: gx.vmap(inner)(x), inner(x)))(x)

    with gx.enable_x64(), reference_evaluation():
        check_grads(f, (X.astype(np.float64), 0.7), 2)


@pytest.mark.parametrize("prevent_cse", [False, True])
def test_a_barrier_keeps_the_recomputation_apart(prevent_cse):
    gradient = gx.grad(gx.checkpoint(layer, prevent_cse=prevent_cse))
    assert ("barrier" in str(gx.make_jaxpr(gradient)(X))) == prevent_cse
    assert_allclose(gx.jit(gradient)(X), SLOPE, rtol=1e-5)


def test_static_arguments():
    @gx.checkpoint(static_argnums=-1, static_argnames="scale")
    def f(x, mode, scale=1):
        return scale * x * x if mode == "square" and scale > 0 else x

    assert gx.grad(f)(3.0, "square", scale=2) == 12
    with pytest.raises(gx.errors.TracerBoolConversionError, match="`flag`"):
        gx.checkpoint(lambda flag: 1 if flag else 0)(True)
    with pytest.raises(ValueError, match="static_argnums"):
        gx.checkpoint(gnp.sin, static_argnums=1)(X)


@dataclass(frozen=True, eq=False)
class Record(Primitive):
    multiple_results: ClassVar[bool] = True
    effects: ClassVar[frozenset] = frozenset({"record"})
    log: list

    def infer(self, x):
        return []

    def evaluate(self, x):
        self.log.append(float(x))
        return []


@pytest.mark.parametrize("inner", [lambda f: f, gx.jit, lambda f: lambda x: lax.fori_loop(0, 1, lambda _, x: f(x), x)])
def test_effects_happen_once(inner):
    log = []

    def f(x):
        Record(log)(lax.stop_gradient(x))
        return gnp.sin(gnp.sin(x))

    with reference_evaluation():
        assert_allclose(gx.grad(gx.checkpoint(inner(f)))(2.0), np.cos(2) * np.cos(np.sin(2)), rtol=1e-6)
    assert log == [2.0]


def test_a_check_is_not_lost():
    with pytest.raises(gx.errors.JaxRuntimeError, match="positive"):
        gx.grad(gx.checkpoint(lambda x: check(x > 0, "must be positive") or x))(-1.0)

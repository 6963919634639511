"""The mistakes of a first day: each error names the argument and the fix."""

import re

import pytest

import gradix as gx
import gradix.numpy as gnp
import gradix_diffeq as dq
import gradix_nn as nnx
from gradix_nn import optim
from gradix_nn import struct as layers


def key():
    return gx.random.key(0)


def solve(solver=None, **options):
    return dq.diffeqsolve(dq.ODETerm(lambda t, y, args: -y), solver or dq.Euler(), 0, 1, 0.5, gnp.ones(2), **options)


MISTAKES = [
    (lambda: gnp.zeros(2, 3), TypeError, "a shape is one tuple"),
    (lambda: gx.random.uniform(key(), 0.0, 1.0), TypeError, "order of the arguments"),
    (lambda: gx.random.normal((3,)), TypeError, "normal takes a key first"),
    (lambda: gx.config.update("jax_enable_x46", True), AttributeError, "Did you mean enable_x64?"),
    (lambda: gx.jit(lambda model: 0)(layers.MLP(1, 1, 1, 1, key=key())), TypeError, "filter_jit"),
    (lambda: nnx.Linear(2, 3, rngs=key()), TypeError, "rngs=Rngs("),
    (lambda: nnx.LoRA(2, 1, 3, rngs=0), TypeError, "must be Rngs, but got int"),
    (
        lambda: nnx.Conv(3, 1, 2, rngs=nnx.Rngs(0))(gnp.ones((3, 8))),
        ValueError,
        "for 3 input channels, but its input has 8",
    ),
    (
        lambda: layers.Conv1d(3, 1, 2, key=key())(gnp.ones((8, 3))),
        ValueError,
        "for 3 input channels, but its input has 8",
    ),
    (lambda: layers.Linear(3, 2, key=key())(gnp.ones((5, 3))), TypeError, "vector of size 3. Use `vmap`"),
    (lambda: nnx.Optimizer(nnx.Module(), optim.adam, wrt=nnx.Param), TypeError, "such as `adam(1e-3)`"),
    (lambda: optim.apply_updates({"w": 1.0}, optim.identity().update({"w": 1.0}, ())), ValueError, "returns a pair"),
    (lambda: optim.softmax_cross_entropy(gnp.ones((2, 3)), gnp.arange(2)), ValueError, "with_integer_labels"),
    (lambda: solve(dq.Tsit5), ValueError, "Call it: `Tsit5(...)`"),
    (lambda: solve(adjoint=dq.BacksolveAdjoint), ValueError, "Call it: `BacksolveAdjoint(...)`"),
    (lambda: solve(saveat=gnp.ones(3)), ValueError, "shape (3,). Give times as `SaveAt(ts=...)`"),
    (lambda: solve(event=lambda t, y, args, **_: y[0]), ValueError, "Wrap a condition in `Event`"),
    (lambda: solve(event=dq.Event(lambda t, y, args: y[0])), TypeError, "must take `(t, y, args, **kwargs)`"),
    (lambda: solve(event=dq.Event(lambda t, y, args, **_: y)), ValueError, "returned shape (2,)"),
]


@pytest.mark.parametrize(("mistake", "error", "advice"), MISTAKES)
def test_the_error_gives_advice(mistake, error, advice):
    with pytest.raises(error, match=re.escape(advice)):
        mistake()

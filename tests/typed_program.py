"""A user's program, as mypy and editors see it. `nox -s types` checks it; it is never run.

An ignore that is not needed is an error, so each of them below asserts that a mistake is caught.
"""

from typing import assert_type

import gradix as gx
import gradix.numpy as gnp
import gradix_diffeq
import gradix_nn
from gradix import Array


@gx.jit
def scaled(x: Array, *, by: float = 2.0) -> Array:
    return x * by


@gx.jit(static_argnames="count")
def split(x: Array, count: int) -> tuple[Array, int]:
    return x, count


def jit_keeps_a_signature(x: Array) -> None:
    assert_type(scaled(x, by=3.0), Array)
    assert_type(split(x, count=2), tuple[Array, int])
    assert_type(scaled.lower(x), gx.stages.Lowered)
    scaled(x, times=3.0)  # type: ignore[call-arg]
    split(x, "two")  # type: ignore[arg-type]
    gx.jit(scaled, static_argnum=0)  # type: ignore[call-overload]


def functions_have_their_own_signatures(x: Array) -> None:
    assert_type(gnp.sin(x) + 1, Array)
    assert_type(gnp.sum(x, axis=0), Array)
    assert_type(x.reshape(2, -1).T.mean(), Array)
    assert_type(x.at[0].set(1), Array)
    gnp.sum(x, dim=0)  # type: ignore[call-arg]
    x.mean(dim=0)  # type: ignore[call-arg]
    gnp.sine(x)  # type: ignore[attr-defined]


def submodules_need_no_import_of_their_own(x: Array) -> None:
    assert_type(gx.random.normal(gx.random.key(0), (3,)), Array)
    assert_type(gx.lax.cumsum(x), Array)
    assert_type(gx.nn.relu(x), Array)
    assert_type(gx.nn.softmax(x), Array)
    assert_type(gx.scipy.special.erf(x), Array)
    assert_type(gnp.linalg.solve(x, x), Array)
    gx.scipi  # type: ignore[attr-defined]  # noqa: B018


def the_libraries_are_typed_too(x: Array) -> None:
    assert_type(gradix_nn.Linear(2, 3, rngs=gradix_nn.Rngs(0))(x), Array)
    assert_type(gradix_nn.clone(gradix_nn.Rngs(0)), gradix_nn.Rngs)
    assert_type(gradix_diffeq.SaveAt(ts=x), gradix_diffeq.SaveAt)
    gradix_nn.optim.adam(rate=0.1)  # type: ignore[call-arg]
    gradix_nn.jit(scaled, static_argnum=0)  # type: ignore[call-overload]

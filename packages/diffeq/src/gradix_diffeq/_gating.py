"""A computation that has a derivative only if its result is kept."""

from __future__ import annotations

from collections.abc import Callable

import gradix as gx
from gradix import lax
from gradix.struct import (
    combine,
    filter_closure_convert,
    filter_custom_jvp,
    filter_eval_shape,
    is_inexact_array,
    partition,
)
from gradix_diffeq import _trees as trees
from gradix_diffeq._trees import PyTree, Scalar

Computation = Callable[[], PyTree]
Verdict = Callable[[PyTree], Scalar]


def differentiated_if(is_kept: Verdict, compute: Computation) -> PyTree:
    """`compute()`, whose derivative is zero, and is not computed, unless `is_kept` holds of the result.

    Discarding the result afterwards is not enough: its zero cotangent would meet any NaN on the way back in a matrix
    product or a linear solve, and poison the gradient. `is_kept` runs only under differentiation.
    """
    compute = filter_closure_convert(compute)
    return _gated(compute, filter_closure_convert(is_kept, filter_eval_shape(compute)))


@filter_custom_jvp
def _gated(compute: Computation, is_kept: Verdict) -> PyTree:
    return compute()


@_gated.def_jvp
def _gated_jvp(primals: tuple[Computation, Verdict], tangents: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
    (compute, is_kept), (slopes, _) = primals, tangents
    moving, fixed = partition(compute, gx.tree.map(lambda _, slope: slope is not None, compute, slopes))

    def inexact_part(moving: PyTree) -> tuple[PyTree, PyTree]:
        return partition(combine(moving, fixed)(), is_inexact_array)

    inexact, derivative, rest = gx.linearize(inexact_part, moving, has_aux=True)
    result = combine(inexact, rest)
    return result, lax.cond(is_kept(result), derivative, lambda _: trees.zeros_like(inexact), slopes)

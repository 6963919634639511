"""Plain iteration of a contraction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gradix as gx
import gradix.numpy as gnp
from gradix import Array
from gradix_diffeq import _trees as trees
from gradix_diffeq.roots import max_norm
from gradix_diffeq.roots._interface import RESULTS, AbstractRootFinder, Function, Options, Tags, require_known_options
from gradix_diffeq.roots._norms import relative_to


class FixedPointIteration(AbstractRootFinder):
    """For `fixed_point`: replaces `y` with `fn(y)`, keeping the share `damp` of the old value. It needs no Jacobian.

    It stops when a step is within `atol + rtol * |y|`, measured by `norm`. Its state is that measure.
    """

    rtol: Any  # type: ignore[misc]
    atol: Any  # type: ignore[misc]
    norm: Callable[[Any], Any] = max_norm  # type: ignore[misc]
    damp: Any = 0.0

    def init(
        self, fn: Function, y: Any, args: Any, options: Options, f_struct: Any, aux_struct: Any, tags: Tags
    ) -> Array:
        require_known_options(self, options)
        return gnp.float32(gnp.inf)

    def step(self, fn: Function, y: Any, args: Any, options: Options, state: Array, tags: Tags) -> tuple[Any, Any, Any]:
        displacement, aux = fn(y, args)
        change = trees.scale(1 - self.damp, displacement)
        new_y = trees.add(y, change)
        size = self.norm(gx.tree.map(lambda dx, x: relative_to(dx, self.atol + self.rtol * gnp.abs(x)), change, new_y))
        return new_y, gnp.asarray(size, state.dtype), aux

    def terminate(
        self, fn: Function, y: Any, args: Any, options: Options, state: Array, tags: Tags
    ) -> tuple[Array, Any]:
        return ~(state >= 1), RESULTS.where(gnp.isnan(state), RESULTS.nonfinite, RESULTS.successful)

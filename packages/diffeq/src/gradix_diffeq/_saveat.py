"""What a solve should save."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import gradix as gx
import gradix.numpy as gnp
from gradix import Array
from gradix.struct import Module, field
from gradix_diffeq._trees import PyTree, Scalar

SaveFunction = Callable[[Scalar, PyTree, PyTree], PyTree]


def save_y(t: Scalar, y: PyTree, args: PyTree) -> PyTree:
    return y


class SubSaveAt(Module):
    """One set of times at which to save `fn(t, y, args)`. The arguments are those of `SaveAt`."""

    t0: bool = field(static=True)
    t1: bool = field(static=True)
    ts: Array | None
    steps: int = field(static=True)
    fn: SaveFunction

    def __init__(
        self, *, t0: bool = False, t1: bool = False, ts: Any = None, steps: int = 0, fn: SaveFunction = save_y
    ) -> None:
        self.t0, self.t1, self.steps, self.fn = bool(t0), bool(t1), operator.index(steps), fn
        self.ts = None if ts is None else gnp.asarray(ts)
        if self.ts is not None and self.ts.ndim != 1:
            raise ValueError(f"SaveAt: `ts` must be a vector of times, but it has shape {self.ts.shape}.")
        if self.steps < 0:
            raise ValueError(f"SaveAt: `steps` must be True, False or a positive number, but it is {steps}.")
        if not (t0 or t1 or steps or ts is not None):
            raise ValueError("SubSaveAt: nothing would be saved. Give at least one of t0, t1, ts and steps.")


class SaveAt(Module):
    """What `diffeqsolve` saves.

    `fn(t, y, args)`, by default `y`, goes into `Solution.ys` at `t0`, at `t1`, at the times `ts`, and after every
    `steps`-th step. `subs` is instead a pytree of `SubSaveAt`, and gives `ts` and `ys` its structure. `dense` lets the
    solution be evaluated at any time. The last three flags save what another solve needs to carry on from this one.
    """

    subs: PyTree
    dense: bool = field(static=True)
    solver_state: bool = field(static=True)
    controller_state: bool = field(static=True)
    made_jump: bool = field(static=True)

    def __init__(
        self,
        *,
        t0: bool = False,
        t1: bool = False,
        ts: Any = None,
        steps: int = False,
        fn: SaveFunction = save_y,
        subs: PyTree = None,
        dense: bool = False,
        solver_state: bool = False,
        controller_state: bool = False,
        made_jump: bool = False,
    ) -> None:
        if t0 or t1 or steps or ts is not None:
            if subs is not None:
                raise ValueError("SaveAt: give either `subs`, or t0, t1, ts and steps, but not both.")
            subs = SubSaveAt(t0=t0, t1=t1, ts=ts, steps=steps, fn=fn)
        self.subs, self.dense = subs, dense
        self.solver_state, self.controller_state, self.made_jump = solver_state, controller_state, made_jump

    def flatten_subs(self) -> tuple[list[SubSaveAt], Any]:
        """Every `SubSaveAt`, and the structure that holds them."""
        subs, structure = gx.tree.flatten(self.subs, is_leaf=lambda node: isinstance(node, SubSaveAt))
        if not all(isinstance(sub, SubSaveAt) for sub in subs):
            raise ValueError(f"SaveAt: `subs` must be a pytree of SubSaveAt, but it is {self.subs!r}.")
        return subs, structure

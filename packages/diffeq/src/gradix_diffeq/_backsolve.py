"""The continuous adjoint: gradients from a second equation, solved backward in time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypedDict, Unpack

import gradix as gx
import gradix.numpy as gnp
from gradix import Array, lax
from gradix.struct import Module, combine, field, filter_custom_vjp, partition, tree_at
from gradix_diffeq import _trees as trees
from gradix_diffeq._adjoints import AbstractAdjoint, DirectAdjoint
from gradix_diffeq._brownian.unsafe import UnsafeBrownianPath
from gradix_diffeq._controllers.base import AbstractStepSizeController
from gradix_diffeq._integrate import integrate
from gradix_diffeq._problem import Problem, prepare
from gradix_diffeq._progress import NoProgressMeter
from gradix_diffeq._saveat import SaveAt, SubSaveAt, save_y
from gradix_diffeq._solution import Solution
from gradix_diffeq._solvers.base import AbstractItoSolver, AbstractSolver, is_sde
from gradix_diffeq._terms import AbstractTerm, ControlTerm, MultiTerm, ODETerm, is_term
from gradix_diffeq._trees import PyTree, Scalar
from gradix_diffeq.roots import rms_norm


class BackwardOptions(TypedDict, total=False):
    """The arguments of `diffeqsolve` that may differ on the way back."""

    solver: AbstractSolver
    dt0: Scalar | None
    stepsize_controller: AbstractStepSizeController
    adjoint: AbstractAdjoint
    max_steps: int | None
    throw: bool


class BacksolveAdjoint(AbstractAdjoint):
    """Solves the adjoint equation from `t1` back to `t0`, with memory for a few states only.

    The gradient is as accurate as that solve, which is unstable where the forward one is strongly damped. Only `y0`,
    `args`, the arrays in the terms and, if there is no noise, the times are differentiated, in reverse mode. The
    keywords replace those of `diffeqsolve` on the way back.
    """

    kwargs: dict[str, Any]

    def __init__(self, **kwargs: Unpack[BackwardOptions]) -> None:
        known = sorted(BackwardOptions.__optional_keys__)
        if unknown := sorted(kwargs.keys() - known):
            raise ValueError(f"BacksolveAdjoint has no option {unknown[0]!r}. Its options are {known}.")
        self.kwargs = dict(kwargs)

    def loop(self, *, problem: Problem) -> Solution:
        _require_support(problem)
        return _backsolve(problem, self.kwargs)


def adjoint_rms_seminorm(x: tuple[PyTree, PyTree, PyTree, PyTree]) -> Array:
    """A norm for the backward solve that leaves out the parameters' gradients, whose errors do not feed back."""
    y, cotangent, _, _ = x
    return rms_norm((y, cotangent))


def _require_support(problem: Problem) -> None:
    sub = problem.saveat.subs
    if not isinstance(sub, SubSaveAt) or sub.steps or sub.fn is not save_y or problem.saveat.dense:
        raise NotImplementedError("BacksolveAdjoint restarts from saved states, so save only `t0`, `t1` and `ts`.")
    if problem.event is not None or not is_term(problem.terms):
        raise NotImplementedError("BacksolveAdjoint takes a single term or a MultiTerm, and no event.")
    if trees.holds(problem.terms, UnsafeBrownianPath):
        raise ValueError("BacksolveAdjoint must meet the same noise on the way back: use a `VirtualBrownianTree`.")
    if is_sde(problem.terms) and isinstance(problem.solver, AbstractItoSolver):
        raise NotImplementedError("BacksolveAdjoint needs a Stratonovich solver for a stochastic equation.")


class _AdjointField(Module):
    """The change of the state `(y, its cotangent, that of args, that of the terms)` that one term makes."""

    term: AbstractTerm
    perturbed: Any = field(static=True)  # The flags and structure of what is differentiated in `(args, term)`.
    place: Callable[[PyTree, PyTree], PyTree] = field(static=True)  # Puts this term's gradient into that of all terms.

    def change(self, t: Scalar, state: PyTree, args: PyTree, control: PyTree) -> PyTree:
        y, cotangent, _, of_terms = state
        moving, fixed = partition((args, self.term), self.perturbed)

        def increment(y: PyTree, moving: PyTree) -> PyTree:
            args, term = combine(moving, fixed)
            return term.vf_prod(t, y, args, control)

        change, pull_back = gx.vjp(increment, y, moving)
        of_y, (of_args, of_term) = pull_back(trees.scale(-1, cotangent))
        return change, of_y, of_args, self.place(trees.zeros_like(of_terms), of_term)

    def __call__(self, t: Scalar, state: PyTree, args: PyTree) -> PyTree:
        return self.change(t, state, args, 1)


class _AdjointTerm(AbstractTerm):
    """The adjoint of a controlled term. Its field, seldom needed, is the Jacobian of its change in the control."""

    adjoint: _AdjointField

    def vf(self, t: Scalar, y: PyTree, args: PyTree) -> PyTree:
        control = trees.zeros_like(gx.eval_shape(lambda: self.contr(t, t)))
        return gx.jacfwd(lambda control: self.vf_prod(t, y, args, control))(control)

    def contr(self, t0: Scalar, t1: Scalar, **kwargs: Any) -> PyTree:
        return self.adjoint.term.contr(t0, t1, **kwargs)

    def prod(self, vf: PyTree, control: PyTree) -> PyTree:
        structure, increments = gx.tree.structure(control), gx.tree.leaves(control)

        def contract(jacobians: PyTree) -> Array:
            return trees.add(
                *(gnp.tensordot(j, dx, gnp.ndim(dx)) for j, dx in zip(gx.tree.leaves(jacobians), increments))
            )

        return gx.tree.map(contract, vf, is_leaf=lambda node: node is not vf and gx.tree.structure(node) == structure)

    def vf_prod(self, t: Scalar, y: PyTree, args: PyTree, control: PyTree) -> PyTree:
        return self.adjoint.change(t, y, args, control)

    def is_vf_expensive(self, t0: Scalar, t1: Scalar, y: PyTree, args: PyTree) -> bool:
        return True


def _adjoint_term(term: Any, of_args: PyTree, of_term: Any, place: Callable[[PyTree, PyTree], PyTree]) -> AbstractTerm:
    """The term of the adjoint equation, of the same kind. `of_args` and `of_term` flag what is differentiated."""
    if isinstance(term, MultiTerm):

        def place_part(index: int) -> Callable[[PyTree, PyTree], PyTree]:
            zeros = trees.zeros_like(partition(term, of_term)[0]).terms
            return lambda whole, part: place(whole, MultiTerm(*zeros[:index], part, *zeros[index + 1 :]))

        parts = enumerate(zip(term.terms, of_term.terms))
        return MultiTerm(*(_adjoint_term(part, of_args, flags, place_part(index)) for index, (part, flags) in parts))
    if isinstance(term, ControlTerm) and any(gx.tree.leaves(of_term.control)):
        raise NotImplementedError("BacksolveAdjoint cannot differentiate a control. Use `ControlTerm.to_ode()`.")
    adjoint = _AdjointField(term, (of_args, of_term), place)
    return ODETerm(adjoint) if isinstance(term, ODETerm) else _AdjointTerm(adjoint)


@filter_custom_vjp
def _backsolve(problem: Problem, options: dict[str, Any]) -> Solution:
    return integrate(problem)


@_backsolve.def_fwd
def _forward(perturbed: Problem, problem: Problem, options: dict[str, Any]) -> tuple[Solution, PyTree]:
    others = perturbed.replace(y0=None, args=None, terms=None, t0=None, t1=None, dt0=None, saveat=None)
    if any(gx.tree.leaves(others)):
        raise NotImplementedError(
            "BacksolveAdjoint differentiates only `y0`, `args`, `terms` and the times. Use the default adjoint."
        )
    if any(gx.tree.leaves(_times(perturbed))) and is_sde(problem.terms):
        raise NotImplementedError("BacksolveAdjoint: a stochastic solution has no derivative in the times.")
    solution = _backsolve(problem, options)
    return solution, (solution.ts, solution.ys)


@_backsolve.def_bwd
def _backward(
    saved: PyTree, cotangent: Solution, perturbed: Problem, problem: Problem, options: dict[str, Any]
) -> Problem:
    ts, ys = saved
    cotangents = _or_zeros(ys, cotangent.ys)
    options = {"dt0": None if problem.dt0 is None else -problem.dt0, **options}
    adjoint = options.pop("adjoint", DirectAdjoint())
    backward = problem.replace(
        terms=_adjoint_term(problem.terms, perturbed.args, perturbed.terms, lambda whole, part: part),
        saveat=SaveAt(t1=True),
        progress_meter=NoProgressMeter(),
        solver_state=None,
        controller_state=None,
        made_jump=None,
        direction=-problem.direction,  # type: ignore[operator]
        **options,
    )

    def across(carry: PyTree, interval: PyTree) -> tuple[PyTree, None]:
        """Carries the gradients from a saved time back to the one before it, starting from the saved state."""
        start, end, y, kick = interval
        # Times that a failed solve never reached are infinite, and have nothing to carry.
        start, end = trees.where(gnp.isfinite(start), (start, end), (problem.t0, problem.t0))
        state = y, trees.add(carry[0], kick), *carry[1:]
        solution = adjoint.loop(problem=prepare(backward.replace(t0=start, t1=end, y0=state)))
        return trees.row(solution.ys, 0)[1:], None

    moving = partition(problem, perturbed)[0]
    zeros = trees.zeros_like((problem.y0, moving.args, moving.terms))
    earlier = gnp.concatenate([problem.t0[None], ts[:-1]])
    (y0, args, terms), _ = lax.scan(across, zeros, (ts, earlier, ys, cotangents), reverse=True)
    gradient = trees.zeros_like(moving).replace(y0=y0, args=args, terms=terms)
    if not any(gx.tree.leaves(_times(perturbed))):
        return gradient
    outputs = problem.t0, problem.t1, ts
    of_outputs = _or_zeros(outputs, (cotangent.t0, cotangent.t1, cotangent.ts))
    of_times = gx.vjp(_to_first_order(problem, ts, ys), *_times(problem))[1]((*of_outputs, cotangents, y0))
    return tree_at(_times, gradient, of_times, is_leaf=lambda node: node is None)


def _or_zeros(values: PyTree, cotangents: PyTree) -> PyTree:
    return gx.tree.map(lambda x, dx: gnp.zeros_like(x) if dx is None else dx, values, cotangents)


def _times(problem: Problem) -> tuple[Any, Any, Any]:
    return problem.t0, problem.t1, problem.saveat.subs.ts


def _to_first_order(problem: Problem, ts: Array, ys: PyTree) -> Callable[..., PyTree]:
    """How the times move the solution's `t0`, `t1`, `ts` and `ys`, and the state at the old `t0`.

    A saved state slides along the solution with its time, and a later start takes the same slide off the first state.
    """
    sub, terms, is_reached = problem.saveat.subs, problem.terms, gnp.isfinite(ts)

    def slide(t: Array, y: PyTree, moved: Array) -> PyTree:
        return terms.vf_prod(t, y, problem.args, terms.contr(t, moved))

    def saved_slide(is_reached: Array, t: Array, y: PyTree, moved: Array) -> PyTree:
        return slide(*trees.where(is_reached, (t, y, moved), (problem.t0, problem.y0, problem.t0)))

    def move(t0: Array, t1: Array, requested: Array | None) -> PyTree:
        parts = [t0[None]] * sub.t0 + ([] if requested is None else [requested]) + [t1[None]] * sub.t1
        rows = gnp.where(is_reached, gnp.concatenate(parts, dtype=ts.dtype), ts)
        of_start = trees.scale(-1, slide(problem.t0, problem.y0, t0))
        return t0, t1, rows, gx.vmap(saved_slide)(is_reached, ts, ys, rows), of_start

    return move

"""The loop of a solve. It is a plain `while_loop`, and what a solve does not use is None in its carry."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import gradix as gx
import gradix.numpy as gnp
from gradix import Array, lax
from gradix_diffeq import _trees as trees
from gradix_diffeq._controllers.base import Decision
from gradix_diffeq._dense import DenseInterpolation
from gradix_diffeq._events import Watcher
from gradix_diffeq._failures import raise_on_failure
from gradix_diffeq._gating import differentiated_if
from gradix_diffeq._problem import Problem
from gradix_diffeq._progress import NoProgressMeter
from gradix_diffeq._recording import Record, Recorder
from gradix_diffeq._solution import RESULTS, Solution, first_failure, is_successful
from gradix_diffeq._solvers.base import AbstractImplicitSolver, Step
from gradix_diffeq._terms import directed
from gradix_diffeq._trees import PyTree, Scalar

_CONTEXT = "terms", "solver", "t0", "t1", "dt0", "saveat", "stepsize_controller", "max_steps"


class _Step(NamedTuple):
    t0: Array
    t1: Array
    dense_info: dict[str, PyTree]


class _State(NamedTuple):
    t: Array
    t_next: Array
    y: PyTree
    solver_state: PyTree
    controller_state: PyTree
    records: list[Record]
    progress: PyTree
    result: Any = RESULTS.successful
    steps: Scalar = np.int32(0)
    accepted: Scalar = np.int32(0)
    made_jump: Array | None = None
    dense: tuple[Array, PyTree] | None = None  # The end of every step, and its `dense_info`.
    event_values: list[Array] | None = None
    fired: list[Array] | None = None
    last_step: _Step | None = None  # To search for an event in.
    rejected_nan: Array | None = None  # This and the next explain a failure.
    t_sound: Array | None = None  # The end of the last step that succeeded and gave no NaN.


class _Integration:
    """One solve, on the solver's clock."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.solver, self.args, direction = problem, problem.solver, problem.args, problem.direction
        self.terms = directed(problem.terms, direction)
        self.t0, self.t1, self.dt0 = trees.scale(direction, (problem.t0, problem.t1, problem.dt0))
        self.controller = problem.stepsize_controller.wrap(direction)
        self.error_order = self.solver.error_order(self.terms)
        subs, self.saved_structure = problem.saveat.flatten_subs()
        self.recorders = [Recorder(sub, direction, self.args, problem.max_steps) for sub in subs]
        context = {name: getattr(problem, name) for name in _CONTEXT}
        self.watcher = None if problem.event is None else Watcher(problem.event, direction, self.args, context)
        self.locates_event = self.watcher is not None and self.watcher.root_finder is not None
        self.first_end, self.first_controller_state = self._start_controller()
        self.may_reject, self.may_jump = self._probe_controller()
        # Steps that shrink to nothing end the solve. Fixed ones that round to nothing still add up, within a limit.
        self.may_stall = self.may_reject or problem.max_steps is None

    def _start_controller(self) -> tuple[Array, PyTree]:
        y0, state = self.problem.y0, self.problem.controller_state
        if state is None or self.dt0 is None:
            end, fresh = self.controller.init(
                self.terms, self.t0, self.t1, y0, self.dt0, self.args, self.solver.func, self.error_order
            )
        else:
            end = self.t0 + self.dt0
        return self._clip_to_end(self.t0, end, True), fresh if state is None else state

    def _probe_controller(self) -> tuple[bool, bool]:
        """Whether the controller can ever reject a step, and whether it can ever jump."""
        y0, answers = self.problem.y0, []

        def probe(t: Array) -> None:
            keep, _, _, jumped, _, _ = self.controller.adapt_step_size(
                t, t, y0, y0, self.args, y0, self.error_order, self.first_controller_state
            )
            answers.extend([keep is not True, jumped is not False])

        gx.eval_shape(probe, self.t0)
        return answers[0], answers[1]

    def _clip_to_end(self, t: Array, t_next: Scalar, keep: Scalar) -> Array:
        """Ends a step at `t1` if it would pass it, or leave a sliver of mere rounding. A retry is never lengthened."""
        rounding = 100 * float(gnp.finfo(t.dtype).eps) * gnp.maximum(gnp.abs(self.t0), gnp.abs(self.t1))
        sliver = trees.where(keep, gnp.minimum(rounding, (t_next - t) / 4), 0)
        return gnp.where(self.t1 - t_next <= sliver, self.t1, t_next).astype(t.dtype)

    def _interpolant(self, step: _Step) -> Callable[[Array], PyTree]:
        return lambda t: self.solver.interpolation_cls(t0=step.t0, t1=step.t1, **step.dense_info).evaluate(t)

    def _take_step(self, state: _State) -> Step:
        made_jump = False if state.made_jump is None else state.made_jump
        return self.solver.step(self.terms, state.t, state.t_next, state.y, self.args, state.solver_state, made_jump)

    def start(self) -> _State:
        problem, t0, y0, meter = self.problem, self.t0, self.problem.y0, self.problem.progress_meter
        solver_state = problem.solver_state
        if solver_state is None:
            solver_state = self.solver.init(self.terms, t0, self.first_end, y0, self.args)
        is_empty = not isinstance(problem.direction, int) and t0 == self.t1
        records = [recorder.start(t0, y0, is_empty) for recorder in self.recorders]
        state = _State(t0, self.first_end, y0, solver_state, self.first_controller_state, records, meter.init())
        if self.may_jump or problem.made_jump is not None:
            state = state._replace(made_jump=gnp.asarray(problem.made_jump is not None and problem.made_jump))
        if problem.throw:
            clue = dict(rejected_nan=gnp.asarray(False)) if self.may_reject else dict(t_sound=lax.stop_gradient(t0))
            state = state._replace(**clue)
        if self.watcher is not None:
            values = self.watcher.values(t0, y0)
            state = state._replace(event_values=values, fired=self.watcher.fired(None, values))
        if problem.saveat.dense or self.locates_event:
            info = trees.zeros_like(gx.eval_shape(lambda: self._take_step(state)[2]))
            state = state._replace(last_step=_Step(t0, t0, info) if self.locates_event else None)
            if problem.saveat.dense:
                size = max(problem.max_steps or 0, 1)
                infos = gx.tree.map(lambda leaf: gnp.zeros((size, *leaf.shape), leaf.dtype), info)
                state = state._replace(dense=(gnp.full(size + 1, gnp.inf, t0.dtype).at[0].set(t0), infos))
        return state

    def should_go_on(self, state: _State) -> Array:
        going = (state.t < (state.t_next if self.may_stall else self.t1)) & is_successful(state.result)
        if state.fired is not None:
            going &= ~trees.any_of(state.fired)
        if self.problem.max_steps is not None:
            return going & (state.steps < min(self.problem.max_steps, gnp.iinfo(gnp.int32).max))
        # Otherwise NaN is left to the end, so that a batch with fixed steps shares one clock and needs no masks.
        return going if state.fired is None else going & ~trees.has_nan(state.y)

    def _decide(self, state: _State, step: Step) -> Decision:
        error = gx.tree.map(lambda leaf: gnp.where(gnp.isnan(leaf), gnp.inf, leaf), step[1])
        return self.controller.adapt_step_size(
            state.t, state.t_next, state.y, step[0], self.args, error, self.error_order, state.controller_state
        )

    def advance(self, state: _State) -> _State:
        if self.may_reject:
            step = differentiated_if(lambda step: self._decide(state, step)[0], lambda: self._take_step(state))
        else:
            step = self._take_step(state)
        y1, _, dense_info, solver_state, solver_result = step
        keep, t, t_next, jumped, controller_state, controller_result = self._decide(state, step)
        if self.may_jump:
            t = gnp.where(t > self.t1, self.t1, t)
        y, solver_state, solver_result = trees.where(
            keep, (y1, solver_state, solver_result), (state.y, state.solver_state, RESULTS.successful)
        )
        new = state._replace(
            t=t,
            t_next=self._clip_to_end(t, t_next, keep),
            y=y,
            solver_state=solver_state,
            controller_state=controller_state,
            result=first_failure(solver_result, controller_result),
            steps=state.steps + 1,
            accepted=trees.where(keep, state.accepted + 1, state.accepted),
        )
        if state.made_jump is not None:
            new = new._replace(made_jump=gnp.where(keep, jumped, state.made_jump))
        if state.rejected_nan is not None:
            new = new._replace(rejected_nan=gnp.where(keep, state.rejected_nan, trees.has_nan(y1)))
        if state.t_sound is not None:
            is_sound = is_successful(solver_result) & ~trees.has_nan(y)
            new = new._replace(t_sound=gnp.where(is_sound, lax.stop_gradient(t), state.t_sound))
        return self._observe(new, keep, _Step(state.t, state.t_next, dense_info))

    def _observe(self, state: _State, keep: Scalar, step: _Step) -> _State:
        """Shows a step to all that follow the solve. A rejected one has left the time and the solution unchanged."""
        records = [
            recorder.after_step(record, keep, state.t, state.y, state.accepted, self._interpolant(step))
            for recorder, record in zip(self.recorders, state.records)
        ]
        state = state._replace(records=records, last_step=step if self.locates_event else None)
        if state.dense is not None:  # A rejected step writes the row that the next one overwrites.
            ts = trees.with_row(state.dense[0], state.accepted, state.t)
            row = trees.where(keep, state.accepted - 1, state.accepted)
            state = state._replace(dense=(ts, trees.with_row(state.dense[1], row, step.dense_info)))
        if self.watcher is not None:
            values = self.watcher.values(state.t, state.y)
            fired = [keep & hit for hit in self.watcher.fired(state.event_values, values)]
            state = state._replace(event_values=values, fired=fired)
        if not isinstance(meter := self.problem.progress_meter, NoProgressMeter):
            fraction = lax.stop_gradient((state.t - self.t0) / (self.t1 - self.t0))
            state = state._replace(progress=meter.step(state.progress, fraction))
        return state

    def _end_at_event(self, state: _State) -> _State:
        """Moves back to the event inside the last step, and makes it the result."""
        assert self.watcher is not None and state.fired is not None and state.event_values is not None
        has_fired, result = trees.any_of(state.fired), state.result
        if state.last_step is not None:
            within = self._interpolant(state.last_step)
            t, fired, found = self.watcher.locate(state.fired, state.event_values, *state.last_step[:2], within)
            is_inside = has_fired & (state.steps > 0)
            t, y = trees.updated_if(is_inside, (state.t, state.y), lambda: (t, within(t)))
            state, result = state._replace(t=t, y=y, fired=fired), first_failure(result, found)
        return state._replace(result=RESULTS.where(has_fired & is_successful(result), RESULTS.event_occurred, result))

    def _judge(self, state: _State) -> Any:
        """The result of the solve. It raises instead if that is a failure and the problem says so."""
        problem = self.problem
        is_unfinished = is_successful(state.result) & ~(state.t >= self.t1)
        result = RESULTS.where(is_unfinished, RESULTS.max_steps_reached, state.result)
        result = RESULTS.where(trees.has_nan(state.y), RESULTS.nonfinite, result)
        if problem.throw:
            t = state.t if state.t_sound is None else state.t_sound
            raise_on_failure(
                result,
                is_stalled=is_unfinished & ~(state.t < state.t_next) if self.may_stall else None,
                rejected_nan=state.rejected_nan,
                is_implicit=trees.holds(self.solver, AbstractImplicitSolver),
                locates_event=self.locates_event,
                t=trees.scale(problem.direction, t),
                t1=problem.t1,
                dt=state.t_next - state.t if self.may_reject else self.first_end - self.t0,
                steps=state.steps,
                rejected=state.steps - state.accepted,
            )
        return result

    def finish(self, state: _State) -> Solution:
        problem, saveat = self.problem, self.problem.saveat
        problem.progress_meter.close(state.progress)
        event_mask = interpolation = None
        if self.watcher is not None:
            state = self._end_at_event(state)
            event_mask = self.watcher.mask(state.fired or [])
        if state.dense is not None:
            ts, infos = state.dense
            cls = self.solver.interpolation_cls
            interpolation = DenseInterpolation(
                ts, state.accepted + 1, infos, cls, problem.direction, self.t0, problem.y0
            )
        saved = [
            recorder.finish(record, state.t, state.y, state.accepted, self.locates_event)
            for recorder, record in zip(self.recorders, state.records)
        ]
        counts = dict(num_steps=state.steps, num_accepted_steps=state.accepted)
        return Solution(
            t0=problem.t0,
            t1=problem.t1,
            ts=self.saved_structure.unflatten([ts for ts, _ in saved]),
            ys=self.saved_structure.unflatten([ys for _, ys in saved]),
            interpolation=interpolation,
            stats=dict(counts, num_rejected_steps=state.steps - state.accepted, max_steps=problem.max_steps),
            result=self._judge(state),
            solver_state=state.solver_state if saveat.solver_state else None,
            controller_state=state.controller_state if saveat.controller_state else None,
            made_jump=gnp.asarray(state.made_jump is not None and state.made_jump) if saveat.made_jump else None,
            event_mask=event_mask,
        )


def integrate(problem: Problem, checkpoints: int | None = None) -> Solution:
    """Solves a prepared problem. Reverse mode keeps at most `checkpoints` copies of the loop's state."""
    solve = _Integration(problem)
    return solve.finish(lax.while_loop(solve.should_go_on, solve.advance, solve.start(), checkpoints=checkpoints))

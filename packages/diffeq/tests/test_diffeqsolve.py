"""What a solve saves, which steps it takes, how it fails and how it is compiled."""

import re

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
import gradix_diffeq as dq
from gradix.struct import EquinoxRuntimeError
from gradix_diffeq.roots import Bisection, Newton

INF = np.inf
DECAY = dq.ODETerm(lambda t, y, _: -y)
CLOCK = dq.ODETerm(lambda t, y, _: 1)  # Its solution is the time itself.
PID = dq.PIDController(rtol=1e-5, atol=1e-7)


def taken_steps(solution):
    return np.asarray(solution.ts)[np.isfinite(solution.ts)]


# Saving


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (dict(t0=True), [0]),
        (dict(t0=True, t1=True, ts=[0, 0.1, 0.1, 0.9, 1]), [0, 0, 0.1, 0.1, 0.9, 1, 1]),
        (dict(steps=True, t1=True), [0.25, 0.5, 0.75, 1, INF]),
        (dict(steps=2, t1=True), [0.5, 1, INF]),
        (dict(steps=3, t1=True), [0.75, 1]),
        (dict(steps=2, ts=[0.6]), [0.5, 0.6, 1]),
        (dict(steps=9), []),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_saved_times(options, expected, sign):
    if "ts" in options:
        options = {**options, "ts": sign * np.array(options["ts"])}
    saveat = dq.SaveAt(**options, fn=lambda t, y, _: (t, y))
    solution = dq.diffeqsolve(CLOCK, dq.Euler(), 0, sign, sign / 4, 0, saveat=saveat, max_steps=5)
    expected = np.where(np.isinf(expected), INF, sign * np.array(expected))
    for saved in solution.ts, *solution.ys:
        np.testing.assert_allclose(saved, expected, rtol=1e-6)


def test_subs_give_the_solution_their_structure():
    count = dq.SubSaveAt(steps=True, fn=lambda t, y, _: (y > 0.5).sum())
    saveat = dq.SaveAt(subs={"end": dq.SubSaveAt(t1=True), "others": [count]})
    solution = dq.diffeqsolve(CLOCK, dq.Euler(), 0, 1, 0.5, gnp.array([-0.2, 0.2]), saveat=saveat, max_steps=3)
    np.testing.assert_allclose(solution.ys["end"], [[0.8, 1.2]])
    assert solution.ts["others"][0].tolist() == [0.5, 1, INF]
    assert solution.ys["others"][0].tolist() == [1, 2, 2**31 - 1]


@pytest.mark.parametrize("controller", [dq.ConstantStepSize(), PID])
def test_an_empty_interval_saves_the_initial_state(controller):
    subs = dq.SubSaveAt(ts=[2, 2], t1=True), dq.SubSaveAt(steps=True, t1=True)
    saveat = dq.SaveAt(subs=subs, dense=True)
    solution = dq.diffeqsolve(
        DECAY, dq.Heun(), 2, 2, 0.1, 7, saveat=saveat, stepsize_controller=controller, max_steps=2
    )
    assert [ts.tolist() for ts in solution.ts] == [[2, 2, 2], [2, INF]]
    assert [ys.tolist() for ys in solution.ys] == [[7, 7, 7], [7, INF]]
    assert solution.evaluate(2) == 7


@pytest.mark.parametrize(("t0", "t1"), [(0.0, 3.0), (3.0, 0.0)])
def test_dense_output(t0, t1):
    times = gnp.array([t0, t1, 1000 * (t1 - t0)])  # Arrays hide the direction, and the first step must be rejected.
    solution = dq.diffeqsolve(
        DECAY, dq.Tsit5(), *times, np.exp(-t0), saveat=dq.SaveAt(dense=True), stepsize_controller=PID
    )
    ts = np.linspace(0, 3, 17)
    assert solution.ys is None
    assert solution.stats["num_rejected_steps"] > 0
    assert (solution.interpolation.t0, solution.interpolation.t1) == (t0, t1)
    np.testing.assert_allclose(gx.vmap(solution.evaluate)(ts), np.exp(-ts), rtol=1e-4)
    np.testing.assert_allclose(gx.vmap(solution.derivative)(ts), -np.exp(-ts), rtol=1e-3)
    np.testing.assert_allclose(solution.evaluate(1, 2), np.exp(-2) - np.exp(-1), rtol=1e-4)
    assert np.isnan([solution.evaluate(-0.1), solution.evaluate(3.1)]).all()


@pytest.mark.parametrize("controller", [dq.ConstantStepSize(), PID])
def test_a_solve_carries_on_from_saved_state(controller):
    saveat = dq.SaveAt(t1=True, solver_state=True, controller_state=True, made_jump=True)
    first = dq.diffeqsolve(DECAY, dq.Bosh3(), 0, 1, 0.05, 1, saveat=saveat, stepsize_controller=controller)
    states = dict(solver_state=first.solver_state, controller_state=first.controller_state, made_jump=first.made_jump)
    second = dq.diffeqsolve(DECAY, dq.Bosh3(), 1, 2, 0.05, first.ys[0], stepsize_controller=controller, **states)
    np.testing.assert_allclose(second.ys, [np.exp(-2)], rtol=1e-4)


def test_times_set_the_least_precision_of_the_state():
    with gx.enable_x64(True):
        single = np.float32
        assert dq.diffeqsolve(DECAY, dq.Euler(), 0, 1, 0.5, single(1)).ys.dtype == np.float64
        assert dq.diffeqsolve(DECAY, dq.Tsit5(), single(0), 1, 0.5, 1, stepsize_controller=PID).ys.dtype == single
        mixed = dq.diffeqsolve(DECAY, dq.Kvaerno3(), single(0), 1, 0.5, np.float64(1), stepsize_controller=PID)
        assert (mixed.ts.dtype, mixed.ys.dtype) == (single, np.float64)


@pytest.mark.parametrize(("solver", "controller"), [(dq.Tsit5(), dq.ConstantStepSize()), (dq.Kvaerno3(), PID)])
def test_solves_work_under_strict_promotion(solver, controller):
    options = dict(saveat=dq.SaveAt(ts=[0.5], steps=True, dense=True), stepsize_controller=controller, max_steps=64)
    with gx.numpy_dtype_promotion("strict"), gx.numpy_rank_promotion("raise"):
        solution = dq.diffeqsolve(DECAY, solver, gnp.array(0.0), 1, 0.1, gnp.ones(2), **options)
        np.testing.assert_allclose(solution.evaluate(1.0), np.exp(-1), rtol=1e-4)


# Steps


@pytest.mark.parametrize("span", [1.0, 1e-12, 3e7])
@pytest.mark.parametrize("count", [3, 10, 49, 1000])
def test_constant_steps_divide_any_interval(span, count):
    solution = dq.diffeqsolve(CLOCK, dq.Euler(), 0, span, span / count, 0)
    assert solution.stats["num_steps"] == count
    assert solution.ts[0] == np.float32(span)


def test_step_to():
    ts = gnp.array([3, 2.5, 0.5, 0])
    options = dict(saveat=dq.SaveAt(t0=True, steps=True), stepsize_controller=dq.StepTo(ts))
    np.testing.assert_array_equal(taken_steps(dq.diffeqsolve(DECAY, dq.Euler(), 3, 0, None, 1, **options)), ts)
    with pytest.raises(EquinoxRuntimeError, match="begin at t0 and end at t1"):
        dq.diffeqsolve(DECAY, dq.Euler(), 4, 0, None, 1, **options)


def test_pid_steps_follow_the_recurrence_that_defines_them():
    """Heun's estimate for y' = t² is known exactly."""
    p, i, d, atol = 0.3, 0.4, 0.1, 1e-2
    t, dt, history, expected = 1.0, 0.5, [1.0, 1.0], []
    while t < 3:
        dt = min(dt, 3 - t)
        error = dt * ((t + dt) ** 2 - t**2) / 2 / atol
        factor = 0.9 * (error ** -(p + i + d) * history[0] ** (p + 2 * d) * history[1] ** -d) ** (1 / 2)
        if error < 1:
            t, history = t + dt, [error, history[0]]
            expected.append(t)
        dt *= np.clip(factor, 1, 10) if error < 1 else np.clip(factor, 0.2, 0.9)
    with gx.enable_x64(True):
        controller = dq.PIDController(rtol=0, atol=atol, pcoeff=p, icoeff=i, dcoeff=d)
        options = dict(saveat=dq.SaveAt(steps=True), stepsize_controller=controller)
        solution = dq.diffeqsolve(dq.ODETerm(lambda t, y, _: t**2), dq.Heun(), 1, 3, 0.5, 0, **options)
        np.testing.assert_allclose(taken_steps(solution), expected, rtol=1e-9)


def test_steps_keep_within_dtmin_and_dtmax():
    term = dq.ODETerm(lambda t, y, _: gnp.where(t < 1, gnp.sin(500 * t), 0))
    controller = dq.PIDController(1e-6, 1e-6, dtmin=0.1, dtmax=0.3)
    options = dict(saveat=dq.SaveAt(t0=True, steps=True), stepsize_controller=controller)
    sizes = np.diff(taken_steps(dq.diffeqsolve(term, dq.Bosh3(), 0, 3, None, 0, **options)))[:-1]
    np.testing.assert_allclose([sizes.min(), sizes.max()], [0.1, 0.3], rtol=1e-5)


@pytest.mark.parametrize("solver", [dq.Tsit5(), dq.Kvaerno3(), dq.ReversibleHeun()], ids=lambda s: type(s).__name__)
@pytest.mark.parametrize("sign", [1, -1])
def test_jumps_are_stepped_around_and_forced_steps_are_taken(solver, sign):
    term = dq.ODETerm(lambda t, y, _: gnp.where(t < 0, 1.0, gnp.where(t < 0.7, -30.0, 2.0)))
    controller = dq.PIDController(1e-3, 1e-3, jump_ts=[0.7, 0, 5], step_ts=[0.31, -0.5])
    options = dict(saveat=dq.SaveAt(steps=True), stepsize_controller=controller)
    solution = dq.diffeqsolve(term, solver, -sign, sign, None, 0, **options)
    ts = taken_steps(solution)
    assert solution.stats["num_rejected_steps"] == 0
    assert {np.float32(0.31), -0.5} < set(ts)
    assert solution.ys[len(ts) - 1] == pytest.approx(sign * (1 - 21 + 0.6), rel=1e-5)


def test_the_ends_of_rejected_steps_are_revisited():
    controller = dq.ClipStepSizeController(PID, store_rejected_steps=10)
    solution = dq.diffeqsolve(
        DECAY, dq.Bosh3(), 0, 9, 5, 1, saveat=dq.SaveAt(steps=True), stepsize_controller=controller
    )
    assert {1, 5} < set(taken_steps(solution))  # The first step, and its retry at a fifth.
    with pytest.raises(EquinoxRuntimeError, match="Raise `store_rejected_steps`"):
        controller = dq.ClipStepSizeController(PID, store_rejected_steps=1)
        dq.diffeqsolve(DECAY, dq.Bosh3(), 0, 9, 5, 1, stepsize_controller=controller)


def test_a_step_that_leaves_the_domain_is_retried():
    solution = dq.diffeqsolve(dq.ODETerm(lambda t, y, _: -(y**1.5)), dq.Tsit5(), 0, 30, 25, 1, stepsize_controller=PID)
    assert solution.stats["num_rejected_steps"] > 0
    np.testing.assert_allclose(solution.ys, [1 / 16**2], rtol=1e-3)


@pytest.mark.parametrize("dt0", [None, 2.0**-8])
def test_steps_of_a_few_float_spacings_can_shrink_and_finish(dt0):
    rate, span = 256, 2.0**-5  # An interval of 64 spacings.
    term = dq.ODETerm(lambda t, y, _: 1j * rate * y)
    solution = dq.diffeqsolve(term, dq.Dopri5(), 4096, 4096 + span, dt0, 1 + 0j, stepsize_controller=PID, max_steps=200)
    np.testing.assert_allclose(solution.ys, [np.exp(1j * rate * span)], rtol=1e-3)


class Doubling(dq.AbstractStepSizeController):
    def wrap(self, direction):
        return self

    def init(self, terms, t0, t1, y0, dt0, args, func, error_order):
        return t0 + dt0, dt0

    def adapt_step_size(self, t0, t1, y0, y1_candidate, args, y_error, error_order, controller_state):
        return True, t1, t1 + 2 * controller_state, False, 2 * controller_state, dq.RESULTS.successful


class Counting(dq.AbstractWrappedSolver):
    solver: dq.AbstractSolver
    term_structure = dq.AbstractTerm
    interpolation_cls = dq.LocalLinearInterpolation

    def init(self, terms, t0, t1, y0, args):
        return 0

    def step(self, terms, t0, t1, y0, args, solver_state, made_jump):
        y1, error, info, _, result = self.solver.step(terms, t0, t1, y0, args, None, made_jump)
        return y1, error, info, solver_state + 1, result

    def func(self, terms, t0, y0, args):
        return terms.vf(t0, y0, args)


class SquaredTime(dq.AbstractTerm):
    def vf(self, t, y, args):
        return args

    def contr(self, t0, t1):
        return t1**2 - t0**2

    def prod(self, vf, control):
        return vf * control


def test_users_bring_their_own_term_solver_and_controller():
    options = dict(saveat=dq.SaveAt(steps=True, solver_state=True), stepsize_controller=Doubling(), max_steps=4)
    solution = dq.diffeqsolve(SquaredTime(), Counting(dq.Euler()), 0, -10, -1, 0, 2, **options)
    assert solution.ts.tolist() == [-1, -3, -7, -10]
    assert solution.ys.tolist() == [2, 18, 98, 200]
    assert solution.solver_state == 4


# Events

FALL = dq.ODETerm(lambda t, y, _: gnp.stack([y[1], -2]))  # The height is 9 - t².
FINDER = Newton(1e-5, 1e-5)


def drop(event, t1=INF, dt0=0.8, **options):
    return dq.diffeqsolve(FALL, dq.Tsit5(), 0, t1, dt0, gnp.array([9.0, 0]), event=event, **options)


def height(t, y, args, **_):
    return y[0]


@pytest.mark.parametrize(("finder", "end"), [(None, 3.2), (FINDER, 3), (Bisection(1e-5, 1e-4), 3)])
def test_an_event_stops_the_solve(finder, end):
    subs = dq.SubSaveAt(ts=[1, 2.9, 3.1, 4], t1=True), dq.SubSaveAt(steps=True)
    solution = drop(dq.Event(height, finder), saveat=dq.SaveAt(subs=subs), max_steps=5)
    assert dq.is_event(solution.result) and dq.is_okay(solution.result) and not dq.is_successful(solution.result)
    assert solution.event_mask
    np.testing.assert_allclose(solution.ts[0], [1, 2.9, 3, INF, INF] if finder else [1, 2.9, 3.1, 3.2, INF], rtol=1e-4)
    np.testing.assert_allclose(solution.ts[1], [0.8, 1.6, 2.4, end, INF], rtol=1e-4)
    for ts, ys in zip(solution.ts, solution.ys):
        np.testing.assert_allclose(ys[:, 0], np.where(np.isinf(ts), INF, 9 - ts**2), atol=1e-4)


def test_the_earliest_of_the_events_in_one_step_wins():
    conditions = {"a_ground": height, "b_roof": lambda t, y, args, **_: y[0] - 1, "c_late": lambda t, *_, **__: t > 3.1}
    solution = drop(dq.Event(conditions, FINDER))
    np.testing.assert_allclose(solution.ts, [8**0.5], rtol=1e-5)
    assert solution.event_mask == {"a_ground": False, "b_roof": True, "c_late": False}


@pytest.mark.parametrize(("direction", "end"), [(None, -0.5), (False, -0.5), (True, -1.5)])
def test_events_see_true_time_and_keep_to_their_direction(direction, end):
    event = dq.Event(lambda t, y, args, **_: (t + 0.5) * (t + 1.5), FINDER, direction)
    np.testing.assert_allclose(drop(event, -4, -0.2).ts, [end], rtol=1e-5)


def test_an_event_is_found_where_newtons_method_cycles():
    def end(centre):
        event = dq.Event(lambda t, y, args, **_: gnp.arctan(50 * (t - centre)), FINDER)
        return drop(event).ts[0]

    np.testing.assert_allclose(gx.value_and_grad(end)(1.2), [1.2, 1], rtol=1e-5)


def test_events_that_never_occur_or_hold_at_the_start():
    never = drop(dq.Event(height, FINDER), 2)
    assert dq.is_successful(never.result) and not never.event_mask and never.ts[0] == 2
    at_once = drop(dq.Event(lambda t, y, args, **_: y[0] > 0, FINDER))
    assert dq.is_event(at_once.result) and at_once.stats["num_steps"] == 0
    assert at_once.ys.tolist() == [[9, 0]]


# Failures


def reached(error):
    return float(re.search(r"got to t = (\S+)", str(error.value))[1])


BLOW_UP = dq.ODETerm(lambda t, y, _: y**2)
ROOT = dq.ODETerm(lambda t, y, _: gnp.sqrt(1.05 - t))
FIXED_IMPLICIT = dq.Kvaerno3(root_finder=dq.VeryChord(1e-6, 1e-6), root_find_max_steps=3)
NO_SMALL_STEPS = dq.PIDController(1e-5, 1e-7, dtmin=1e-3, force_dtmin=False)


@pytest.mark.parametrize(
    ("term", "solver", "options", "result", "cause", "time"),
    [
        (DECAY, dq.Euler(), dict(max_steps=3), "max_steps_reached", "maximum number of solver steps", 0.75),
        (ROOT, dq.Heun(), {}, "nonfinite", "became NaN", 1),
        (ROOT, dq.Tsit5(), dict(stepsize_controller=PID), "max_steps_reached", "give NaN", 1.05),
        (BLOW_UP, dq.Tsit5(), dict(stepsize_controller=PID, max_steps=None), "max_steps_reached", "blows up", 1),
        (BLOW_UP, dq.Tsit5(), dict(stepsize_controller=NO_SMALL_STEPS), "dt_min_reached", "Lower `dtmin`", 1),
        (BLOW_UP, FIXED_IMPLICIT, {}, "nonlinear_max_steps_reached", "did not converge", 0),
    ],
)
def test_a_failure_gives_its_time_and_likely_cause(term, solver, options, result, cause, time):
    with pytest.raises(EquinoxRuntimeError, match=cause) as error:
        dq.diffeqsolve(term, solver, 0, 2, 0.25, 1, **options)
    assert reached(error) == pytest.approx(time, abs=0.01)
    assert dq.diffeqsolve(term, solver, 0, 2, 0.25, 1, throw=False, **options).result == getattr(dq.RESULTS, result)


def test_each_member_of_a_batch_has_its_own_result():
    def solve(y0, throw):
        return dq.diffeqsolve(BLOW_UP, dq.Tsit5(), 0, 1, None, y0, stepsize_controller=PID, throw=throw)

    y0 = gnp.array([0.5, -1, 4, 0.9])
    with pytest.raises(EquinoxRuntimeError, match=r"blows up.*at index 2") as error:
        gx.jit(gx.vmap(lambda y0: solve(y0, True).ys))(y0)
    assert reached(error) == pytest.approx(0.25, abs=1e-3)
    solution = gx.vmap(lambda y0: solve(y0, False))(y0)
    is_good = np.asarray(dq.is_successful(solution.result))
    assert is_good.tolist() == [True, True, False, True]
    np.testing.assert_allclose(solution.ys[is_good, 0], (y0 / (1 - y0))[is_good], rtol=1e-3)


def test_solves_without_a_limit_end_when_they_cannot_advance():
    with pytest.raises(EquinoxRuntimeError, match="too short to advance"):
        dq.diffeqsolve(DECAY, dq.Euler(), 0, 1, 0.0, 1, max_steps=None)
    with pytest.raises(EquinoxRuntimeError, match="became NaN"):
        dq.diffeqsolve(ROOT, dq.Euler(), 0, INF, 0.5, 1, event=dq.Event(lambda t, y, *_, **__: y - 9), max_steps=None)


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        (dict(terms=lambda t, y, args: y), ValueError, "not compatible with"),
        (dict(solver=dq.KenCarp3()), ValueError, "not compatible with"),
        (dict(solver=dq.Tsit5), ValueError, "`solver` must be an instance"),
        (dict(terms=dq.ODETerm(lambda t, y, _: (y, y))), ValueError, "structure of the state"),
        (dict(terms=dq.ODETerm(lambda t, y, _: gnp.ones(3))), ValueError, r"shape \(3,\) for a state of shape \(2,\)"),
        (dict(terms=dq.ODETerm(lambda t, y, _: 1j * y)), ValueError, "complex64 for a state of float32"),
        (dict(terms=dq.ControlTerm(lambda t, y, _: y, lambda a, b: gnp.ones(2))), ValueError, "diagonal noise"),
        (dict(solver=dq.Kvaerno3()), ValueError, "takes its tolerances"),
        (dict(stepsize_controller=PID), RuntimeError, "need error estimates"),
        (dict(dt0=None), ValueError, "give `dt0`"),
        (dict(dt0=-0.1), RuntimeError, "points away from t1"),
        (dict(t1=np.ones(2)), ValueError, "real scalars"),
        (dict(saveat=dq.SaveAt(ts=[0.5, 0.2])), RuntimeError, "sort `saveat.ts`"),
        (dict(saveat=dq.SaveAt(ts=[0.5, 2])), RuntimeError, "between t0 and t1"),
        (dict(saveat=dq.SaveAt(dense=True), max_steps=None), ValueError, "max_steps=None"),
        (dict(event=dq.Event(lambda t, y, args, **_: y)), ValueError, "must return a scalar"),
    ],
)
def test_bad_arguments(changes, kind, message):
    arguments = dict(terms=DECAY, solver=dq.Euler(), t0=0, t1=1, dt0=0.1, y0=np.ones(2)) | changes
    with pytest.raises(kind, match=message):
        dq.diffeqsolve(**arguments)


# Compilation


def test_new_times_and_states_need_no_new_trace():
    calls = []
    term = dq.ODETerm(lambda t, y, _: calls.append(t) or -y)
    for t1 in 1, 2.0, 3.5:
        assert dq.diffeqsolve(term, dq.Euler(), 0, t1, t1, t1).ys[0] == t1 - t1**2
    assert len(calls) == 1


@pytest.mark.parametrize("solver", [dq.Tsit5(), dq.Kvaerno3()], ids=["explicit", "implicit"])
@pytest.mark.usefixtures("on_the_cpu")
def test_members_of_an_ensemble_take_their_own_steps_in_their_own_lanes(solver):
    def solve(rate):
        term = dq.ODETerm(lambda t, y, _: rate * gnp.stack([y[1], -y[0]]))
        solution = dq.diffeqsolve(term, solver, 0, 1, None, gnp.array([0.0, 1]), stepsize_controller=PID)
        return solution.ys[0, 0], solution.stats["num_steps"]

    rates = gnp.linspace(0.1, 10, 512)
    compiled = gx.jit(gx.vmap(solve)).lower(rates).compile()
    assert re.search(r"region 512, lanes.*\n  one example of a map.*\n    while", compiled.explain())
    ends, steps = compiled(rates)
    np.testing.assert_allclose(ends, np.sin(rates), atol=1e-3)
    assert steps[-1] > 4 * steps[0]

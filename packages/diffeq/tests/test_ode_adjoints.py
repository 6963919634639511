"""Derivatives of solves, against finite differences and closed forms."""

import subprocess
import sys
from collections.abc import Callable

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
import gradix_diffeq as dq
from gradix.flatten_util import ravel_pytree
from gradix.struct import Module
from gradix_diffeq.roots import Newton

PID = dq.PIDController(rtol=1e-10, atol=1e-10)
TS = np.array([0.0, 0.4, 0.45, 1.3])


@pytest.fixture(autouse=True)
def double_precision():
    with gx.enable_x64(True):
        yield


class Layer(Module):
    weight: gx.Array
    activation: Callable

    def __call__(self, t, y, args):
        return args["gain"] * self.activation(self.weight @ y + t)


def inputs():
    return dict(weight=gnp.array([[0.1, 1], [-1, 0.2]]), gain=gnp.array(1.2), y0=gnp.array([1, 0.5]))


def loss(x, solver, adjoint, t0=0, t1=2, **options):
    term = dq.ODETerm(Layer(x["weight"], gnp.tanh))
    if isinstance(solver, dq.KenCarp4):
        term = dq.MultiTerm(term, dq.ODETerm(Layer(-x["weight"].T, gnp.sin)))
    options = dict(saveat=dq.SaveAt(ts=TS, t1=True), stepsize_controller=PID, adjoint=adjoint) | options
    return gnp.sum(dq.diffeqsolve(term, solver, t0, t1, None, x["y0"], dict(gain=x["gain"]), **options).ys ** 2)


def assert_matches_finite_differences(f, x, derivative=gx.grad, rtol=1e-5):
    flat, unravel = ravel_pytree(x)
    flat_f = gx.jit(lambda flat: f(unravel(flat)))
    expected = np.stack([(flat_f(flat + dx) - flat_f(flat - dx)) / 2e-4 for dx in 1e-4 * np.eye(len(flat))], -1)
    np.testing.assert_allclose(gx.jit(derivative(flat_f))(flat), expected, rtol=rtol, atol=1e-6)


@pytest.mark.parametrize(
    ("solver", "adjoint", "derivative"),
    [
        (dq.Tsit5(), dq.RecursiveCheckpointAdjoint(), gx.grad),
        (dq.Bosh3(), dq.RecursiveCheckpointAdjoint(checkpoints=5), gx.grad),
        (dq.Kvaerno5(), dq.DirectAdjoint(), gx.grad),
        (dq.Dopri5(), dq.ForwardMode(), gx.jacfwd),
        (dq.KenCarp4(), dq.ForwardMode(), gx.jacfwd),
        (dq.Tsit5(), dq.BacksolveAdjoint(), gx.grad),
        (dq.KenCarp4(), dq.BacksolveAdjoint(), gx.grad),
        (
            dq.Tsit5(),
            dq.BacksolveAdjoint(
                solver=dq.Dopri8(), stepsize_controller=dq.PIDController(1e-9, 1e-9, dq.adjoint_rms_seminorm)
            ),
            gx.grad,
        ),
    ],
    ids=lambda x: getattr(x, "__name__", type(x).__name__),
)
def test_derivatives_in_the_state_the_arguments_and_the_terms(solver, adjoint, derivative):
    assert_matches_finite_differences(lambda x: loss(x, solver, adjoint), inputs(), derivative)


@pytest.mark.parametrize("adjoint", [dq.DirectAdjoint(), dq.BacksolveAdjoint()], ids=lambda x: type(x).__name__)
def test_derivatives_in_the_times(adjoint):
    def f(times):
        t0, t1, saved = times
        return loss(inputs(), dq.Tsit5(), adjoint, t0, t1, saveat=dq.SaveAt(ts=saved[None], t1=True))

    assert_matches_finite_differences(f, gnp.array([2.0, 0.1, 0.7]))


def test_backsolve_in_the_ends_with_integer_saved_times_and_a_first_step_that_follows_them():
    def f(t0, t1):
        term, saveat = dq.ODETerm(lambda t, y, _: -t * y), dq.SaveAt(t0=True, ts=np.array([1]), t1=True)
        options = dict(saveat=saveat, adjoint=dq.BacksolveAdjoint())
        solution = dq.diffeqsolve(term, dq.Tsit5(), t0, t1, (t1 - t0) / 100, 1.0, **options)
        return solution.ys.sum() + solution.ts.sum() + 3 * solution.t1

    middle, end = np.exp((0.5**2 - np.array([1, 2]) ** 2) / 2)
    np.testing.assert_allclose(gx.grad(f, (0, 1))(0.5, 2.0), [0.5 * (middle + end) + 1, 4 - 2 * end], rtol=1e-7)


def test_derivative_in_the_time_of_a_jump():
    def end(jump):
        term = dq.ODETerm(lambda t, y, _: gnp.where(t < jump, -y, 2 * y))
        controller = dq.ClipStepSizeController(PID, jump_ts=jump[None])
        return dq.diffeqsolve(term, dq.Tsit5(), 0, 2, None, 1, stepsize_controller=controller).ys[0]

    assert gx.grad(end)(gnp.array(0.7)) == pytest.approx(-3 * np.exp(4 - 3 * 0.7), rel=1e-7)


def test_derivatives_of_dense_output_and_of_saved_steps():
    def f(rate):
        saveat = dq.SaveAt(steps=3, dense=True)
        solution = dq.diffeqsolve(
            dq.ODETerm(lambda t, y, _: -rate * y), dq.Bosh3(), 0, 1, 0.1, 1, saveat=saveat, max_steps=16
        )
        return solution.evaluate(0.33) + solution.ys[:3].sum()

    assert_matches_finite_differences(f, gnp.array(0.8))


def test_second_derivatives_for_a_batch():
    def end(rate):
        return dq.diffeqsolve(
            dq.ODETerm(lambda t, y, _: -rate * y), dq.Bosh3(), 0, 2, None, 1, stepsize_controller=PID
        ).ys[0]

    rates = np.array([0.1, 0.5, 1])
    np.testing.assert_allclose(gx.vmap(gx.hessian(end))(rates), 4 * np.exp(-2 * rates), rtol=1e-4)


@pytest.mark.parametrize(("solver", "size"), [(dq.Tsit5(), 2), (dq.Kvaerno3(), 2), (dq.Bosh3(), 64)])
def test_a_rejected_step_that_gave_nan_leaves_the_gradient_alone(solver, size):
    """The first step overshoots to y < 0. With the larger matrix, the members of the batch go in lockstep."""
    term, controller = dq.ODETerm(lambda t, y, matrix: -matrix @ (y * gnp.sqrt(y))), dq.PIDController(1e-8, 1e-12)

    def end(rate, y0):
        ys = dq.diffeqsolve(term, solver, 0, 30, 25, y0, rate * gnp.eye(size), stepsize_controller=controller).ys
        return ys.mean()

    starts = np.linspace(0.01, 1, 8)
    total = lambda rate: gx.vmap(end, (None, 0))(rate, starts[:, None] * np.ones(size)).sum()
    expected = np.sum(-30 / (starts**-0.5 + 15) ** 3)  # From y = (y0^-0.5 + rate t / 2)^-2.
    assert gx.jit(gx.grad(total))(1.0) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("derivative", [gx.jacrev, gx.jacfwd])
def test_derivatives_through_the_time_of_an_event(derivative):
    def landing(x):
        height, drag, floor = x
        term = dq.ODETerm(lambda t, y, _: gnp.stack([y[1], drag * y[1] ** 2 - 9.8]))
        event = dq.Event(lambda t, y, args, **_: y[0] - floor, Newton(1e-12, 1e-12))
        y0 = gnp.stack([height, 0])
        solution = dq.diffeqsolve(term, dq.Tsit5(), 0, gnp.inf, None, y0, event=event, stepsize_controller=PID)
        return gnp.stack([solution.ts[0], solution.ys[0, 1]])

    assert_matches_finite_differences(landing, gnp.array([10, 0.1, 1]), derivative)


@pytest.mark.parametrize("derivative", [gx.jacrev, gx.jacfwd])
def test_implicit_adjoint_of_a_steady_state(derivative):
    def steady(source):
        term = dq.ODETerm(lambda t, y, source: source - y**3)
        event = dq.Event(dq.steady_state_event(1e-9, 1e-9))
        options = dict(stepsize_controller=PID, event=event, adjoint=dq.ImplicitAdjoint())
        return dq.diffeqsolve(term, dq.Kvaerno3(), 0, gnp.inf, None, np.ones(2), source, max_steps=10**5, **options).ys[
            0
        ]

    source = np.array([2.0, 5.0])
    np.testing.assert_allclose(derivative(steady)(source), np.diag(source ** (-2 / 3) / 3), rtol=1e-7)


@pytest.mark.parametrize("solver", [dq.Heun(), dq.ReversibleHeun()], ids=lambda solver: type(solver).__name__)
def test_backsolve_of_a_stratonovich_equation(solver):
    path = dq.VirtualBrownianTree(0, 1, 2**-10, (1,), gx.random.key(0))

    def end(rates):
        drift, noise = dq.ODETerm(lambda t, y, a: a[0] * y), dq.ControlTerm(lambda t, y, a: a[1] * y[:, None], path)
        terms = dq.MultiTerm(drift, noise)
        return dq.diffeqsolve(terms, solver, 0, 1, 2**-9, np.ones(1), rates, adjoint=dq.BacksolveAdjoint()).ys[0, 0]

    rates, slopes = np.array([-0.5, 0.3]), np.array([1, path.evaluate(0, 1)[0]])
    np.testing.assert_allclose(gx.grad(end)(rates), slopes * np.exp(rates @ slopes), rtol=2e-3)


def test_adjoints_refuse_what_they_would_get_wrong():
    with pytest.raises(NotImplementedError, match="save only"):
        loss(inputs(), dq.Tsit5(), dq.BacksolveAdjoint(), saveat=dq.SaveAt(steps=True))
    with pytest.raises(ValueError, match="only the final state"):
        loss(inputs(), dq.Tsit5(), dq.ImplicitAdjoint())
    with pytest.raises(ValueError, match="no option 'saveat'"):
        dq.BacksolveAdjoint(saveat=None)
    with pytest.raises(NotImplementedError, match="only `y0`, `args`, `terms` and the times"):
        clipped = lambda jump: dq.ClipStepSizeController(PID, jump_ts=jump[None])
        gx.grad(lambda jump: loss(inputs(), dq.Tsit5(), dq.BacksolveAdjoint(), stepsize_controller=clipped(jump)))(1.0)
    with pytest.raises(NotImplementedError, match="no derivative in the times"):
        noise = dq.ControlTerm(lambda t, y, _: y, dq.VirtualBrownianTree(0, 2, 0.1, (), gx.random.key(0)))
        gx.grad(lambda t1: dq.diffeqsolve(noise, dq.Heun(), 0, t1, 0.1, 1, adjoint=dq.BacksolveAdjoint()).ys[0])(1.0)

    def controlled(ys):
        term = dq.ControlTerm(lambda t, y, _: y, dq.LinearInterpolation(gnp.array([0.0, 1]), ys))
        return dq.diffeqsolve(term, dq.Heun(), 0, 1, 0.1, 1, adjoint=dq.BacksolveAdjoint()).ys[0]

    with pytest.raises(NotImplementedError, match="cannot differentiate a control"):
        gx.grad(controlled)(gnp.array([0.0, 1]))


LONG_SOLVE = """
import gradix as gx, gradix.numpy as gnp, gradix_diffeq as dq

def total(y0):
    term = dq.ODETerm(lambda t, y, _: -y * y)
    return dq.diffeqsolve(term, dq.Euler(), 0, 1, 1e-5, y0, max_steps=None).ys.sum()

print(gx.jit(gx.grad(total))(gnp.ones(8192)).mean())
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])  # ru_maxrss would start from the parent's.
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak of memory from /proc.")
@pytest.mark.usefixtures("on_the_cpu")
def test_memory_stays_bounded_over_a_hundred_thousand_steps():
    """All the states together would take 3.3 GB."""
    output = subprocess.run([sys.executable, "-c", LONG_SOLVE], capture_output=True, text=True, check=True).stdout
    gradient, kilobytes = map(float, output.split())
    assert gradient == pytest.approx(1 / 4, rel=1e-2)
    assert kilobytes < 600_000

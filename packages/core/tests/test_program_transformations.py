"""The transformations of whole programs, on which jit and control flow build their rules."""

import numpy as np
from numpy.testing import assert_allclose

import gradix as gx
import gradix.numpy as gnp
from gradix._ir.evaluate import evaluate_program
from gradix._tracing.primitive import BatchAxis
from gradix._tracing.staging import stage_closed
from gradix._transforms.batching import batch_program
from gradix._transforms.jvp import jvp_program
from gradix._transforms.split import split_program
from gradix._transforms.transpose import transpose_program

X, Y = np.float32([0.3, -1.2, 2.0]), np.float32([1.0, 2.0, 3.0])


def program_of(function, *examples):
    return stage_closed(function, [gx.typeof(x) for x in examples])


def test_only_outputs_that_need_one_get_a_tangent_or_an_axis():
    program = program_of(lambda x, y: [x * y, -y, y + 1], X, Y)
    differentiated, nonzero = jvp_program(program, [True, False], force=[False, False, True])
    assert nonzero == (True, False, True)
    assert_allclose(evaluate_program(differentiated, [X, Y, Y])[3:], [Y * Y, 0 * Y])
    mapped, batched = batch_program(program, BatchAxis(2), [True, False], force=[False, False, True])
    assert batched == (True, False, True)
    assert [aval.shape for aval in mapped.out_avals] == [(2, 3), (3,), (2, 3)]


def test_a_split_saves_nothing_that_is_dead_or_cheap_to_recompute():
    def f(x):
        _unused = gnp.sin(x)
        hidden = gnp.tanh(x)
        return [hidden * hidden * gnp.ones((50, 3))]

    parts = split_program(jvp_program(program_of(f, X), [True])[0], [False, True])
    _, *residuals = evaluate_program(parts.known, [X])
    assert_allclose(residuals, [np.tanh(X)], rtol=1e-6)
    (tangent,) = evaluate_program(parts.unknown, [*residuals, Y])
    assert_allclose(tangent[7], 2 * Y * np.tanh(X) / np.cosh(X) ** 2, rtol=1e-5)


def test_transposed_reads_add_into_the_running_cotangent_even_inside_a_call():
    table, index = np.arange(500, dtype=np.float32), np.int32(7)
    program = program_of(lambda t, i: [gx.jit(lambda t, i: t[i + 1] + t[20:22].sum())(t, i)], table, index)
    transposed, nonzero = transpose_program(program, [True, False], [True], accumulate=[True])
    (total,) = evaluate_program(transposed, [index, np.float32(1), table])
    assert nonzero == (True,)
    assert_allclose(total - table, np.bincount([8, 20, 21], minlength=500))
    (call,) = transposed.equations
    whole = [eq.primitive.name for eq in call.primitive.program.equations if eq.outputs[0].aval.size == 500]
    assert whole == ["scatter", "scatter"]


def test_a_repeated_call_is_transformed_once():
    layer = gx.jit(lambda x: gnp.sin(x) * x)

    def loss(x):
        for _ in range(5):
            x = layer(x)
        return x.sum()

    program = program_of(lambda rows: [gx.vmap(gx.grad(loss))(rows)], np.stack([X, Y]))
    calls = [eq.primitive for eq in program.equations if eq.primitive.name == "call"]
    assert len(calls) == 10
    assert len({call.program for call in calls}) <= 3  # Forward, and backward from a shared or a mapped cotangent.

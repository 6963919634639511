"""What must hold of every program. Each property raises `Disagreement` if it does not."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import gradix as gx
import gradix.numpy as gnp
from gradix._tracing.core import reference_evaluation
from gradix.testing import meshes, plain
from gradix.testing.program import IMPORTS, Program, Value, draw, is_inexact
from gradix.testing.variants import DERIVATIVE_ERROR, inexact

STEP_SIZES = (1e-6, 3e-8, 1e-9)
DIFFERENCE_ERROR = 1e-6
FLOAT64_NOISE = 1e-14


class Disagreement(AssertionError):
    """Two ways of computing the same thing gave different results."""


def _load(program: Program, **replacements: Any) -> tuple[Callable[..., Any], list[Any]]:
    names: dict[str, Any] = {}
    exec(IMPORTS, names)
    names.update(replacements)
    exec(compile(program.definitions(), f"<random program {program.seed}>", "exec"), names)
    return names["program"], [gnp.asarray(x) for x in names["inputs"]]


def _evaluate(program: Program, **replacements: Any) -> list[np.ndarray]:
    with reference_evaluation():
        f, inputs = _load(program, **replacements)
        return [np.asarray(x) for x in f(*inputs)]


def _wide(x: Any) -> np.ndarray:
    x = np.asarray(x)
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def _largest(x: np.ndarray) -> float:
    return float(np.max(np.abs(x), initial=0, where=np.isfinite(x)))


def _require_close(what: str, actual: np.ndarray, expected: np.ndarray, tolerance: float | np.ndarray) -> None:
    with np.errstate(invalid="ignore"):
        wrong = (actual != expected) & ~((actual != actual) & (expected != expected))
        if np.any(tolerance):
            wrong &= ~(np.abs(_wide(actual) - _wide(expected)) <= tolerance)
    if wrong.any():
        index = tuple(map(int, np.argwhere(wrong)[0]))
        raise Disagreement(
            f"{what} differs in {wrong.sum()} of {wrong.size} elements. At {list(index)} it is {actual[index]} and "
            f"should be {expected[index]}, give or take {np.broadcast_to(tolerance, wrong.shape)[index]:.2g}."
        )


def _require_same(what: str, values: Sequence[Value], actual: Sequence[Any], expected: Sequence[np.ndarray]) -> None:
    for value, got, want in zip(values, map(np.asarray, actual), expected, strict=True):
        for array in (got, want):
            if (array.shape, array.dtype.name) != (value.shape, value.dtype):
                raise Disagreement(
                    f"{value} is {array.dtype}{list(array.shape)}, not {value.dtype}{list(value.shape)}."
                )
        # Each side may be out by `error`. Only a derivative can exceed its bound, and then its error grows with it.
        tolerance = 2 * value.error * max(1, _largest(_wide(want)) / value.bound) if value.error else 0
        _require_close(f"{what} {value}", got, want, tolerance)


def matches_python_loops(program: Program) -> None:
    """`vmap` and control flow give what Python's own loops and branches give."""
    _require_same("The evaluated", program.outputs, _evaluate(program), _evaluate(program, **plain.NAMES))


def matches_evaluator(program: Program) -> None:
    """Compiled code gives what the evaluator gives, leaves its inputs alone, and keeps nothing between calls."""
    expected = _evaluate(program)
    f, inputs = _load(program)
    originals = [np.array(x) for x in inputs]
    compiled = gx.jit(f)
    first, second = compiled(*inputs), compiled(*inputs)
    _require_same("The compiled", program.outputs, first, expected)
    for value, again, before in zip(program.outputs, second, first):
        _require_close(f"On a second call, {value}", np.asarray(again), np.asarray(before), 0)
    for value, after, before in zip(program.inputs, inputs, originals):
        _require_close(f"After the call, the input {value}", np.asarray(after), before, 0)


def survives_donation(program: Program) -> None:
    """Compiled code that may overwrite its inputs still gives what the evaluator gives."""
    expected = _evaluate(program)
    f, inputs = _load(program)
    actual = gx.jit(f, donate_argnums=tuple(range(len(inputs))))(*inputs)
    _require_same("The compiled", program.outputs, actual, expected)


def matches_eagerly(program: Program) -> None:
    """Without `jit`, where each operation is evaluated or compiled alone, the results are the evaluator's."""
    f, inputs = _load(program)
    _require_same("The eager", program.outputs, f(*inputs), _evaluate(program))


def matches_unsharded(program: Program) -> None:
    """On a mesh, however the values are laid out, the results are those of the evaluator on one device."""
    f, inputs = _load(program)
    _require_same("The sharded", program.outputs, f(*inputs), _evaluate(program, **meshes.UNSHARDED))


def _directions(program: Program, values: Sequence[Value]) -> tuple[Any, ...]:
    return tuple(gnp.asarray(draw((program.seed, x.number, 1), x.shape, x.dtype)) for x in values)


def _differentiable_part(program: Program) -> tuple[Callable[..., tuple[Any, ...]], tuple[Any, ...]]:
    """The program as a function from its inexact inputs to its inexact outputs, and those inputs."""
    f, inputs = _load(program)
    varies = [is_inexact(value.dtype) for value in program.inputs]

    def part(*primals: Any) -> tuple[Any, ...]:
        remaining = iter(primals)
        results = f(*(next(remaining) if chosen else x for x, chosen in zip(inputs, varies)))
        return tuple(y for y, value in zip(results, program.outputs) if is_inexact(value.dtype))

    return part, tuple(x for x, chosen in zip(inputs, varies) if chosen)


def matches_differences(program: Program) -> None:
    """The JVP is the slope that finite differences measure, in float64.

    A kink or a jump within a step makes the slopes on the two sides differ by more than it spoils their mean, so their
    difference widens the tolerance. Jumps on both sides may cancel, so a failure must hold at smaller steps too.
    """
    with reference_evaluation():
        f, primals = _differentiable_part(program)
        tangents = _directions(program, inexact(program.inputs))
        centres, slopes = gx.jvp(f, primals, tangents)
        outputs = inexact(program.outputs)
        _require_same("The JVP's primal", outputs, centres, [np.asarray(y) for y in f(*primals)])

        def compare(step: float) -> None:
            ahead, behind = (f(*(x + h * dx for x, dx in zip(primals, tangents))) for h in (step, -step))
            for value, *arrays in zip(outputs, slopes, centres, ahead, behind):
                slope, centre, high, low = map(_wide, arrays)
                noise = FLOAT64_NOISE * max(value.bound, _largest(centre)) / step
                tolerance = DIFFERENCE_ERROR * (1 + _largest(slope)) + noise + np.abs(high - 2 * centre + low) / step
                _require_close(f"The tangent of {value}", slope, (high - low) / (2 * step), tolerance)

        failures = []
        for step in STEP_SIZES:
            try:
                return compare(step)
            except Disagreement as failure:
                failures.append(failure)
        raise failures[0]


def transposes(program: Program) -> None:
    """The VJP is the transpose of the JVP: <u, J v> = <J^T u, v> for random u and v."""
    inputs, outputs = inexact(program.inputs), inexact(program.outputs)
    with reference_evaluation():
        f, primals = _differentiable_part(program)
        tangents, cotangents = _directions(program, inputs), _directions(program, outputs)
        pushed = gx.jvp(f, primals, tangents)[1]
        pulled = gx.vjp(f, *primals)[1](cotangents)
    left, right = (
        np.concatenate([(_wide(a) * _wide(b)).real.ravel() for a, b in zip(*pair)])
        for pair in ((cotangents, pushed), (pulled, tangents))
    )
    tolerance = DERIVATIVE_ERROR[outputs[0].dtype] * (1 + math.hypot(np.linalg.norm(left), np.linalg.norm(right)))
    if not abs(left.sum() - right.sum()) <= tolerance:
        raise Disagreement(f"<u, J v> is {left.sum()}, but <J^T u, v> is {right.sum()}.")

"""Gives library calls fixed addresses, as a graph needs: a view whose offset is computed goes through a copy."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gradix.backend import (
    Address,
    Allocate,
    Block,
    Buffer,
    Call,
    Compute,
    Constant,
    For,
    If,
    Lanes,
    Load,
    LoopIndex,
    Parallel,
    Store,
    Value,
    View,
    While,
    walk,
)

_TASK_ELEMENTS = 2048


def with_fixed_calls(block: Block) -> Block:
    staged: Block = []
    for statement in block:
        if not any(isinstance(inner, Call) for inner in walk([statement])):
            staged.append(statement)
            continue
        match statement:
            case Call():
                staged += _fixed(statement)
            case If():
                staged.append(If(statement.condition, *map(with_fixed_calls, (statement.then, statement.otherwise))))
            case While():
                staged.append(
                    While(with_fixed_calls(statement.test), statement.condition, with_fixed_calls(statement.body))
                )
            case For():
                staged.append(replace(statement, body=with_fixed_calls(statement.body)))
            case Parallel():  # Only the host can call a library, and each call fills the GPU, so the tasks take turns.
                start, count = (_integer(number, statement.index.dtype) for number in (0, statement.count))
                staged.append(For(statement.index, start, count, with_fixed_calls(statement.body)))
            case _:
                raise AssertionError(f"A {type(statement).__name__} cannot hold a call.")
    return staged


def _integer(number: int, dtype: np.dtype) -> Constant:
    return Constant(dtype, 0, dtype.type(number))


def _fixed(call: Call) -> Block:
    operands, results = (tuple(map(_stand_in, views)) for views in (call.operands, call.results))
    reads = [(view, copy) for view, copy in zip(call.operands, operands) if copy is not view]
    writes = [(view, copy) for view, copy in zip(call.results, results) if copy is not view]
    return [
        *[Allocate(copy.buffer) for _, copy in reads + writes],
        *[_copy(view, copy.buffer, inwards=True) for view, copy in reads],
        replace(call, operands=operands, results=results),
        *[_copy(view, copy.buffer, inwards=False) for view, copy in writes],
    ]


def _fastest_first(view: View) -> list[int]:
    """The axes along which a view moves."""
    moving = [axis for axis, size in enumerate(view.shape) if size > 1 and view.strides[axis]]
    return sorted(moving, key=lambda axis: abs(view.strides[axis]))


def _stand_in(view: View) -> View:
    """A view with its axes in the same order in memory, and with no gaps."""
    if not view.start.terms:
        return view
    strides = [math.prod(view.shape[axis + 1 :]) if size == 1 else 0 for axis, size in enumerate(view.shape)]
    size = 1
    for axis in _fastest_first(view):
        strides[axis], size = size, size * view.shape[axis]
    return View(Buffer(view.buffer.dtype, size), Address((), 0), view.shape, tuple(strides))


def _copy(view: View, dense: Buffer, inwards: bool) -> Parallel:
    dtype = np.dtype(np.int64 if dense.size >= 2**30 else np.int32)

    def compute(block: Block, operation: str, *operands: Value | int) -> Value:
        values = tuple(_integer(x, dtype) if isinstance(x, int) else x for x in operands)
        block.append(value := Compute(dtype, 0, operation, values))
        return value

    runs: list[tuple[int, int]] = []  # The size and stride of each stretch of evenly spaced elements.
    for axis in _fastest_first(view):
        size, stride = view.shape[axis], view.strides[axis]
        if runs and stride == math.prod(runs[-1]):
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        else:
            runs.append((size, stride))
    task, lane, outer, inner = LoopIndex(dtype, 0), LoopIndex(dtype, 0), Block(), Block()
    terms, rest = list(view.start.terms), lane
    for size, stride in runs[:-1]:
        terms.append((compute(inner, "rem", rest, size), stride))
        rest = compute(inner, "div", rest, size)  # type: ignore[assignment]
    terms += [(rest, stride) for _, stride in runs[-1:]]
    places = [(view.buffer, Address(tuple(terms), view.start.constant)), (dense, Address(((lane, 1),), 0))]
    source, target = places if inwards else reversed(places)
    inner += [value := Load(dense.dtype, 0, *source), Store(*target, value)]
    start = compute(outer, "mul", task, _TASK_ELEMENTS)
    count = compute(outer, "min", compute(outer, "sub", dense.size, start), _TASK_ELEMENTS)
    outer.append(Lanes(lane, start, count, inner, math.gcd(dense.size, _TASK_ELEMENTS)))
    return Parallel(task, -(-dense.size // _TASK_ELEMENTS), outer)

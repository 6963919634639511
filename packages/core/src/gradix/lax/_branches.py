"""Choosing between functions by a value that may not be known until the program runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.config import config
from gradix._base.source import located
from gradix._base.tracebacks import boundary
from gradix._control.cond import Cond
from gradix._control.discharge import discharged_cond
from gradix._control.programs import avals_of, share_captured
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array, ConcreteArray, as_array, scalar
from gradix._tracing.cells import Mutable, loaded, stored
from gradix._tracing.staging import replay
from gradix._transforms.custom import needs_own_references
from gradix.lax._staged_functions import flatten_arrays, require_callable, require_same_types, stage_function

_ABSENT: Any = object()


@boundary
def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any, operand: Any = _ABSENT
) -> Any:
    """Returns `true_fun(*operands)` if the scalar `pred` is true or nonzero, and `false_fun(*operands)` if not.

    Both functions are traced, and must return the same structure, shapes and dtypes. Unlike in JAX, under `vmap` each
    example runs only its own branch, so the other cannot hang it, fail its checks or put NaN in its gradient.
    The older form `cond(pred, true_operand, true_fun, false_operand, false_fun)` works too.
    """
    if len(operands) == 2 and operand is _ABSENT and not callable(true_fun) and callable(operands[1]):
        on_true, on_false = false_fun, operands[1]
        require_callable("cond", true_fun=on_true)
        return cond(pred, lambda x, _: on_true(x), lambda _, y: on_false(y), true_fun, operands[0])
    require_callable("cond", true_fun=true_fun, false_fun=false_fun)
    pred = _scalar_argument(pred, "The predicate of cond")
    if pred.dtype not in dtypes.BOOLEAN | dtypes.INTEGER | dtypes.FLOAT:
        raise TypeError(located(f"The predicate of cond must be a boolean or a real number, but it is {pred.aval}."))
    if isinstance(pred, ConcreteArray):
        index: Array = scalar(bool(pred), dtypes.INT32)
    else:
        index = ops.convert(pred if pred.dtype == dtypes.BOOL else ops.ne(pred, 0), dtypes.INT32)
    return _choose("cond", index, {"false_fun": false_fun, "true_fun": true_fun}, _operands(operands, operand))


@boundary
def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any, operand: Any = _ABSENT) -> Any:
    """Returns `branches[index](*operands)`, with the integer scalar `index` clamped into range.

    All the branches are traced, and must return the same structure, shapes and dtypes. Under `vmap` each example runs
    only its own branch.
    """
    named = {f"branch {position}": branch for position, branch in enumerate(branches)}
    require_callable("switch", **named)
    index = _scalar_argument(index, "The index of switch")
    if index.dtype not in dtypes.INTEGER:
        raise TypeError(located(f"The index of switch must be an integer, but it is {index.aval}."))
    if not named:
        raise ValueError(located("switch needs at least one branch."))
    if len(named) == 1:
        return named["branch 0"](*_operands(operands, operand))
    last = min(len(named) - 1, np.iinfo(index.dtype).max)
    if isinstance(index, ConcreteArray):
        index = scalar(min(max(int(index), 0), last), dtypes.INT32)
    else:  # Clamps before narrowing, which would wrap.
        index = ops.convert(ops.minimum(ops.maximum(index, 0), last), dtypes.INT32)
    return _choose("switch", index, named, _operands(operands, operand))


def _scalar_argument(value: Any, what: str) -> Array:
    array = as_array(value, what)
    if array.ndim:
        fix = "To choose element by element, use `gradix.numpy.where`, or `vmap` over the elements."
        raise TypeError(located(f"{what} must be a scalar, but it is {array.aval}. {fix}"))
    return array


def _operands(operands: tuple[Any, ...], operand: Any) -> tuple[Any, ...]:
    if operand is _ABSENT:
        return operands
    if operands:
        raise TypeError(located("Pass the operands either by position or as `operand=`, not both ways."))
    return (operand,)


def _choose(operation: str, index: Array, branches: dict[str, Callable[..., Any]], operands: tuple[Any, ...]) -> Any:
    if config.disable_jit and isinstance(index, ConcreteArray):
        return list(branches.values())[index](*operands)
    flat = [flatten_arrays(x, f"{operation}: operands[{position}]", True) for position, x in enumerate(operands)]
    arrays, types = [x for leaves, _ in flat for x in leaves], [(tree, avals_of(leaves)) for leaves, tree in flat]
    staged = [stage_function(operation, branch, *types) for branch in branches.values()]
    if any(isinstance(x, Mutable) for x in arrays) and any(needs_own_references(s.program, arrays) for s in staged):
        whole = [tree.unflatten(leaves) for leaves, tree in flat]
        return _choose(operation, index, {name: functools.partial(f, *whole) for name, f in branches.items()}, ())
    first, *others = [(name, s.out_tree, s.program.out_avals) for name, s in zip(branches, staged, strict=True)]
    for other in others:
        require_same_types(f"The results of the branches of {operation}", first, other)
    programs, captured = share_captured([(s.program, s.captured) for s in staged])
    updates = {var: atom for s in staged for var, atom in s.updates.items()}
    (primitive, written), given = discharged_cond(Cond(tuple(programs)), updates), [*captured, *arrays]
    arguments = loaded(given)
    if isinstance(index, ConcreteArray):  # Nothing is left to choose, and so nothing to compile.
        results = replay(primitive.branches[index], arguments)
        joined = primitive.infer(index.aval, *avals_of(arguments))
        results = [ops.convert(x, aval.dtype, aval.weak_type) for x, aval in zip(results, joined, strict=True)]
    else:
        results = primitive(index, *arguments)
    return staged[0].out_tree.unflatten(stored(results, given, written))

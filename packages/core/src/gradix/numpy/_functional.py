"""Applying a user's function across an array."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.source import located
from gradix._base.tracebacks import boundary
from gradix._ir.types import ArrayType
from gradix._jit.jit import fused
from gradix._primitives import shape as shapes
from gradix._tracing.array import Array
from gradix._transforms.vmap import vmap
from gradix.lax._arguments import as_axis, as_shape, cast, operand
from gradix.lax._branches import switch
from gradix.numpy._conversion import asarray
from gradix.numpy._creation import arange
from gradix.numpy._logic import where
from gradix.numpy._shapes import expand_dims
from gradix.typing import ArrayLike, DTypeLike

CoreAxes = list[tuple[str, ...]]
_AXES = r"\((?:\w+(?:,\w+)*)?\)"
_SIDE = rf"{_AXES}(?:,{_AXES})*"


def _parse_signature(signature: str) -> list[CoreAxes]:
    text = signature.replace(" ", "")
    if not re.fullmatch(f"{_SIDE}->{_SIDE}", text):
        raise ValueError(located(f'vectorize needs a signature such as "(m,n),(n)->(m)", got {signature!r}.'))
    return [[tuple(re.findall(r"\w+", axes)) for axes in re.findall(_AXES, side)] for side in text.split("->")]


def _record_sizes(sizes: dict[str, int], names: Sequence[str], shape: Sequence[int]) -> None:
    if len(shape) != len(names) or any(sizes.setdefault(name, n) != n for name, n in zip(names, shape)):
        raise ValueError(located(f"vectorize: the shape {shape} does not fit the core axes {names}, given {sizes}."))


def _broadcast_call(function: Callable[..., Any], arrays: Sequence[Array], core_ranks: Sequence[int]) -> Any:
    """Maps a function over the axes before each array's core axes, which broadcast."""
    leading = [x.shape[: x.ndim - rank] for x, rank in zip(arrays, core_ranks)]
    common = shapes.broadcast_shapes("vectorize", *leading)
    labels = [shapes.broadcast_labels(sizes, common) for sizes in leading]
    for axis in reversed(range(len(common))):
        function = vmap(function, tuple([0 if axis in own else None for own in labels]), axis_size=common[axis])
    kept = [tuple([common[axis] for axis in own if axis is not None]) for own in labels]
    return function(*[shapes.reshape(x, sizes + x.shape[len(own) :]) for x, sizes, own in zip(arrays, kept, labels)])


def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Collection[int | str] = frozenset(), signature: str | None = None
) -> Callable[..., Any]:
    """A function of scalars, or of the core axes in a signature such as "(m,n),(n)->(m)", made to broadcast.

    Keyword arguments, None, and the positions in `excluded` are passed on as they are.
    """
    inputs, outputs = (None, None) if signature is None else _parse_signature(signature)

    @functools.wraps(pyfunc)
    @boundary
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        places = [i for i in range(len(args)) if i not in excluded]
        if inputs is not None and len(inputs) != len(places):
            raise TypeError(located(f"The signature {signature!r} has {len(inputs)} arguments, got {len(places)}."))
        core = {i: names for i, names in zip(places, inputs or [()] * len(places)) if args[i] is not None}
        arrays, sizes = [asarray(args[i]) for i in core], dict[str, int]()
        for x, names in zip(arrays, core.values()):
            _record_sizes(sizes, names, x.shape[max(x.ndim - len(names), 0) :])

        def once(*values: Array) -> Any:
            given = dict(zip(core, values))
            result = pyfunc(*[given.get(i, arg) for i, arg in enumerate(args)], **kwargs)
            results = result if isinstance(result, tuple) else (result,)
            if outputs is not None and len(outputs) != len(results):
                raise TypeError(located(f"The signature {signature!r} has {len(outputs)} results, got {len(results)}."))
            for each, names in zip(results, outputs or [()] * len(results)):
                _record_sizes(sizes, names, np.shape(each))
            return result

        return _broadcast_call(once, arrays, list(map(len, core.values())))

    return vectorized


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any) -> Array:
    """A function applied to each vector along an axis, whose place the axes of its result take."""
    x = operand("apply_along_axis", arr)
    axis = as_axis("apply_along_axis", axis, x.ndim)

    def function(vector: Array) -> Any:
        return func1d(vector, *args, **kwargs)

    for _ in range(axis + 1, x.ndim):
        function = vmap(function, -1, -1)
    for _ in range(axis):
        function = vmap(function)
    return function(x)


def apply_over_axes(func: Callable[[Array, int], Array], a: ArrayLike, axes: Sequence[int]) -> Array:
    """A reduction `func(array, axis)` applied over each axis in turn, which stays with size 1."""
    x = operand("apply_over_axes", a)
    for axis in np.atleast_1d(axes).tolist():
        result = func(x, axis)
        if x.ndim - result.ndim not in (0, 1):
            raise ValueError(located(f"apply_over_axes needs a function that drops at most one axis of {x.aval}."))
        x = result if result.ndim == x.ndim else expand_dims(result, axis)
    return x


def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: DTypeLike = float, **kwargs: Any) -> Any:
    """The array whose element at (i, j, ...) is `function(i, j, ...)`, called with scalars of `dtype`."""
    sizes = as_shape("fromfunction", shape)
    coordinates = [shapes.pad_rank(arange(n, dtype=dtype), len(sizes) - axis, at=1) for axis, n in enumerate(sizes)]
    return _broadcast_call(functools.partial(function, **kwargs), coordinates, [0] * len(sizes))


def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    """Each element put through the function, or constant, of the last condition that holds for it.

    One further function serves where none holds; without it the result is 0 there.
    """
    values = operand("piecewise", x)
    is_listed = type(condlist) is list and all(isinstance(c, Array) and c.shape == values.shape for c in condlist)
    conditions = condlist if is_listed else asarray(condlist, bool)
    conditions = conditions[None] if not is_listed and conditions.ndim == values.ndim else conditions
    if len(funclist) - len(conditions) not in (0, 1):
        count = len(conditions)
        raise ValueError(located(f"piecewise needs {count} or {count + 1} functions, got {len(funclist)}."))
    pieces = [*funclist, 0][: len(conditions) + 1]
    if args or kw:
        pieces = [(lambda value, f=f: f(value, *args, **kw)) if callable(f) else f for f in pieces]
    functions = tuple([f if callable(f) else None for f in pieces])
    constants = [None if callable(f) else cast("piecewise", f, values.dtype) for f in pieces]
    # As in JAX, a function is traced once, unless further arguments make it a new one each time.
    return (_by_pieces if args or kw else _fused_by_pieces)(values, conditions, constants, functions)


def _by_pieces(values: Array, conditions: Any, constants: Sequence[Any], functions: Sequence[Any]) -> Array:
    which = shapes.full(ArrayType(values.shape, dtypes.INT32), len(conditions))
    for number, condition in enumerate(conditions):
        which = where(condition, number, which)

    def branch(function: Any, constant: Any) -> Callable[[Array], Array]:
        return lambda value: cast("piecewise", constant if function is None else function(value), values.dtype)

    branches = list(map(branch, functions, constants))
    return _broadcast_call(lambda number, value: switch(number, branches, value), [which, values], [0, 0])


_fused_by_pieces = fused("functions")(_by_pieces)

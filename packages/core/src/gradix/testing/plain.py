"""`vmap` and control flow as plain Python over concrete values: an oracle that shares no code with the real ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import gradix as gx
import gradix.numpy as gnp
from gradix import lax

Fn = Callable[..., Any]
Arrays = tuple[Any, ...]


def _example(x: Any, axis: int | None, index: int) -> Any:
    if axis is None:
        return x
    moved = gnp.moveaxis(x, axis, 0)
    return moved[index] if len(moved) else gnp.zeros(moved.shape[1:], x.dtype)


def _indices(length: int) -> range:
    """An empty loop still takes one example, of zeros, to learn the types of its results."""
    return range(max(length, 1))


def _stack(rows: Sequence[Arrays], length: int) -> Arrays:
    return tuple(gnp.stack(column)[:length] for column in zip(*rows))


def vmap(f: Fn, in_axes: Sequence[int | None] | None = None, out_axes: Sequence[int] | None = None) -> Fn:
    def looped(*arguments: Any) -> Arrays:
        pairs = list(zip(arguments, in_axes or [0] * len(arguments)))
        length = next(x.shape[axis] for x, axis in pairs if axis is not None)
        results = _stack([f(*(_example(x, axis, i) for x, axis in pairs)) for i in _indices(length)], length)
        return tuple(gnp.moveaxis(y, 0, axis) for y, axis in zip(results, out_axes or [0] * len(results)))

    return looped


def sequential_map(f: Fn, xs: Arrays, batch_size: int | None = None) -> Arrays:
    return vmap(lambda *slices: f(slices))(*xs)


def scan(f: Fn, init: Arrays, xs: Arrays, length: int, reverse: bool = False, unroll: int = 1) -> tuple[Arrays, Arrays]:
    order = slice(None, None, -1 if reverse else 1)
    carry, rows = init, []
    for i in _indices(length)[order]:
        carry, row = f(carry, tuple(_example(x, 0, i) for x in xs))
        rows.append(row)
    return carry if length else init, _stack(rows[order], length)


def fori_loop(start: int, stop: Any, f: Fn, carry: Arrays) -> Arrays:
    for i in range(start, int(stop)):
        carry = f(gnp.asarray(i, gnp.asarray(stop).dtype), carry)
    return carry


def while_loop(condition: Fn, f: Fn, carry: Arrays, checkpoints: int | None = None) -> Arrays:
    while condition(carry):
        carry = f(carry)
    return carry


def cond(predicate: Any, if_true: Fn, if_false: Fn, *operands: Any) -> Arrays:
    return (if_true if predicate else if_false)(*operands)


def switch(index: Any, branches: Sequence[Fn], *operands: Any) -> Arrays:
    return branches[min(max(int(index), 0), len(branches) - 1)](*operands)


class _Overlay:
    """A module with some of its names replaced."""

    def __init__(self, module: object, **replacements: Fn) -> None:
        vars(self).update(replacements, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def _unwrapped(f: Fn, policy: object = None) -> Fn:
    return f


NAMES = {
    "with_custom_jvp": _unwrapped,
    "with_custom_vjp": _unwrapped,
    "gx": _Overlay(gx, vmap=vmap, jit=_unwrapped, checkpoint=_unwrapped),
    "lax": _Overlay(
        lax, map=sequential_map, scan=scan, fori_loop=fori_loop, while_loop=while_loop, cond=cond, switch=switch
    ),
}

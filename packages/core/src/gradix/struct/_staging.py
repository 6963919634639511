"""Tracing and compiling functions of any pytrees: arrays are traced, and all other leaves are static."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import gradix as gx
from gradix import numpy as gnp
from gradix.struct._filters import is_array
from gradix.struct._module import Module, Wrapper, field
from gradix.struct._packing import Frame, Packed, call_packed, is_abstract_array, pack
from gradix.struct._pretty import tree_pformat

_run = gx.jit(call_packed)


class _Jitted(Wrapper):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _run(pack((self.fun, args, kwargs))).unpack()


def filter_jit(fun: Any = None, *, donate: str = "none") -> Any:
    """`jit` that traces the arrays in the function and its arguments, and holds all other leaves static."""
    return functools.partial(filter_jit, donate=donate) if fun is None else _Jitted(fun)


def _trace(fun: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, Packed]:
    # A new function each time, because what `fun` closes over may have changed.
    traced = gx.jit(lambda call: call_packed(call)).trace(pack((fun, args, kwargs), is_abstract_array))
    return traced, traced.out_info


def filter_eval_shape(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The result of the call with a `ShapeDtypeStruct` for each array, found without computing anything."""
    return _trace(fun, args, kwargs)[1].unpack()


def filter_make_jaxpr(fun: Callable[..., Any]) -> Callable[..., tuple[Any, Any, Any]]:
    """A function that traces `fun`, and gives the program, the types of the result's arrays, and its other leaves."""

    def make_jaxpr(*args: Any, **kwargs: Any) -> tuple[Any, Any, Any]:
        traced, result = _trace(fun, args, kwargs)
        return traced.jaxpr, result.frame.only(result.arrays), result.frame.fill([None] * len(result.arrays))

    return make_jaxpr


def _signature(arguments: Packed) -> tuple[Frame, tuple[gx.ShapeDtypeStruct, ...]]:
    types = map(gx.typeof, arguments.arrays)
    return arguments.frame, tuple([gx.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in types])


class _ClosureConverted(Module):
    consts: list[gx.Array]
    converted: Callable[..., Packed] = field(static=True, repr=False)
    signature: tuple[Frame, tuple[gx.ShapeDtypeStruct, ...]] = field(static=True, repr=False)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = pack((args, kwargs))
        if _signature(arguments) != self.signature:
            expected = tree_pformat(Packed(*self.signature).unpack(), struct_as_array=True)
            problem = f"A closure-converted function needs (args, kwargs) like its examples, {expected}"
            raise ValueError(f"{problem}, but got {tree_pformat((args, kwargs))}.")
        return self.converted(list(arguments.arrays), *self.consts).unpack()


def filter_closure_convert(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Callable[..., Any]:
    """`fn` as a pytree whose leaves are the traced values that it closes over, so that custom rules can see them.

    The result takes arguments like the examples: arrays of the same shapes and dtypes, and equal leaves otherwise.
    """
    examples = pack((args, kwargs), is_abstract_array)
    arrays = [x if is_array(x) else gnp.zeros(x.shape, x.dtype) for x in examples.arrays]
    converted, consts = gx.closure_convert(lambda arrays: call_packed(pack((fn, *examples.frame.fill(arrays)))), arrays)
    return _ClosureConverted(consts, converted, _signature(examples))


class _Checkpointed(Wrapper):
    options: dict[str, Any] = field(static=True)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return gx.checkpoint(lambda call: call_packed(call), **self.options)(pack((self.fun, args, kwargs))).unpack()


def filter_checkpoint(fun: Any = None, *, prevent_cse: bool = True, policy: Callable[..., bool] | None = None) -> Any:
    """`checkpoint` for a function whose arguments and result may have leaves that are not arrays."""
    options: dict[str, Any] = {"prevent_cse": prevent_cse, "policy": policy}
    return functools.partial(filter_checkpoint, **options) if fun is None else _Checkpointed(fun, options)


def filter_pure_callback(
    callback: Callable[..., Any],
    *args: Any,
    result_shape_dtypes: Any,
    sharding: Any = None,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Any:
    """`pure_callback` for any pytrees. What is not an array in the result must be as in `result_shape_dtypes`."""
    expected = pack(result_shape_dtypes, is_abstract_array)

    def call_on_host(call: Packed) -> list[Any]:
        function, args, kwargs = call.unpack()
        result = pack(function(*args, **kwargs))
        if result.frame != expected.frame:
            problem = f"filter_pure_callback: the callback must give {tree_pformat(result_shape_dtypes)}"
            raise ValueError(f"{problem}, but gave {tree_pformat(result.unpack())}.")
        return list(result.arrays)

    call = pack((callback, args, kwargs))
    arrays = gx.pure_callback(call_on_host, list(expected.arrays), call, sharding=sharding, vmap_method=vmap_method)
    return expected.frame.fill(arrays)

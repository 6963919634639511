"""Custom derivatives for functions of any pytrees. None stands for a tangent that is zero or does not exist."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, Generic

import gradix as gx
from gradix.custom_derivatives import SymbolicZero
from gradix.extend import boundary
from gradix.struct._filters import is_inexact_array
from gradix.struct._module import Parameters, Result
from gradix.struct._packing import Packed, pack

Rule = Callable[..., Any]


def _or_none(tangents: Sequence[Any]) -> list[Any]:
    return [None if isinstance(x, SymbolicZero) or x.dtype == gx.float0 else x for x in tangents]


class _CustomFunction(Generic[Parameters, Result]):
    __call__: Rule

    def __init__(self, fn: Callable[Parameters, Result]) -> None:
        functools.update_wrapper(self, fn, updated=())
        self.fn: Rule = fn
        self.name = getattr(fn, "__name__", type(fn).__name__)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _on_packed(self) -> Rule:
        """The function for packed positional arguments, and packed (further arguments, keyword arguments)."""

        def call(differentiable: Packed, fixed: Packed) -> Packed:
            args, kwargs = fixed.unpack()
            return pack(self.fn(*differentiable.unpack(), *args, **kwargs))

        call.__name__ = call.__qualname__ = self.name
        return call

    def _refuse_tangents(self, perturbed: Sequence[bool], allowed: str) -> None:
        if any(perturbed):
            raise RuntimeError(f"Unexpected tangent: `{self.name}` can be differentiated only by {allowed}.")


class filter_custom_jvp(_CustomFunction[Parameters, Result]):
    """`custom_jvp` for a function of any pytrees. Its keyword arguments are not differentiated."""

    fn_jvp: Rule | None = None

    def def_jvp(self, fn_jvp: Rule) -> Rule:
        """Sets the rule `fn_jvp(primals, tangents, **kwargs) -> (result, tangent)`."""
        self.fn_jvp = fn_jvp
        return fn_jvp

    @boundary
    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        function = gx.custom_jvp(self._on_packed())
        function.defjvp(self._jvp, symbolic_zeros=True)
        return function(pack(args), pack(((), kwargs))).unpack()

    def _jvp(self, primals: Sequence[Packed], tangents: Sequence[Packed]) -> tuple[Packed, Packed]:
        if self.fn_jvp is None:
            raise AttributeError(f"No JVP defined for filter_custom_jvp function {self.name}. Call its `def_jvp`.")
        args, fixed = primals
        self._refuse_tangents([x is not None for x in _or_none(tangents[1].arrays)], "its positional arguments")
        value, tangent = self.fn_jvp(args.unpack(), args.frame.only(_or_none(tangents[0].arrays)), **fixed.unpack()[1])
        result = pack(value)
        slopes = zip(result.arrays, result.frame.at_gaps(tangent, f"The tangent from the JVP rule of `{self.name}`"))
        filled = [SymbolicZero(gx.typeof(x)) if dx is None or not is_inexact_array(x) else dx for x, dx in slopes]
        return result, Packed(result.frame, filled)


class filter_custom_vjp(_CustomFunction[Parameters, Result]):
    """`custom_vjp` for a function of any pytrees, which is differentiated by its first argument alone.

    The rules get `perturbed`, a tree like that argument which says of each leaf whether it is being differentiated.
    """

    fn_fwd: Rule | None = None
    fn_bwd: Rule | None = None

    def def_fwd(self, fn_fwd: Rule) -> Rule:
        """Sets the rule `fn_fwd(perturbed, first, *args, **kwargs) -> (result, residuals)`."""
        self.fn_fwd = fn_fwd
        return fn_fwd

    def def_bwd(self, fn_bwd: Rule) -> Rule:
        """Sets the rule `fn_bwd(residuals, cotangent, perturbed, first, *args, **kwargs) -> cotangent of first`."""
        self.fn_bwd = fn_bwd
        return fn_bwd

    @boundary
    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if not args:
            raise TypeError(f"`{self.name}` is differentiated by its first argument, which must be positional.")
        function = gx.custom_vjp(self._on_packed())
        function.defvjp(self._forward, self._backward, symbolic_zeros=True)
        return function(pack(args[:1]), pack((args[1:], kwargs))).unpack()

    def _forward(self, first: Packed, fixed: Packed) -> tuple[Packed, Packed]:
        if self.fn_fwd is None or self.fn_bwd is None:
            raise AttributeError(f"filter_custom_vjp function {self.name} needs both `def_fwd` and `def_bwd`.")
        self._refuse_tangents([x.perturbed for x in fixed.arrays], "its first argument")
        (perturbed,) = first.frame.only([x.perturbed for x in first.arrays], others=False)
        (vjp_arg,), (args, kwargs) = (part.frame.fill([x.value for x in part.arrays]) for part in (first, fixed))
        result, residuals = self.fn_fwd(perturbed, vjp_arg, *args, **kwargs)
        return pack(result), pack((residuals, perturbed, vjp_arg, args, kwargs))

    def _backward(self, saved: Packed, cotangent: Packed) -> tuple[Packed, None]:
        assert self.fn_bwd is not None
        residuals, perturbed, vjp_arg, args, kwargs = saved.unpack()
        given = cotangent.frame.only(_or_none(cotangent.arrays))
        gradient = self.fn_bwd(residuals, given, perturbed, vjp_arg, *args, **kwargs)
        frame = pack((vjp_arg,)).frame
        return Packed(frame, frame.at_gaps((gradient,), f"The result of the backward rule of `{self.name}`")), None

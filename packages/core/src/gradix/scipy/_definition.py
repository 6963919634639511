"""Turns a formula on floats of one dtype into a public function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix.lax._numerics import in_working_precision
from gradix.numpy._promotion import promote_inexact

Formula = Callable[..., Any]
Function = TypeVar("Function", bound=Formula)


def real_function(*, wide: bool = False, if_complex: Formula | None = None) -> Callable[[Function], Function]:
    """Promotes the arguments, works in at least float32, or in float64 if `wide`, and compiles eager calls.

    Complex arguments go to `if_complex`, and without it are an error. Editors show the formula's own signature, so its
    annotations say what a caller may pass, although the formula gets only arrays.
    """

    def decorate(formula: Formula) -> Any:
        signature, name = inspect.signature(formula), formula.__name__

        @functools.wraps(formula)
        def function(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            arrays = promote_inexact(name, *bound.args)
            if arrays[0].dtype not in dtypes.COMPLEX:
                return in_working_precision(name, formula, arrays, wide)
            if if_complex is None:
                raise ValueError(located(f"{name} does not support complex-valued inputs, got {arrays[0].aval}."))
            return ops.convert(if_complex(*arrays), arrays[0].dtype, all(x.weak_type for x in arrays))

        return fused()(function)

    return decorate

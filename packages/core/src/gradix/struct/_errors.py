"""Errors that depend on the values of arrays, and so are raised when compiled code runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradix import extend
from gradix import numpy as gnp
from gradix.dtypes import prng_key
from gradix.errors import JaxRuntimeError
from gradix.struct._filters import is_array
from gradix.tree_util import tree_map


class EquinoxRuntimeError(JaxRuntimeError):
    """What `error_if` raises."""


def _spoiled(x: Any, failed: Any) -> Any:
    """`x`, or where `failed` the most conspicuous value of its dtype. A key has none."""
    if not is_array(x) or gnp.issubdtype(x.dtype, prng_key):
        return x
    if gnp.issubdtype(x.dtype, gnp.inexact):
        return gnp.where(failed, gnp.nan, x)
    return gnp.where(failed, x.dtype.type(gnp.iinfo(x.dtype).max) if gnp.issubdtype(x.dtype, gnp.integer) else True, x)


def branched_error_if(x: Any, pred: Any, index: Any, msgs: Sequence[str], *, on_error: str = "default") -> Any:
    """Like `error_if`, with the message `msgs[index]`, where `index` may be traced."""
    if on_error not in ("default", "raise", "nan", "off"):
        raise ValueError(f"error_if: `on_error` must be 'default', 'raise', 'nan' or 'off', but got {on_error!r}.")
    if on_error == "off" or pred is False:
        return x
    if on_error == "nan":
        failed = gnp.any(pred)
        return tree_map(lambda leaf: _spoiled(leaf, failed), x)
    for position, message in enumerate(msgs):
        failed = pred if len(msgs) == 1 else gnp.logical_and(pred, gnp.clip(index, 0, len(msgs) - 1) == position)
        extend.check(gnp.logical_not(failed), message, exception=EquinoxRuntimeError)
    return x


def error_if(x: Any, pred: Any, msg: str, *, on_error: str = "default") -> Any:
    """Returns `x`, after raising `EquinoxRuntimeError(msg)` if any element of `pred` is true. Works under `jit`.

    With `on_error="nan"` the arrays in `x` are filled with NaN instead, and with "off" nothing is checked.
    """
    return branched_error_if(x, pred, 0, [msg], on_error=on_error)

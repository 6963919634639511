"""Says how two outcomes of a call differ."""

from __future__ import annotations

import math
import types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import scipy.special
from calls import Call

TOLERANCES = {"bfloat16": 4e-2, "float16": 5e-3}
TOLERANCE = 1e-4
# A vector may be multiplied by any number of magnitude 1, and eigenvalues and roots come in any order.
UP_TO_PHASE = ("jnp.linalg.eigh", "jnp.linalg.svd", "jnp.linalg.eig", "jnp.linalg.eigvals", "jnp.roots")
UNSPECIFIED = ("jnp.empty", "jnp.empty_like")
REFERENCE_LAX = types.SimpleNamespace(**vars(np) | {"lgamma": scipy.special.gammaln, "digamma": scipy.special.digamma})
REFERENCE = {"jnp": np, "lax": REFERENCE_LAX, "nn": scipy.special, "special": scipy.special, "inf": math.inf}


class Difference(NamedTuple):
    call: Call
    aspect: str
    ours: Any
    theirs: Any


def widened(x: np.ndarray) -> np.ndarray:
    return x if x.dtype.kind in "biu" else x.astype(complex if x.dtype.kind == "c" else float)


def agree(call: Call, ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Integers are equal, and floats close at the precision of the narrowest one that takes part."""
    if ours.dtype.kind in "biu":
        return np.array_equal(ours, theirs)
    tolerance = max(TOLERANCES.get(x.dtype.name, TOLERANCE) for x in [ours, *call.arrays.values()])
    ours, theirs = widened(ours), widened(theirs)
    if call.function in UP_TO_PHASE:
        ours, theirs = np.sort(abs(ours), None), np.sort(abs(theirs), None)
    return np.allclose(ours, theirs, tolerance, tolerance, equal_nan=True) or (
        ours.dtype.kind == "c"
        and all(np.allclose(part(ours), part(theirs), tolerance, tolerance, True) for part in (np.real, np.imag))
    )


def zeros_agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.dtype.kind != "f" and ours.dtype != ml_dtypes.bfloat16:
        return True
    return not ((ours == 0) & (theirs == 0) & (np.signbit(ours) != np.signbit(theirs))).any()


def differences(call: Call, ours: dict, theirs: dict) -> Iterator[Difference]:
    def summary(outcome: dict) -> str:
        return f"{outcome['error'][0]}: {outcome['message']}" if "error" in outcome else "returns"

    if "error" in ours or "error" in theirs:
        if "error" not in ours or "error" not in theirs:
            yield Difference(call, "raises" if "error" in ours else "accepts", summary(ours), summary(theirs))
        elif theirs["error"][0] not in ours["error"]:
            yield Difference(call, "exception", summary(ours), summary(theirs))
    elif ours["structure"] != theirs["structure"]:
        yield Difference(call, "structure", ours["structure"], theirs["structure"])
    else:
        for (x, x_weak), (y, y_weak) in zip(ours["leaves"], theirs["leaves"]):
            if x.shape != y.shape:
                yield Difference(call, "shape", x.shape, y.shape)
            elif x.dtype != y.dtype:
                yield Difference(call, "dtype", x.dtype, y.dtype)
            elif x_weak != y_weak:
                yield Difference(call, "weakness", x_weak, y_weak)
            elif call.function in UNSPECIFIED:
                continue
            elif not agree(call, x, y):
                yield Difference(call, "values", x, y)
            elif not zeros_agree(x, y):
                yield Difference(call, "zeros", x, y)


def reference_agrees(call: Call, ours: dict) -> bool:
    """Whether NumPy or SciPy, in double precision, gives our values, or raises as we do."""
    try:
        with warnings.catch_warnings(action="ignore"):
            result = eval(call.text, REFERENCE | {name: widened(x) for name, x in call.arrays.items()})
    except Exception as error:
        return "error" in ours and not isinstance(error, AttributeError) and "keyword" not in str(error)
    leaves = [np.asarray(x) for x in (result if isinstance(result, (tuple, list)) else [result])]
    if "error" in ours or len(leaves) != len(ours["leaves"]):
        return False
    with warnings.catch_warnings(action="ignore"):
        pairs = [(x, y.astype(x.dtype)) for (x, _), y in zip(ours["leaves"], leaves)]
        return all(x.shape == y.shape and agree(call, x, y) and zeros_agree(x, y) for x, y in pairs)


def signature_problems(ours: list[tuple[str, str]], theirs: list[tuple[str, str]]) -> Iterator[str]:
    """The ways to pass an argument that JAX has and gradix lacks. More ways do no harm."""
    kinds, positional = dict(ours), [name for name, kind in ours if kind.startswith("POSITIONAL")]
    for position, (name, kind) in enumerate(theirs):
        if name.startswith("_") or kind.startswith("VAR"):
            continue
        is_in_place = position < len(positional) and ("KEYWORD" not in kind or positional[position] == name)
        if "KEYWORD" in kind and "KEYWORD" not in kinds.get(name, "") and "VAR_KEYWORD" not in kinds.values():
            yield f"lacks the keyword `{name}`"
        elif "POSITIONAL" in kind and not (is_in_place or "VAR_POSITIONAL" in kinds.values()):
            yield f"lacks `{name}` at position {position}"

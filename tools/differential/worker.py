"""Answers pickled requests with whichever library `import jax` finds."""

from __future__ import annotations

import faulthandler
import functools
import inspect
import math
import os
import pickle
import sys
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn
from jax.scipy import special

NAMES = {"jnp": jnp, "lax": lax, "nn": nn, "special": special, "inf": math.inf}
SECONDS_TO_HANG = 60
SECONDS_FOR_EACH_CALL = 3e-4


@functools.lru_cache(1)
def function_of(source, jit):
    return jax.jit(eval(source, NAMES)) if jit else eval(source, NAMES)


def prepare(text, arrays, jit):
    return function_of(f"lambda {', '.join(arrays)}: {text}", jit), [jnp.asarray(x) for x in arrays.values()]


def flatten(result):
    """A description of the containers, and each leaf as a NumPy array with its weakness, or None for a Python value."""
    if isinstance(result, (tuple, list)):
        parts = [flatten(part) for part in result]
        kind = getattr(result, "_fields", type(result).__name__)
        return (kind, [structure for structure, _ in parts]), [leaf for _, leaves in parts for leaf in leaves]
    if isinstance(result, jax.Array):
        return "array", [(np.array(result), result.weak_type)]
    if isinstance(result, (np.ndarray, np.generic, int, float)):
        return "value", [(np.array(result), None)]
    return str(result), []


def outcome(text, arrays, jit):
    try:
        function, arguments = prepare(text, arrays, jit)
        structure, leaves = flatten(function(*arguments))
    except Exception as error:
        kinds = [kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins"]
        return {"error": kinds, "message": str(error).strip().partition("\n")[0]}
    return {"structure": structure, "leaves": leaves}


def seconds(text, arrays, jit, calls):
    """The best time of so many calls, or of fewer if they are long. None if the call raises."""
    try:
        function, arguments = prepare(text, arrays, jit)
        jax.block_until_ready(function(*arguments))
    except Exception:
        return None
    times = []
    while len(times) < 3 or (len(times) < calls and sum(times) - max(times) < calls * SECONDS_FOR_EACH_CALL):
        start = time.perf_counter()
        wait(function(*arguments))
        times.append(time.perf_counter() - start)
    return min(times)


def wait(result):
    if isinstance(result, (tuple, list)):
        return [wait(part) for part in result]
    return result.block_until_ready() if hasattr(result, "block_until_ready") else result


def signatures(module):
    """The names and kinds of the parameters of each public function."""
    found = {}
    for name, function in inspect.getmembers(eval(module, NAMES), callable):
        if not name.startswith("_") and not isinstance(function, type) and type(function).__module__ != "typing":
            try:
                found[name] = [(p.name, p.kind.name) for p in inspect.signature(function).parameters.values()]
            except ValueError:
                found[name] = []
    return found


def serve():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints stays out of the replies.
    warnings.simplefilter("ignore")
    while sys.stdin.buffer.peek():
        request, *arguments = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(SECONDS_TO_HANG, exit=True)
        pickle.dump(globals()[request](*arguments), replies)
        faulthandler.cancel_dump_traceback_later()
        replies.flush()


if __name__ == "__main__":
    serve()

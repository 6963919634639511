"""The options `in_shardings` and `out_shardings` of `jit`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from gradix._base.pytree import tree_leaves, tree_map
from gradix._base.source import located
from gradix._ir.program import Atom, Program
from gradix._jit.arguments import Selection
from gradix._jit.sharded_arrays import is_first_device
from gradix._sharding.constraints import map_shardings, resharded
from gradix._sharding.reshard import Reshard
from gradix._sharding.shardings import PartitionSpec, Sharding, SingleDeviceSharding, as_sharding
from gradix._tracing.cells import Mutable
from gradix._transforms.flags import merge, partition


class Argument(Reshard):
    """One of `in_shardings`. Where its `jit` is outermost, the argument arrives with this sharding."""

    name = "reshard"


def checked_shardings(option: str, prefix: Any) -> Any:
    """Bare specs stay as they are, for the mesh that is in scope when the function is called."""
    what = f"jit: each of `{option}`"
    return tree_map(lambda target: target if isinstance(target, PartitionSpec) else as_sharding(target, what), prefix)


def first_device_platform(*prefixes: Any) -> str | None:
    """If all the shardings name one back end's first device, the program needs no mesh."""
    named = set(tree_leaves(prefixes))
    sharding = named.pop() if len(named) == 1 else None
    return (
        sharding.device.platform if isinstance(sharding, SingleDeviceSharding) and is_first_device(sharding) else None
    )


def with_shardings(function: Callable[..., Any], static: Selection, inputs: Any, outputs: Any) -> Callable[..., Any]:
    """The function with shardings for its traced positional arguments and its results."""
    inputs, is_plain = tuple(inputs) if isinstance(inputs, list) else inputs, first_device_platform(inputs, outputs)

    def laid_out(tree: Any, prefix: Any, option: str, kind: type[Reshard]) -> Any:
        def leaf(x: Any, sharding: Sharding | None) -> Any:
            return x if is_plain or sharding is None or isinstance(x, Mutable) else resharded(x, sharding, option, kind)

        return map_shardings(leaf, tree, prefix, f"jit {option}")

    @functools.wraps(function)
    def constrained(*args: Any, **kwargs: Any) -> Any:
        is_static = [position in static.positions(len(args)) for position in range(len(args))]
        traced, fixed = partition(args, is_static)
        if type(inputs) is tuple and len(inputs) != len(traced):
            problem = "jit in_shardings must be a tree prefix of the positional arguments that are not static"
            found = f"got a tuple or list of length {len(inputs)} for an args tuple of length {len(traced)}"
            raise ValueError(located(f"{problem}, but {found}. Give one entry for each, or one sharding for all."))
        args = tuple(merge(is_static, laid_out(tuple(traced), inputs, "in_shardings", Argument), fixed))
        return laid_out(function(*args, **kwargs), outputs, "out_shardings", Reshard)

    return constrained


def requested_outputs(program: Program) -> list[Sharding | None]:
    """The shardings that the program itself gives its results, as the user spelled them."""
    stated: dict[Atom, Sharding] = {
        eq.outputs[0]: eq.primitive.sharding for eq in program.equations if isinstance(eq.primitive, Reshard)
    }

    def requested(atom: Atom) -> Sharding | None:
        sharding = stated.get(atom)
        if sharding is None or PartitionSpec.UNCONSTRAINED in sharding.spec.partitions:
            return None
        return sharding if sharding.divides(atom.aval.shape) else None

    return list(map(requested, program.outputs))

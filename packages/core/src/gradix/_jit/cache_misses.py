"""`explain_cache_misses`: why a function is being traced."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from gradix._base.config import TRACING_OPTIONS
from gradix._base.log import warn
from gradix._base.pytree import PyTreeDef, keystr, leaf_paths
from gradix._base.source import describe, is_internal, user_location
from gradix._ir.debug_info import DebugInfo
from gradix._ir.types import ArrayType
from gradix._jit.arguments import Static
from gradix._tracing.primitive import BatchAxis

_MOST_LINES = 12
_seen: weakref.WeakSet[CodeType] = weakref.WeakSet()


class Signature(NamedTuple):
    """How the key of a trace begins."""

    tree: PyTreeDef
    types: tuple[ArrayType, ...]
    options: tuple[Any, ...]
    axes: tuple[BatchAxis, ...]


def explain(info: DebugInfo, key: tuple[Any, ...], earlier: Iterable[tuple[Any, ...]]) -> None:
    """For a key that is not among the earlier ones of a function's traces."""
    if info.code is not None and is_internal(info.code):
        return
    now, *others = [Signature(*item[:4]) for item in (key, *earlier)]
    lines = min([[*_differences(info, now, before)] for before in reversed(others)], key=len, default=None)
    if lines is None:
        reason = "it is traced for the first time."
        if info.code in _seen:
            reason = "it is a new function object, though its code has been traced before. Define and jit it only once."
    elif not lines:
        reason = "it closes over values of a transformation that has ended. Pass them as arguments."
    else:
        shown = lines[:_MOST_LINES] + [f"and {len(lines) - _MOST_LINES} more"] * (len(lines) > _MOST_LINES)
        reason = "\n  * ".join(["it differs from the closest earlier call:", *shown])
    if info.code is not None:
        _seen.add(info.code)
    place = describe(user_location())
    warn("TRACING CACHE MISS at %s, of `%s` (%s): %s", place, info.function_name, info.source, reason)


def _differences(info: DebugInfo, now: Signature, before: Signature) -> Iterator[str]:
    new, old = _arguments(info, now), _arguments(info, before)
    for name in {**new, **old}:
        if name not in new or name not in old:
            yield f"`{name}` is {'now' if name in new else 'no longer'} passed"
        elif new[name][0] != old[name][0]:
            yield from _structural_differences(name, new[name][0], old[name][0])
        elif new[name][1] != old[name][1]:
            for path, a, b in zip(leaf_paths(new[name][0]), new[name][1], old[name][1], strict=True):
                if a != b:
                    yield f"`{name}{keystr(path)}` is now {_type(a)}, and was {_type(b)}"
    for option, a, b in zip(TRACING_OPTIONS, now.options, before.options, strict=True):
        if a != b:
            yield f"the option {option} is now {a!r}, and was {b!r}"
    if new.keys() == old.keys() and now.tree.children()[1].node_data() != before.tree.children()[1].node_data():
        yield "other arguments are passed by keyword"
    if now.axes != before.axes:
        sizes = [{axis.name: axis.size for axis in signature.axes} for signature in (now, before)]
        yield f"the named axes are now {sizes[0]}, and were {sizes[1]}"


def _arguments(info: DebugInfo, signature: Signature) -> dict[str, tuple[PyTreeDef, list[ArrayType]]]:
    """The structure and the types of each argument, by name."""
    types = iter(signature.types)
    return {
        name: (tree, [next(types) for _ in range(tree.num_leaves)]) for name, tree in info.arguments(signature.tree)
    }


def _structural_differences(name: str, now: PyTreeDef, before: PyTreeDef) -> Iterator[str]:
    """The innermost nodes at which two structures part."""
    new, old = now.node_data(), before.node_data()
    if new is not None and new == old and len(now.children()) == len(before.children()):
        stand_ins = [PyTreeDef.from_node_data_and_children(None, ())] * len(now.children())
        paths = leaf_paths(PyTreeDef.from_node_data_and_children(new, stand_ins))
        for path, a, b in zip(paths, now.children(), before.children(), strict=True):
            if a != b:
                yield from _structural_differences(name + keystr(path), a, b)
    elif new is not None and old is not None and new[0] is old[0] is Static:
        hint = ", which prints alike but is not equal" if repr(new[1]) == repr(old[1]) else ""
        yield f"the static `{name}` is now {new[1]!r}, and was {old[1]!r}{hint}"
    else:
        yield f"`{name}` now has the structure {now}, and had {before}"


def _type(aval: ArrayType) -> str:
    return str(aval.with_weak_type(False)) + " (weakly typed, as Python numbers are)" * aval.weak_type

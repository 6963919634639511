"""From trees of modules and arrays to named entries, and back into a tree that is alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

import gradix
from gradix import numpy as gnp
from gradix.tree_util import PyTreeDef, keystr, tree_flatten_with_path, tree_map
from gradix_nn._graph.nodes import is_node
from gradix_nn._graph.operations import state, update
from gradix_nn._graph.variables import is_variable, raw_value_of
from gradix_nn.checkpoint._entries import SCALARS, is_key
from gradix_nn.checkpoint._file import CheckpointError, FilePath, read, write

Tree = TypeVar("Tree")

_SHOWN_PROBLEMS = 5


def _states(tree: Any) -> Any:
    """With each module replaced by its state, which holds a shared variable once and has no cycles."""
    return tree_map(lambda x: state(x) if is_node(x) and not is_variable(x) else x, tree, is_leaf=is_node)


def _flatten(tree: Any) -> tuple[list[str], list[Any], PyTreeDef]:
    """The names and values of the leaves, and their structure. A variable adds nothing to the name of its value."""
    states = _states(tree)
    values = tree_map(raw_value_of, states, is_leaf=is_variable)
    named = tree_flatten_with_path(values)[0]
    names = [keystr(path, simple=True, separator=".") for path, _ in named]
    taken = {"__metadata__"}
    for name in names:
        if name in taken:
            raise ValueError(f"A checkpoint's entry would have the name {name!r}, which is taken. Rename its key.")
        taken.add(name)
    return names, [leaf for _, leaf in named], gradix.tree.structure(states)


def save(path: FilePath, tree: Any, *, metadata: Mapping[str, Any] | None = None) -> None:
    """Writes the arrays, keys, numbers and strings in `tree`: any pytree, which may hold modules and optimisers.

    Functions and static attributes are code, and are left out. `metadata` is anything that JSON can hold. The file is
    replaced in one step, so a crash or a full disk leaves the previous one whole. If some array is split between
    processes, all of them must call this. The first writes the file, and the others wait for it.
    """
    names, leaves, _ = _flatten(tree)
    entries = {name: leaf for name, leaf in zip(names, leaves) if not callable(leaf)}
    (_write_together if any(map(_is_split, leaves)) else write)(path, entries, dict(metadata or {}))


def _is_split(leaf: Any) -> bool:
    """Whether some part of it is held only by other processes."""
    return isinstance(leaf, gradix.Array) and not (leaf.is_fully_addressable or leaf.is_fully_replicated)


def _write_together(path: FilePath, entries: Mapping[str, Any], metadata: Mapping[str, Any]) -> None:
    is_writer, is_written, whole = gradix.process_index() == 0, False, {}
    for name, leaf in entries.items():
        gathered = (
            gradix.device_put(leaf, gradix.NamedSharding(leaf.sharding.mesh, gradix.P())) if _is_split(leaf) else leaf
        )
        whole[name] = gathered if is_writer else None  # The others hold one whole array at a time.
    try:
        if is_writer:
            write(path, whole, metadata)
            is_written = True
    finally:
        has_succeeded = gradix.experimental.multihost_utils.broadcast_one_to_all(is_written)
    if not has_succeeded:
        raise OSError(f"The first process could not save {path}.")


def _is_scalar(leaf: Any) -> bool:
    return type(leaf) in SCALARS.values()


def _type_of(leaf: Any) -> str:
    return f"{leaf.dtype}{list(leaf.shape)}" if hasattr(leaf, "shape") else type(leaf).__name__


def _scalar_kind(leaf: Any) -> type | None:
    if _is_scalar(leaf):
        return type(leaf)
    is_number = getattr(leaf, "shape", None) == () and not is_key(leaf)
    return gradix.dtypes.scalar_type_of(np.zeros((), leaf.dtype)) if is_number else None


def _fits(stored: Any, wanted: Any) -> bool:
    if not (_is_scalar(stored) or _is_scalar(wanted)):
        return _type_of(stored) == _type_of(wanted)
    # A counter that starts as a Python number is an array once it has been through `jit`, so the two stand in for
    # each other.
    if _scalar_kind(stored) != _scalar_kind(wanted):
        return False
    if type(stored) is int and not _is_scalar(wanted):
        return gnp.iinfo(wanted.dtype).min <= stored <= gnp.iinfo(wanted.dtype).max
    return True


def _mismatches(stored: Mapping[str, Any], wanted: Mapping[str, Any], allow_extra: bool) -> list[str]:
    problems = []
    for name, leaf in wanted.items():
        if name not in stored:
            problems.append(f"{name!r} is missing from the file")
        elif not _fits(stored[name], leaf):
            problems.append(f"{name!r} is {_type_of(stored[name])} in the file, but {_type_of(leaf)} in the target")
    extras = [] if allow_extra else [name for name in stored if name not in wanted]
    return problems + [f"{name!r} is not in the target (`allow_extra=True` skips it)" for name in extras]


def _like(wanted: Any, stored: Any) -> Any:
    """The stored value as the same kind of object as `wanted`, and in the same place."""
    if _is_scalar(wanted):
        return type(wanted)(stored)
    if not is_key(stored):
        stored = np.asarray(stored, wanted.dtype)
    if isinstance(wanted, np.ndarray | np.generic):
        return stored if isinstance(wanted, np.ndarray) else stored[()]
    return gradix.device_put(stored, wanted.sharding if getattr(wanted, "committed", True) else None)


def _refilled(old: Any, new: Any) -> Any:
    if not is_node(old):
        return new
    update(old, new)
    return old


def load(path: FilePath, target: Tree, *, allow_extra: bool = False) -> Tree:
    """`target` with the values that a tree like it was saved with. Modules and variables in it are updated in place.

    Arrays keep the target's shapes, dtypes and shardings, which `eval_shape` can supply without computing any weights.
    With `allow_extra` the target may lack some of the entries. If the file is damaged or does not fit, this raises
    `CheckpointError` and changes nothing. No code from the file is ever run.
    """
    stored = read(path)
    names, leaves, structure = _flatten(target)
    wanted = {name: leaf for name, leaf in zip(names, leaves) if not callable(leaf)}
    if problems := _mismatches(stored, wanted, allow_extra):
        others = [f"and {len(problems) - _SHOWN_PROBLEMS} more"] if len(problems) > _SHOWN_PROBLEMS else []
        raise CheckpointError("\n  ".join([f"{path} does not fit the target:", *problems[:_SHOWN_PROBLEMS], *others]))
    restored = [_like(leaf, stored.pop(name)) if name in wanted else leaf for name, leaf in zip(names, leaves)]
    return tree_map(_refilled, target, structure.unflatten(restored), is_leaf=is_node)

"""Carrying any pytree through a transformation that takes only arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gradix as gx
from gradix.struct._filters import is_array, is_none
from gradix.tree_util import PyTreeDef, register_pytree_node, tree_flatten


@dataclasses.dataclass(frozen=True, slots=True)
class Frame:
    """A pytree without some of its leaves. None is never a leaf, so it marks the gaps."""

    treedef: PyTreeDef
    leaves: tuple[Any, ...]

    def fill(self, values: Iterable[Any]) -> Any:
        """The tree with `values` in the gaps."""
        remaining = iter(values)
        return self.treedef.unflatten([next(remaining) if leaf is None else leaf for leaf in self.leaves])

    def only(self, values: Iterable[Any], others: Any = None) -> Any:
        """The tree with `values` in the gaps, and `others` in the place of every leaf that it has."""
        remaining = iter(values)
        return self.treedef.unflatten([next(remaining) if leaf is None else others for leaf in self.leaves])

    def at_gaps(self, tree: Any, what: str) -> list[Any]:
        """What another tree has at the gaps. In that tree, None may stand for a whole subtree of Nones."""
        entries, prefix = tree_flatten(tree, is_none)
        try:
            subtrees = prefix.flatten_up_to(self.treedef.unflatten(range(len(self.leaves))))
        except ValueError:
            raise ValueError(f"{what} must have the structure {self.treedef}, but has {prefix}.") from None
        numbered = [(entry, i) for entry, subtree in zip(entries, subtrees) for i in tree_flatten(subtree)[0]]
        return [entry for entry, i in numbered if self.leaves[i] is None]


class Packed:
    """A pytree whose leaves are the arrays of another, with all the rest of that as its structure."""

    __slots__ = ("arrays", "frame")

    def __init__(self, frame: Frame, arrays: Sequence[Any]) -> None:
        self.frame, self.arrays = frame, arrays

    def unpack(self) -> Any:
        return self.frame.fill(self.arrays)


register_pytree_node(Packed, lambda packed: (packed.arrays, packed.frame), Packed)


def pack(tree: Any, is_dynamic: Callable[[Any], bool] = is_array) -> Packed:
    leaves, treedef = tree_flatten(tree)
    rest = tuple([None if is_dynamic(leaf) else leaf for leaf in leaves])
    arrays = [leaf for leaf, other in zip(leaves, rest) if other is None]
    return Packed(Frame(treedef, rest), arrays)


def is_abstract_array(x: Any) -> bool:
    return is_array(x) or isinstance(x, gx.ShapeDtypeStruct)


def call_packed(call: Packed) -> Packed:
    """Makes a packed call `(function, args, kwargs)`, and packs the result."""
    function, args, kwargs = call.unpack()
    return pack(function(*args, **kwargs))

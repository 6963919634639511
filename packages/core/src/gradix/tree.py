"""The common functions of `gradix.tree_util`, under short names."""

from gradix._base.pytree import tree_all as all
from gradix._base.pytree import tree_broadcast as broadcast
from gradix._base.pytree import tree_flatten as flatten
from gradix._base.pytree import tree_flatten_with_path as flatten_with_path
from gradix._base.pytree import tree_leaves as leaves
from gradix._base.pytree import tree_leaves_with_path as leaves_with_path
from gradix._base.pytree import tree_map as map
from gradix._base.pytree import tree_map_with_path as map_with_path
from gradix._base.pytree import tree_reduce as reduce
from gradix._base.pytree import tree_reduce_associative as reduce_associative
from gradix._base.pytree import tree_structure as structure
from gradix._base.pytree import tree_transpose as transpose
from gradix._base.pytree import tree_unflatten as unflatten
from gradix._base.tree_nodes import static

__all__ = [
    "all",
    "broadcast",
    "flatten",
    "flatten_with_path",
    "leaves",
    "leaves_with_path",
    "map",
    "map_with_path",
    "reduce",
    "reduce_associative",
    "static",
    "structure",
    "transpose",
    "unflatten",
]

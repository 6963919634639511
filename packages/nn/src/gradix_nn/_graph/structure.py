"""Taking a graph apart into a hashable definition and its leaves, and building one from them.

Nodes are numbered in the order in which they are first met, and a later meeting is a `Reference` to the number. That
is all that shared and cyclic references need.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from gradix import tree_util
from gradix_nn._graph.nodes import Key, Node, Path, is_container, plain_key
from gradix_nn._graph.pytree import Pytree, Shell
from gradix_nn._graph.static import Frozen, is_array_or_shape
from gradix_nn._graph.variables import Variable

Root = TypeVar("Root", covariant=True)  # The type of the graph that was split.


class Reference(NamedTuple):
    number: int


class VariableDef(NamedTuple):
    type: type[Variable]
    metadata: Frozen


class PytreeDef(NamedTuple):
    shell: Shell
    keys: tuple[Key, ...]
    children: tuple[Definition, ...]


class ContainerDef(NamedTuple):
    """A list, a dict or any other pytree that has no identity here."""

    type: type
    aux: Frozen
    keys: tuple[Key, ...]
    children: tuple[Definition, ...]

    def one_level(self) -> tree_util.PyTreeDef:
        return tree_util.PyTreeDef.from_node_data_and_children((self.type, self.aux.value), [_LEAF] * len(self.keys))


# None stands for a leaf that is no variable, and `Frozen` for a static value.
Definition: TypeAlias = Reference | VariableDef | PytreeDef | ContainerDef | Frozen | None

_NONE = Frozen(None)
_LEAF = tree_util.tree_structure(0)


@tree_util.register_static
class GraphDef(Generic[Root]):
    """A graph without its state: classes, static attributes, metadata and what refers to what. It is hashable."""

    __slots__ = ("_hash", "num_leaves", "root")

    def __init__(self, root: Definition, num_leaves: int) -> None:
        self.root, self.num_leaves, self._hash = root, num_leaves, hash(root)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GraphDef) and self._hash == other._hash and self.root == other.root

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphDef, (self.root, self.num_leaves)

    def __repr__(self) -> str:
        return f"GraphDef({self.root!r})"

    def apply(self, state: Any, *states: Any) -> Any:
        """`call` of the graph with these states: `graphdef.apply(state)(x)` gives the result and the split graph."""
        from gradix_nn._graph.operations import call  # That module builds on this one.

        return call((self, state, *states))


class Walk:
    """Defines values, and gathers the nodes and leaves that it meets. Nodes that are `known` become references."""

    def __init__(self, known: Sequence[Node] = ()) -> None:
        self.nodes = list(known)
        self.numbers = {id(node): number for number, node in enumerate(known)}
        self.leaves: list[Any] = []  # Variables and arrays.
        self.paths: list[Path] = []  # Of the leaves.
        self.node_paths: list[Path] = []  # Of the nodes that were not known.
        self.aliases: list[tuple[Path, Node]] = []  # Where nodes were met again.

    def graphdef(self, value: Any, all_are_state: bool = False) -> GraphDef:
        return GraphDef(self.define(value, (), all_are_state), len(self.leaves))

    def define(self, value: Any, path: Path, all_are_state: bool = False) -> Definition:
        """Numbers and other such leaves outside any node are static, unless `all_are_state`."""
        if isinstance(value, Node):
            number = self.numbers.setdefault(id(value), len(self.nodes))
            if number < len(self.nodes):
                self.aliases.append((path, value))
                return Reference(number)
            self.nodes.append(value)
            self.node_paths.append(path)
            return self.define_contents(value, path)
        if value is None:
            return _NONE
        if is_container(value):
            return self._container(value, path, all_are_state)
        if all_are_state or is_array_or_shape(value):
            self._add_leaf(value, path)
            return None
        return Frozen(value)

    def define_contents(self, node: Node, path: Path) -> VariableDef | PytreeDef:
        if isinstance(node, Variable):
            self._add_leaf(node, path)
            return VariableDef(type(node), node._static_metadata())
        assert isinstance(node, Pytree)
        values, shell = node._take_apart()
        keys = tuple(map(node._node_key, shell.names))
        children = []
        for key, value in zip(keys, values):
            children.append(self.define(value, (*path, key), node._is_pytree and not is_container(value)))
        return PytreeDef(shell, keys, tuple(children))

    def _container(self, value: Any, path: Path, all_are_state: bool) -> ContainerDef:
        pairs, aux = tree_util.flatten_one_level_with_keys(value)
        keys, children = [], []
        for entry, child in pairs:
            keys.append(plain_key(entry))
            children.append(self.define(child, (*path, keys[-1]), all_are_state))
        return ContainerDef(type(value), Frozen(aux), tuple(keys), tuple(children))

    def _add_leaf(self, leaf: Any, path: Path) -> None:
        self.leaves.append(leaf)
        self.paths.append(path)


class Builder:
    """The inverse of `Walk`. It asks `value_at` for each leaf's value, in the order of the walk.

    Where `recycled` has a node for a number, that node is changed to fit instead of a new one being made.
    """

    def __init__(
        self, value_at: Callable[[Path], Any], known: Sequence[Node] = (), recycled: Mapping[int, Node] | None = None
    ) -> None:
        self.value_at, self.nodes, self.recycled = value_at, list(known), recycled or {}

    @classmethod
    def of(
        cls, values: Sequence[Any], known: Sequence[Node] = (), recycled: Mapping[int, Node] | None = None
    ) -> Builder:
        remaining = iter(values)
        return cls(lambda path: next(remaining), known, recycled)

    def build(self, definition: Definition, path: Path = ()) -> Any:
        match definition:
            case None:
                return self.value_at(path)
            case Frozen():
                return definition.value
            case Reference():
                return self.nodes[definition.number]
            case ContainerDef():
                return definition.one_level().unflatten(self._parts(definition, path))
        node = self.recycled.get(len(self.nodes))
        if node is not None:
            self._add(node)
            self.refill(node, definition, path)
            return node
        if isinstance(definition, VariableDef):
            return self._add(self.variable(definition, self.value_at(path)))
        # The node comes before its children, which may refer to it.
        blank = self._add(definition.shell.type._node_blank())
        return definition.shell.fill(blank, self._parts(definition, path))

    def variable(self, definition: VariableDef, value: Any) -> Variable:
        return definition.type._make(value, definition.metadata.value)

    def refill(self, node: Node, definition: VariableDef | PytreeDef, path: Path = ()) -> None:
        """Makes an existing node fit the definition. Only a real change counts as a mutation."""
        if isinstance(definition, VariableDef):
            assert isinstance(node, Variable)
            node._replace_metadata(definition.metadata.value)
            node._replace_value(self.value_at(path))
            return
        assert isinstance(node, Pytree)
        values, (old_values, old_shell) = self._parts(definition, path), node._take_apart()
        if old_shell != definition.shell or not all(map(_is_same, values, old_values)):
            node._check_mutable()
            definition.shell.fill(node, values)

    def _add(self, node: Any) -> Any:
        self.nodes.append(node)
        return node

    def _parts(self, definition: PytreeDef | ContainerDef, path: Path) -> list[Any]:
        return [self.build(child, (*path, key)) for key, child in zip(definition.keys, definition.children)]


class Contents:
    """The objects that a pytree holds at one moment, down to its nodes."""

    def __init__(self, tree: Any) -> None:
        self.leaves, self.treedef = tree_util.tree_flatten(tree, is_leaf=lambda x: isinstance(x, Node))

    def __eq__(self, other: object) -> bool:
        assert isinstance(other, Contents)
        return self.treedef == other.treedef and all(x is y for x, y in zip(self.leaves, other.leaves))


def _is_same(x: Any, y: Any) -> bool:
    return x is y or Contents(x) == Contents(y)

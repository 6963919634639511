"""Which types are the inner nodes of pytrees, and how each is taken apart and put together."""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

from gradix._base.keypath import DictKey, FlattenedIndexKey, GetAttrKey, KeyEntry, SequenceKey

Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
FlattenWithKeys = Callable[[Any], tuple[Iterable[tuple[KeyEntry, Any]], Any]]
Unflatten = Callable[[Any, Any], Any]
Class = TypeVar("Class", bound=type)


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class NodeKind:
    """One type of node. `flatten(node)` gives `(children, aux)`, and `unflatten(aux, children)` takes a tuple."""

    type: Any
    flatten: Flatten
    unflatten: Unflatten
    flatten_with_keys: FlattenWithKeys

    def __reduce__(self) -> tuple[Any, ...]:
        # Kinds compare by identity, so a copy must be the registered object.
        return _registered_kind, (None if self is NAMEDTUPLE else self.type,)


def _keyed(flatten: Flatten, keys: Callable[[Any, int], Iterable[KeyEntry]]) -> FlattenWithKeys:
    """Pairs the children that `flatten` gives with `keys(aux, number of children)`."""

    def flatten_with_keys(node: Any) -> tuple[list[tuple[KeyEntry, Any]], Any]:
        children, aux = flatten(node)
        children = tuple(children)
        return list(zip(keys(aux, len(children)), children)), aux

    return flatten_with_keys


def _kind(
    node_type: Any, flatten: Flatten, unflatten: Unflatten, keys: Callable[[Any, int], Iterable[KeyEntry]]
) -> NodeKind:
    return NodeKind(node_type, flatten, unflatten, _keyed(flatten, keys))


def _flatten_dict(node: Mapping[Any, Any]) -> tuple[list[Any], tuple[Any, ...]]:
    try:
        keys = tuple(sorted(node))
    except TypeError as error:
        raise ValueError(
            f"The keys of a dict in a pytree must be sortable, but {error}. "
            "Use keys of one type, or a collections.OrderedDict."
        ) from None
    return [node[key] for key in keys], keys


def _flatten_defaultdict(node: collections.defaultdict[Any, Any]) -> tuple[list[Any], Any]:
    children, keys = _flatten_dict(node)
    return children, (node.default_factory, keys)


def _positions(aux: None, count: int) -> Iterable[KeyEntry]:
    return map(SequenceKey, range(count))


def _mapping_keys(keys: Sequence[Any], count: int) -> Iterable[KeyEntry]:
    return map(DictKey, keys)


NONE = _kind(type(None), lambda _: ((), None), lambda _, children: None, _positions)
TUPLE = _kind(tuple, lambda node: (node, None), lambda _, children: children, _positions)
LIST = _kind(list, lambda node: (node, None), lambda _, children: list(children), _positions)
DICT = _kind(dict, _flatten_dict, lambda keys, children: dict(zip(keys, children)), _mapping_keys)
# All named tuples share one kind, with their class as `aux`, so that they need no registration.
NAMEDTUPLE = _kind(
    collections.namedtuple,
    lambda node: (node, type(node)),
    lambda cls, children: cls(*children),
    lambda cls, _: map(GetAttrKey, cls._fields),
)
_ORDERED_DICT = _kind(
    collections.OrderedDict,
    lambda node: (list(node.values()), tuple(node)),
    lambda keys, children: collections.OrderedDict(zip(keys, children)),
    _mapping_keys,
)
_DEFAULT_DICT = _kind(
    collections.defaultdict,
    _flatten_defaultdict,
    lambda aux, children: collections.defaultdict(aux[0], zip(aux[1], children)),
    lambda aux, _: map(DictKey, aux[1]),
)

NODE_KINDS: dict[type, NodeKind] = {kind.type: kind for kind in (NONE, TUPLE, LIST, DICT, _ORDERED_DICT, _DEFAULT_DICT)}


def _registered_kind(node_type: type | None) -> NodeKind:
    return NAMEDTUPLE if node_type is None else NODE_KINDS[node_type]


def node_kind(cls: type) -> NodeKind | None:
    """The kind of node that instances of exactly `cls` are, or None if they are leaves."""
    kind = NODE_KINDS.get(cls)
    if kind is None and issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return NAMEDTUPLE
    return kind


def is_tree_node(typ: type) -> bool:
    """Whether instances of `typ` are inner nodes of pytrees."""
    return node_kind(typ) is not None


def _checked(flatten: Flatten, cls: type) -> Flatten:
    def checked_flatten(node: Any) -> tuple[Iterable[Any], Any]:
        result = flatten(node)
        try:
            children, aux = result
            iter(children)
        except (TypeError, ValueError):
            raise ValueError(
                f"The function that flattens {cls.__qualname__} must return a pair of an iterable of children "
                f"and the metadata, but returned {result!r}."
            ) from None
        return children, aux

    return checked_flatten


def _register(kind: NodeKind) -> None:
    if not isinstance(kind.type, type):
        raise TypeError(f"Only a class can be registered as a pytree node, but got {kind.type!r}.")
    if NODE_KINDS.setdefault(kind.type, kind) is not kind:
        raise ValueError(f"Duplicate custom PyTreeDef type registration for {kind.type!r}: a class registers once.")


def register_pytree_node(
    nodetype: type,
    flatten_func: Flatten,
    unflatten_func: Unflatten,
    flatten_with_keys_func: FlattenWithKeys | None = None,
) -> None:
    """Makes instances of exactly `nodetype` inner nodes of pytrees.

    `flatten_func(node)` returns `(children, aux)` and `unflatten_func(aux, children)` undoes it. `aux` is static: it
    is compared with `==`, and may not hold arrays. `flatten_with_keys_func` gives `(key, child)` pairs as children.
    """
    if not (callable(flatten_func) and callable(unflatten_func)):
        raise TypeError(f"Registering {nodetype!r} as a pytree node needs a flatten and an unflatten function.")
    flatten = _checked(flatten_func, nodetype)
    if flatten_with_keys_func is None:
        _register(_kind(nodetype, flatten, unflatten_func, lambda _, count: map(FlattenedIndexKey, range(count))))
    else:
        _register(NodeKind(nodetype, flatten, unflatten_func, _checked(flatten_with_keys_func, nodetype)))


def register_pytree_with_keys(
    nodetype: type, flatten_with_keys: FlattenWithKeys, unflatten_func: Unflatten, flatten_func: Flatten | None = None
) -> None:
    """Like `register_pytree_node` for a node whose children have keys; `flatten_func` is an optional faster route."""

    def drop_keys(node: Any) -> tuple[list[Any], Any]:
        pairs, aux = flatten_with_keys(node)
        return [child for _, child in pairs], aux

    register_pytree_node(nodetype, flatten_func or drop_keys, unflatten_func, flatten_with_keys)


def register_pytree_node_class(cls: Class) -> Class:
    """Registers a class that has a method `tree_flatten` and a class method `tree_unflatten`."""
    register_pytree_node(cls, operator.methodcaller("tree_flatten"), cls.tree_unflatten)  # type: ignore[attr-defined]
    return cls


def register_pytree_with_keys_class(cls: Class) -> Class:
    """Registers a class that has `tree_flatten_with_keys`, `tree_unflatten` and, optionally, `tree_flatten`."""
    flatten = operator.methodcaller("tree_flatten") if hasattr(cls, "tree_flatten") else None
    unflatten = cls.tree_unflatten  # type: ignore[attr-defined]
    register_pytree_with_keys(cls, operator.methodcaller("tree_flatten_with_keys"), unflatten, flatten)
    return cls


def register_static(cls: Class) -> Class:
    """Registers a class whose instances have no leaves, so that they pass through transformations as constants."""
    _register(_kind(cls, lambda node: ((), node), lambda node, _: node, _positions))
    return cls


def static(**kwargs: Any) -> Any:
    """A dataclass field that `register_dataclass` treats as metadata. Takes the arguments of `dataclasses.field`."""
    metadata = {**(kwargs.pop("metadata", None) or {}), "static": True}
    return dataclasses.field(metadata=metadata, **kwargs)


def _check_fields(cls: type, data: Sequence[str], meta: Sequence[str], dropped: Sequence[str]) -> None:
    if repeated := [name for name, count in collections.Counter([*data, *meta]).items() if count > 1]:
        raise ValueError(f"register_dataclass: data_fields and meta_fields of {cls.__name__} repeat {repeated}.")
    if not dataclasses.is_dataclass(cls):
        return
    expected = {field.name for field in dataclasses.fields(cls) if field.init} - set(dropped)
    given = {*data, *meta}
    if given != expected:
        raise ValueError(
            f"register_dataclass: data_fields and meta_fields must together list the fields of {cls.__name__} that "
            f"its constructor takes. Missing fields: {sorted(expected - given)}. "
            f"Unexpected fields: {sorted(given - expected)}. To leave a field out, name it in drop_fields."
        )


def register_dataclass(
    nodetype: Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> Class:
    """Registers a class whose constructor takes its attributes by keyword.

    `data_fields` are the children and `meta_fields` are static. For a dataclass both may be left out: then the
    fields with `metadata={"static": True}` are the static ones.
    """
    if data_fields is None or meta_fields is None:
        if data_fields is not None or meta_fields is not None:
            raise TypeError("register_dataclass: give both data_fields and meta_fields, or neither.")
        if not dataclasses.is_dataclass(nodetype):
            raise TypeError(f"register_dataclass: {nodetype!r} is no dataclass, so give data_fields and meta_fields.")
        fields = [field for field in dataclasses.fields(nodetype) if field.init and field.name not in drop_fields]
        data_fields = [field.name for field in fields if not field.metadata.get("static")]
        meta_fields = [field.name for field in fields if field.metadata.get("static")]
    data, meta = tuple(data_fields), tuple(meta_fields)
    _check_fields(nodetype, data, meta, drop_fields)

    def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(node, name) for name in data], tuple([getattr(node, name) for name in meta])

    def unflatten(aux: tuple[Any, ...], children: tuple[Any, ...]) -> Any:
        return nodetype(**dict(zip(meta + data, aux + children)))

    _register(_kind(nodetype, flatten, unflatten, lambda aux, count: map(GetAttrKey, data)))
    return nodetype


class Partial(functools.partial[Any]):
    """A `functools.partial` that is a pytree: its function is static, and its arguments are its children."""

    def __new__(cls, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls, func, *args, **kwargs)
        # `functools.partial` merges a nested partial's arguments into its own, which would turn them into leaves.
        self.__setstate__((func, args, kwargs, None))  # type: ignore[attr-defined]
        return self


register_pytree_node(
    Partial,
    lambda partial: ((partial.args, partial.keywords), partial.func),
    lambda func, children: Partial(func, *children[0], **children[1]),
)

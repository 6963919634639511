"""Variables: the mutable cells that hold a model's arrays."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np

import gradix
from gradix import tree_util
from gradix.extend import current_trace
from gradix_nn._graph.nodes import Node, new_version
from gradix_nn._graph.partitioning import sharded
from gradix_nn._graph.rendering import Layout, Rendered, Size
from gradix_nn._graph.static import MISSING, Frozen, frozen

Value = TypeVar("Value")

_HOOKS = ("on_get_value", "on_set_value", "on_create_value", "on_add_axis", "on_remove_axis")
_NO_METADATA = Frozen({})
_VALUE_KEY = tree_util.GetAttrKey("value")

# The version that it gave. While this stays the same, no variable's own version needs to be looked at.
latest_metadata_edit = [0]


@dataclasses.dataclass
class VariableMetadata(Generic[Value]):
    """A value on its way to a `Variable`, with metadata for it."""

    raw_value: Value
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def with_metadata(initializer: Callable[..., Any], **metadata: Any) -> Callable[..., Any]:
    """The initializer, changed so that a variable made from its result has this metadata, hooks included."""

    @functools.wraps(initializer)
    def initialize(*args: Any, **kwargs: Any) -> VariableMetadata:
        return VariableMetadata(initializer(*args, **kwargs), metadata)

    return initialize


class _VariableType(type):
    """Makes each type of variable a pytree, and gives it no `__dict__`, whose contents transformations would lose."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> type:
        made: Any = super().__new__(cls, name, bases, {"__slots__": (), **namespace}, **options)
        made._class_hooks = {hook: getattr(made, hook) for hook in _HOOKS if hasattr(made, hook)}
        tree_util.register_pytree_with_keys(
            made,
            lambda variable: ([(_VALUE_KEY, variable._value)], variable._static_metadata()),
            lambda metadata, children: made._make(children[0], metadata.value),
            lambda variable: ((variable._value,), variable._static_metadata()),
        )
        return made


class Variable(Node, Rendered, Generic[Value], metaclass=_VariableType):
    """A mutable value with metadata. Its type says what it is for, and filters select by that.

    Read and write an array as `variable[...]`, and any value with `get_value` and `set_value`. Operators and
    attributes pass to the value. The hooks `on_create_value`, `on_get_value` and `on_set_value`, given as metadata or
    as methods, take the variable and a value and return the value to use. With `out_sharding` and a mesh, the value is
    sharded at once unless `eager_sharding` is false.
    """

    __slots__ = ("_metadata", "_value")
    __array_priority__ = 100
    _class_hooks: dict[str, Callable[..., Any]]
    _metadata: dict[str, Any]  # Replaced, never changed, so that copies can share it.
    _value: Any

    def __init__(
        self,
        value: Value | VariableMetadata[Value],
        *,
        hijax: bool | None = None,
        ref: bool | None = None,
        eager_sharding: bool | None = None,
        **metadata: Any,
    ) -> None:
        if hijax or ref:
            raise NotImplementedError(f"{type(self).__name__}: `hijax` and `ref` are not supported.")
        if isinstance(value, VariableMetadata):
            metadata.update(value.metadata)
            value = value.raw_value
        if eager_sharding is False:
            metadata["eager_sharding"] = False
        self._node_trace, self._node_version, self._value = current_trace(), new_version(), value
        self._metadata = {**self._class_hooks, **_renamed(metadata)} or _NO_METADATA.value
        self._value = self.create_value(value)
        if self._metadata.get("out_sharding") is not None and self._metadata.get("eager_sharding", True):
            self._value = sharded(self._value, self._metadata)

    @classmethod
    def _make(cls, value: Any, metadata: dict[str, Any]) -> Self:
        """Runs no hooks."""
        variable = object.__new__(cls)
        variable._node_trace, variable._node_version = current_trace(), new_version()
        variable._value, variable._metadata = value, metadata
        return variable

    @classmethod
    def from_metadata(cls, value: Any, attributes: Mapping[str, Any]) -> Self:
        """A variable with exactly this value and metadata."""
        return cls._make(value, dict(attributes))

    def _static_metadata(self) -> Frozen:
        return Frozen(dict(sorted(self._metadata.items()))) if self._metadata else _NO_METADATA

    def _replace_metadata(self, metadata: dict[str, Any]) -> None:
        if metadata is not self._metadata and frozen(metadata) != frozen(self._metadata):
            self._check_mutable()
            self._metadata = metadata
            self._node_version = latest_metadata_edit[0] = new_version()

    def _replace_value(self, value: Any) -> None:
        if value is not self._value:
            self.set_raw_value(value)

    def _hooked(self, hook: str, value: Any) -> Any:
        hooks = self._metadata.get(hook, ())
        for function in (hooks,) if callable(hooks) else hooks:
            value = function(self, value)
        return value

    def create_value(self, value: Any) -> Any:
        """What a new variable holds when it is given `value`."""
        return self._hooked("on_create_value", value)

    def get_raw_value(self) -> Any:
        """The value, without hooks."""
        return self._value

    def set_raw_value(self, value: Any) -> None:
        """Replaces the value, without hooks."""
        self._check_mutable()
        self._value = value

    def get_value(self, *, index: Any = MISSING) -> Any:
        """The value, or the part of it at `index`. Lists and dicts are copies."""
        value = self._value
        if isinstance(value, (list, dict, tuple)):
            value = gradix.tree.map(lambda leaf: leaf, value)
        if index is not MISSING and not (index is ... and isinstance(value, (gradix.Array, int, float, complex))):
            value = value[index]
        return self._hooked("on_get_value", value) if self._metadata else value

    def set_value(self, value: Any, *, index: Any = MISSING) -> None:
        """Replaces the value, or writes into it at `index`, which keeps an array's shape and dtype."""
        self._check_mutable()
        value = self._hooked("on_set_value", value)
        self._value = value if index is MISSING else _written(self._value, index, value)

    @property
    def value(self) -> Any:
        """The same as `get_value` and `set_value`."""
        return self.get_value()

    @value.setter
    def value(self, value: Any) -> None:
        self.set_value(value)

    raw_value = property(get_raw_value, set_raw_value)

    def __getitem__(self, index: Any) -> Any:
        return self.get_value(index=index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.set_value(value, index=index)

    def __delitem__(self, index: Any) -> None:
        value = self.get_value()
        del value[index]
        self.set_value(value)

    def get_metadata(self, name: str | None = None, default: Any = MISSING) -> Any:
        """The entry called `name`, or a dict of all entries."""
        if name is None:
            return dict(self._metadata)
        return self._metadata[name] if default is MISSING else self._metadata.get(name, default)

    def has_metadata(self, name: str) -> bool:
        """Whether there is an entry called `name`."""
        return name in self._metadata

    def set_metadata(self, *args: Any, **entries: Any) -> None:
        """Sets the entries given as keywords or as a name and a value. A single dict replaces all entries."""
        match args:
            case []:
                self._replace_metadata({**self._metadata, **_renamed(entries)})
            case [str(name), value] if not entries:
                self.set_metadata(**{name: value})
            case [Mapping() as everything] if not entries:
                self._replace_metadata(_renamed(everything))
            case _:
                raise TypeError(f"set_metadata takes keywords, a name and a value, or a dict, but got {args}.")

    def del_metadata(self, name: str) -> None:
        """Removes the entry called `name`."""
        metadata = self.get_metadata()
        del metadata[name]
        self.set_metadata(metadata)

    def copy(self, value: Any = MISSING, **metadata: Any) -> Self:
        """A new variable of the same type, with another value or more metadata if they are given."""
        if value is MISSING:
            value = gradix.tree.map(lambda leaf: leaf, self._value)
        return self._make(value, {**self._metadata, **_renamed(metadata)} if metadata else self._metadata)

    replace = to_state = copy

    def copy_from(self, other: Variable) -> None:
        """Takes the value and the metadata of a variable of the same type."""
        if type(other) is not type(self):
            raise ValueError(f"copy_from needs a {type(self).__name__}, but got a {type(other).__name__}.")
        self.update_from_state(other)

    def update_from_state(self, variable_state: Variable) -> None:
        """Takes the value and the metadata of any variable."""
        self._replace_value(variable_state._value)
        self._replace_metadata(variable_state._metadata)

    def add_axis(self, axis_index: int, axis_name: str | None) -> None:
        """Tells the hook `on_add_axis` that a transformation has stacked the value along an axis."""
        if hook := self._metadata.get("on_add_axis"):
            hook(self, axis_index, axis_name)

    def remove_axis(self, axis_index: int, axis_name: str | None) -> None:
        """Tells the hook `on_remove_axis` that a transformation has taken an axis off the value."""
        if hook := self._metadata.get("on_remove_axis"):
            hook(self, axis_index, axis_name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        entry = "out_sharding" if name == "sharding_names" else name
        return self._metadata[entry] if entry in self._metadata else getattr(self._value, name)

    def __jax_array__(self) -> Any:
        return self.get_value()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.get_value(), dtype, copy=copy)

    def __bool__(self) -> bool:
        # `if self.bias:` asks whether there is a bias, so only a scalar answers with its value.
        value = self.get_value()
        return len(value) > 0 if getattr(value, "shape", ()) else bool(value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.get_value()(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_metadata, (self._value, self._metadata)

    def _node_layout(self) -> Layout:
        entries = [(f"{name}=", x) for name, x in {"value": self._value, **self._metadata}.items()]
        size = Size.of(self._value)
        return Layout(f"{type(self).__name__}(", entries, ")", str(size) if size.elements else "")

    @property
    def type(self) -> _VariableType:
        """The variable's class."""
        return self.__class__

    if TYPE_CHECKING:  # The operators that are bound below.

        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[Any]: ...
        def __neg__(self) -> Any: ...
        def __add__(self, other: Any) -> Any: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __pow__ = __matmul__ = __rmatmul__ = __add__


def _renamed(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """`out_sharding` has two older names."""
    return {"out_sharding" if name in ("sharding", "sharding_names") else name: x for name, x in metadata.items()}


def _written(old: Any, index: Any, new: Any) -> Any:
    """`old` with `new` at `index`. The old value may be shared with a state, so it is left as it is."""
    new = value_of(new)
    if isinstance(old, np.ndarray) and isinstance(new, gradix.core.Tracer):
        old = gradix.numpy.asarray(old)
    if isinstance(old, gradix.Array):
        fits = index is ... and isinstance(new, gradix.Array) and (new.shape, new.dtype) == (old.shape, old.dtype)
        return new if fits else old.at[index].set(new)
    if index is ... and isinstance(old, (int, float, complex, gradix.ShapeDtypeStruct)):
        return new
    changed = old.copy() if isinstance(old, (np.ndarray, list, dict)) else old
    changed[index] = new
    return changed


def is_variable(value: Any) -> bool:
    return isinstance(value, Variable)


def value_of(leaf: Any) -> Any:
    """The value of a variable; anything else is its own."""
    return leaf.get_value() if isinstance(leaf, Variable) else leaf


def raw_value_of(leaf: Any) -> Any:
    return leaf._value if isinstance(leaf, Variable) else leaf


def holding(leaf: Any, value: Any) -> Any:
    """`value` in the place of the leaf's: in a new variable if the leaf is one."""
    return leaf._make(value, leaf._metadata) if isinstance(leaf, Variable) else value


def _bind_operators() -> None:
    def forward(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, *others: function(self.get_value(), *map(value_of, others))

    def reflected(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, other: function(other, self.get_value())

    def refuse(self: Variable, other: Any) -> None:
        raise NotImplementedError("An in-place operator would replace the variable. Write `variable[...] += x`.")

    arithmetic = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow")
    for name in (*arithmetic, "lshift", "rshift", "and", "or", "xor"):
        function = getattr(operator, f"__{name}__")
        setattr(Variable, f"__{name}__", forward(function))
        setattr(Variable, f"__r{name}__", reflected(function))
        setattr(Variable, f"__i{name}__", refuse)
    for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert", "index", "contains"):
        setattr(Variable, f"__{name}__", forward(getattr(operator, name)))
    for builtin in (int, float, complex, round, len, iter, math.trunc, math.floor, math.ceil):
        setattr(Variable, f"__{builtin.__name__}__", forward(builtin))


_bind_operators()


class Param(Variable[Value]):
    """A learned parameter. `grad` differentiates with respect to these unless it is told otherwise."""


class BatchStat(Variable[Value]):
    """A running statistic, such as the mean that `BatchNorm` keeps."""


class Cache(Variable[Value]):
    """State that is kept between the steps of decoding."""


class Intermediate(Variable[Value]):
    """A value recorded by `Module.sow`."""


class Perturbation(Intermediate[Value]):
    """Zeros that `Module.perturb` adds to a value, whose gradient is therefore that value's."""


_NAMED_TYPES: dict[str, type[Variable]] = {
    "params": Param,
    "batch_stats": BatchStat,
    "cache": Cache,
    "intermediates": Intermediate,
    "perturbations": Perturbation,
}


def variable_type_from_name(
    name: str, /, *, base: type[Variable] = Variable, allow_register: bool = False
) -> type[Variable]:
    """The type of variable for a collection's name, such as "params". `allow_register` makes one for a new name."""
    if name not in _NAMED_TYPES:
        if not allow_register:
            raise ValueError(f"No type of variable is called {name!r}. The names are {list(_NAMED_TYPES)}.")
        _NAMED_TYPES[name] = type(name, (base,), {})
    return _NAMED_TYPES[name]

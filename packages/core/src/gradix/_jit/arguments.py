"""The arguments of a jitted function: which are static or donated, and how their leaves become arrays."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradix._base import dtypes
from gradix._base.config import config
from gradix._base.pytree import PyTreeDef
from gradix._base.source import located
from gradix._base.tree_nodes import register_static
from gradix._ir.types import ArrayType
from gradix._tracing.array import Array, ConcreteArray
from gradix._tracing.cells import as_operand

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def static_key(value: Any) -> tuple[Any, ...]:
    """Tells apart values that are equal but trace differently, such as 1, 1.0 and True, or 0.0 and -0.0."""
    kind = type(value)
    if isinstance(value, tuple):
        return kind, *map(static_key, value)
    if kind is frozenset:
        return kind, frozenset(map(static_key, value))
    if isinstance(value, float):
        return kind, value.hex()
    return kind, repr(value) if isinstance(value, (complex, np.inexact)) else value


@register_static
class Static:
    """Stands for a static argument. As a pytree without leaves, it makes the value part of the call's structure."""

    __slots__ = ("hash", "key", "value")

    def __init__(self, value: Any) -> None:
        self.value, self.key = value, static_key(value)
        self.hash = hash(self.key)

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.key == other.key

    def __repr__(self) -> str:
        return repr(self.value)


def with_static_values(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function for arguments of which some are wrapped in `Static`."""

    def unwrapped(x: Any) -> Any:
        return x.value if type(x) is Static else x

    return lambda *args, **kwargs: function(*map(unwrapped, args), **{k: unwrapped(x) for k, x in kwargs.items()})


class Selection(NamedTuple):
    """Some of a function's arguments, whether they are passed by position or by name."""

    numbers: tuple[int, ...] = ()
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, function: Callable[..., Any], option: str, numbers: Any, names: Any) -> Selection:
        """From the options `{option}_argnums` and `{option}_argnames`. One that is None is inferred from the other."""
        if numbers is None and names is None:
            return NOTHING
        given = cls(_integers(numbers, f"{option}_argnums"), _strings(names, f"{option}_argnames"))
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # A builtin without a signature.
            return given
        given._check(parameters, option)
        either = [(i, p.name) for i, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD]
        return cls(
            tuple([i for i, name in either if name in given.names]) if numbers is None else given.numbers,
            tuple([name for i, name in either if i in given.numbers]) if names is None else given.names,
        )

    def _check(self, parameters: Sequence[inspect.Parameter], option: str) -> None:
        kinds = [p.kind for p in parameters]
        count = kinds.count(inspect.Parameter.POSITIONAL_ONLY) + kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
        if inspect.Parameter.VAR_POSITIONAL not in kinds and any(not -count <= i < count for i in self.numbers):
            problem = f"{option}_argnums is {self.numbers}, but the function takes {count} positional arguments"
            raise ValueError(located(f"jit: {problem}."))
        keywords = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        unknown = [name for name in self.names if name not in keywords]
        if unknown and inspect.Parameter.VAR_KEYWORD not in kinds:
            problem = f"{option}_argnames has {unknown}, but the function's keyword arguments are {keywords}"
            raise ValueError(located(f"jit: {problem}."))

    def positions(self, count: int) -> list[int]:
        """Those selected among `count` positional arguments. The others have been left to their defaults."""
        return [i % count for i in self.numbers if -count <= i < count]

    def leaves(self, in_tree: PyTreeDef) -> tuple[int, ...]:
        """The positions of the selected arguments' leaves, among those of (args, kwargs)."""
        if self is NOTHING:
            return ()
        args, kwargs = in_tree.children()
        positions, (_, names) = self.positions(len(args.children())), kwargs.node_data() or (dict, ())
        chosen = [i in positions for i in range(len(args.children()))] + [name in self.names for name in names]
        trees = args.children() + kwargs.children()
        flags = [flag for flag, tree in zip(chosen, trees) for _ in range(tree.num_leaves)]
        return tuple([position for position, flag in enumerate(flags) if flag])


NOTHING = Selection()


def _integers(value: Any, option: str) -> tuple[int, ...]:
    try:
        items = value if isinstance(value, Iterable) else () if value is None else (value,)
        return tuple(map(operator.index, items))
    except TypeError:
        raise TypeError(located(f"jit: {option} must be an integer or several, but got {value!r}.")) from None


def _strings(value: Any, option: str) -> tuple[str, ...]:
    if value is None:
        return ()
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(item, str) for item in items):
        raise TypeError(located(f"jit: {option} must be a string or several, but got {value!r}."))
    return items


def _frozen(value: Any) -> Any:
    """A shape, a count or some axes, given with lists or known arrays, as Python integers and tuples."""
    if isinstance(value, Array):
        value = value.known_value("index")
    if isinstance(value, np.ndarray | np.integer):
        value = value.tolist()
    return tuple(map(_frozen, value)) if type(value) in (list, tuple) else value


def mark_static(static: Selection, args: Args, kwargs: Kwargs, function_name: str, freeze: bool) -> tuple[Args, Kwargs]:
    """The arguments with the selected ones wrapped in `Static`."""

    def mark(value: Any, which: int | str) -> Static:
        value = _frozen(value) if freeze else value
        try:
            return Static(value)
        except TypeError as error:
            problem = f"argument {which!r} of `{function_name}` is of type {type(value).__name__} ({error})"
            fix = "Pass a hashable value, such as a tuple, or do not mark the argument as static."
            raise ValueError(located(f"Non-hashable static arguments are not supported: {problem}. {fix}")) from None

    marked = list(args)
    for position in static.positions(len(args)):
        marked[position] = mark(args[position], position)
    return tuple(marked), {name: mark(x, name) if name in static.names else x for name, x in kwargs.items()}


_UNCHANGED_DTYPES = {
    False: dtypes.NUMBER_OR_BOOL - {dtypes.INT64, dtypes.UINT64, dtypes.FLOAT64, dtypes.COMPLEX128},
    True: dtypes.NUMBER_OR_BOOL,
}
_WEAK_FLOAT32, _WEAK_FLOAT64 = ArrayType((), dtypes.FLOAT32, True), ArrayType((), dtypes.FLOAT64, True)
_WEAK_INT32, _WEAK_INT64 = ArrayType((), dtypes.INT32, True), ArrayType((), dtypes.INT64, True)


def borrow(value: Any) -> Array:
    """`as_array` for the length of one call: quicker, and the result may share the memory of a NumPy array."""
    kind = type(value)
    if kind is ConcreteArray:
        return value
    if kind is float and -1e38 < value < 1e38:
        aval = _WEAK_FLOAT64 if config.enable_x64 else _WEAK_FLOAT32
        return ConcreteArray(aval, np.array(value, aval.dtype))
    if kind is int and -(2**31) <= value < 2**31:
        aval = _WEAK_INT64 if config.enable_x64 else _WEAK_INT32
        return ConcreteArray(aval, np.array(value, aval.dtype))
    if kind is np.ndarray and value.dtype in _UNCHANGED_DTYPES[config.enable_x64]:
        flags = value.flags
        if flags.c_contiguous and flags.aligned:
            return ConcreteArray(ArrayType(value.shape, value.dtype), value)
    return as_operand(value)

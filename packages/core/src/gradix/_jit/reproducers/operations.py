"""Types and primitives as JSON. The annotations of a primitive's fields say how each is written and read.

No form can hold a user's text or function, so none can reach a file; and reading makes only the classes named here.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import math
import pkgutil
import re
import reprlib
import typing
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import ModuleType, UnionType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gradix._base import dtypes
from gradix._base.errors import JaxRuntimeError
from gradix._control.callback import HostFunction
from gradix._ir.program import Program
from gradix._ir.types import ArrayType
from gradix._primitives.elementwise import COMBINERS, ELEMENTWISE, Row
from gradix._sharding import collectives, manual, reshard
from gradix._sharding.mesh import AbstractMesh, Axes, BaseMesh, as_axes
from gradix._sharding.shardings import NamedSharding, PartitionSpec, Sharding
from gradix._tracing.primitive import Primitive

MAX_RANK = 64
MAX_DEVICES = 1 << 16
_PACKAGES = ("gradix._primitives", "gradix._control")
# Combiners and platforms. Any other text is written as the empty one.
_WORDS = {word: word for word in ("", *COMBINERS, "cpu", "cuda")}
_DTYPES = {dtype.name: dtype for dtype in dtypes.ALL}
_TYPE = re.compile(r"(weak )?([^\[]+)\[((?:[0-9]{1,19},)*[0-9]{1,19})?\]")


class DamagedFileError(ValueError):
    """A file is not a reproducer that this version of gradix can read."""


def refuse(expected: str, found: Any) -> NoReturn:
    raise DamagedFileError(f"expected {expected}, but found {reprlib.repr(found)}")


def exactly(kind: Any, found: Any) -> Any:
    """A JSON value of this type. So `true` is no integer."""
    if type(found) is not kind or (kind is int and not -(2**63) <= found < 2**63):
        refuse("an integer of 64 bits" if kind is int else f"a {kind.__name__}", found)
    return found


def members(found: Any, *names: str) -> list[Any]:
    """The values of a JSON object that has just these keys."""
    if exactly(dict, found).keys() != set(names):
        refuse(f"the keys {list(names)}", list(found))
    return [found[name] for name in names]


def item(table: Sequence[Any], what: str, position: Any) -> Any:
    if not 0 <= exactly(int, position) < len(table):
        refuse(f"the number of one of the {len(table)} {what} so far", position)
    return table[position]


def named(table: Mapping[str, Any], what: str, name: Any) -> Any:
    return table[name] if exactly(str, name) in table else refuse(what, name)


def write_type(aval: ArrayType) -> str:
    return f"{'weak ' * aval.weak_type}{aval.plain}"


def read_type(text: Any) -> ArrayType:
    match = _TYPE.fullmatch(exactly(str, text)) or refuse("a type such as float32[2,3]", text)
    shape = tuple(map(int, match[3].split(","))) if match[3] else ()
    if len(shape) > MAX_RANK or math.prod(filter(None, shape)) >= 2**59:  # NumPy counts bytes in 63 bits.
        refuse("a shape that an array can have", text)
    return ArrayType(shape, named(_DTYPES, "a dtype", match[2]), bool(match[1]))


class _Form(NamedTuple):
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _sequence(parts: Sequence[_Form], make: Callable[..., Any] = lambda *items: items) -> _Form:
    def read(found: Any) -> Any:
        if len(exactly(list, found)) != len(parts):
            refuse(f"a list of {len(parts)}", found)
        return make(*[part.read(x) for part, x in zip(parts, found, strict=True)])

    return _Form(lambda value: [part.write(x) for part, x in zip(parts, value, strict=True)], read)


def _repeated(part: _Form) -> _Form:
    return _Form(lambda value: list(map(part.write, value)), lambda found: tuple(map(part.read, exactly(list, found))))


def _optional(part: _Form) -> _Form:
    return _Form(lambda x: None if x is None else part.write(x), lambda x: None if x is None else part.read(x))


def _blank_host(operands: Sequence[ArrayType], results: Sequence[ArrayType]) -> HostFunction:
    return HostFunction(lambda _, types: [np.zeros(x.shape, dtypes.storage(x.dtype)) for x in types], operands, results)


def _mesh(axes: Sequence[tuple[Hashable, int]]) -> AbstractMesh:
    sizes = [size for _, size in axes]
    if len(sizes) > MAX_RANK or min(sizes, default=1) < 1 or math.prod(sizes) > MAX_DEVICES:
        refuse(f"a mesh of 1 to {MAX_DEVICES} devices", sizes)
    return AbstractMesh(sizes, [name for name, _ in axes])


def _sharding_parts(sharding: Sharding) -> tuple[BaseMesh, list[Axes | None]]:
    return sharding.mesh, [None if entry is PartitionSpec.UNCONSTRAINED else as_axes(entry) for entry in sharding.spec]


def _sharding(parts: tuple[BaseMesh, Sequence[Axes | None]]) -> Sharding:
    mesh, entries = parts
    return NamedSharding(mesh, PartitionSpec(*[PartitionSpec.UNCONSTRAINED if x is None else x for x in entries]))


def _by_way_of(form: _Form, take_apart: Callable[[Any], Any], make: Callable[[Any], Any]) -> _Form:
    return _Form(lambda value: form.write(take_apart(value)), lambda found: make(form.read(found)))


_INTEGER = _Form(int, functools.partial(exactly, int))
_RANGE = _sequence([_INTEGER] * 3, range)
_HOST = _sequence([_repeated(_Form(write_type, read_type))] * 2, _blank_host)
_FORMS: dict[Any, _Form] = {
    int: _INTEGER,
    bool: _Form(bool, functools.partial(exactly, bool)),
    float: _Form(float, functools.partial(exactly, float)),
    str: _Form(lambda text: _WORDS.get(text, ""), functools.partial(named, _WORDS, "a combiner or a platform")),
    range: _Form(lambda value: _RANGE.write((value.start, value.stop, value.step)), _RANGE.read),
    np.dtype: _Form(lambda dtype: dtype.name, functools.partial(named, _DTYPES, "a dtype")),
    type[Exception]: _Form(lambda _: None, lambda found: JaxRuntimeError if found is None else refuse("null", found)),
    HostFunction: _Form(lambda host: _HOST.write((host.operand_types, host.result_types)), _HOST.read),
}


@functools.cache
def _annotations(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, localns={"DType": np.dtype})
    names = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else hints
    return {name: hints[name] for name in names}


def _modules() -> Iterator[ModuleType]:
    yield from (collectives, manual, reshard)
    for package in _PACKAGES:
        for entry in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
            yield importlib.import_module(entry.name)


@functools.cache
def _classes() -> dict[str, type]:
    """The primitives that the partitioner and the compiler start from. All others are made of these, or are gone."""
    found = {}
    for module in _modules():
        for kind in vars(module).values():
            if isinstance(kind, type) and kind.__module__ == module.__name__ and dataclasses.is_dataclass(kind):
                found[kind.__name__] = kind
    return {name: kind for name, kind in found.items() if issubclass(kind, Primitive)}


def is_listed(primitive: Primitive) -> bool:
    return isinstance(primitive, (Row, reshard.Reshard)) or _classes().get(type(primitive).__name__) is type(primitive)


class Operations:
    """Writes and reads primitives. A program among their fields is a number, which the file resolves.

    So is the name of an axis. Of a mesh, only the sizes of its axes are kept.
    """

    def __init__(self, convert_program: Callable[[Any], Any]) -> None:
        self._forms = _FORMS | {Program: _Form(convert_program, convert_program)}
        axes: dict[Hashable, int] = {}
        self._forms[Hashable] = _by_way_of(_INTEGER, lambda name: axes.setdefault(name, len(axes)), "axis{}".format)
        sizes = self.form(tuple[tuple[Hashable, int], ...])
        self._forms[BaseMesh] = _by_way_of(sizes, lambda mesh: mesh.shape_tuple, _mesh)
        parts = self.form(tuple[BaseMesh, tuple[Axes | None, ...]])
        self._forms[Sharding] = _by_way_of(parts, _sharding_parts, _sharding)

    def form(self, annotation: Any) -> _Form:
        if annotation not in self._forms:
            origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
            if origin is UnionType and arguments[1:] == (type(None),):
                form = _optional(self.form(arguments[0]))
            elif origin is tuple and arguments[-1] is ...:
                form = _repeated(self.form(arguments[0]))
            elif origin is tuple:
                form = _sequence(list(map(self.form, arguments)))
            elif hasattr(annotation, "_fields") or annotation is manual.Region:
                form = self._record(annotation)
            else:
                raise TypeError(f"A reproducer has no form for a parameter of type {annotation}.")
            self._forms[annotation] = form
        return self._forms[annotation]

    def _record(self, kind: type) -> _Form:
        fields = _annotations(kind)
        listed = _sequence(list(map(self.form, fields.values())), kind)
        return _Form(lambda value: listed.write([getattr(value, name) for name in fields]), listed.read)

    def write(self, primitive: Primitive) -> tuple[str, dict[str, Any]] | None:
        """The name and the parameters of its nearest listed class, if it has one."""
        if isinstance(primitive, Row):
            return primitive.name, {}
        for kind in type(primitive).__mro__:
            if _classes().get(kind.__name__) is kind:
                fields = _annotations(kind).items()
                return kind.__name__, {name: self.form(hint).write(getattr(primitive, name)) for name, hint in fields}
        return None

    def read(self, name: Any, parameters: Any) -> Primitive:
        if exactly(str, name) in ELEMENTWISE:
            members(parameters)
            return ELEMENTWISE[name]
        kind = named(_classes(), "the name of an operation", name)
        fields = _annotations(kind)
        values = zip(fields.items(), members(parameters, *fields), strict=True)
        return kind(**{field: self.form(hint).read(value) for (field, hint), value in values})

"""References, and the functions that make, access and discharge them."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from gradix._base.dtypes import DType
from gradix._base.pytree import tree_map
from gradix._base.source import describe, located, user_location
from gradix._ir.types import Shape
from gradix._primitives import elementwise as ops
from gradix._primitives.shape import broadcast_to, reshape
from gradix._state import access, views
from gradix._tracing.array import Array, ConcreteArray, as_array
from gradix._tracing.cells import Cell, Mutable, RefType
from gradix._transforms.functions import check_callable, integers, wraps
from gradix.numpy._indexing import read_at
from gradix.numpy._subscripts import Subscripts


class Ref(Mutable):
    """A mutable array, made by `new_ref`. `ref[index]` reads it, and `ref[index] = value` writes it in place.

    An index is any of NumPy's, and may hold `ds(start, size)`. `ref.at[index]` is a reference to that part.
    """

    __slots__ = ("__weakref__", "cell", "part", "whole")

    def __init__(self, whole: Cell | views.View, part: Subscripts | None = None) -> None:
        self.cell, self.whole, self.part = whole.cell, whole, part

    @classmethod
    def holding(cls, value: Array) -> Self:
        return cls(Cell(ops.convert(value, value.dtype)))

    @property
    def shape(self) -> Shape:
        return self.whole.aval.shape if self.part is None else self.part.shape

    @property
    def dtype(self) -> DType:
        return self.whole.aval.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def aval(self) -> RefType:
        return RefType(self.whole.aval.with_shape(self.shape), Ref)

    @property
    def sharding(self) -> Any:
        """That of the contents."""
        return self.load().sharding

    @property
    def at(self) -> _Parts:
        """Indexing it gives a reference to a part, which shares this one's memory."""
        return _Parts(self)

    def reshape(self, *shape: Any) -> Ref:
        """A reference to the same elements in a new shape, of which one size may be -1."""
        return self.viewed(views.reshaping(self.aval.inner_aval, shape[0] if len(shape) == 1 else shape))

    def transpose(self, permutation: Sequence[int]) -> Ref:
        """A reference to the same elements, with axis `permutation[i]` as its axis `i`."""
        return self.viewed(views.transposing(self.aval.inner_aval, permutation))

    @property
    def T(self) -> Ref:
        """A reference to the same elements, with the axes in reverse order."""
        return self.transpose(tuple(reversed(range(self.ndim))))

    def bitcast(self, dtype: Any) -> Ref:
        """A reference to the same bits as another dtype. The parts of a wider element lie in neighbouring rows.

        So the next to last axis changes its size, or the only one. No derivative passes through a write to it.
        """
        return self.viewed(views.bitcasting(self.aval.inner_aval, dtype))

    def viewed(self, lens: views.Lens) -> Ref:
        if self.part is not None and self.part.index_shape:  # A repeated element would get stale values back.
            fix = "Index the result instead, or read the part and change its value."
            raise NotImplementedError(located(f"A part that was picked with an array has no other view. {fix}"))
        return Ref(views.View(self, lens))

    def narrowed(self, index: Any) -> Self:
        if index is Ellipsis:
            return self
        inner, narrow = access.subscripts_of(index, self.shape), copy.copy(self)
        narrow.part = inner if self.part is None else self.compose(self.part, inner)
        return narrow

    def indices(self) -> list[Any]:
        entries = self.part.entries if self.part else []
        return [*self.whole.indices(), *[getattr(entry, "start", entry) for entry in entries]]

    def compose(self, part: Subscripts, inner: Subscripts) -> Subscripts:
        return access.within(part, inner)

    def note_access(self, reads: bool, writes: bool) -> None:
        """Called before a user's access to the whole of this reference, for subclasses to check it."""

    def load(self) -> Array:
        contents = self.whole.load()
        return contents if self.part is None else read_at(contents, self.part, "clip", None)

    def take(self) -> Array:
        return self.whole.take() if self.part is None else self.load()

    def store(self, value: Array) -> None:
        self._write(ops.convert(value, self.dtype), None)

    def _write(self, value: Array, combiner: str | None) -> None:
        whole, part = self.whole, self.part or access.whole(self.shape)
        if combiner is None and access.covers(part, whole.aval.shape):
            whole.store(reshape(broadcast_to(value, part.shape), whole.aval.shape))
        else:
            whole.store(access.updated(whole.take(), part, value, combiner))

    def _accessed(self, index: Any, reads: bool, writes: bool) -> Self:
        target = self.narrowed(index)
        target.note_access(reads, writes)
        return target

    def __getitem__(self, index: Any) -> Array:
        return self._accessed(index, reads=True, writes=False).load()

    def __setitem__(self, index: Any, value: Any) -> None:
        target = self._accessed(index, reads=False, writes=True)
        target._write(access.fitted(value, target.aval.inner_aval, "swap"), None)

    def get(self, idx: Any = ()) -> Array:
        """`ref[idx]`."""
        return self[idx]

    def set(self, value: Any, idx: Any = ()) -> None:
        """`ref[idx] = value`."""
        self[idx] = value

    def swap(self, value: Any, idx: Any = ()) -> Array:
        """Writes `value` at `idx`, and returns what was there."""
        previous = self[idx]
        self[idx] = value
        return previous

    def addupdate(self, x: Any, idx: Any = ()) -> None:
        """Adds `x` at `idx`. Unlike with `+=`, an element that the index repeats gets every addend."""
        target = self._accessed(idx, reads=True, writes=True)
        target._write(access.fitted(x, target.aval.inner_aval, "addupdate"), "add")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __bool__(self) -> NoReturn:
        raise TypeError(located(f"A reference is neither true nor false.{self.conversion_hint}"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError(located(f"A reference is not an array.{self.conversion_hint}"))

    def __repr__(self) -> str:
        if self.cell.is_readable_on_host and type(value := self.load()) is ConcreteArray:
            return "Ref" + repr(value).removeprefix("Array").replace("\n  ", "\n")
        return repr(self.aval)


class _Parts:
    __slots__ = ("ref",)

    def __init__(self, ref: Ref) -> None:
        self.ref = ref

    def __getitem__(self, index: Any) -> Ref:
        return self.ref.narrowed(index)


def as_ref(ref: Any, operation: str) -> Ref:
    if not isinstance(ref, Ref):
        raise TypeError(located(f"{operation} needs a reference, but got a {type(ref).__name__}. Use `new_ref`."))
    return ref


def new_ref(init_val: Any, *, memory_space: Any = None, kind: str | None = None, pin: bool = False) -> Ref:
    """A mutable array that starts with the shape, dtype and elements of `init_val`, which itself never changes.

    One that is made inside a transformed function lasts until that returns. The compiler chooses where it lies, so
    `memory_space` is a hint.
    """
    if kind is not None or pin:
        raise NotImplementedError(located("new_ref: `kind` and `pin` are not supported."))
    return Ref.holding(as_array(init_val, "The initial value of new_ref"))


def _index(idx: Any) -> Any:
    return Ellipsis if idx is None else idx


def get(ref: Ref, idx: Any = None) -> Array:
    """`ref[idx]`, or all of the contents for None. Later writes do not change the result."""
    return as_ref(ref, "get")[_index(idx)]


def set(ref: Ref, idx: Any, value: Any) -> None:
    """`ref[idx] = value`. The value has the reference's dtype, or a weak one, and broadcasts to the part."""
    as_ref(ref, "set")[_index(idx)] = value


def swap(ref: Ref, idx: Any, value: Any) -> Array:
    """Like `set`, but it returns what was there before."""
    return as_ref(ref, "swap").swap(value, _index(idx))


def addupdate(ref: Ref, idx: Any, x: Any) -> None:
    """Adds `x` to `ref[idx]` in place. An element that the index repeats gets every addend."""
    as_ref(ref, "addupdate").addupdate(x, _index(idx))


def freeze(ref: Ref) -> Array:
    """The last contents of a reference, with no copy. Any later use of it raises."""
    if as_ref(ref, "freeze").part is not None or ref.whole is not ref.cell:
        raise ValueError(located("freeze needs a reference from `new_ref`, not a part or another view of one."))
    return _closed(ref, f"was frozen at {describe(user_location())}")


def _closed(ref: Ref, ending: str) -> Array:
    value = ref.load()
    ref.cell.close(ending)
    return value


def discharge(fun: Callable[..., Any], argnums: int | Sequence[int] | None = None) -> Callable[..., Any]:
    """Turns a function of references into one of values, which returns `(result, last contents)`.

    The arguments `argnums`, by default all the positional ones, are passed as pytrees of arrays, and `fun` gets a
    reference for each array. The last contents are a tuple with a pytree for each of them. The other arguments, and
    whatever `fun` closes over, stay as they are, so references among them are still updated in place.
    """
    check_callable("discharge", fun)
    numbers = None if argnums is None else integers(argnums, "discharge: argnums")

    @wraps(fun)
    def of_values(*args: Any, **kwargs: Any) -> tuple[Any, tuple[Any, ...]]:
        chosen = range(len(args)) if numbers is None else numbers
        if not all(-len(args) <= number < len(args) for number in chosen):
            raise ValueError(located(f"discharge: argnums is {numbers}, but the function got {len(args)} arguments."))
        refs = {number % len(args): tree_map(new_ref, args[number]) for number in chosen}
        result = fun(*[refs.get(position, x) for position, x in enumerate(args)], **kwargs)
        ending = "escaped from the function that it was made for"
        return result, tree_map(lambda ref: _closed(ref, ending), tuple(refs.values()))

    return of_values


def run_state(f: Callable[[Any], None]) -> Callable[[Any], Any]:
    """Turns a function that updates a pytree of references into one from their first contents to their last."""
    of_values = discharge(f)

    def run(values: Any) -> Any:
        result, (last,) = of_values(values)
        if result is not None:
            raise ValueError(located("run_state: the function must return None, and write to its references instead."))
        return last

    return run

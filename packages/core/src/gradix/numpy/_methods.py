"""Gives `Array` its operators and NumPy-style methods."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.lazy import LazyMethod
from gradix._base.source import located
from gradix._base.tracebacks import boundary, hide_own_frames
from gradix._jit import dlpack
from gradix._jit.devices import on_device
from gradix._jit.sharded_arrays import addressable_shards, committed_sharding, global_shards, sharding_of
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._tracing.array import Array
from gradix.lax._arguments import as_axis, as_dtype, known, named
from gradix.lax._elementwise import bitcast_convert_type
from gradix.numpy import _conversion, _indexing, _joining, _logic, _math, _namespace, _products, _shapes
from gradix.typing import DTypeLike

_OPERANDS = (Array, float, int, np.ndarray, np.generic, complex)
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": _math.add,
    "sub": _math.subtract,
    "mul": _math.multiply,
    "truediv": _math.true_divide,
    "floordiv": _math.floor_divide,
    "mod": _math.remainder,
    "divmod": _math.divmod,
    "pow": _math.power,
    "matmul": _products.matmul,
    "and": _logic.bitwise_and,
    "or": _logic.bitwise_or,
    "xor": _logic.bitwise_xor,
    "lshift": _logic.left_shift,
    "rshift": _logic.right_shift,
}
_COMPARISONS = {
    "eq": _logic.equal,
    "ne": _logic.not_equal,
    "lt": _logic.less,
    "le": _logic.less_equal,
    "gt": _logic.greater,
    "ge": _logic.greater_equal,
}
# The functions of `gradix.numpy` that are also methods, with the array as their first argument.
_FORWARDED = (
    "all any argmax argmin argpartition argsort choose clip conj conjugate copy cumprod cumsum diagonal dot max mean "
    "min nonzero prod ptp ravel repeat round searchsorted sort squeeze std sum swapaxes trace var"
)
_CONVERSIONS = ("__array__", "__bool__", "__complex__", "__float__", "__index__", "__int__", "__len__")


def _is_operand(name: str, other: Any) -> bool:
    """Whether to take on an operand that is no array or number. Containers are refused, lest `x * [1]` repeat one."""
    if type(other) in (list, tuple, dict, set):
        fix = "Convert it with `gradix.numpy.array`."
        raise TypeError(located(f"unsupported operand type for `{name}` with an array: {type(other).__name__}. {fix}"))
    return hasattr(other, "__jax_array__")


def _operator(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Array, other: Any) -> Any:
        try:
            return function(self, other) if isinstance(other, _OPERANDS) or _is_operand(name, other) else NotImplemented
        except Exception as error:
            hide_own_frames(error)
            raise

    return named(method, f"__{name}__", function.__doc__ or "")


def _reflected(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Array, other: Any) -> Any:
        try:
            return function(other, self) if isinstance(other, _OPERANDS) or _is_operand(name, other) else NotImplemented
        except Exception as error:
            hide_own_frames(error)
            raise

    return named(method, f"__r{name}__", function.__doc__ or "")


def _iterate(self: Array) -> Iterator[Array]:
    if not self.ndim:
        raise TypeError(located("iteration over a 0-d array"))
    return (self[i] for i in range(self.shape[0]))


def _contains(self: Array, value: Any) -> bool:
    return bool(_logic.equal(self, value).any())


def _refuse_assignment(self: Array, index: Any, value: Any) -> None:
    fix = "Instead of `x[index] = y`, write `x = x.at[index].set(y)`."
    raise TypeError(located(f"Arrays are immutable and do not support item assignment. {fix}"))


def _round(self: Array, ndigits: int | None = None) -> Array:
    return self.round().astype(int) if ndigits is None else self.round(ndigits)


def astype(self: Array, dtype: DTypeLike | None, copy: bool = False, device: Any = None) -> Array:
    """The elements as another dtype."""
    return _conversion.astype(self, dtype, copy=copy, device=device)


def to_device(self: Array, device: Any, /, *, stream: None = None) -> Array:
    """The array committed to a device, as by `gradix.device_put`."""
    if stream is not None:
        raise NotImplementedError(located("to_device takes no `stream`: each back end orders its own work."))
    return on_device(self, device)


def reshape(self: Array, *shape: Any, order: str = "C", out_sharding: Any = None) -> Array:
    """The same elements in a new shape, given as a tuple or as separate sizes, of which one may be -1."""
    return _shapes.reshape(self, shape[0] if len(shape) == 1 else shape, order, out_sharding=out_sharding)


def transpose(self: Array, *axes: Any) -> Array:
    """The array with its axes in an order given as a tuple or one by one, by default reversed."""
    return _shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None)


def compress(self: Array, condition: Any, axis: int | None = None, **options: Any) -> Array:
    """The slices along an axis for which a vector of conditions holds."""
    from gradix.numpy import _searching

    return _searching.compress(condition, self, axis, **options)


def take(
    self: Array, indices: Any, axis: int | None = None, out: None = None, mode: Any = None, **options: Any
) -> Array:
    """The elements at `indices`, as by `gradix.numpy.take`. Known indices may also have the mode "raise"."""
    if mode == "raise":  # The default of `numpy.take`, which calls this method.
        indices, mode = np.asarray(known(indices, 'take with mode "raise"')), "wrap"
        size = self.size if axis is None else self.shape[as_axis("take", axis, self.ndim)]
        if ((indices < -size) | (indices >= size)).any():
            raise IndexError(located(f"take: an index is out of bounds for an axis of size {size}."))
    return _indexing.take(self, indices, axis, out, mode, **options)


def view(self: Array, dtype: DTypeLike | None = None) -> Array:
    """The same bytes as another dtype, with the last axis resized to suit."""
    x, target = self, as_dtype("view", dtype, self.dtype)
    if x.dtype == target:
        return x
    length, rest = divmod((x.shape or (1,))[-1] * x.dtype.itemsize, target.itemsize)
    if rest or (not x.ndim and length != 1):
        raise ValueError(located(f"The last axis of {x.aval} does not hold a whole number of {target} elements."))
    shape = (*x.shape[:-1], length) if x.ndim else ()
    if x.dtype in dtypes.COMPLEX:
        x = _joining.stack([x.real, x.imag], -1)
    x = ops.convert(x, dtypes.UINT8) if x.dtype == dtypes.BOOL else x
    part = dtypes.UINT8 if target == dtypes.BOOL else dtypes.real_part(target)
    ratio = part.itemsize // x.dtype.itemsize
    x = bitcast_convert_type(shapes.reshape(x, (x.size // ratio, ratio)) if ratio > 1 else x, part)
    if target in dtypes.COMPLEX:
        return ops.make_complex(*_joining.unstack(shapes.reshape(x, (*shape, 2)), axis=-1))
    return ops.convert(shapes.reshape(x, shape), target)


def _on_host(name: str, doc: str) -> Callable[..., Any]:
    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.known_value(f"`.{name}()`"), name)(*args, **kwargs)

    return named(method, name, doc)


def _methods() -> dict[str, Callable[..., Any]]:
    """Those that need a boundary of their own."""
    methods: dict[str, Callable[..., Any]] = {
        "__getitem__": _indexing.getitem,
        "__setitem__": _refuse_assignment,
        "__iter__": _iterate,
        "__contains__": _contains,
        "__round__": _round,
        "__array_namespace__": _namespace.array_namespace,
        "__dlpack__": dlpack.export,
        "__dlpack_device__": dlpack.exported_device,
        "addressable_data": lambda self, index: self.addressable_shards[index].data,
        "flatten": _shapes.ravel,
        "item": _on_host("item", "One element as a Python number."),
        "tolist": _on_host("tolist", "The elements as nested lists of Python numbers."),
        "tobytes": _on_host("tobytes", "The raw bytes of the elements."),
    }
    methods |= {method.__name__: method for method in (astype, compress, reshape, take, to_device, transpose, view)}
    return methods | {name: vars(Array)[name] for name in _CONVERSIONS}


def bind_methods() -> None:
    members: dict[str, Any] = {
        "__neg__": _math.negative,
        "__pos__": _math.positive,
        "__abs__": _math.absolute,
        "__invert__": _logic.invert,
        "at": property(_indexing.Indexer, doc="`x.at[index].set(y)` and its kin give updated copies."),
        "T": property(boundary(_shapes.transpose)),
        "mT": property(boundary(_shapes.matrix_transpose)),
        "real": property(_math.real),
        "imag": property(_math.imag),
        "itemsize": property(operator.attrgetter("dtype.itemsize"), doc="The bytes in one element."),
        "nbytes": property(lambda self: self.size * self.itemsize, doc="The bytes in all the elements."),
        "sharding": property(sharding_of, doc="How the array is laid out over devices."),
        "addressable_shards": property(addressable_shards, doc="The part that each device of this process holds."),
        "global_shards": property(global_shards, doc="The part that each device of any process holds."),
        "is_fully_addressable": property(operator.attrgetter("sharding.is_fully_addressable")),
        "is_fully_replicated": property(operator.attrgetter("sharding.is_fully_replicated")),
        "committed": property(lambda self: committed_sharding(self) is not None),
    }
    makers = {name: functools.partial(boundary, method) for name, method in _methods().items()}
    makers |= {name: functools.partial(getattr, sys.modules["gradix.numpy"], name) for name in _FORWARDED.split()}
    members |= {name: LazyMethod(Array, name, make) for name, make in makers.items()}
    members |= {f"__{name}__": _operator(name, function) for name, function in (_ARITHMETIC | _COMPARISONS).items()}
    members |= {f"__r{name}__": _reflected(name, function) for name, function in _ARITHMETIC.items()}
    for name, member in members.items():
        setattr(Array, name, member)

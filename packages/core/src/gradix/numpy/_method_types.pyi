"""What editors and type checkers see of the methods that `gradix.numpy` binds to `Array`."""

from typing import Any

from gradix._tracing.array import Array
from gradix.lax._arguments import Axes
from gradix.numpy._indexing import Indexer
from gradix.typing import ArrayLike, DTypeLike

class ArrayMethods:
    at: Indexer
    T: Array
    mT: Array
    real: Array
    imag: Array
    itemsize: int
    nbytes: int

    def all(
        self, axis: Axes = None, out: None = None, keepdims: bool = False, *, where: ArrayLike | None = None
    ) -> Array: ...
    def any(
        self, axis: Axes = None, out: None = None, keepdims: bool = False, *, where: ArrayLike | None = None
    ) -> Array: ...
    def argmax(self, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array: ...
    def argmin(self, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array: ...
    def argpartition(self, kth: int, axis: int = -1) -> Array: ...
    def argsort(
        self,
        axis: int | None = -1,
        *,
        kind: None = None,
        order: None = None,
        stable: bool = True,
        descending: bool = False,
        dtype: Any = None,
    ) -> Array: ...
    def astype(self, dtype: DTypeLike | None, copy: bool = False, device: Any = None) -> Array: ...
    def choose(self, choices: Any, out: None = None, mode: str = "raise") -> Array: ...
    def clip(self, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array: ...
    def compress(self, condition: Any, axis: int | None = None, **options: Any) -> Array: ...
    def conj(self) -> Array: ...
    def conjugate(self) -> Array: ...
    def copy(self, order: str | None = None) -> Array: ...
    def cumprod(self, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None) -> Array: ...
    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None) -> Array: ...
    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array: ...
    def dot(
        self,
        b: ArrayLike,
        *,
        precision: Any = None,
        preferred_element_type: DTypeLike | None = None,
        out_sharding: Any = None,
    ) -> Array: ...
    def flatten(self, order: str = "C", *, out_sharding: Any = None) -> Array: ...
    def max(
        self,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array: ...
    def mean(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        *,
        where: ArrayLike | None = None,
    ) -> Array: ...
    def min(
        self,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array: ...
    def nonzero(self, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]: ...
    def prod(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
        promote_integers: bool = True,
    ) -> Array: ...
    def ptp(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Array: ...
    def ravel(self, order: str = "C", *, out_sharding: Any = None) -> Array: ...
    def repeat(
        self, repeats: Any, axis: int | None = None, *, total_repeat_length: int | None = None, out_sharding: Any = None
    ) -> Array: ...
    def reshape(self, *shape: Any, order: str = "C", out_sharding: Any = None) -> Array: ...
    def round(self, decimals: int = 0, out: None = None) -> Array: ...
    def searchsorted(
        self, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None, *, method: str = "scan"
    ) -> Array: ...
    def sort(
        self,
        axis: int | None = -1,
        *,
        kind: None = None,
        order: None = None,
        stable: bool = True,
        descending: bool = False,
    ) -> Array: ...
    def squeeze(self, axis: Axes = None) -> Array: ...
    def std(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: Any = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike | None = None,
        mean: ArrayLike | None = None,
        correction: float | None = None,
    ) -> Array: ...
    def sum(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
        promote_integers: bool = True,
    ) -> Array: ...
    def swapaxes(self, axis1: int, axis2: int) -> Array: ...
    def take(
        self, indices: Any, axis: int | None = None, out: None = None, mode: Any = None, **options: Any
    ) -> Array: ...
    def to_device(self, device: Any, /, *, stream: None = None) -> Array: ...
    def trace(
        self, offset: ArrayLike = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None, out: None = None
    ) -> Array: ...
    def transpose(self, *axes: Any) -> Array: ...
    def var(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: Any = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike | None = None,
        mean: ArrayLike | None = None,
        correction: float | None = None,
    ) -> Array: ...
    def view(self, dtype: DTypeLike | None = None) -> Array: ...
    def item(self, *index: int) -> Any: ...
    def tolist(self) -> Any: ...
    def __getattr__(self, name: str) -> Any: ...
    def __getitem__(self, index: Any) -> Array: ...
    def __iter__(self) -> Any: ...
    def __neg__(self) -> Array: ...
    def __abs__(self) -> Array: ...
    def __invert__(self) -> Array: ...
    def __add__(self, other: Any) -> Array: ...
    def __eq__(self, other: object) -> Array: ...  # type: ignore[override]
    def __ne__(self, other: object) -> Array: ...  # type: ignore[override]

    __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __add__
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __lshift__ = __rshift__ = __add__
    __rlshift__ = __rrshift__ = __lt__ = __le__ = __gt__ = __ge__ = __add__

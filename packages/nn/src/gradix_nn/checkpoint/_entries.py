"""How one leaf of a tree is stored as a tensor, together with the name of its type."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradix import Array, dtypes, random
from gradix import numpy as gnp

SCALARS: dict[str, type] = {kind.__name__: kind for kind in (bool, int, float, complex, str)}

# Any other dtype is stored as its bytes, along one more axis.
_NATIVE = frozenset({
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "bfloat16", "float16", "float32", "float64", "complex64",
})  # fmt: skip
_KEY, _PYTHON = "key:", "python:"


def is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and dtypes.issubdtype(leaf.dtype, dtypes.prng_key)


def _numeric(dtype: np.dtype) -> np.dtype:
    if dtype != np.bool_ and not gnp.issubdtype(dtype, np.number):
        raise TypeError(f"a checkpoint holds numbers, and no arrays of {dtype}")
    return dtype


def _tensor(array: np.ndarray) -> np.ndarray:
    array = np.asarray(array, _numeric(array.dtype).newbyteorder("="), order="C")
    return array if array.dtype.name in _NATIVE else array[..., None].view(np.uint8)


def _array(tensor: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if _numeric(dtype).name in _NATIVE:
        return tensor.astype(dtype, casting="no", copy=False)
    return tensor.view(dtype).squeeze(-1)


def encode(leaf: Any) -> tuple[str, np.ndarray]:
    if is_key(leaf) and isinstance(leaf, Array):
        return _KEY + str(random.key_impl(leaf)), _tensor(np.asarray(random.key_data(leaf)))
    if isinstance(leaf, Array | np.ndarray | np.generic):
        return leaf.dtype.name, _tensor(np.asarray(leaf))
    if type(leaf) is str:
        return _PYTHON + "str", np.frombuffer(leaf.encode(), np.uint8)
    if type(leaf) in SCALARS.values():
        return _PYTHON + type(leaf).__name__, _tensor(np.asarray(leaf, type(leaf)))
    raise TypeError(f"a checkpoint holds arrays, numbers and strings, and no {type(leaf).__name__}")


def decode(type_name: str, tensor: np.ndarray) -> Any:
    """A NumPy array, an array of keys, or a Python number or string."""
    if type_name.startswith(_KEY):
        return random.wrap_key_data(tensor, impl=type_name.removeprefix(_KEY))
    if type_name.startswith(_PYTHON):
        kind = SCALARS[type_name.removeprefix(_PYTHON)]
        return tensor.tobytes().decode() if kind is str else _array(tensor, np.dtype(kind)).item()
    return _array(tensor, np.dtype(type_name))

"""Types for annotating code that uses gradix."""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias

import numpy as np

from gradix._base.dtypes import KeyDType
from gradix._tracing.array import Array

__all__ = ["ArrayLike", "DTypeLike"]


class SupportsDType(Protocol):
    @property
    def dtype(self) -> Any: ...


ArrayLike: TypeAlias = Array | np.ndarray | np.generic | bool | int | float | complex
DTypeLike: TypeAlias = str | type[Any] | np.dtype | KeyDType | SupportsDType

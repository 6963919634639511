"""Features that JAX keeps under this name."""

from typing import TYPE_CHECKING

from gradix._base.lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from gradix._jit.callbacks import io_callback as io_callback

__getattr__ = _lazy_exports(__name__)

"""Features that JAX keeps under this name."""

from gradix._base.lazy import submodule_loader as _submodule_loader
from gradix._jit.callbacks import io_callback as io_callback

__getattr__ = _submodule_loader(__name__)

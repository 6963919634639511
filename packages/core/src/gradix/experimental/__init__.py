"""Features that JAX keeps under this name."""

from gradix._jit.callbacks import io_callback as io_callback

"""Exception types, with the names and base classes that JAX gives them."""

from typing import TypeVar

Error = TypeVar("Error", bound=Exception)


class JAXTypeError(TypeError):
    """A value is used in a way that its type does not allow."""


class JAXIndexError(IndexError):
    """An index cannot be used."""


class OutOfBoundsError(IndexError, ValueError):
    """An index does not fit a reference or a block. JAX raises the second base class, and NumPy the first."""


class BroadcastError(TypeError, ValueError):
    """Shapes do not broadcast together. JAX raises either base class, depending on the ranks."""


class ShardingTypeError(TypeError):
    """The shardings in the types of an operation's operands do not determine that of its result."""


class JaxRuntimeError(RuntimeError):
    """A running program failed."""


class CompilationError(JaxRuntimeError):
    """The compiler failed on a valid program, which is a fault in gradix."""


class ConcretizationTypeError(JAXTypeError):
    """A traced value was used where a known one is needed."""


class TracerBoolConversionError(ConcretizationTypeError):
    """A traced value was used as a Python condition."""


class TracerArrayConversionError(JAXTypeError):
    """A traced value was converted to a NumPy array."""


class TracerIntegerConversionError(JAXTypeError):
    """A traced value was used as a Python integer."""


class NonConcreteBooleanIndexError(JAXIndexError):
    """A traced mask was used as an index, so the result has no known shape."""


class UnexpectedTracerError(JAXTypeError):
    """A traced value was used after its transformation had ended."""


def deliberate(error: Error) -> Error:
    """Marks an error that the compiler raises on purpose, for the user to fix. Any other is taken for a fault."""
    vars(error)["is_deliberate"] = True
    return error


def is_fault(error: Exception) -> bool:
    """Whether an error from the compiler is to be blamed on neither the program nor the machine."""
    return not (isinstance(error, ImportError | MemoryError | OSError | Warning) or hasattr(error, "is_deliberate"))

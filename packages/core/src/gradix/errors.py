"""The exceptions that gradix raises."""

from gradix._base.errors import CompilationError as CompilationError
from gradix._base.errors import ConcretizationTypeError as ConcretizationTypeError
from gradix._base.errors import JAXIndexError as JAXIndexError
from gradix._base.errors import JaxRuntimeError as JaxRuntimeError
from gradix._base.errors import JAXTypeError as JAXTypeError
from gradix._base.errors import NonConcreteBooleanIndexError as NonConcreteBooleanIndexError
from gradix._base.errors import TracerArrayConversionError as TracerArrayConversionError
from gradix._base.errors import TracerBoolConversionError as TracerBoolConversionError
from gradix._base.errors import TracerIntegerConversionError as TracerIntegerConversionError
from gradix._base.errors import UnexpectedTracerError as UnexpectedTracerError

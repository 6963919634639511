"""The annotations that a class itself declares, on every version of Python."""

import inspect
import sys
from typing import Any


def declared_annotations(cls: type) -> dict[str, Any]:
    """Those in the class's own body. They may name what is not yet defined, such as the class."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(cls)

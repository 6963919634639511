"""SciPy's functions, traceable and differentiable."""

from gradix._base.lazy import lazy_exports

__getattr__ = lazy_exports(__name__)

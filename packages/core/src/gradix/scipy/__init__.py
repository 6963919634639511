"""SciPy's functions, traceable and differentiable."""

from gradix._base.lazy import submodule_loader

__getattr__ = submodule_loader(__name__)

"""A back end that interprets kernels on NumPy. docs/backends.md explains it."""

from gradix.backend import Backend, BackendPlugin, hookimpl


def _create() -> Backend:
    from gradix_toy.backend import ToyBackend  # Only a program that uses this back end pays for loading it.

    return ToyBackend()


@hookimpl
def gradix_backend() -> BackendPlugin:
    return BackendPlugin("toy", interface_version=1, create=_create, priority=-1)

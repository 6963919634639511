"""A chain of layers and functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from gradix_nn._graph.containers import List
from gradix_nn._graph.module import Module
from gradix_nn._options import accepted_keywords


class Sequential(Module):
    """Calls each of `fns` on the result of the one before; a tuple is spread as arguments and a dict as keywords.

    Keywords of the call, such as `rngs`, go to every layer that takes them.
    """

    def __init__(self, *fns: Callable[..., Any]) -> None:
        self.layers = List(fns)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        output = args[0] if len(args) == 1 else args or kwargs or None
        handed_on: dict[str, Any] = {}
        for index, layer in enumerate(self.layers):
            if not callable(layer):
                raise TypeError(f"Layer {index} of a Sequential cannot be called: {layer!r}.")
            output = layer(*args, **(accepted_keywords(layer, kwargs, len(args)) | handed_on))
            args, handed_on = ((), output) if isinstance(output, dict) else (_as_arguments(output), {})
        return output


def _as_arguments(output: Any) -> tuple[Any, ...]:
    return output if isinstance(output, tuple) else (output,)

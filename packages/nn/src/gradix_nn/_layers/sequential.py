"""A chain of layers and functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gradix_nn._graph.containers import List
from gradix_nn._graph.module import Module


def _accepted(function: Callable[..., Any], positional: int, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that `function` can take after that many positional arguments."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # A builtin without a signature.
        return {}
    filled = {each.name for each in parameters[:positional] if each.kind is each.POSITIONAL_OR_KEYWORD}
    named = {each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    return {name: value for name, value in keywords.items() if name not in filled and (takes_any or name in named)}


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
            shared = _accepted(layer, len(args), kwargs) if kwargs else {}
            output = layer(*args, **shared, **handed_on)
            args, handed_on = ((), output) if isinstance(output, dict) else (_as_arguments(output), {})
        return output


def _as_arguments(output: Any) -> tuple[Any, ...]:
    return output if isinstance(output, tuple) else (output,)

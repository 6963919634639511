"""What a program remembers of the Python function that it came from."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from gradix._base.pytree import PyTreeDef, keystr, tree_flatten_with_path, tree_unflatten


def _leaf_paths(tree: PyTreeDef) -> list[Any]:
    return [path for path, _ in tree_flatten_with_path(tree_unflatten(tree, range(tree.num_leaves)))[0]]


def positional_names(function: Callable[..., Any]) -> tuple[str, ...]:
    while type(function) is FunctionType and hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    if type(function) is FunctionType:  # 50 times faster.
        return function.__code__.co_varnames[: function.__code__.co_argcount]
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # A builtin without a signature.
        return ()
    return tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))


@dataclass(eq=False)
class DebugInfo:
    """Names for errors and printed programs. It keeps neither the function nor its arguments alive."""

    transformation: str
    function_name: str
    source: str
    parameters: tuple[str, ...]
    in_tree: PyTreeDef  # Of (args, kwargs).
    out_tree: PyTreeDef | None = None

    @classmethod
    def of(
        cls, transformation: str, function: Callable[..., Any], in_tree: PyTreeDef, omitted: Collection[int] = ()
    ) -> DebugInfo:
        """For a call whose (args, kwargs), less the positions in `omitted`, have the structure `in_tree`."""
        parameters = tuple([name for i, name in enumerate(positional_names(function)) if i not in omitted])
        while isinstance(function, functools.partial):
            function = function.func
        if hasattr(function, "__wrapped__"):
            function = inspect.unwrap(function)
        code = getattr(function, "__code__", None)
        source = f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}" if code else "an unknown place"
        return cls(transformation, getattr(function, "__name__", type(function).__name__), source, parameters, in_tree)

    @functools.cached_property
    def argument_names(self) -> tuple[str, ...]:
        """One name, such as `params['w']`, for each leaf of the arguments."""
        names = []
        for group, key, *rest in _leaf_paths(self.in_tree):
            if group.idx == 1:
                head = key.key
            else:
                head = self.parameters[key.idx] if key.idx < len(self.parameters) else f"args[{key.idx}]"
            names.append(head + keystr(tuple(rest)))
        return tuple(names)

    @property
    def result_paths(self) -> tuple[str, ...]:
        return () if self.out_tree is None else tuple("result" + keystr(p) for p in _leaf_paths(self.out_tree))

    def __str__(self) -> str:
        return f"`{self.function_name}` ({self.source}), traced for {self.transformation}"

"""What a program remembers of the Python function that it came from."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Collection
from types import CodeType, FunctionType
from typing import Any

from gradix._base.pytree import PyTreeDef, keystr, leaf_paths, tree_structure
from gradix._base.records import dataclass

_NO_ARGUMENTS = tree_structure(((), {}))


def positional_names(function: Callable[..., Any]) -> tuple[str, ...]:
    if type(function) is FunctionType and hasattr(function, "__wrapped__"):
        return getattr(function, "_leading_parameters", ()) + positional_names(function.__wrapped__)
    if type(function) is FunctionType:  # 50 times faster.
        return function.__code__.co_varnames[: function.__code__.co_argcount]
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # A builtin without a signature.
        return ()
    return tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))


def standing_for(function: Callable[..., Any], wrapper: Any, *leading: str) -> Any:
    """A function of gradix's under the name of the user's that it calls, before whose parameters it has its own."""
    wrapper.__wrapped__, wrapper._leading_parameters = function, leading
    return wrapper


@dataclass(eq=False)
class DebugInfo:
    """Names for errors and printed programs. It keeps neither the function nor its arguments alive."""

    transformation: str
    function_name: str
    code: CodeType | None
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
        code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
        return cls(transformation, getattr(function, "__name__", type(function).__name__), code, parameters, in_tree)

    def then(self, step: str | None = None) -> DebugInfo:
        """For a program derived from this one's, which has other inputs and outputs."""
        transformation = f"{self.transformation}, then {step}" if step else self.transformation
        return DebugInfo(transformation, self.function_name, self.code, (), _NO_ARGUMENTS)

    @property
    def source(self) -> str:
        code = self.code
        return f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}" if code else "an unknown place"

    def parameter(self, position: int) -> str:
        return self.parameters[position] if position < len(self.parameters) else f"args[{position}]"

    def arguments(self, in_tree: PyTreeDef) -> list[tuple[str, PyTreeDef]]:
        """The name and the structure of each argument, in a call whose (args, kwargs) have this structure."""
        args, kwargs = in_tree.children()
        _, keywords = kwargs.node_data() or (dict, ())
        names = [*map(self.parameter, range(len(args.children()))), *keywords]
        return list(zip(names, [*args.children(), *kwargs.children()], strict=True))

    @functools.cached_property
    def argument_names(self) -> tuple[str, ...]:
        """One name, such as `params['w']`, for each leaf of the arguments."""
        return tuple([name + keystr(path) for name, tree in self.arguments(self.in_tree) for path in leaf_paths(tree)])

    @property
    def result_paths(self) -> tuple[str, ...]:
        return () if self.out_tree is None else tuple("result" + keystr(p) for p in leaf_paths(self.out_tree))

    def __str__(self) -> str:
        return f"`{self.function_name}` ({self.source}), traced for {self.transformation}"

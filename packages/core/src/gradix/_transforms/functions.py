"""Users' functions of pytrees, seen as functions from arrays to lists of arrays."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from gradix._base.dtypes import FLOAT0, INEXACT
from gradix._base.pytree import PyTreeDef, tree_flatten
from gradix._base.source import located
from gradix._base.tracebacks import boundary
from gradix._ir.debug_info import DebugInfo
from gradix._ir.types import ArrayType
from gradix._primitives.shape import zeros
from gradix._tracing import refinement
from gradix._tracing.array import Array, as_array, is_array_like, is_float0
from gradix._tracing.cells import Mutable
from gradix._tracing.core import state
from gradix._tracing.staging import refuse_returned_reference

Function = TypeVar("Function", bound=Callable[..., Any])


class FlatCall:
    """One call of a user's function. It is traced in the arguments at `positions`, or else in all of them.

    `keywords` are passed as they are. With `has_aux`, the function returns a pair whose second part is kept in `aux`.
    """

    __slots__ = (
        "args",
        "aux",
        "float0_results",
        "function",
        "has_aux",
        "info",
        "keywords",
        "leaves",
        "positions",
        "references",
    )

    def __init__(
        self,
        transformation: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any] | None = None,
        *,
        positions: Collection[int] | None = None,
        keywords: dict[str, Any] | None = None,
        has_aux: bool = False,
    ) -> None:
        self.function, self.args, self.keywords, self.has_aux = function, args, keywords or {}, has_aux
        self.positions = range(len(args)) if positions is None else sorted(positions)
        self.leaves, in_tree = tree_flatten((tuple([args[i] for i in self.positions]), kwargs or {}))
        omitted = () if positions is None else [i for i in range(len(args)) if i not in positions]
        self.info = DebugInfo.of(transformation, function, in_tree, omitted)
        self.aux: Any = None
        self.references: dict[int, Any] = {}  # The arguments that have placeholders among the leaves.
        self.float0_results: dict[int, Any] | None = None  # None while they are refused.

    def admitting_float0(self) -> Self:
        """Lets arrays of `float0` in and out. They hold no data, so bools of their shapes are traced in their place."""
        self.float0_results = {}
        for position, leaf in enumerate(self.leaves):
            if is_float0(leaf):
                self.references[position], self.leaves[position] = leaf, np.zeros(leaf.shape, bool)
        return self

    def argument(self, position: int) -> Array:
        leaf = self.leaves[position]
        return leaf if isinstance(leaf, Array) else self._convert(leaf, lambda: self.describe(position))

    def arguments(self) -> list[Array]:
        return [self.argument(position) for position in range(len(self.leaves))]

    def arguments_around_references(self) -> list[Array]:
        """`arguments`, with a placeholder for each reference. The function gets the reference itself all the same."""
        for position, leaf in enumerate(self.leaves):
            if isinstance(leaf, Mutable):
                self.references[position], self.leaves[position] = leaf, False
        return self.arguments()

    def with_references(self, leaves: Sequence[Any]) -> Sequence[Any]:
        return [self.references.get(k, leaf) for k, leaf in enumerate(leaves)] if self.references else leaves

    def describe(self, position: int) -> str:
        return f"argument `{self.info.argument_names[position]}` of `{self.info.function_name}`"

    def describe_result(self, position: int) -> str:
        return f"`{self.info.result_paths[position]}` of `{self.info.function_name}`"

    def _convert(self, leaf: Any, what: Callable[[], str]) -> Array:
        if is_float0(leaf):
            problem = f"{what()} has the dtype float0, as the derivative of an integer does, and holds no data"
            raise TypeError(located(f"{self.info.transformation}: {problem}. Put None in its place."))
        if not is_array_like(leaf):
            problem = f"{what()} is of type {type(leaf).__name__}, which is not a valid array type"
            fix = "Use arrays and numbers in registered pytrees, and close over anything else."
            hint = leaf.conversion_hint if isinstance(leaf, Mutable) else ""
            raise TypeError(located(f"{self.info.transformation}: {problem}. {fix}{hint}"))
        return as_array(leaf)

    @property
    def out_tree(self) -> PyTreeDef:
        assert self.info.out_tree is not None, "The function has not run."
        return self.info.out_tree

    @property
    def arguments_tree(self) -> PyTreeDef:
        """The structure of the tuple of traced positional arguments."""
        return self.info.in_tree.children()[0]

    def rebuild(self, leaves: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """All the arguments, with these leaves in place of the traced ones."""
        traced, kwargs = self.info.in_tree.unflatten(self.with_references(leaves))
        args = list(self.args)
        for position, value in zip(self.positions, traced):
            args[position] = value
        return args, kwargs

    def result_leaves(self, *leaves: Any) -> list[Any]:
        args, kwargs = self.rebuild(leaves)
        result = call_user_code(self.function, *args, **kwargs, **self.keywords)
        if self.has_aux:
            what = f"{self.info.transformation}: with has_aux=True, `{self.info.function_name}`"
            result, self.aux = pair(result, what, "(result, auxiliary data)")
        results, self.info.out_tree = tree_flatten(result)
        return results

    def result(self, position: int, leaf: Any) -> Array:
        if isinstance(leaf, Array):
            return leaf
        refuse_returned_reference(leaf, self.info)
        if self.float0_results is not None and is_float0(leaf):
            self.float0_results[position], leaf = leaf, np.zeros(leaf.shape, bool)
        return self._convert(leaf, lambda: self.describe_result(position))

    def result_tree(self, results: Sequence[Array]) -> Any:
        """The results as the function gave them."""
        float0 = self.float0_results
        return self.out_tree.unflatten([float0.get(k, x) for k, x in enumerate(results)] if float0 else results)

    def __call__(self, *leaves: Any) -> list[Array]:
        return [self.result(position, leaf) for position, leaf in enumerate(self.result_leaves(*leaves))]


def call_user_code(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function whose equations belong to its own lines, even while another's are being replayed."""
    outer, state.location = state.location, None
    try:
        return function(*args, **kwargs)
    finally:
        state.location = outer


def pair(value: Any, who: str, expected: str) -> tuple[Any, Any]:
    """What a user's function returned, which must be two things."""
    if not isinstance(value, (tuple, list)) or len(value) != 2:
        kind = "an array" if isinstance(value, Array) else f"a value of type {type(value).__name__}"
        found = f"{len(value)} values" if isinstance(value, (tuple, list)) else kind
        raise TypeError(located(f"{who} must return a pair {expected}, but it returned {found}."))
    return value[0], value[1]


def check_callable(transformation: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(located(f"{transformation}: Expected a callable value, got {function!r}."))


def wraps(function: Callable[..., Any]) -> Callable[[Function], Function]:
    """`functools.wraps` without the attributes, which may be the fields of a module or the caches of a jit.

    The wrapper is what users call, so it is also a boundary of tracebacks.
    """
    return lambda wrapper: functools.update_wrapper(boundary(wrapper), function, updated=())  # type: ignore[return-value]


def integers(value: Any, option: str) -> tuple[int, ...]:
    """An option that is one integer or several."""
    try:
        return tuple(map(operator.index, value if is_several(value) else (value,)))
    except TypeError:
        raise TypeError(located(f"{option} must be an integer or several, but got {value!r}.")) from None


def is_several(value: Any) -> bool:
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def instantiate(tangent: Array | None, aval: ArrayType) -> Any:
    """A tangent as users see it. Integers, bools and keys have the empty dtype `float0`, in a NumPy array."""
    if aval.dtype not in INEXACT:
        return np.zeros(aval.shape, FLOAT0)
    if tangent is None:
        return zeros(aval) if aval is aval.plain else refinement.rules.like(zeros(aval), aval)
    return tangent

"""`custom_vjp` for functions of modules."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypedDict, Unpack, overload

import gradix
from gradix.extend import boundary
from gradix_nn._graph.modes import Parameters, Result, is_tree_mode
from gradix_nn._graph.structure import Builder, GraphDef, Walk
from gradix_nn._graph.variables import holding, raw_value_of
from gradix_nn._options import as_tuple
from gradix_nn._transforms.autodiff import DiffState, selected_values, with_states
from gradix_nn._transforms.boundary import (
    ARGS,
    RESULT,
    Args,
    Arguments,
    Changes,
    Copies,
    Function,
    Outcome,
    by_position,
    describe,
    positional_names,
)
from gradix_nn._transforms.wrappers import decorator_without_function, named_like


class _CustomCall:
    """One call of a function with its own reverse rule. All its state goes in, and all comes out."""

    def __init__(self, rules: CustomVjp, args: Args) -> None:
        self.rules, self.constants = rules, {i: args[i] for i in sorted(rules.constant_argnums)}
        self.varying = [i for i in range(len(args)) if i not in self.constants]
        self.arguments = Arguments(tuple([None if i in self.constants else x for i, x in enumerate(args)]))
        self.selected = selected_values(rules.fun, self.arguments, {i: rules.filters.get(i, ...) for i in self.varying})

    def run(self) -> Any:
        primal = gradix.custom_vjp(named_like(self.rules.fun, self._primal))
        if self.rules.pair:
            primal.defvjp(self._forward, self._backward)
        return self.arguments.apply(*primal(self.arguments.values))

    def _call(self, function: Function, values: list[Any]) -> tuple[Copies, Any]:
        copies = Copies(self.arguments.graphdef, values)
        return copies, function(*[self.constants.get(i, x) for i, x in enumerate(copies.args)])

    def _primal(self, values: list[Any]) -> tuple[Changes, list[Any]]:
        copies, result = self._call(self.rules.fun, values)
        outcome = copies.outcome(result, returning=values)
        return outcome.changes, outcome.values

    def _forward(self, values: list[Any]) -> tuple[tuple[Changes, list[Any]], tuple[GraphDef, list[Any]]]:
        copies, (self.result, residuals) = self._call(self.rules.pair[0], values)
        self.outcome: Outcome = copies.outcome(self.result, returning=values)
        walk = Walk()
        saved = walk.graphdef(residuals), list(map(raw_value_of, walk.leaves))
        return (self.outcome.changes, self.outcome.values), saved

    def _backward(self, saved: tuple[GraphDef, list[Any]], cotangents: tuple[Changes, list[Any]]) -> tuple[list[Any]]:
        entries = list(zip(self.outcome.paths, map(holding, self.outcome.leaves, cotangents[1])))
        of_updates = tuple([with_states(self.arguments.args[i], (ARGS, i), entries) for i in self.varying])
        residuals, of_result = Builder.of(saved[1]).build(saved[0].root), with_states(self.result, (RESULT,), entries)
        given = self.rules.pair[1](*self.constants.values(), residuals, (of_updates, of_result))
        if not isinstance(given, (tuple, list)) or len(given) != len(self.varying):
            raise TypeError(
                f"The backward rule must return a tuple of {len(self.varying)} cotangents, but gave {given!r}."
            )
        by_path = {}
        for i, cotangent in zip(self.varying, given):
            # A copy has no aliases, for one variable may stand for several cotangents.
            walked = Arguments((gradix.tree.map(lambda x: x, cotangent),))
            by_path.update({(ARGS, i, *path[2:]): value for path, value in zip(walked.paths, walked.values)})
        if unknown := by_path.keys() - set(self.arguments.paths):
            raise TypeError(
                f"The backward rule gave a cotangent for `{describe(self.rules.fun, unknown.pop())}`, which is no leaf."
            )
        return ([by_path.get(path) if i in self.selected else None for i, path in enumerate(self.arguments.paths)],)


class CustomVjp(Generic[Parameters, Result]):
    """A function of modules with its own reverse rule."""

    def __init__(self, fun: Callable[Parameters, Result], nondiff_argnums: Sequence[int | DiffState]) -> None:
        functools.update_wrapper(self, fun, updated=())
        self.fun = fun
        self.constant_argnums = [x for x in nondiff_argnums if not isinstance(x, DiffState)]
        self.filters = {x.argnum: x.filter for x in nondiff_argnums if isinstance(x, DiffState)}
        self.pair: tuple[Function, ...] = ()

    def defvjp(self, fwd: Function, bwd: Function, symbolic_zeros: bool = False) -> None:
        """Sets the rules. See `custom_vjp`."""
        if symbolic_zeros:
            raise NotImplementedError("custom_vjp: `symbolic_zeros` is not supported for functions of modules.")
        self.pair = fwd, bwd

    @boundary
    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        positional, rest = by_position(self.fun, args, kwargs, len(positional_names(self.fun)))
        if rest:
            raise TypeError(f"custom_vjp: the keyword arguments {list(rest)} cannot be resolved to positions.")
        return _CustomCall(self, positional).run()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


class CustomVjpOptions(TypedDict, total=False):
    """The keywords of `custom_vjp`, for its two overloads."""

    nondiff_argnums: Sequence[int | DiffState]
    graph: bool | None
    graph_updates: bool | None


@overload
def custom_vjp(
    fun: Callable[Parameters, Result], **options: Unpack[CustomVjpOptions]
) -> CustomVjp[Parameters, Result]: ...
@overload
def custom_vjp(
    **options: Unpack[CustomVjpOptions],
) -> Callable[[Callable[Parameters, Result]], CustomVjp[Parameters, Result]]: ...
@decorator_without_function
def custom_vjp(
    fun: Function,
    *,
    nondiff_argnums: Sequence[int | DiffState] = (),
    graph: bool | None = None,
    graph_updates: bool | None = None,
) -> CustomVjp:
    """`gradix.custom_vjp` for a function of modules.

    The backward rule gets the cotangent as a pair: that of the arguments after the call, with a `State` for each module
    and None for anything else, and that of the result. It returns a `State` for each module. A `DiffState` among
    `nondiff_argnums` selects the part of an argument that *is* differentiated.
    """
    if is_tree_mode(graph, graph_updates):
        raise NotImplementedError("custom_vjp: `graph` and `graph_updates` cannot be false. Use `gradix.custom_vjp`.")
    return CustomVjp(fun, as_tuple(nondiff_argnums))

"""`grad`, `value_and_grad` and `custom_vjp`. The derivative with respect to a module is a `State`."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gradix
from gradix import tree_util
from gradix_nn._graph.filters import Filter
from gradix_nn._graph.nodes import Path, is_node, plain_key
from gradix_nn._graph.pytree import Pytree
from gradix_nn._graph.state import Entry, State, nested
from gradix_nn._graph.structure import Builder, GraphDef, Walk
from gradix_nn._graph.variables import Param, holding, raw_value_of
from gradix_nn._transforms.boundary import (
    ARGS,
    RESULT,
    Args,
    Arguments,
    Changes,
    Copies,
    Function,
    Outcome,
    as_tuple,
    by_position,
    decorator_without_function,
    describe,
    named_like,
    positional_names,
    wraps,
)
from gradix_nn._transforms.prefixes import Position, Prefix, StateSpecs


@dataclasses.dataclass(frozen=True)
class DiffState:
    """Among `argnums`: differentiate with respect to what `filter` selects in the modules of argument `argnum`."""

    argnum: int
    filter: Filter


def _selected(function: Function, arguments: Arguments, filters: Mapping[int, Filter]) -> dict[int, Any]:
    """The values to differentiate, by position: in each of these arguments, all but what its filter leaves out."""

    def prefix(argument: Any, filter: Filter) -> Any:
        in_module = StateSpecs([(filter, True), (..., False)])
        return gradix.tree.map(lambda x: in_module if isinstance(x, Pytree) else True, argument, is_leaf=is_node)

    of_args = [prefix(x, filters[i]) if i in filters else False for i, x in enumerate(arguments.args)]
    flags = Prefix(function, arguments, "argnums", of_args, False).of_arguments
    return {Position(i, function, arguments.paths[i]): arguments.values[i] for i, flag in enumerate(flags) if flag}


def _with_states(tree: Any, path: Path, entries: Iterable[Entry]) -> Any:
    """The tree at `path` with the entries as its leaves, a `State` of them for each module, and None for the rest."""
    found = nested(entries)

    def look_up(keys: Sequence[Any], leaf: Any) -> Any:
        part = found
        for key in (*path, *map(plain_key, keys)):
            part = None if part is None else part.get(key)
        return State(part or {}) if isinstance(leaf, Pytree) else part

    return tree_util.tree_map_with_path(look_up, tree, is_leaf=is_node)


def _position(argnum: int, args: Args, operation: str) -> int:
    if not -len(args) <= argnum < len(args):
        raise TypeError(
            f"{operation}: differentiating argument {argnum} needs more than the {len(args)} that were given."
        )
    return argnum % len(args)


@decorator_without_function
def value_and_grad(
    f: Function,
    *,
    argnums: int | DiffState | Sequence[int | DiffState] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Any] = (),
) -> Function:
    """`gradix.value_and_grad` for a function of modules, which it may change.

    The gradient for a module is a `State` of its `Param`s, or of what a `DiffState` among `argnums` selects.
    """
    wanted = [x if isinstance(x, DiffState) else DiffState(x, Param) for x in as_tuple(argnums)]
    if len({x.argnum for x in wanted}) < len(wanted):
        raise ValueError(f"grad: an argument is repeated in argnums={argnums}.")
    count = max(x.argnum for x in wanted) + 1

    @wraps(f)
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        arguments = Arguments(*by_position(f, args, kwargs, count))
        filters = {_position(x.argnum, arguments.args, "grad"): x.filter for x in wanted}

        def pure(argument: dict[int, Any]) -> tuple[Any, tuple[Changes, list[Any]]]:
            copies = Copies(arguments.graphdef, list((dict(enumerate(arguments.values)) | argument).values()))
            result = copies.call(f)
            if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
                raise TypeError(f"With has_aux=True the function must return a pair, but it gave {result!r}.")
            value, aux = result if has_aux else (result, None)
            outcome = copies.outcome(aux)
            return value, (outcome.changes, outcome.values)

        transformed = gradix.value_and_grad(named_like(f, pure), 0, True, holomorphic, allow_int, reduce_axes)
        (value, outcome), derivatives = transformed(_selected(f, arguments, filters))
        entries = [(arguments.paths[i], holding(arguments.leaves[i], x)) for i, x in derivatives.items()]
        grads = tuple([_with_states(arguments.args[i], (ARGS, i), entries) for i in filters])
        aux = arguments.apply(*outcome)
        return (value, aux) if has_aux else value, grads[0] if isinstance(argnums, (int, DiffState)) else grads

    return differentiated


@decorator_without_function
def grad(
    f: Function,
    *,
    argnums: int | DiffState | Sequence[int | DiffState] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Any] = (),
) -> Function:
    """Like `value_and_grad`, but gives only the gradient, or the gradient and the auxiliary result."""
    both = value_and_grad(
        f, argnums=argnums, has_aux=has_aux, holomorphic=holomorphic, allow_int=allow_int, reduce_axes=reduce_axes
    )

    @wraps(f)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, grads = both(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return gradient


class _CustomCall:
    """One call of a function with its own reverse rule. All its state goes in, and all comes out."""

    def __init__(self, rules: CustomVjp, args: Args) -> None:
        self.rules, self.constants = rules, {i: args[i] for i in sorted(rules.constant_argnums)}
        self.varying = [i for i in range(len(args)) if i not in self.constants]
        self.arguments = Arguments(tuple([None if i in self.constants else x for i, x in enumerate(args)]))
        self.selected = _selected(rules.fun, self.arguments, {i: rules.filters.get(i, ...) for i in self.varying})

    def run(self) -> Any:
        primal = gradix.custom_vjp(named_like(self.rules.fun, lambda values: self._primal(values)))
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
        of_updates = tuple([_with_states(self.arguments.args[i], (ARGS, i), entries) for i in self.varying])
        residuals, of_result = Builder.of(saved[1]).build(saved[0].root), _with_states(self.result, (RESULT,), entries)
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


class CustomVjp:
    """A function of modules with its own reverse rule."""

    def __init__(self, fun: Function, nondiff_argnums: Sequence[int | DiffState]) -> None:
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

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = by_position(self.fun, args, kwargs, len(positional_names(self.fun)))
        if kwargs:
            raise TypeError(f"custom_vjp: the keyword arguments {list(kwargs)} cannot be resolved to positions.")
        return _CustomCall(self, args).run()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


@decorator_without_function
def custom_vjp(fun: Function, *, nondiff_argnums: Sequence[int | DiffState] = ()) -> CustomVjp:
    """`gradix.custom_vjp` for a function of modules.

    The backward rule gets the cotangent as a pair: that of the arguments after the call, with a `State` for each module
    and None for anything else, and that of the result. It returns a `State` for each module. A `DiffState` among
    `nondiff_argnums` selects the part of an argument that *is* differentiated.
    """
    return CustomVjp(fun, as_tuple(nondiff_argnums))

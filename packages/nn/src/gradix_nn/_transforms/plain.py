"""The transformations that treat all leaves alike: `remat`, `checkify` and `eval_shape`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gradix
from gradix_nn._graph.modes import in_any_mode
from gradix_nn._graph.structure import Builder, GraphDef, Walk
from gradix_nn._graph.variables import raw_value_of
from gradix_nn._options import as_tuple
from gradix_nn._transforms.boundary import Arguments, Copies, Function, by_position, marked_static, run_pure
from gradix_nn._transforms.wrappers import decorator_in_any_mode, named_like, wraps


@decorator_in_any_mode
def remat(
    f: Function,
    *,
    prevent_cse: bool = True,
    static_argnums: int | Sequence[int] = (),
    policy: Callable[..., bool] | None = None,
) -> Function:
    """`gradix.remat` for a function of modules. Its changes to them happen once."""
    transformed = gradix.remat(named_like(f, functools.partial(run_pure, f)), prevent_cse=prevent_cse, policy=policy)
    static = as_tuple(static_argnums)

    @wraps(f)
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = by_position(f, args, kwargs)
        arguments = Arguments(marked_static(args, static), kwargs)
        return arguments.apply(*transformed(arguments.graphdef, arguments.values))

    return recomputed


@decorator_in_any_mode
def checkify(f: Function, errors: Iterable[type] | None = None) -> Function:
    """`checkify` of `gradix.experimental` for a function of modules. It gives the error and the result."""
    from gradix.experimental import checkify as checks  # Few programs need it.

    pure = named_like(f, functools.partial(run_pure, f))
    transformed = checks.checkify(pure, checks.user_checks if errors is None else errors)

    @wraps(f)
    def checked(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        arguments = Arguments(args, kwargs)
        error, outcome = transformed(arguments.graphdef, arguments.values)
        return error, arguments.apply(*outcome)

    return checked


@in_any_mode
def eval_shape(f: Function, *args: Any, **kwargs: Any) -> Any:
    """The result of `f`, modules included, with a `ShapeDtypeStruct` for each array. Nothing is computed or changed."""
    arguments = Arguments(args, kwargs)

    def pure(values: list[Any]) -> tuple[GraphDef, list[Any]]:
        walk = Walk()
        graphdef = walk.graphdef(Copies(arguments.graphdef, values).call(f), all_are_state=True)
        return graphdef, list(map(raw_value_of, walk.leaves))

    graphdef, shapes = gradix.eval_shape(named_like(f, pure), arguments.values)
    return Builder.of(shapes).build(graphdef.root)

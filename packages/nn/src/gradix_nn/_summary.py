"""Showing a model: `display` and `tabulate`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gradix_nn._graph.nodes import Path, children, reachable
from gradix_nn._graph.operations import flatten, merge, split
from gradix_nn._graph.pytree import Pytree, group_by_type
from gradix_nn._graph.rendering import Size
from gradix_nn._graph.rngs import RngStream
from gradix_nn._graph.static import is_array_or_shape
from gradix_nn._graph.variables import Variable, raw_value_of
from gradix_nn._transforms.plain import eval_shape


def display(*args: Any) -> None:
    """Prints each model, state or other object as indented text, with the number and size of its variables."""
    for value in args:
        print(value)


@dataclasses.dataclass
class Row:
    """One module in the table, with the arguments and the result of its first call."""

    path: Path
    type: type
    variables: dict[Path, Variable]  # All that are within it, by their paths from it.
    inputs: str = ""
    outputs: str = ""


def _brief(value: Any) -> str:
    """Arrays as their types, on a line each."""
    value = raw_value_of(value)
    if is_array_or_shape(value):
        return f"{value.dtype}[{','.join(map(str, value.shape))}]"
    if isinstance(value, Pytree):
        return type(value).__name__
    parts = [("- " if isinstance(key, int) else f"{key}: ") + _brief(child) for key, child in children(value)]
    return "\n".join(part.replace("\n", "\n  ") for part in parts) or repr(value)


@contextlib.contextmanager
def _recording(kind: type, method: str, rows: Mapping[int, Row]) -> Iterator[None]:
    """Makes the calls of a class's method fill in the rows, which are found by the identity of the instance."""
    original, is_own = getattr(kind, method), method in vars(kind)

    @functools.wraps(original)
    def record(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        if type(self) is kind and (row := rows.get(id(self))) and not row.outputs:
            given = [*map(_brief, args), *[_brief({name: x}) for name, x in kwargs.items()]]
            row.inputs, row.outputs = "\n".join(given), _brief(result)
        return result

    setattr(kind, method, record)
    try:
        yield
    finally:
        if is_own:
            setattr(kind, method, original)
        else:
            delattr(kind, method)


def _modules(node: Pytree) -> dict[Path, Pytree]:
    """Parents before their children, and attributes in the order in which they were made."""
    paths = {id(module): (path, module) for path, module in reachable(node) if isinstance(module, Pytree)}
    ordered: dict[Path, Pytree] = {}

    def visit(value: Any) -> None:
        if not isinstance(value, Pytree):
            for _, child in children(value):
                visit(child)
        elif id(value) in paths:
            ordered.update([paths.pop(id(value))])
            for child in vars(value).values():
                visit(child)

    visit(node)
    return ordered


def _rows(model: Pytree, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Row]:
    def variables(module: Pytree) -> dict[Path, Variable]:
        return {path: leaf for path, leaf in flatten(module)[1] if isinstance(leaf, Variable)}

    rows = {path: Row(path, type(module), variables(module)) for path, module in _modules(model).items()}
    methods = {(row.type, "__call__") for row in rows.values() if issubclass(row.type, Callable)}  # type: ignore[arg-type]
    graphdef, state = split((model, args, kwargs))  # Which keeps numbers and flags from being traced.

    def call(traced: Any) -> None:
        copy, copied_args, copied_kwargs = merge(graphdef, traced)
        by_identity = {id(module): rows[path] for path, module in _modules(copy).items()}
        with contextlib.ExitStack() as stack:
            for kind, name in methods | {(type(model), method)}:
                stack.enter_context(_recording(kind, name, by_identity))
            getattr(copy, method)(*copied_args, **copied_kwargs)

    eval_shape(call, state)
    return list(rows.values())


def _cell(variables: Mapping[Path, Variable]) -> str:
    own = [f"{path[0]}: {_brief(variable)}" for path, variable in variables.items() if len(path) == 1]
    total = [str(Size.of(list(variables.values())))] if variables else []
    return "\n".join([*own, "", *total] if own else total)


def tabulate(
    obj: Pytree,
    *input_args: Any,
    depth: int | None = None,
    method: str = "__call__",
    row_filter: Callable[[Row], bool] = lambda row: not issubclass(row.type, RngStream),
    table_kwargs: Mapping[str, Any] | None = None,
    column_kwargs: Mapping[str, Any] | None = None,
    console_kwargs: Mapping[str, Any] | None = None,
    compute_flops: bool = False,
    compute_vjp_flops: bool = False,
    **input_kwargs: Any,
) -> str:
    """A table of a model's modules down to `depth`, with their variables and the types that they take and give.

    The types are those in a call of `method` on the inputs, which computes and changes nothing. The three mappings
    are options for the `Table`, its columns and the `Console` of the library `rich`.
    """
    if compute_flops or compute_vjp_flops:
        raise NotImplementedError("tabulate: `compute_flops` and `compute_vjp_flops` are not supported.")
    from rich.console import Console  # It takes a while to load.
    from rich.table import Table

    rows = _rows(obj, method, input_args, input_kwargs)
    variables = rows[0].variables
    totals = {name: Size.of(list(group.values())) for name, group in group_by_type(variables).items()}
    caption = f"Total Parameters: {Size.of(list(variables.values()))}"
    options = {"title": f"{type(obj).__name__} Summary", "caption": caption, "show_lines": True, "show_footer": True}
    table = Table(**{**options, **(table_kwargs or {})})
    for name, footer in {"path": "", "type": "", "inputs": "", "outputs": "Total", **totals}.items():
        table.add_column(name, **{"footer": str(footer), **(column_kwargs or {})})
    for row in rows:
        if (depth is None or len(row.path) <= depth) and row_filter(row):
            groups = group_by_type(row.variables)
            cells = [_cell(groups.get(name, {})) for name in totals]
            table.add_row("/".join(map(str, row.path)), row.type.__name__, row.inputs, row.outputs, *cells)
    text = io.StringIO()
    settings = {"width": 240, "markup": False, "force_jupyter": False, **(console_kwargs or {}), "file": text}
    Console(**settings).print(table)
    return text.getvalue()

"""`scan`, whose leaves are each carried, scanned over or the same for all steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import gradix
from gradix_nn._graph.modes import is_tree_mode
from gradix_nn._graph.nodes import Path
from gradix_nn._graph.structure import Walk
from gradix_nn._graph.variables import Variable
from gradix_nn._transforms.axis_metadata import AxisMetadata
from gradix_nn._transforms.boundary import ARGS, RESULT, Arguments, Copies, Function, Outcome, by_position, describe
from gradix_nn._transforms.loops import check_carry
from gradix_nn._transforms.prefixes import Carry, Prefix, StateAxes, positions_of, specs_in
from gradix_nn._transforms.wrappers import decorator_without_function, named_like, wraps


def _carry_path(axes: Any, option: str) -> Path | None:
    """Where `Carry` is in the axes: () if it is the whole, and None if it is absent."""
    entries = dict(enumerate(axes)) if type(axes) in (tuple, list) else {}
    paths: list[Path] = [()] if axes is Carry else [(i,) for i, entry in entries.items() if entry is Carry]
    if len(paths) > 1 or sum(leaf is Carry for leaf in gradix.tree.leaves(axes)) != len(paths):
        raise ValueError(f"scan: Carry may appear once in {option}, and only at its top level, but got {axes}.")
    return paths[0] if paths else None


def _moved(tree: Any, source: int, destination: int) -> Any:
    if source == destination:
        return tree
    return gradix.tree.map(lambda x: gradix.numpy.moveaxis(x, source, destination), tree)


class _Scan:
    """One call. The positions of the arguments' leaves are the keys of the carry and of the scanned inputs."""

    def __init__(
        self, function: Function, arguments: Arguments, in_axes: Any, out_axes: Any, metadata: AxisMetadata
    ) -> None:
        self.function, self.arguments, self.metadata = function, arguments, metadata
        self.in_axes, self.out_axes = in_axes, out_axes
        self.carry_in, self.carry_out = _carry_path(in_axes, "in_axes"), _carry_path(out_axes, "out_axes")
        if self.carry_in == ():
            if len(arguments.args) != 1:
                raise ValueError(f"scan: `in_axes=Carry` needs exactly one argument, but got {len(arguments.args)}.")
            self.carry_in = (0,)
        self.positions = dict(zip(arguments.paths, positions_of(function, arguments)))

    def run(self, **options: Any) -> Any:
        values, axes = self.arguments.values, self._prefix(self.arguments).of_arguments
        init = {i: values[i] for i in self.positions.values() if axes[i] is Carry}
        xs = {i: _moved(values[i], axes[i], 0) for i in self.positions.values() if isinstance(axes[i], int)}
        step = named_like(self.function, self._step)
        carry, ys = gradix.lax.scan(step, init, xs, **options)
        final, stacked = dict(enumerate(values)) | carry, iter(ys)
        results = [
            _moved(next(stacked), 0, axis) if isinstance(axis, int) else final[self._position(path)]
            for path, axis in zip(self.outcome.paths, self.outcome_axes)
        ]
        return self.arguments.apply(self.outcome.changes, results)

    def _prefix(self, arguments: Arguments) -> Prefix:
        return Prefix(self.function, arguments, "in_axes", self.in_axes, None)

    def _step(self, carry: dict[int, Any], x: dict[int, Any]) -> tuple[dict[int, Any], list[Any]]:
        copies = Copies(self.arguments.graphdef, list((dict(enumerate(self.arguments.values)) | carry | x).values()))
        prefix, before = self._prefix(copies), Walk()
        structure = self.carry_in and before.graphdef(copies.args[self.carry_in[0]], all_are_state=True)
        result, outcome = self.metadata.call(self.function, copies, prefix, "out_axes", self.out_axes)
        if structure and self.carry_out is not None:
            after = check_carry("scan", structure, result[self.carry_out[0]] if self.carry_out else result)
            given = set(map(id, copies.nodes))
            if any(x is not y and id(y) in given for x, y in zip(before.nodes, after.nodes)):
                fix = "Return each module and variable of the carry in its own place, or a new one there."
                raise ValueError(f"scan: the carry must hold the same objects in every step. {fix}")
        self.outcome: Outcome = outcome
        self.outcome_axes: list[Any] = prefix.specs(outcome)
        leaves = list(zip(outcome.paths, outcome.values, self.outcome_axes))
        new_carry = {self._position(path): value for path, value, axis in leaves if axis is Carry}
        return carry | new_carry, [value for _, value, axis in leaves if isinstance(axis, int)]

    def _position(self, path: Path) -> int:
        """Of the argument's leaf that a carried or shared leaf of the outcome continues."""
        source = path
        if path[0] == RESULT and self.carry_in and self.carry_out is not None:
            source = (ARGS, *self.carry_in, *path[1 + len(self.carry_out) :])
        if source not in self.positions:
            problem = f"`{describe(self.function, path)}` is new in each step, so it cannot be carried or shared"
            raise ValueError(f"scan: {problem}. Create it before the scan, or give it an axis to be stacked along.")
        return self.positions[source]


@decorator_without_function
def scan(
    f: Function,
    *,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
    in_axes: Any = (Carry, 0),
    out_axes: Any = (Carry, 0),
    transform_metadata: Mapping[str, Any] | None = None,
    graph: bool | None = None,
    graph_updates: bool | None = None,
) -> Function:
    """`gradix.lax.scan` as a transformation of a function of modules.

    In the axes, an integer is an axis to scan over or to stack along, and `Carry` marks the argument and the result
    that pass from step to step. An argument with None is the same for all steps: changes to its values are dropped,
    unless `graph_updates` is false. A `StateAxes` chooses among these for each variable of a module.
    """
    if (_carry_path(in_axes, "in_axes") is None) != (_carry_path(out_axes, "out_axes") is None):
        raise ValueError(
            f"scan: if one of in_axes and out_axes has Carry, both must, but got {in_axes} and {out_axes}."
        )
    for axis in specs_in([in_axes, out_axes]):
        if not (axis is None or axis is Carry or isinstance(axis, int)):
            raise TypeError(f"scan: each of in_axes and out_axes must be an int, None or Carry, but got {axis!r}.")
    if None in specs_in(out_axes):
        raise ValueError(f"scan: Cannot broadcast output state, but out_axes has None: {out_axes}.")
    if is_tree_mode(graph, graph_updates):
        shared = StateAxes({Variable: Carry, ...: None})
        in_axes = gradix.tree.map(lambda axis: shared if axis is None else axis, in_axes, is_leaf=lambda x: x is None)
    count, metadata = len(in_axes) if type(in_axes) in (tuple, list) else 0, AxisMetadata(transform_metadata)

    @wraps(f)
    def scanned(*args: Any, **kwargs: Any) -> Any:
        call = _Scan(f, Arguments(*by_position(f, args, kwargs, count)), in_axes, out_axes, metadata)
        return call.run(length=length, reverse=reverse, unroll=unroll, _split_transpose=_split_transpose)

    return scanned

"""The name of a mapped or scanned axis in the metadata of variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gradix
from gradix_nn._graph.variables import Variable
from gradix_nn._transforms.boundary import Copies, Function, Leaves, Outcome
from gradix_nn._transforms.prefixes import Prefix

PARTITION_NAME = "partition_name"


class AxisMetadata:
    """Takes the mapped axis out of each variable's metadata on the way in, and puts it there on the way out."""

    def __init__(self, transform_metadata: Mapping[str, Any] | None) -> None:
        self._name = (transform_metadata or {}).get(PARTITION_NAME)
        self._entries = {
            "out_sharding" if key == PARTITION_NAME else key: x for key, x in (transform_metadata or {}).items()
        }

    def _edit(self, walked: Leaves, specs: Sequence[Any], edit: Callable[[Variable, int], None]) -> None:
        for leaf, axis in zip(walked.leaves, specs):
            if self._entries and isinstance(leaf, Variable) and isinstance(axis, int):
                # Here the value lacks the axis, so a negative one counts back from one more than its rank.
                edit(leaf, axis + getattr(leaf.get_raw_value(), "ndim", 0) + 1 if axis < 0 else axis)

    def _tuples(self, variable: Variable) -> list[tuple[str, tuple[Any, ...], Any]]:
        found = [(key, variable.get_metadata(key, None), name) for key, name in self._entries.items()]
        return [(key, tuple(old), name) for key, old, name in found if isinstance(old, (tuple, gradix.P))]

    def _remove(self, variable: Variable, axis: int) -> None:
        for key, old, name in self._tuples(variable):
            if old[axis : axis + 1] != (name,):
                raise ValueError(f"transform_metadata expects {name!r} at axis {axis} of `{key}`, which is {old}.")
            variable.set_metadata(key, old[:axis] + old[axis + 1 :])
        variable.remove_axis(axis, self._name)

    def _add(self, variable: Variable, axis: int) -> None:
        for key, old, name in self._tuples(variable):
            padded = old + (None,) * (axis - len(old))
            variable.set_metadata(key, (*padded[:axis], name, *padded[axis:]))
        variable.add_axis(axis, self._name)

    def call(
        self, function: Function, copies: Copies, prefix: Prefix, option: str, out_specs: Any, returning: Any = ()
    ) -> tuple[Any, Outcome]:
        """Calls the function, and completes the prefix with its result. `returning` is as for `Copies.outcome`."""
        self._edit(copies, prefix.of_arguments, self._remove)
        result = copies.call(function)
        prefix.add_result(option, out_specs, result)
        if self._entries:
            everything = copies.outcome(result, returning=copies.values)
            self._edit(everything, prefix.specs(everything), self._add)
        return result, copies.outcome(result, returning)

"""Looking at how arrays are laid out over devices."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

from gradix._base.pytree import tree_leaves
from gradix._base.source import located
from gradix._jit.placement import default_backend
from gradix._jit.sharded_arrays import sharding_of
from gradix._sharding.custom import Inspect
from gradix._sharding.shardings import Sharding, SingleDeviceSharding
from gradix._tracing.array import as_array
from gradix._tracing.core import EAGER, state

_ROWS, _COLUMNS_PER_ROW = 10, 2.5  # The height of a picture, and the shape of a character.


def inspect_array_sharding(value: Any, *, callback: Callable[[Sharding], Any]) -> None:
    """Calls a function with the sharding of each leaf: at once, or under `jit` when the program is compiled."""
    for leaf in map(as_array, tree_leaves(value)):
        if state.trace is EAGER:
            callback(sharding_of(leaf))
        else:
            Inspect(callback, SingleDeviceSharding(default_backend().devices()[0]))(leaf)


def visualize_array_sharding(arr: Any, **kwargs: Any) -> None:
    """`visualize_sharding` for an array, which may be traced."""
    inspect_array_sharding(arr, callback=lambda sharding: visualize_sharding(arr.shape, sharding, **kwargs))


def visualize_sharding(
    shape: Sequence[int],
    sharding: Sharding,
    *,
    use_color: bool = True,
    scale: float = 1.0,
    min_width: int = 9,
    max_width: int = 80,
    color_map: Any = None,
) -> None:
    """Prints a grid of the shards of a vector or a matrix, each with the devices that hold it.

    The grid is drawn with lines whether or not `use_color` allows colours, so there is no `color_map`.
    """
    if color_map is not None:
        raise NotImplementedError(located("visualize_sharding draws lines, not colours, so it takes no `color_map`."))
    if len(shape) not in (1, 2):
        raise ValueError(located(f"`visualize_sharding` only works for shapes with 1 and 2 dimensions, got {shape}."))
    holders: dict[int, dict[int, list[int]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for device, index in sharding.devices_indices_map(shape).items():
        row, column = [0, *[window.start or 0 for window in index]][-2:]
        holders[row][column].append(device.id)
    platform = sharding.mesh.flat_devices[0].platform.upper()
    labels = [
        [f"{platform} {','.join(map(str, sorted(ids)))}" for _, ids in sorted(row.items())]
        for _, row in sorted(holders.items())
    ]
    rows, aspect = (int(_ROWS * scale), shape[1] / max(shape[0], 1)) if len(shape) == 2 else (1, 1.0)
    width = min(int(rows * aspect * _COLUMNS_PER_ROW), max_width) // len(labels[0])
    width = max(width - 2, min_width - 2, *[len(label) for row in labels for label in row])
    print(_grid(labels, width, max(rows // len(labels) - 1, 0) // 2))


def _grid(labels: Sequence[Sequence[str]], width: int, margin: int) -> str:
    def rule(left: str, middle: str, right: str) -> str:
        return left + middle.join(["─" * width] * len(labels[0])) + right + "\n"

    def line(cells: Sequence[str]) -> str:
        return "│" + "│".join(f"{cell:^{width}}" for cell in cells) + "│\n"

    blank = line([""] * len(labels[0])) * margin
    body = rule(*"├┼┤").join(blank + line(row) + blank for row in labels)
    return (rule(*"┌┬┐") + body + rule(*"└┴┘")).rstrip()

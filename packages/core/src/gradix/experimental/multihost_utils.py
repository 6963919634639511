"""Values of the host between processes. Every process must call these functions, in the same order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gradix._base.pytree import broadcast_prefix, tree_flatten, tree_map
from gradix._base.source import located
from gradix._jit.devices import device_put
from gradix._jit.process_views import global_view, local_view
from gradix._sharding.mesh import Mesh
from gradix._sharding.shardings import NamedSharding, PartitionSpec
from gradix._tracing.array import Array
from gradix.backend.job import current_job

__all__ = [
    "assert_equal",
    "broadcast_one_to_all",
    "global_array_to_host_local_array",
    "host_local_array_to_global_array",
    "process_allgather",
    "sync_global_devices",
]


def _as_row(leaf: Any, operation: str) -> np.ndarray:
    value = np.asarray(leaf)
    if value.dtype.hasobject:
        raise TypeError(located(f"{operation} needs arrays and numbers, but got a {type(leaf).__name__}."))
    return value[None]


def process_allgather(in_tree: Any, tiled: bool = False) -> Any:
    """For each leaf, a NumPy array of those of all processes: stacked, or if `tiled`, joined along their first axis.

    An array on the devices of several processes already has the parts of all, so it needs `tiled`, and comes whole.
    """

    def gather(leaf: Any) -> np.ndarray:
        if isinstance(leaf, Array) and not leaf.is_fully_addressable:
            if not tiled:
                raise ValueError(located("process_allgather needs `tiled=True` for an array that spans processes."))
            return np.asarray(device_put(leaf, NamedSharding(leaf.sharding.mesh, PartitionSpec())))
        rows = current_job().exchanged(_as_row(leaf, "process_allgather"), "gather")
        if not tiled:
            return rows
        return np.concatenate(rows) if rows.ndim > 1 else rows if len(rows) > 1 else rows.reshape(())

    return tree_map(gather, in_tree)


def broadcast_one_to_all(in_tree: Any, is_source: bool | None = None) -> Any:
    """The leaves of the one process that `is_source`, by default the first, as NumPy arrays.

    The other processes pass leaves of the same shapes and dtypes.
    """
    job = current_job()
    claims = job.exchanged(np.array([job.index == 0 if is_source is None else is_source], bool), "gather")
    sources = np.flatnonzero(claims).tolist()
    if len(sources) != 1:
        raise ValueError(located(f"broadcast_one_to_all needs one source, but the processes {sources} claim to be it."))
    pattern = tuple(sources * job.count)
    return tree_map(lambda leaf: job.exchanged(_as_row(leaf, "broadcast_one_to_all"), pattern)[0, ...], in_tree)


def sync_global_devices(name: str) -> None:
    """Returns once every process has called it. They must all give the same name."""
    names = current_job().gathered(name)
    if any(other != name for other in names):
        raise AssertionError(located(f"sync_global_devices name mismatch: the processes gave {names}."))


def assert_equal(in_tree: Any, fail_message: str = "") -> None:
    """Raises an `AssertionError` in every process unless all have equal leaves. NaN counts as equal to NaN."""
    for leaf in tree_flatten(in_tree)[0]:
        rows = process_allgather(np.asarray(leaf))
        if not np.all((rows == rows[:1]) | ((rows != rows) & (rows[:1] != rows[:1]))):
            raise AssertionError(located(f"{fail_message} The processes have different values: {rows}.".lstrip()))


def _viewed(view: Callable[..., Array], tree: Any, mesh: Mesh, pspecs: Any) -> Any:
    leaves, structure = tree_flatten(tree)
    specs = broadcast_prefix(pspecs, structure, "`pspecs`")
    return structure.unflatten([view(x, mesh, spec or PartitionSpec()) for x, spec in zip(leaves, specs, strict=True)])


def host_local_array_to_global_array(local_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """Arrays on the mesh from each process's part of them. `pspecs` is a prefix of the pytree."""
    return _viewed(global_view, local_inputs, global_mesh, pspecs)


def global_array_to_host_local_array(global_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """This process's part of each array, once it is laid out as `pspecs` says."""
    return _viewed(local_view, global_inputs, global_mesh, pspecs)

"""Doing a task again, with no cache in the way. The code that it may give is never run."""

from __future__ import annotations

import numpy as np

from gradix._jit import code_cache
from gradix._jit.mesh_plan import over_stacks
from gradix._jit.reproducers.catching import Task
from gradix._sharding.mesh import BaseMesh, Mesh
from gradix._sharding.partition import partitioned
from gradix.backend.interface import Backend
from gradix.backend.job import Job


def attempt(task: Task, backend: Backend, name: str = "reproducer") -> None:
    """Raises whatever the step raises."""
    if task.step == "partition":
        layouts = list(map(dict(task.layouts).get, range(len(task.program.inputs))))
        over_stacks(partitioned(task.program, _with_devices(task.mesh, backend), layouts))
        return
    made = code_cache.build(task.program, backend, name, task.donated)
    if task.step == "load":
        backend.load(made.code, made.result_types)


def _with_devices(mesh: BaseMesh, backend: Backend) -> Mesh:
    """A mesh from a file gets made-up devices of this process, so that a machine with one can try it."""
    if isinstance(mesh, Mesh):
        return mesh
    own = backend.devices()[0]
    devices = Job(own.process_index).devices(own.platform, own.device_kind, mesh.size)
    return Mesh(np.array(devices, object).reshape(mesh.axis_sizes), mesh.axis_names)

"""The one place where a failure of gradix's own is told from any other. The rest loads only when there is one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from gradix._base.config import config
from gradix._base.errors import CompilationError, is_fault
from gradix._ir.program import Program
from gradix._sharding.mesh import NO_MESH, BaseMesh
from gradix._sharding.shardings import Layout
from gradix.backend.interface import Backend

Step: TypeAlias = Literal["partition", "compile", "load"]


class Task(NamedTuple):
    """One step on the way from a program to loaded code, with all that it is given but the back end."""

    program: Program
    step: Step = "compile"
    donated: tuple[int, ...] = ()
    mesh: BaseMesh = NO_MESH
    layouts: Sequence[tuple[int, Layout]] = ()  # For those inputs that have one, each after its position.

    def narrowed(self, program: Program) -> Task:
        """For a part of the program. The inputs that it shares with the whole stay donated, and split as they were."""
        now = {var: position for position, var in enumerate(program.inputs)}
        moved = {position: now[var] for position, var in enumerate(self.program.inputs) if var in now}
        donated = tuple(sorted([moved[position] for position in self.donated if position in moved]))
        layouts = [(moved[position], layout) for position, layout in self.layouts if position in moved]
        return self._replace(program=program, donated=donated, layouts=layouts)


@contextlib.contextmanager
def diagnosing(task: Task, backend: Backend, name: str) -> Iterator[None]:
    """For the block that does the task. A fault in it becomes a `CompilationError`, with a reproducer."""
    try:
        yield
    except CompilationError:  # Of a task within this one.
        raise
    except Exception as error:
        if config.write_reproducers and is_fault(error):
            from gradix._jit.reproducers.report import diagnosis

            if explained := diagnosis(error, task, backend, name):
                raise explained from error
        raise

"""What a back end offers to the compiler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradix._ir.types import ArrayType
from gradix.backend.kernel import Kernel


@dataclass(frozen=True)
class Machine:
    """The constants of the scheduler's cost model.

    None depends on the number of workers, so results do not either.
    """

    vector_bytes: int  # The width of one SIMD register.
    task_work: int  # The least work, in vector operations, that pays for a task of its own.
    max_tasks: int  # The most tasks into which one loop is cut.
    cache_bytes: int  # The fast memory of one worker.


@dataclass(frozen=True)
class Device:
    platform: str
    id: int
    device_kind: str


class Executable(ABC):
    """A loaded kernel."""

    @abstractmethod
    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """Takes one storage object for each argument, and returns a new one for each result.

        On the host, storage is a row-major NumPy array. An aliased argument is overwritten only
        if nothing else holds its memory, and is copied otherwise.
        """


class Backend(ABC):
    platform: str
    machine: Machine

    @abstractmethod
    def devices(self) -> Sequence[Device]: ...

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes whenever the same kernel would compile to different code."""

    @abstractmethod
    def compile(self, kernel: Kernel) -> bytes:
        """Code that `load` accepts in any process whose back end has the same fingerprint."""

    @abstractmethod
    def load(self, code: bytes, result_types: Sequence[ArrayType]) -> Executable: ...

    @abstractmethod
    def from_host(self, value: np.ndarray[Any, Any]) -> Any: ...

    @abstractmethod
    def to_host(self, storage: Any) -> np.ndarray[Any, Any]: ...



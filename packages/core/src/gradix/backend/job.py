"""The processes that run a program together, and the routes by which rows of bytes go between them."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from gradix._base.records import dataclass
from gradix.backend.interface import Device

Group: TypeAlias = tuple[int, ...]  # Indices of processes.
# "gather" gives each member the one row of every member, and "transpose" gives member `k` row `k` of every member.
# Otherwise, with the rows of all members numbered in order, a tuple lists the source of each row of the results.
Pattern: TypeAlias = Literal["gather", "transpose"] | tuple[int, ...]


class Message(NamedTuple):
    peer: int
    offset: int  # Of its row, in bytes.


class Route(NamedTuple):
    """One exchange within each of some groups. It is the same in every process, so compiled code is too."""

    groups: tuple[Group, ...]
    pattern: Pattern
    rows: int  # In each member's operand.
    row_bytes: int
    label: str  # What is exchanged. Members that disagree on it have gone out of step.

    @classmethod
    def of(cls, groups: tuple[Group, ...], pattern: Pattern, shape: Sequence[int], dtype: np.dtype[Any]) -> Route:
        row = f"{dtype}[{','.join(map(str, shape[1:]))}]"
        return cls(groups, pattern, shape[0], int(np.prod(shape[1:])) * dtype.itemsize, row)

    @property
    def result_rows(self) -> int:
        return len(self.groups[0]) if self.pattern == "gather" else self.rows

    def group_of(self, process: int) -> Group:
        return next(group for group in self.groups if process in group)

    @functools.lru_cache(1024)  # noqa: B019
    def messages(self, process: int) -> tuple[list[Message], list[Message]]:
        """What a process sends and what it receives, itself included. Between two processes, the orders agree."""
        group, size = self.group_of(process), self.row_bytes
        if not isinstance(self.pattern, tuple):
            each = [Message(peer, k * size) for k, peer in enumerate(group)]
            return [Message(peer, 0) for peer in group] if self.pattern == "gather" else each, each
        ends = [Message(peer, row * size) for peer in group for row in range(self.rows)]
        pairs = [(ends[source], target) for source, target in zip(self.pattern, ends, strict=True)]
        sends = [Message(target.peer, source.offset) for source, target in pairs if source.peer == process]
        return sends, [Message(source.peer, target.offset) for source, target in pairs if target.peer == process]


@dataclass
class Job:
    """As this process sees it. This class is the job of a process that runs alone."""

    index: int = 0
    count: int = 1
    index_on_host: int = 0
    count_on_host: int = 1
    count_on_cores: int = 1  # The processes that may run on this one's cores, itself included.
    gpu: int | None = None  # The one that the user chose.

    @property
    def everyone(self) -> Group:
        return tuple(range(self.count))

    def devices(self, platform: str, kind: str, count: int) -> list[Device]:
        """This process's, if each has `count` of them."""
        return [Device(platform, self.index * count + k, kind, self.index) for k in range(count)]

    def exchange(self, route: Route, source: int, target: int) -> None:
        """Sends rows from one address of the host, and returns once those for this process are at the other."""
        raise RuntimeError("This code exchanges data between processes. Call `gradix.distributed.initialize()` first.")

    def exchanged(self, rows: np.ndarray, pattern: Pattern, group: Group | None = None) -> np.ndarray:
        """An exchange of the rows of a NumPy array, by default between all processes."""
        route = Route.of((group or self.everyone,), pattern, rows.shape, rows.dtype)
        return rows.copy() if self.count == 1 else self.follow(route, rows)

    def follow(self, route: Route, rows: np.ndarray) -> np.ndarray:
        source, target = np.ascontiguousarray(rows), np.empty((route.result_rows, *rows.shape[1:]), rows.dtype)
        self.exchange(route, source.ctypes.data, target.ctypes.data)
        return target

    def gathered(self, value: Any, group: Group | None = None) -> list[Any]:
        """The small Python value that each member passes."""
        text = pickle.dumps(value)
        longest = self.exchanged(np.array([len(text)]), "gather", group).max()
        padded = np.frombuffer(text.ljust(longest), np.uint8)  # A pickle marks its own end.
        return [pickle.loads(row) for row in self.exchanged(padded[None], "gather", group)]


_job = Job()


def current_job() -> Job:
    return _job


def join(job: Job) -> None:
    global _job
    _job = job

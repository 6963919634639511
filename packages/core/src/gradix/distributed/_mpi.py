"""A job whose messages go through MPI. Importing this module starts MPI."""

from __future__ import annotations

import functools
import os
import signal
import sys
import threading
import time
import traceback
import zlib
from collections.abc import Callable
from typing import NoReturn

from mpi4py import MPI

from gradix._base.source import located
from gradix.backend.job import Job, Route

_LEAVING, _LARGEST_TAG = 0, 32767  # Every MPI allows tags up to this one.
_SPIN_SECONDS, _SPIN_SECONDS_PER_BYTE, _LONGEST_NAP = 3e-4, 2e-9, 2e-3
_FORWARDING_SECONDS = 0.1  # An abort stops the launcher, which may not yet have passed the last output on.


@functools.lru_cache(1024)
def _tag(route: Route) -> int:
    return zlib.crc32(repr(route).encode()) % _LARGEST_TAG + 1


def _wait(is_done: Callable[[], bool], size: int = 0, limit: float | None = None) -> None:
    """MPI's own waits spin on a core that the awaited process may need, and are deaf to signals.

    Bytes only move while both ends poll, so the more there are, the later the naps begin.
    """
    start = time.monotonic()
    while not is_done():
        waited = time.monotonic() - start
        if limit is not None and waited > limit:
            raise TimeoutError
        if waited < _SPIN_SECONDS + size * _SPIN_SECONDS_PER_BYTE:
            os.sched_yield()
        else:
            time.sleep(min(waited / 8, _LONGEST_NAP))


class MpiJob(Job):
    """Each message is tagged with its route, and a process that leaves tells all the others.

    So the next message from a process always shows whether it has left or gone out of step, and nobody waits in vain.
    """

    def __init__(self, gpu: int | None) -> None:
        self._world, self._lock, self.has_left = MPI.COMM_WORLD.Dup(), threading.Lock(), False
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        host = self._world.Split_type(MPI.COMM_TYPE_SHARED)
        rivals = sum(not cores.isdisjoint(theirs) for theirs in host.allgather(cores))
        super().__init__(self._world.rank, self._world.size, host.rank, host.size, rivals, gpu)
        host.Free()

    def exchange(self, route: Route, source: int, target: int) -> None:
        if self.has_left:
            raise RuntimeError(located("Processes cannot exchange data after `gradix.distributed.shutdown()`."))
        self._transfer(route, _tag(route), source, target)

    def leave(self, limit: float | None) -> None:
        """Returns once every process has called it."""
        self.has_left = True
        self._transfer(Route((self.everyone,), "gather", 1, 0, "nothing"), _LEAVING, 0, 0, limit)

    def _transfer(self, route: Route, tag: int, source: int, target: int, limit: float | None = None) -> None:
        """MPI holds on to the memory of an unfinished transfer, so no exception may unwind past one."""
        (sends, receives), world, size = route.messages(self.index), self._world, route.row_bytes
        with self._lock:
            try:
                requests = [world.Isend(MPI.buffer.fromaddress(source + at, size), peer, tag) for peer, at in sends]
                for peer, at in receives:
                    self._await_message(peer, route, tag, limit)
                    requests.append(world.Irecv(MPI.buffer.fromaddress(target + at, size), peer, tag))
                _wait(lambda: MPI.Request.Testall(requests), size * len(requests))
            except BaseException as error:
                traceback.print_exception(error)
                self.fail(error)

    def _await_message(self, peer: int, route: Route, tag: int, limit: float | None) -> None:
        status = MPI.Status()
        try:
            _wait(lambda: self._world.Iprobe(peer, MPI.ANY_TAG, status), limit=limit)
        except TimeoutError:
            if limit is None:  # It comes from a signal's handler.
                raise
            self.abort(f"waited {limit} seconds for process {peer} to shut down too")
        if (status.tag, status.count) == (tag, route.row_bytes):
            return
        if tag == _LEAVING:
            self.abort(f"has finished, but process {peer} still expects to exchange data with it")
        reason = "has finished" if status.tag == _LEAVING else "has reached a different exchange"
        rule = "All processes must run the same operations on a mesh, in the same order and on the same shapes"
        self.abort(f"needs {route.label} from process {peer}, which {reason}. {rule}")

    def fail(self, error: BaseException) -> NoReturn:
        if isinstance(error, KeyboardInterrupt):
            self.abort("was interrupted", 128 + signal.SIGINT)
        self.abort(f"raised {type(error).__name__}")

    def abort(self, event: str, status: int = 1) -> NoReturn:
        try:
            sys.stderr.write(f"gradix: process {self.index} of {self.count} {event}. Ending the job.\n")
            sys.stderr.flush()
            sys.stdout.flush()
            time.sleep(_FORWARDING_SECONDS)
        finally:
            MPI.COMM_WORLD.Abort(status)

"""Exchanges between the GPUs of several processes, by NCCL."""

from __future__ import annotations

from collections.abc import Callable

from gradix.backend import current_job
from gradix_cuda.driver import Stream
from gradix_cuda.libraries.routine import Libraries, Routine


class Exchange(Routine):
    """NCCL would wait for ever for a process that has left or gone out of step, so the hosts first meet through MPI."""

    capturable, blocks = False, True

    def prepare(self, libraries: Libraries) -> Callable[..., None]:
        nccl, job, route = libraries.nccl, current_job(), self.parameters["route"]
        group, (sends, receives) = route.group_of(job.index), route.messages(job.index)
        meeting = route._replace(pattern="gather", rows=1, row_bytes=0, label=f"{route.label} ({route.pattern})")
        size, byte = route.row_bytes, nccl.module.NCCL_UINT8

        def queue(stream: Stream, source: int, target: int) -> None:
            job.exchange(meeting, 0, 0)
            communicator = nccl.communicator(group)
            if route.pattern == "gather":
                return communicator.allGather(source, target, size, byte, stream)
            nccl.module.groupStart()
            try:
                for peer, offset in sends:
                    communicator.send(source + offset, size, byte, group.index(peer), stream)
                for peer, offset in receives:
                    communicator.recv(target + offset, size, byte, group.index(peer), stream)
            finally:
                nccl.module.groupEnd()

        return queue

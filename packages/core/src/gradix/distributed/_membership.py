"""Joining and leaving a job of several processes."""

from __future__ import annotations

import atexit
import faulthandler
import functools
import importlib.util
import operator
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gradix._base.installation import how_to_install
from gradix._base.source import located
from gradix.backend import plugins
from gradix.backend.job import join

if TYPE_CHECKING:
    from gradix.distributed._mpi import MpiJob

_STDERR = 2
_LAUNCH = "Start the program with `mpiexec -n {} python ...`, which also tells the processes where the others are."
_DETECTION_METHODS = (None, "mpi4py", "ompi", "slurm", "deactivate")
_LAUNCHER_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")  # Open MPI's, MPICH's and srun's.
_NO_EQUIVALENT = (
    *("heartbeat_timeout_seconds", "coordinator_bind_address", "slice_index", "partition_index"),
    *("mtls_cert_file", "mtls_key_file", "mtls_ca_file", "mtls_peer_uri_prefix", "verify_secure_credentials"),
)

_leave: Callable[[], None] | None = None


def initialize(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    local_device_ids: int | Sequence[int] | None = None,
    cluster_detection_method: str | None = None,
    initialization_timeout: float = 300,
    *,
    shutdown_timeout_seconds: float | None = None,
    **others: Any,
) -> None:
    """Joins the processes that an MPI launcher has started, after which `gradix.devices()` lists the devices of all.

    Call it before any computation. The launcher takes the place of a coordinator, so the first three arguments only
    say what job is expected, and any other is an error. Nothing connects to `coordinator_address`, which by default is
    `JAX_COORDINATOR_ADDRESS`: it says that there are other processes, unless `num_processes` is 1.

    `local_device_ids` picks this process's one GPU, by default by its rank on its host. The timeouts limit the wait for
    the other processes to start, and to finish. From here on, an uncaught exception in one process ends them all.
    """
    global _leave
    _refuse_unsupported(cluster_detection_method, others)
    gpu = _one_gpu(local_device_ids)
    if is_initialized():
        raise RuntimeError(located("distributed.initialize should only be called once."))
    if importlib.util.find_spec("mpi4py") is None:
        raise ImportError(located(f"distributed.initialize needs mpi4py. {how_to_install('gradix', extra='mpi')}"))
    job = _wait_for_all_processes_to_call_initialize(initialization_timeout, gpu)
    if job.count > 1:
        _abort_on_exceptions(job)
    _check_expected(job, num_processes, process_id)
    if job.count == 1 and num_processes is None:
        address = coordinator_address or os.environ.get("JAX_COORDINATOR_ADDRESS")
        _check_meant_to_be_alone(address, detects=cluster_detection_method != "deactivate")
    if (job.count > 1 or gpu) and plugins.has_started():
        raise RuntimeError(located("distributed.initialize() must be called before any computation or use of devices."))
    join(job)
    _leave = functools.partial(job.leave, shutdown_timeout_seconds)
    atexit.register(shutdown)
    _check_devices_match(job)


def is_initialized() -> bool:
    """Whether `initialize` has been called, and `shutdown` has not."""
    return _leave is not None


def shutdown() -> None:
    """Waits until every process has called it, as each does when it exits. Without `initialize` it does nothing."""
    leave = _leave
    _forget()
    if leave is not None:
        leave()


def _forget() -> None:
    global _leave
    _leave = None


os.register_at_fork(after_in_child=_forget)  # A forked child, such as a data loader, is no member.


def _refuse_unsupported(method: str | None, others: dict[str, Any]) -> None:
    if method not in _DETECTION_METHODS:
        problem = f"`cluster_detection_method` must be one of {_DETECTION_METHODS}, but got {method!r}"
        raise ValueError(located(f"distributed.initialize: {problem}. {_LAUNCH.format('N')}"))
    for name, value in others.items():
        if name not in _NO_EQUIVALENT:
            raise TypeError(located(f"distributed.initialize got an unexpected keyword argument {name!r}."))
        if value is not None:
            reason = "the MPI launcher connects and watches the processes, and there is no coordinator to configure"
            raise NotImplementedError(located(f"distributed.initialize: `{name}` is not supported, as {reason}."))


def _one_gpu(ids: int | Sequence[int] | None) -> int | None:
    chosen = [] if ids is None else list(ids) if isinstance(ids, Sequence) else [ids]
    if ids is not None and (len(chosen) != 1 or operator.index(chosen[0]) < 0):
        problem = f"`local_device_ids` must name one GPU, but got {ids!r}"
        raise ValueError(located(f"distributed.initialize: {problem}. Start a process for each GPU."))
    return operator.index(chosen[0]) if chosen else None


def _wait_for_all_processes_to_call_initialize(seconds: float, gpu: int | None) -> MpiJob:
    """MPI holds the GIL while it starts, so the deadline is faulthandler's, whose report names this function."""
    faulthandler.dump_traceback_later(seconds, file=_STDERR, exit=True)
    try:
        from gradix.distributed._mpi import MpiJob

        return MpiJob(gpu)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _check_expected(job: MpiJob, count: int | None, index: int | None) -> None:
    if count not in (None, job.count) or index not in (None, job.index):
        problem = (
            f"got num_processes={count!r} and process_id={index!r}, but this is process {job.index} of {job.count}"
        )
        raise ValueError(located(f"distributed.initialize {problem}. {_LAUNCH.format(count or 'N')}"))


def _check_meant_to_be_alone(address: str | None, detects: bool) -> None:
    """Processes that MPI has not connected would each run the whole program, and nothing would show it."""
    launcher = next((name for name in _LAUNCHER_SIZES if detects and name in os.environ), None)
    if launcher is not None and os.environ[launcher] != "1":
        problem = f"found {launcher}={os.environ[launcher]}, but MPI has not connected this process to any other"
        fix = "Use the launcher of the MPI that mpi4py loads, or `srun --mpi=...`. To run alone, pass num_processes=1."
        raise RuntimeError(located(f"distributed.initialize {problem}. {fix}"))
    if launcher is None and address:
        problem = f"got the `coordinator_address` {address!r}, but no MPI launcher has started any other process"
        raise ValueError(located(f"distributed.initialize {problem}. {_LAUNCH.format('N')}"))


def _check_devices_match(job: MpiJob) -> None:
    """Each process works out the devices of the others from its own."""
    if job.count > 1:
        backend = plugins.get_backend()
        found = job.gathered(f"{len(backend.devices())} {backend.platform}")
        if len(set(found)) > 1:
            raise RuntimeError(located(f"All processes need the same kind and number of devices, but have {found}."))


def _abort_on_exceptions(job: MpiJob) -> None:
    report, member = sys.excepthook, os.getpid()

    def report_and_abort(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        try:
            report(kind, error, traceback)
        finally:
            if os.getpid() == member and not job.has_left:
                job.fail(error)

    sys.excepthook = report_and_abort

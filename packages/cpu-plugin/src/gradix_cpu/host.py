"""How much of this machine the process may use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

from gradix.backend import current_job

_DEFAULT_CACHE_BYTES = 1 << 20


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def cpu_quotas(root: Path = Path("/")) -> Iterator[float]:
    """The limits, in processors, that this process's control groups and their ancestors set."""
    mount = root / "sys/fs/cgroup"
    for line in _words(root / "proc/self/cgroup"):
        controllers, _, name = line.partition(":")[2].partition(":")
        group = Path(name.lstrip("/"))
        for folder in (mount / controllers / ancestor for ancestor in (group, *group.parents)):
            if controllers:
                limit = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
            else:
                limit = _words(folder / "cpu.max")
            if len(limit) == 2 and limit[0].isdigit():  # No limit reads "max" or "-1".
                yield int(limit[0]) / int(limit[1])


def thread_count() -> int:
    """The threads that share a parallel loop: `GRADIX_NUM_THREADS`, or this process's share of the processors."""
    requested = os.environ.get("GRADIX_NUM_THREADS")
    if requested:
        if not requested.isdecimal() or int(requested) < 1:
            raise ValueError(f"GRADIX_NUM_THREADS must be a positive integer, but got {requested!r}.")
        return int(requested)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    job = current_job()
    quotas = [math.ceil(quota) // job.count_on_host for quota in cpu_quotas()]
    return max(1, min([allowed // job.count_on_cores, *quotas]))


def cache_bytes() -> int:
    """The size of one core's second-level cache."""
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        size = "".join(_words(cache / "size"))
        if _words(cache / "level") == ["2"] and size.removesuffix("K").isdigit():
            return int(size.removesuffix("K")) << 10
    return _DEFAULT_CACHE_BYTES

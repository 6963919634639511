"""A timeline of the blocks that a program annotates, for Perfetto or `chrome://tracing`.

It does not look inside compiled code. The guide to debugging says which profilers do.
"""

from __future__ import annotations

import contextlib
import gzip
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gradix._base.source import located

_recording: dict[Path, list[dict[str, Any]]] = {}  # The events so far, by their folder. There is at most one.


def start_trace(log_dir: Any, create_perfetto_link: bool = False, create_perfetto_trace: bool = False) -> None:
    """Starts to record annotations. The file is always one that Perfetto reads, but nothing serves a link to it."""
    if create_perfetto_link:
        raise NotImplementedError(located("start_trace serves no link. Open the file in `log_dir` with Perfetto."))
    if _recording:
        raise RuntimeError(located("A trace has already been started. Call `stop_trace` first."))
    (folder := Path(log_dir).absolute()).mkdir(parents=True, exist_ok=True)
    _recording[folder] = []


def stop_trace() -> None:
    """Writes what has been recorded to a new file `*.trace.json.gz` in the folder that `start_trace` was given."""
    if not _recording:
        raise RuntimeError(located("No trace has been started. Call `start_trace` first."))
    folder, events = _recording.popitem()
    with gzip.open(folder / f"{time.time_ns()}-{os.getpid()}.trace.json.gz", "xt") as file:
        json.dump({"traceEvents": events}, file)


@contextlib.contextmanager
def trace(log_dir: Any, create_perfetto_link: bool = False, create_perfetto_trace: bool = False) -> Iterator[None]:
    """Records a block of code, from `start_trace` to `stop_trace`."""
    start_trace(log_dir, create_perfetto_link, create_perfetto_trace)
    try:
        with TraceAnnotation("trace"):
            yield
    finally:
        stop_trace()


@contextlib.contextmanager
def TraceAnnotation(name: str, /, **details: Any) -> Iterator[None]:
    """Puts a block on the timeline, if a trace is being recorded. Inside `jit` it times the tracing."""
    start = time.perf_counter()
    try:
        yield
    finally:
        for events in list(_recording.values()):
            where = {"pid": os.getpid(), "tid": threading.get_native_id()}
            when = {"ph": "X", "ts": 1e6 * start, "dur": 1e6 * (time.perf_counter() - start)}
            events.append({"name": str(name), "args": {key: str(x) for key, x in details.items()}} | where | when)


StepTraceAnnotation = TraceAnnotation


def annotate_function(func: Callable[..., Any], name: str | None = None, **decorator_kwargs: Any) -> Callable[..., Any]:
    """The function with each call inside a `TraceAnnotation`, which has the function's own name by default."""
    label = name or getattr(func, "__qualname__", type(func).__name__)
    return TraceAnnotation(label, **decorator_kwargs)(func)

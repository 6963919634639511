"""Names for generated code in Linux's `perf`, which reads them from /tmp/perf-PID.map."""

from __future__ import annotations

import os

import llvmlite.binding as binding


def is_wanted() -> bool:
    return os.environ.get("GRADIX_PERF_MAP", "0") not in ("", "0")


def code_size(object_code: bytes) -> int:
    """The bytes of instructions in an object file."""
    return sum([part.size() for part in binding.ObjectFileRef.from_data(object_code).sections() if part.is_text()])


def record(address: int, size: int, name: str) -> None:
    # The folder is everyone's, so a link that someone has left there is not followed.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
    with open(os.open(f"/tmp/perf-{os.getpid()}.map", flags, 0o600), "w", encoding="utf-8", errors="replace") as file:
        file.write(f"{address:x} {size:x} gradix::{' '.join(name.split())}\n")

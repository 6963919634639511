"""The command `python -m gradix replay FILE`."""

from __future__ import annotations

import sys
import traceback

from gradix._base.config import config
from gradix._ir.printer import format_program
from gradix._jit.reproducers.attempt import attempt
from gradix._jit.reproducers.file import MAX_BYTES, loads
from gradix._jit.reproducers.operations import DamagedFileError
from gradix.backend.plugins import get_backend

PASSES, FAILS, UNUSABLE = 0, 1, 2


def replay(path: str, platform: str | None = None) -> int:
    """Prints the program and repeats the step that failed. No code is run, as the file may be a stranger's."""
    try:
        with open(path, "rb") as file:
            reproducer = loads(file.read(MAX_BYTES + 1))
        backend = get_backend(platform or reproducer.platform)
    except (OSError, DamagedFileError, RuntimeError) as error:
        print(f"Cannot replay {path}: {str(error).rstrip('.')}.", file=sys.stderr)
        return UNUSABLE
    for name, text in reproducer.about.items():
        print(ascii(f"{name}: {text}")[1:-1])  # No control character reaches the terminal.
    task = reproducer.task
    if task.step == "partition":
        print(f"mesh: {dict(task.mesh.shape)}\nlayouts of inputs: {dict(task.layouts)}")
    print(format_program(task.program), flush=True)
    try:
        with config.override("enable_x64", reproducer.x64):
            attempt(task, backend)
    except Exception:
        traceback.print_exc()
        print(f"It fails to {task.step} for {backend.platform}.")
        return FAILS
    print(f"It {task.step}s for {backend.platform}.")
    return PASSES

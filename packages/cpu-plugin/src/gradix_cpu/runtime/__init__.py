"""The native runtime that all kernels share: scratch memory, signal checks and the thread pool."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Mapping

from gradix_cpu import llvm
from gradix_cpu.host import thread_count
from gradix_cpu.routines.interface import RUNTIME_DECLARATIONS
from gradix_cpu.runtime import arenas, pool, signals, threads
from gradix_cpu.target import Target, host_target

ENTRY = "gradix_entry"  # The function that the code of every kernel exports.
DECLARATIONS = {
    "gradix_parallel": RUNTIME_DECLARATIONS,
    "gradix_parallel_status": "declare i32 @gradix_parallel_status()",
    "gradix_launch": "declare i32 @gradix_launch(ptr, ptr, i64, i64, ptr)",
    "gradix_acquire": "declare ptr @gradix_acquire(i64)",
    "gradix_release": "declare void @gradix_release(ptr)",
    "gradix_attention": "declare ptr @gradix_attention()",
    # The convention saves the caller's registers, so a poll adds no spills to a hot loop.
    "gradix_poll": "declare preserve_allcc i32 @gradix_poll(ptr)",
}

_LIFE_CYCLE = f"""
define void @gradix_create() nounwind {{
  call i32 @pthread_key_create(ptr @blocks_key, ptr @free_blocks)
  call i32 @pthread_key_create(ptr @failure_key, ptr null)
  ret void
}}

; Forgets all other threads, as the child of a fork must.
define void @gradix_reset(i64 %threads, ptr %main_thread) nounwind {{
  store i64 %threads, ptr @threads
  store ptr %main_thread, ptr @main_thread
  store i1 false, ptr @workers_started
  store i1 false, ptr @ticker_started
  store i32 1, ptr @flag
  store i32 0, ptr @busy
  store i64 0, ptr @sleepers
  call void @llvm.memset(ptr @ranges, i8 0, i64 {pool.MAX_THREADS * 128}, i1 false)
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @job_posted, ptr null)
  call i32 @pthread_cond_init(ptr @flag_cleared, ptr null)
  ret void
}}
"""


def source(target: Target) -> str:
    """The runtime's LLVM IR."""
    instruction = "@llvm.x86.sse2.pause()" if target.is_x86 else "@llvm.aarch64.isb(i32 15)"
    # LLVM would clear the upper halves of the vector registers that gradix_poll has just restored.
    features = f'"target-features"="{target.features},-vzeroupper"' if "avx" in target.enabled else ""
    pause = f"define internal void @pause() nounwind {{ call void {instruction} ret void }}"
    parts = [part.SOURCE for part in (threads, arenas, signals, pool)]
    return "\n".join([*parts, _LIFE_CYCLE, pause, f"attributes #0 = {{ nounwind {features} }}"])


def _start() -> dict[str, int]:
    count = min(thread_count(), pool.MAX_THREADS)
    # Its time goes to waiting for other cores, not to instructions, so it is compiled the quick way.
    code = llvm.compile_support_code(source(host_target()), optimise=False)
    library = llvm.Library(code, [*DECLARATIONS, "gradix_create", "gradix_reset"])
    library.keep_forever()
    ctypes.PYFUNCTYPE(None)(library["gradix_create"])()
    reset = ctypes.PYFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)(library["gradix_reset"])
    reset(count, threading.main_thread().ident)
    os.register_at_fork(after_in_child=lambda: reset(count, threading.get_ident()))
    return {name: library[name] for name in DECLARATIONS}


_symbols: dict[str, int] = {}


def symbols() -> Mapping[str, int]:
    """The addresses of the runtime's functions, to be given to `llvm.Library` as imports."""
    with llvm.lock:
        if not _symbols:
            _symbols.update(_start())
    return _symbols

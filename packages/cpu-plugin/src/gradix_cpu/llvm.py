"""LLVM IR text to object code, and object code to callable addresses."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import llvmlite.binding as binding

from gradix.backend import disk_cache
from gradix_cpu.target import Target, current_target, host_target

VERSION = ".".join(map(str, binding.llvm_version_info))

# A fork waits for any compilation in progress, so that the child finds LLVM's own locks free.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
_serial_numbers = itertools.count()
_LIBRARIES_PER_LINKER = 256
_permanent: list[Library] = []


@functools.cache
def _target_machine(target: Target, optimise: bool) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    # LLVM shuns AMD's gathers, but its own sequence for a masked one is slower and much longer.
    tuning = ["+fast-gather"] if "avx2" in target.enabled else []
    features = ",".join(filter(None, [target.features, *tuning]))
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=int(optimise), reloc="pic", codemodel="small"
    )


@functools.lru_cache(1)
def _linker(generation: int) -> Any:
    """A linker keeps a record of every library that it ever loaded, so each is retired after a while."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # JITLink keeps a library's sections together, as the small code model needs.
    return binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def _set_passes(schedules: bool, hoists: bool) -> None:
    binding.set_option("gradix", f"-enable-misched={int(schedules)}")
    binding.set_option("gradix", f"-disable-machine-licm={int(not hoists)}")


def _generate(ir: str, target: Target, optimise: bool, method: str, hoists: bool = True) -> Any:
    with lock:
        machine = _target_machine(target, optimise)
        header = f'target triple = "{target.triple}" target datalayout = "{machine.target_data}" '
        # A context of its own lets the module's types and constants be freed with it.
        with binding.parse_assembly(header + ir, binding.create_context()) as module:
            module.verify()  # The code generator aborts the process on invalid IR.
            # The scheduler would undo the interleaving that hides latency. Other users of LLVM get it back.
            _set_passes(schedules=False, hoists=hoists)
            try:
                return getattr(machine, method)(module)
            finally:
                _set_passes(schedules=True, hoists=True)


def assembly(ir: str, target: Target | None = None, *, optimise: bool = True) -> str:
    """The assembly listing of what `compile_object` returns."""
    return str(_generate(ir, target or current_target(), optimise, "emit_assembly"))


def compile_object(ir: str, target: Target | None = None, *, optimise: bool = True, hoists: bool = True) -> bytes:
    """Verifies a module and generates its object code. No IR pass runs: write SSA with explicit vectors.

    Without `hoists`, constants stay in their loops: moving them out takes time quadratic in their number.
    With `GRADIX_CPU_DUMP=folder`, the module's IR and assembly are written there.
    """
    target = target or current_target()
    if folder := os.environ.get("GRADIX_CPU_DUMP"):
        stem = Path(folder) / f"{os.getpid()}-{next(_serial_numbers):03}"
        stem.parent.mkdir(parents=True, exist_ok=True)
        stem.with_suffix(".ll").write_text(ir)
        stem.with_suffix(".s").write_text(_generate(ir, target, optimise, "emit_assembly", hoists))
    return bytes(_generate(ir, target, optimise, "emit_object", hoists))


def compile_support_code(ir: str, *, optimise: bool = True) -> bytes:
    """Object code for the host, of a module that every process needs; it is kept on disk."""
    target = host_target()
    return disk_cache.cached(f"{VERSION} {target} {ir}", lambda: compile_object(ir, target, optimise=optimise))


class Library:
    """Loaded object code; `library[name]` is the address of an export until the library is dropped.

    An external symbol is looked up in `imports`, and then in the process (libc, libm, CPython). The addresses in
    `imports` are kept as long as the code, so they may own what they point to.
    """

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None) -> None:
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        with lock:
            number = next(_serial_numbers)
            linker = _linker(number // _LIBRARIES_PER_LINKER)
            self._tracker = builder.link(linker, f"gradix{number}")
        weakref.finalize(self, _unload, self._tracker, linker, imports).atexit = False

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])

    def keep_forever(self) -> None:
        """For code that threads may still be running while the interpreter shuts down."""
        _permanent.append(self)


def _unload(tracker: Any, *needed_until_then: Any) -> None:
    tracker.close()

"""The processor for which code is generated."""

from __future__ import annotations

import functools
import os
from dataclasses import replace

import llvmlite.binding as binding

from gradix.backend import dataclass

# The oldest processor of each kind, and the features of it that the emitter asks about.
_X86_LEVELS = {
    "avx512": ("x86-64-v4", "+sse4.1,+avx,+avx2,+fma,+bmi2,+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"),
    "avx2": ("x86-64-v3", "+sse4.1,+avx,+avx2,+fma,+bmi2"),
    "baseline": ("x86-64", ""),
}
_AARCH64_TRIPLES = {"aarch64": "aarch64-unknown-linux-gnu", "aarch64-macos": "arm64-apple-macosx11.0.0"}
TARGET_NAMES = (*_X86_LEVELS, *_AARCH64_TRIPLES)


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str  # In LLVM's form: "+avx2,-avx512f".

    @functools.cached_property
    def enabled(self) -> frozenset[str]:
        return frozenset(feature[1:] for feature in self.features.split(",") if feature.startswith("+"))

    @functools.cached_property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @functools.cached_property
    def has_mask_registers(self) -> bool:
        return {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= self.enabled

    @property
    def lacks_wide_conversions(self) -> bool:
        """Whether vectors of int64 become floats only lane by lane."""
        return self.is_x86 and not self.has_mask_registers

    @functools.cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has_mask_registers else 32 if "avx2" in self.enabled else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has_mask_registers else 32

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or "fma" in self.enabled

    @property
    def runs_here(self) -> bool:
        host = host_target()
        return self.triple == host.triple and self.enabled <= host.enabled


@functools.cache
def host_target() -> Target:
    """This machine's processor."""
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on some ARM systems; the processor's name implies them.
        features = ""
    return Target(binding.get_process_triple(), binding.get_host_cpu_name(), features)


@functools.cache
def named_target(name: str) -> Target:
    """The oldest processor of one of the kinds in `TARGET_NAMES`."""
    host = host_target()
    if name in _X86_LEVELS:
        return Target(host.triple if host.is_x86 else "x86_64-unknown-linux-gnu", *_X86_LEVELS[name])
    if name == "aarch64" and not host.is_x86:
        return replace(host, cpu="generic", features="")
    if name in _AARCH64_TRIPLES:
        return Target(_AARCH64_TRIPLES[name], "generic", "")
    raise ValueError(f"GRADIX_CPU_TARGET must be one of {', '.join(TARGET_NAMES)}, but got {name!r}.")


def current_target() -> Target:
    """The target that `GRADIX_CPU_TARGET` names, or else the host."""
    name = os.environ.get("GRADIX_CPU_TARGET")
    return named_target(name) if name else host_target()

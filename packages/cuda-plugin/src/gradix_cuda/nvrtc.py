"""Compiles CUDA C++ to cubins. This needs neither a GPU nor a driver."""

from __future__ import annotations

from typing import Any

from cuda.bindings import nvrtc

# NVRTC's defaults already keep subnormals and round division and square roots correctly; results depend on that.
OPTIONS = ("--std=c++17", "--ftz=false", "--prec-div=true", "--prec-sqrt=true", "--fmad=true", "--disable-warnings")
_THREADS = 8  # On which the kernels of a module are optimised.


def checked(result: tuple[Any, ...]) -> Any:
    """The values of a call to cuda-bindings, which returns `(status, *values)` and does not raise."""
    if result[0]:
        raise RuntimeError(f"CUDA reported {result[0].name}.")
    return result[1] if len(result) == 2 else result[1:]


def version() -> tuple[int, int]:
    return checked(nvrtc.nvrtcVersion())


def architectures() -> list[int]:
    return checked(nvrtc.nvrtcGetSupportedArchs())


def compile_cubin(source: str, architecture: int, conditional_nodes: bool = True) -> bytes:
    """Machine code rather than PTX, which a driver refuses from an NVRTC newer than itself."""
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"gradix.cu", 0, [], []))
    try:
        chosen = [f"--gpu-architecture=sm_{architecture}", f"--split-compile={_THREADS}"]
        chosen += [] if conditional_nodes else ["-DNO_CONDITIONAL_NODES"]
        options = [option.encode() for option in (*chosen, *OPTIONS)]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(f"NVRTC refused the code that gradix generated:\n{log[:-1].decode(errors='replace')}")
        cubin = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)

"""Fused attention and its gradient, by the graph interface of nvidia-cudnn-frontend.

What cuDNN accepts depends on its version and on the card, so the compiler asks it to plan each problem, and composes
those that it refuses from products. cuDNN orders axes as [batch, heads, positions, features], with any strides.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from gradix.backend import ArrayType
from gradix_cuda.driver import Stream
from gradix_cuda.libraries.routine import Array, Libraries, Routine
from gradix_cuda.libraries.vendor import CudnnFrontend, LibraryError

_DATA_TYPES: dict[np.dtype[Any], str] = {np.dtype(np.float16): "HALF", np.dtype(ml_dtypes.bfloat16): "BFLOAT16"}
_FEWEST_SCORES = 32 * 32  # In a head. Planning takes about half a second, and the kernels' tiles are larger than this.
_PACKAGES = ("nvidia-cudnn-frontend", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13")


class _Problem(NamedTuple):
    is_gradient: bool
    scale: float
    is_causal: bool
    dtype: np.dtype[Any]
    shapes: tuple[tuple[int, ...], ...]  # Of the query, the key and the value, each with exactly one batch axis.

    @classmethod
    def of(cls, given: Mapping[str, Any], operands: Sequence[Array | ArrayType], is_gradient: bool) -> _Problem:
        shapes = tuple([(math.prod(x.shape[:-3]), *x.shape[-3:]) for x in operands[:3]])
        return cls(is_gradient, given["scale"], given["is_causal"], operands[0].dtype, shapes)


class _Layout(NamedTuple):
    dim: list[int]
    stride: list[int]
    data_type: Any


class _Plan:
    """A built graph, and its tensors in the order of the routine's operands and results."""

    def __init__(self, frontend: CudnnFrontend, problem: _Problem) -> None:
        cudnn, (query, _, value) = frontend.module, problem.shapes
        narrow, wide = getattr(cudnn.data_type, _DATA_TYPES[problem.dtype]), cudnn.data_type.FLOAT
        q, k, v, o = (
            _Layout([batch, heads, length, width], [length * heads * width, width, heads * width, 1], narrow)
            for batch, length, heads, width in (*problem.shapes, (*query[:-1], value[-1]))
        )
        batch, heads, length, _ = q.dim
        stats = _Layout([batch, heads, length, 1], [heads * length, length, 1, 1], wide)  # The logsumexp.
        self.graph = graph = cudnn.pygraph(
            io_data_type=narrow, intermediate_data_type=wide, compute_data_type=wide, handle=frontend.handle
        )
        if problem.is_gradient:
            operation, operands = graph.sdpa_backward, {"q": q, "k": k, "v": v, "o": o, "stats": stats, "dO": o}
        else:
            operation, operands = functools.partial(graph.sdpa, generate_stats=True), {"q": q, "k": k, "v": v}
        inputs = {name: graph.tensor(name=name, **layout._asdict()) for name, layout in operands.items()}
        outputs = operation(**inputs, attn_scale=problem.scale, use_causal_mask=problem.is_causal)
        for tensor, layout in zip(outputs, (q, k, v) if problem.is_gradient else (o, stats), strict=True):
            tensor.set_output(True).set_dim(layout.dim).set_stride(layout.stride).set_data_type(layout.data_type)
        graph.build([cudnn.heur_mode.A])
        self.tensors = [*inputs.values(), *outputs]


def _planned(libraries: Libraries, problem: _Problem) -> _Plan:
    frontend = libraries.cudnn_frontend
    if problem not in frontend.plans:
        frontend.use(libraries.driver.stream)
        try:
            frontend.plans[problem] = _Plan(frontend, problem)
        except Exception as error:  # Its own class, or whichever its C++ exception maps to.
            raise LibraryError(f"cuDNN refuses it: {error}") from error
    return frontend.plans[problem]


def refusal(libraries: Libraries, name: str, given: Mapping[str, Any], operands: Sequence[ArrayType]) -> str | None:
    """Why attention or its gradient should not run on cuDNN, or None if it should."""
    problem = _Problem.of(given, operands, is_gradient=name == "attention_grad")
    if problem.dtype not in _DATA_TYPES:
        return f"cuDNN takes float16 and bfloat16, not {problem.dtype}"
    if not 0 < problem.scale < math.inf:  # A kernel may find a row's largest score before it scales.
        return f"`scale` must be positive and finite, but it is {problem.scale}"
    if max(x.size for x in operands) >= 2**31:
        return "an operand has 2**31 elements or more"
    if problem.shapes[0][1] * problem.shapes[1][1] < _FEWEST_SCORES and not given["must_fuse"]:
        return "the sequences are too short for it to pay"
    with libraries.gpu.lock:
        libraries.driver.activate()
        try:
            _planned(libraries, problem)
        except RuntimeError as error:  # It refuses, or it could not be loaded.
            return str(error).rstrip(".")
    return None


@functools.cache
def installed_versions() -> dict[str, str]:
    """Compiled code is valid only while cuDNN would give the same answers."""
    versions = {}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


class Forward(Routine):
    is_gradient = False

    def prepare(self, libraries: Libraries) -> Callable[..., None]:
        plan = _planned(libraries, _Problem.of(self.parameters, self.arrays, self.is_gradient))
        frontend, workspace = libraries.cudnn_frontend, libraries.workspace(plan.graph.get_workspace_size())

        def queue(stream: Stream, *addresses: int) -> None:
            frontend.use(stream)
            plan.graph.execute(dict(zip(plan.tensors, addresses, strict=True)), workspace.ptr, handle=frontend.handle)

        return queue


class Backward(Forward):
    is_gradient = True

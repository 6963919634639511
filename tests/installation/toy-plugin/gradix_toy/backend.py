"""The back end's devices and memory, and its "machine code", which is a pickled kernel."""

import io
import pickle
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradix.backend import ArrayType, Backend, Call, Device, Executable, Kernel, Library, Machine, storage, walk
from gradix_toy.interpreter import Interpreter

# Callbacks go by identity. Core keeps code that has them off the disk, and keeps them alive.
_callbacks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class ToyBackend(Backend):
    platform = "toy"
    machine = Machine(
        vector_bytes=64,
        task_work=1 << 30,
        max_tasks=1,
        min_tasks=1,
        cache_bytes=1 << 20,
        library=Library(product_dtypes=(np.dtype("f4"), np.dtype("f8")), convolution_dtypes=(), convolution_rank=0),
        platform="toy",
    )

    def devices(self) -> Sequence[Device]:
        return [Device("toy", 0, "NumPy interpreter")]

    def fingerprint(self) -> str:
        return f"toy 1, NumPy {np.__version__}"

    def compile(self, kernel: Kernel) -> bytes:
        for statement in walk(kernel.body):
            if isinstance(statement, Call) and statement.routine == "callback":
                _callbacks[id(statement.parameters["host"])] = statement.parameters["host"]
        _Pickler(code := io.BytesIO()).dump(kernel)
        return code.getvalue()

    def load(self, code: bytes, result_types: Sequence[ArrayType]) -> Executable:
        return ToyExecutable(_Unpickler(io.BytesIO(code)).load(), result_types)

    def from_host(self, value: np.ndarray) -> np.ndarray:
        return np.asarray(value, order="C")

    def to_host(self, storage: np.ndarray) -> np.ndarray:
        return storage


class _Pickler(pickle.Pickler):
    def persistent_id(self, part: Any) -> int | None:
        return id(part) if id(part) in _callbacks else None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, identity: int) -> Any:
        return _callbacks[identity]


@dataclass
class ToyExecutable(Executable):
    kernel: Kernel
    result_types: Sequence[ArrayType]

    def run(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        kernel = self.kernel
        results = [np.empty(result.shape, storage(result.dtype)) for result in self.result_types]
        for result, argument in kernel.aliases.items():  # Overwriting a donated argument is allowed, never required.
            results[result] = np.array(arguments[argument]).reshape(results[result].shape)
        pairs = zip([*kernel.arguments, *kernel.results], [*arguments, *results], strict=True)
        with np.errstate(all="ignore"):
            Interpreter({buffer: np.ravel(array).view(buffer.dtype) for buffer, array in pairs}).run(kernel.body)
        return results

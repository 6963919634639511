"""How much memory a compiled call needs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from gradix._base.records import dataclass
from gradix.backend.interface import Backend

if TYPE_CHECKING:
    from gradix._compiler.pipeline import Lowering
    from gradix.backend.kernel import Buffer


@dataclass(frozen=True)
class CompiledMemoryStats:
    """A call holds its arguments, constants, outputs and temporaries at once. An alias counts twice among them."""

    argument_size_in_bytes: int
    output_size_in_bytes: int
    alias_size_in_bytes: int  # Of the donated arguments whose memory outputs take over.
    temp_size_in_bytes: int
    task_size_in_bytes: int  # The further temporaries of each thread.
    constant_size_in_bytes: int
    generated_code_size_in_bytes: int

    @classmethod
    def of(cls, lowering: Lowering, backend: Backend, argument_count: int, code_size: int) -> CompiledMemoryStats:
        kernel = lowering.kernel
        outputs = kernel.results[: len(kernel.results) - bool(lowering.checks)]
        return cls(
            _bytes(kernel.arguments[:argument_count]),
            _bytes(outputs),
            _bytes([outputs[position] for position in kernel.aliases]),
            *backend.working_memory(kernel),
            _bytes(kernel.arguments[argument_count:]),
            code_size,
        )

    @property
    def peak_memory_in_bytes(self) -> int:
        """With one thread."""
        given = self.argument_size_in_bytes + self.constant_size_in_bytes - self.alias_size_in_bytes
        return given + self.output_size_in_bytes + self.temp_size_in_bytes + self.task_size_in_bytes

    def summary(self) -> str:
        parts = {
            "arguments": self.argument_size_in_bytes,
            "constants": self.constant_size_in_bytes,
            "results": self.output_size_in_bytes,
            "of them in donated arguments": self.alias_size_in_bytes,
            "temporaries": self.temp_size_in_bytes,
            "more for each thread": self.task_size_in_bytes,
        }
        shown = [f"{_readable(size)} {name}" for name, size in parts.items() if size or name == "temporaries"]
        return "memory: " + ", ".join(shown)


def _bytes(buffers: Iterable[Buffer]) -> int:
    return sum([buffer.size * buffer.dtype.itemsize for buffer in buffers])


def _readable(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"

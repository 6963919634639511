"""The routines `conv`, `conv_input_grad` and `conv_kernel_grad`, as matrix products on blocks of patches.

With a patch in each row of P, and the kernel as a matrix W, they are Y = P @ W, P = Y @ W.T and
W = P.T @ Y. Only a block of P that fits in cache exists at any time. Since the second adds its
patches into the image, a strided convolution's gradient multiplies no zeros.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from gradix.backend import Call
from gradix_cpu.routines.builder import CACHE_LINE, Index, RoutineBuilder, Task, Type, Value, ceil_div, round_up
from gradix_cpu.routines.gemm import Gemm, Matrix, even_block
from gradix_cpu.routines.interface import Routine, RoutineContext
from gradix_cpu.routines.matmul import GOOD_BLOCK_SIDE, MAX_TASKS, MIN_TASK_WORK, sum_rows
from gradix_cpu.routines.patches import Axis, Windows, steps_to_reach

PATCH_BLOCK_BYTES = 96 * 1024
# Fewer pixels than this would not repay streaming the kernel, or its gradient, through the cache.
MIN_BLOCK_PIXELS = 48
MAX_BLOCK_PIXELS = 192
# Tasks that repeat work or need a copy of the result are made only until there are this many.
ENOUGH_TASKS = 16
MIN_SLICE_PIXELS = 512
MIN_PARALLEL_COPY = 32 * 1024

# The positions of the input, the kernel and the output among a routine's operands and result.
_ROLES = {"conv": (0, 1, 2), "conv_input_grad": (2, 0, 1), "conv_kernel_grad": (0, 2, 1)}


def generate(call: Call, context: RoutineContext) -> Routine:
    views, roles = (*call.operands, *call.results), _ROLES[call.routine]
    element = Type.of(views[0].buffer.dtype)
    builder = RoutineBuilder(context, [element] * 3)
    x, w, y = (views[role].shape for role in roles)
    given: Any = call.parameters
    axes = map(Axis, x[1:-1], w[:-2], y[1:-1], given["strides"], given["padding"], given["dilation"])
    windows = Windows(tuple(axes), w[-2], x[-1], 4 * builder.lanes(element))
    problem = _Convolution(builder, element, windows, x[0], given["groups"], w[-1] // given["groups"])
    getattr(problem, call.routine)(*[builder.arguments[role] for role in roles])
    return builder.finish()


@dataclass(frozen=True)
class _Convolution:
    builder: RoutineBuilder
    element: Type
    windows: Windows
    examples: int
    groups: int
    outputs: int  # Channels in each group.

    @property
    def pixels(self) -> int:
        return self.examples * self.windows.positions

    @property
    def task_budget(self) -> int:
        vectors = ceil_div(self.outputs, self.builder.lanes(self.element))
        work = self.pixels * self.groups * self.windows.patch_size * (vectors + 1)
        return min(max(work // MIN_TASK_WORK, 1), MAX_TASKS)

    def conv(self, x: Value, w: Value, y: Value) -> None:
        gemm = Gemm.of(self.builder, self.element, self.pixels, self.outputs, self.windows.patch_size)
        block = self._block_pixels(gemm.tile.rows)
        share = even_block(self.pixels, max(ceil_div(self.pixels, self.task_budget), block), block)
        packed = self._pack_kernel(gemm, self._channels(w))
        with self.builder.tasks(ceil_div(self.pixels, share), [x, packed.pointer, y]) as task:
            f, (x, kernels, y), patches = task.function, task.captured, self._patches(task, block)
            start = task.index * share
            stop = start + f.piece(start, share, self.pixels)
            with f.range(start, stop, block, nonempty=True) as first, f.range(0, self.groups) as group:
                count, rows = f.min(stop - first, block), self._channels(y).at(first, group * self.outputs)
                self.windows.gather(f, x + group * self.windows.channels, patches, first, count)
                gemm.multiply_packed(f, patches, kernels + group * packed.row_stride, rows, count)

    def conv_input_grad(self, x: Value, w: Value, y: Value) -> None:
        """A task owns whole images, or a band of one, for which it computes every patch that reaches in."""
        windows, axis = self.windows, self.windows.axes[0]
        gemm = Gemm.of(self.builder, self.element, self.pixels, windows.patch_size, self.outputs)
        block, (images, height) = self._block_pixels(gemm.tile.rows), self._input_share()
        bands, row_size, row_pixels = (
            ceil_div(axis.inputs, height),
            windows.image_size // axis.inputs,
            windows.positions // axis.outputs,
        )
        packed = self._pack_kernel(gemm, self._channels(w).transposed())
        with self.builder.tasks(ceil_div(self.examples, images) * bands, [x, packed.pointer, y]) as task:
            f, (x, kernels, y), patches = task.function, task.captured, self._patches(task, block)
            example, top = task.index // bands * images, task.index % bands * height
            more, bottom = f.piece(example, images, self.examples) - 1, top + f.piece(top, height, axis.inputs)
            f.clear(x + (example * axis.inputs + top) * row_size, (more * axis.inputs + bottom - top) * row_size)
            low = steps_to_reach(f, top + (axis.padding - axis.reach), axis.stride, axis.outputs)
            high = steps_to_reach(f, bottom + axis.padding, axis.stride, axis.outputs)
            start, stop = (
                (example * axis.outputs + low) * row_pixels,
                ((example + more) * axis.outputs + high) * row_pixels,
            )
            with f.range(start, stop, block) as first, f.range(0, self.groups) as group:
                count, rows = f.min(stop - first, block), self._channels(y).at(first, group * self.outputs)
                gemm.multiply_packed(f, rows, kernels + group * packed.row_stride, patches, count)
                windows.scatter(f, x + group * windows.channels, patches, first, count, (top, bottom))

    def _input_share(self) -> tuple[int, int]:
        """The examples and the input rows of a task."""
        axis, budget = self.windows.axes[0], self.task_budget if self.builder.context.may_fork else 1
        bands = ceil_div(min(budget, ENOUGH_TASKS // 2), self.examples)
        # Patches at the edge of a band are computed twice, so a band is several windows high.
        height = even_block(axis.inputs, max(ceil_div(axis.inputs, bands), 8 * axis.reach), axis.stride)
        return (ceil_div(self.examples, budget) if height == axis.inputs else 1), height

    def conv_kernel_grad(self, x: Value, w: Value, y: Value) -> None:
        """A task sums over a slice of the pixels, for one group and a block of its channels."""
        block, patch_size = self._block_pixels(1), self.windows.patch_size
        gemm = Gemm.of(self.builder, self.element, patch_size, self.outputs, block)
        width = even_block(self.outputs, GOOD_BLOCK_SIDE // 2, gemm.tile.columns)
        across = ceil_div(self.outputs, width)
        parts = self.groups * across
        slices = max(min(min(self.task_budget, ENOUGH_TASKS) // parts, self.pixels // MIN_SLICE_PIXELS), 1)
        share = ceil_div(self.pixels, 1 << slices.bit_length() - 1)
        slices, size = ceil_div(self.pixels, share), patch_size * self.groups * self.outputs
        partials = self.builder.scratch.take(self.element, slices * size) if slices > 1 else w
        with self.builder.tasks(slices * parts, [x, partials, y], fork=self.task_budget > 1) as task:
            f, (x, sums, y), patches = task.function, task.captured, self._patches(task, block)
            part, group, j = task.index // parts, task.index // across % self.groups, task.index % across * width
            start, column = part * share, group * self.outputs + j
            stop, total = start + f.piece(start, share, self.pixels), self._channels(sums + part * size).at(0, column)
            with f.range(start, stop, block, nonempty=True) as first:
                count = f.min(stop - first, block)
                self.windows.gather(f, x + group * self.windows.channels, patches, first, count)
                left, shape = (
                    gemm.a_in_place(patches.transposed()),
                    (patch_size, f.piece(j, width, self.outputs), count),
                )
                room = task.scratch.take(self.element, gemm.packed_size(block, width))
                gemm.pack_b(f, room, self._channels(y).at(first, column), count, shape[1])
                gemm.sweep(f, left, gemm.packed_b(room, count), total, shape, first - start)
        if slices > 1:
            self._add_slices(partials, slices, size, w)

    def _add_slices(self, partials: Value, slices: int, size: int, w: Value) -> None:
        count = math.gcd(size, ENOUGH_TASKS // 2) if slices * size >= MIN_PARALLEL_COPY else 1
        with self.builder.tasks(count, [partials, w]) as task:
            terms, total = (pointer + task.index * (size // count) for pointer in task.captured)
            sum_rows(self.builder, task.function, Matrix(terms, size), (slices, size // count), total, 0)

    def _channels(self, pointer: Value) -> Matrix:
        """The kernel or the output, with a column for each output channel."""
        return Matrix(pointer, self.groups * self.outputs)

    def _block_pixels(self, multiple: int) -> int:
        fitting = PATCH_BLOCK_BYTES // (self.windows.patch_size * self.element.itemsize)
        return even_block(self.pixels, min(max(fitting, MIN_BLOCK_PIXELS), MAX_BLOCK_PIXELS), multiple)

    def _patches(self, task: Task, rows: int) -> Matrix:
        # Rows an odd number of lines apart fall in different cache sets.
        line = CACHE_LINE // self.element.itemsize
        pitch = (ceil_div(self.windows.patch_size, line) | 1) * line
        return Matrix(task.scratch.take(self.element, rows * pitch), pitch)

    def _pack_kernel(self, gemm: Gemm, kernel: Matrix) -> Matrix:
        """Packs the kernel as the right operand of `gemm`, once for all tasks. Returns a row for each group."""
        size = round_up(gemm.packed_size(gemm.depth, gemm.columns), CACHE_LINE)
        packed = self.builder.scratch.take(self.element, self.groups * size)
        is_large = self.groups * size >= MIN_PARALLEL_COPY
        width = even_block(gemm.columns, ceil_div(gemm.columns, 4 if is_large else 1), gemm.tile.columns)
        across = ceil_div(gemm.columns, width)
        with self.builder.tasks(self.groups * across, [kernel.pointer, packed], fork=is_large) as task:
            f, group = task.function, task.index // across
            j: Index = task.index % across * width
            source = Matrix(task.captured[0] + group * self.outputs, kernel.row_stride, kernel.column_stride)
            room = task.captured[1] + (group * size + j * gemm.depth)
            gemm.pack_b(f, room, source.at(0, j), gemm.depth, f.piece(j, width, gemm.columns))
        return Matrix(packed, size)

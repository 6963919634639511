"""`pallas_call`: from a kernel and its specifications to an ordinary program."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gradix._base import dtypes
from gradix._base.pytree import PyTreeDef, broadcast_prefix, tree_leaves, tree_map, tree_structure
from gradix._base.source import located
from gradix._control.programs import cut
from gradix._control.scan import map_examples
from gradix._ir.debug_info import DebugInfo
from gradix._ir.printer import format_program
from gradix._ir.types import ArrayType
from gradix._jit.jit import jit
from gradix._jit.shapes import ShapeDtypeStruct, typeof
from gradix._pallas.blocks import POSITION, Blocks, blank
from gradix._pallas.checks import CheckedRef, Interpreted
from gradix._pallas.independence import Step
from gradix._pallas.language import Position, at_position
from gradix._pallas.scratch import Temporary
from gradix._pallas.specs import (
    CompilerParams,
    CostEstimate,
    GridDimensionSemantics,
    GridSpec,
    as_memory_ref,
    as_tuple,
    no_block_spec,
)
from gradix._pallas.sweep import Sweep
from gradix._primitives import elementwise as ops
from gradix._primitives.shape import broadcast_to
from gradix._state.ref import Ref, new_ref
from gradix._tracing.array import Array, as_array
from gradix._tracing.cells import RefType, call_discharged, loaded, stored
from gradix._tracing.core import Tracer
from gradix._tracing.primitive import BatchAxis
from gradix._tracing.staging import discharged, stage_call, stage_stateful
from gradix._transforms.batching import uses_axis
from gradix._transforms.call import Call
from gradix._transforms.functions import check_callable
from gradix.lax._arguments import static_int


@dataclass(frozen=True)
class KernelCall(Call):
    """Under `vmap` the examples become one more parallel axis of the grid, so that blocks keep their size."""

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[list[Array], Any]:
        if uses_axis(self.program, axis.name):
            return super().batch(axis, operands, batched)
        return map_examples(self, axis, operands, batched), (True,) * len(self.program.outputs)


@dataclass(frozen=True)
class _Kernel:
    """The arguments of `pallas_call`."""

    function: Callable[..., Any]
    out_shape: Any
    spec: GridSpec
    grid: Sequence[Any]
    aliases: Mapping[int, int]
    promised: Sequence[int]
    name: str | None
    interpret: bool
    debug: bool

    def call(self, *args: Any) -> Any:
        info = self._debug_info(args)
        inputs = [as_array(x, "Each argument of a kernel") for x in tree_leaves(args)]
        tree = tree_structure(args)
        avals = [x.aval for x in inputs]
        program, captured, updates = stage_stateful(lambda *xs: self._run(tree, xs, info), avals, None)
        program, written = discharged(program, updates)
        primitive = (Interpreted if self.interpret else KernelCall)(program, info.function_name)
        return tree_structure(self.out_shape).unflatten(call_discharged(primitive, [*captured, *inputs], written))

    def _debug_info(self, args: Sequence[Any]) -> DebugInfo:
        """Its tree is that of the references that the kernel takes."""
        outputs = self.out_shape if type(self.out_shape) is tuple else (self.out_shape,)
        scratch = self.spec.scratch_shapes
        unnamed, named = ((), scratch) if isinstance(scratch, dict) else (scratch, {})
        info = DebugInfo.of("pallas_call", self.function, tree_structure(((*args, *outputs, *unnamed), named)))
        return replace(info, function_name=self.name or info.function_name)

    def _run(self, tree: PyTreeDef, inputs: Sequence[Array], info: DebugInfo) -> list[Array]:
        arrays = [ops.convert(x, x.dtype) for x in (*inputs, *self._initial_outputs(inputs))]
        labels = [f"`{name}`" for name in info.argument_names]
        blocks = self._blocks(tree.unflatten(inputs), arrays, labels)
        temporaries = [
            Temporary(as_memory_ref(description, "Each of scratch_shapes"), label, self.interpret)
            for description, label in zip(tree_leaves(self.spec.scratch_shapes), labels[len(arrays) :], strict=True)
        ]
        step, captured = self._step(blocks, temporaries, info)
        closure = [Blocks(None, x.aval, "a closed-over value", self.grid) for x in captured]
        sweep = Sweep(step, self.grid, [*closure, *blocks], temporaries, self.promised, self.interpret)
        references = [*captured, *map(Ref.holding, arrays)]
        stored(sweep.run(*loaded(references)), references, sweep.written)
        return loaded(references[len(captured) + len(inputs) :])

    def _initial_outputs(self, inputs: Sequence[Array]) -> list[Array]:
        avals = list(map(_output_type, tree_leaves(self.out_shape)))
        outputs = [broadcast_to(blank(aval.dtype, self.interpret), aval.shape) for aval in avals]
        for source, target in self.aliases.items():
            what = f"input_output_aliases maps input {source} to output {target}"
            if source not in range(len(inputs)) or target not in range(len(avals)):
                raise ValueError(located(f"{what}, but there are {len(inputs)} inputs and {len(avals)} outputs."))
            if not inputs[source].aval.matches(avals[target]):
                raise ValueError(located(f"{what}, but one is {inputs[source].aval} and the other {avals[target]}."))
            outputs[target] = inputs[source]
        return outputs

    def _blocks(self, args: Sequence[Any], arrays: Sequence[Array], labels: Sequence[str]) -> list[Blocks]:
        count = self.spec.num_scalar_prefetch
        if not 0 <= count <= len(args):
            raise ValueError(located(f"num_scalar_prefetch is {count}, but the kernel got {len(args)} arguments."))
        prefetched = tree_map(new_ref, args[:count])
        specs = [
            *[None] * len(tree_leaves(prefetched)),
            *broadcast_prefix(self.spec.in_specs, tree_structure(args[count:]), "pallas_call in_specs"),
            *broadcast_prefix(self.spec.out_specs, tree_structure(self.out_shape), "pallas_call out_specs"),
        ]
        return [Blocks(spec, x.aval, label, self.grid, prefetched) for spec, x, label in zip(specs, arrays, labels)]

    def _step(self, blocks: Sequence[Blocks], temporaries: Sequence[Temporary], info: DebugInfo) -> tuple[Step, Any]:
        """One step of the grid as a program, and what it closes over."""
        counts = [len(temporary.avals) for temporary in temporaries]

        def step(*arguments: Any) -> list[Array]:
            operands, *scratch, ids = cut(arguments, len(blocks), *counts)
            notes = [[reference.cell for reference in own[1:]] for own in scratch]

            def kernel(*args: Any, **kwargs: Any) -> None:
                cells = [reference.cell for reference in tree_leaves((args, kwargs))]
                refs = [CheckedRef(cell, own.what) if self.interpret else Ref(cell) for cell, own in zip(cells, blocks)]
                refs += [t.reference([cell, *own]) for t, cell, own in zip(temporaries, cells[len(blocks) :], notes)]
                self._trace_body(info, refs, ids)

            references = [*operands, *[own[0] for own in scratch]]
            staged = stage_call(kernel, [reference.aval for reference in references], info, stateful=True)
            program, written = discharged(staged.program, staged.updates)
            if self.debug:
                print(f"The kernel {info}:\n{format_program(program, True)}")
            return call_discharged(Call(program, info.function_name), [*staged.captured, *references], written)

        contents = [*[own.block for own in blocks], *itertools.chain(*[temporary.avals for temporary in temporaries])]
        avals: list[Any] = [*[RefType(aval, Ref) for aval in contents], *[POSITION] * len(self.grid)]
        program, captured, updates = stage_stateful(step, avals, None)
        first = len(captured) + len(blocks)
        return Step(*discharged(program, updates), range(first, first + sum(counts)), len(self.grid)), captured

    def _trace_body(self, info: DebugInfo, refs: Sequence[Ref], ids: Sequence[Array]) -> None:
        args, kwargs = info.in_tree.unflatten(refs)
        with at_position(Position(ids, self.grid, self.interpret)):
            if self.function(*args, **kwargs) is not None:
                raise ValueError(located(f"The kernel {info}, should return None, and write to its outputs instead."))


def _output_type(description: Any) -> ArrayType:
    if not (hasattr(description, "shape") and hasattr(description, "dtype")):
        raise ValueError(located(f"pallas_call: each out_shape needs a shape and a dtype, but got {description!r}."))
    return typeof(ShapeDtypeStruct(description.shape, description.dtype))


def _grid_size(size: Any) -> Any:
    if isinstance(size, Tracer):
        if size.ndim or size.dtype not in dtypes.INTEGER:
            raise ValueError(located(f"pallas_call: each size of the grid must be an integer, but got {size.aval}."))
        return ops.convert(size, dtypes.INT32)
    if not 0 <= (count := static_int(size, "a size of the grid")) < 2**31:
        raise ValueError(located(f"pallas_call: each size of the grid must be from 0 to 2**31 - 1, but got {count}."))
    return count


def _promised_axes(params: CompilerParams | None, rank: int) -> list[int]:
    if params is not None and not isinstance(params, CompilerParams):
        raise TypeError(located(f"pallas_call: compiler_params must be a `tpu.CompilerParams`, but got {params!r}."))
    if params is None or params.dimension_semantics is None:
        return []
    semantics = params.dimension_semantics
    if len(semantics) != rank or not all(entry in list(GridDimensionSemantics) for entry in semantics):
        problem = f'needs "parallel" or "arbitrary" for each of the {rank} axes of the grid, but got {semantics!r}'
        raise ValueError(located(f"pallas_call: dimension_semantics {problem}."))
    return [axis for axis, entry in enumerate(semantics) if entry == GridDimensionSemantics.PARALLEL]


def pallas_call(
    kernel: Callable[..., None],
    out_shape: Any,
    *,
    grid_spec: GridSpec | None = None,
    grid: Any = (),
    in_specs: Any = no_block_spec,
    out_specs: Any = no_block_spec,
    scratch_shapes: Any = (),
    input_output_aliases: Mapping[int, int] | None = None,
    debug: bool = False,
    interpret: Any = False,
    name: str | None = None,
    compiler_params: CompilerParams | None = None,
    cost_estimate: CostEstimate | None = None,
    metadata: Mapping[str, str] | None = None,
) -> Callable[..., Any]:
    """A function of arrays that runs `kernel` at each position of `grid`, and returns arrays like `out_shape`.

    The kernel gets a reference to a block of each input, then of each output, and then one for each of the
    `scratch_shapes`. `in_specs` and `out_specs` hold a `BlockSpec` for each array. The result is that of running the
    steps in row-major order; those that share no output block and hand on nothing in scratch run in parallel.

    `input_output_aliases` makes an output start as an input, both numbered as leaves. With `interpret` the kernel runs
    on NumPy, and reports accesses out of bounds, reads of unwritten scratch and copies that are not waited for. `debug`
    prints its program. `name` is used in errors, and `cost_estimate` and `metadata` are notes for the reader.
    """
    check_callable("pallas_call", kernel)
    given = GridSpec(grid, in_specs, out_specs, scratch_shapes)
    if grid_spec is not None and (given.grid or scratch_shapes or (in_specs, out_specs) != (no_block_spec,) * 2):
        raise ValueError(located("pallas_call: with `grid_spec`, give the grid, the specs and the scratch in it."))
    spec, aliases = grid_spec or given, dict(input_output_aliases or {})
    sizes, promised = tuple(map(_grid_size, spec.grid)), _promised_axes(compiler_params, len(spec.grid))
    described = _Kernel(kernel, as_tuple(out_shape), spec, sizes, aliases, promised, name, bool(interpret), debug)

    def run(*args: Any) -> Any:
        return described.call(*args)

    run.__name__ = name or getattr(kernel, "__name__", "kernel")
    return jit(run)

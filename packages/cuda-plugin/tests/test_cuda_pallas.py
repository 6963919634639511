"""References and hand-written kernels on the GPU: the same lowering as on the CPU, with a block for each task."""

import numpy as np
import pytest
from cuda_harness import ARCHITECTURES, gpu_fixture, lowered, shim_fixture  # noqa: F401

import gradix as gx
import gradix.numpy as gnp
from gradix.backend import Call, Parallel, walk
from gradix.experimental import pallas as pl
from gradix.experimental.pallas import tpu as pltpu
from gradix_cuda import nvrtc

TILE = 32


def numbers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def triangular_product(a, b, interpret=False):
    """`a @ b`, without the tiles of `a` that lie above its diagonal."""

    def kernel(a, b, out, total):
        i, k = pl.program_id(0), pl.program_id(2)
        pl.when(k == 0)(lambda: total.set(0))
        pl.when(k <= i)(lambda: total.addupdate(a[...] @ b[...]))
        pl.when(k == pl.num_programs(2) - 1)(lambda: out.set(total[...]))

    def tiles(index_map):
        return pl.BlockSpec((TILE, TILE), index_map)

    return pl.pallas_call(
        kernel,
        gx.ShapeDtypeStruct((a.shape[0], b.shape[1]), a.dtype),
        grid=[pl.cdiv(size, TILE) for size in (a.shape[0], b.shape[1], b.shape[0])],
        in_specs=[tiles(lambda i, j, k: (i, k)), tiles(lambda i, j, k: (k, j))],
        out_specs=tiles(lambda i, j, k: (i, j)),
        scratch_shapes=[pltpu.VMEM((TILE, TILE), a.dtype)],
        interpret=interpret,
    )(a, b)


def test_a_ragged_product_is_right_compiled_and_interpreted(gpu):
    a, b = np.tril(numbers(90, 64)), numbers(64, 70)
    np.testing.assert_array_equal([triangular_product(a, b), triangular_product(a, b, interpret=True)], [a @ b] * 2)


def test_a_large_product_is_one_launch_with_a_block_for_each_tile():
    square = gx.ShapeDtypeStruct((4096, 4096), np.float32)
    lowering = lowered(triangular_product, square, square)
    assert [type(s) for s in walk(lowering.kernel.body) if isinstance(s, (Parallel, Call))] == [Parallel]
    assert lowering.explanation.startswith(f"region {(4096 // TILE) ** 2}, loop on")


def symmetrised(x):
    """Each matrix, three times over with its transpose added, and then scaled by its first element."""

    def kernel(x, out):
        def stage(buffer, semaphore):
            pltpu.async_copy(x.at[pl.program_id(0)], buffer, semaphore).wait()
            pl.loop(0, 3)(lambda _: buffer.addupdate(buffer[...].T))
            pl.run_scoped(lambda s: (s.set(buffer[0, 0]), out.set(buffer[...] * s[0])), pltpu.SMEM((1,), x.dtype))

        pl.run_scoped(stage, pltpu.VMEM((TILE, TILE), x.dtype), pltpu.SemaphoreType.DMA)

    return pl.pallas_call(kernel, x, grid=len(x), out_specs=pl.BlockSpec((None, TILE, TILE), lambda i: (i, 0, 0)))(x)


def symmetrised_over_the_grid(x):
    """The same, in scratch that lasts from step to step."""

    def kernel(x, out, buffer):
        pl.when(pl.program_id(1) == 0)(lambda: buffer.set(x[...]))
        buffer[...] += buffer.T[...]
        pl.when(pl.program_id(1) == 2)(lambda: out.set(buffer[...] * buffer[0, 0]))

    block, scratch = pl.BlockSpec((None, TILE, TILE), lambda i, _: (i, 0, 0)), [pltpu.VMEM((TILE, TILE), x.dtype)]
    return pl.pallas_call(kernel, x, grid=(len(x), 3), in_specs=[block], out_specs=block, scratch_shapes=scratch)(x)


@pytest.mark.parametrize("function", [symmetrised, symmetrised_over_the_grid])
def test_scratch_that_threads_exchange_is_shared_memory(shim, function):
    x = numbers(160, TILE, TILE)
    np.testing.assert_array_equal(function(x), 4 * (x + x.mT) * 8 * x[:, :1, :1])
    (source,) = shim.sources
    assert "(f32*)(shared + " in source
    assert "(scratch + " not in source
    assert all(nvrtc.compile_cubin(source, architecture) for architecture in ARCHITECTURES)


def test_a_reference_stays_in_one_place_on_the_device(shim):
    ref = gx.new_ref(gnp.zeros(1 << 15))
    write = gx.jit(lambda i: gx.ref.addupdate(ref, i, 1.0))
    write(0)
    before, address = np.asarray(ref[:3]), ref[...].buffer.storage.address
    for i in range(12):
        write(i % 2)
    assert ref[...].buffer.storage.address == address
    np.testing.assert_array_equal([before, ref[:3]], [[1, 0, 0], [7, 6, 0]])

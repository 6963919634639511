"""Kernels, compiled and interpreted, against NumPy."""

import functools
import itertools
import re

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import ShapeDtypeStruct as Struct
from gradix.errors import JaxRuntimeError
from gradix.experimental import pallas as pl
from gradix.experimental.pallas import tpu as pltpu

F32 = np.float32


@pytest.fixture(params=[False, True], ids=["compiled", "interpreted"])
def call(request):
    return functools.partial(pl.pallas_call, interpret=request.param)


def numbers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(F32)


def loops(kernel, *args):
    """The length of each loop of the traced call, outermost first, and whether its steps are independent."""

    def search(program):
        for equation in program.equations:
            if equation.primitive.name == "scan":
                yield equation.primitive.length, "in order" if equation.primitive.carry_count else "parallel"
            for inner in equation.primitive.programs:
                yield from search(inner)

    return list(search(gx.make_jaxpr(kernel)(*args).program))


def copy(x, out):
    out[...] = x[...]


def test_ragged_product_accumulates_in_scratch(call):
    def kernel(a, b, out, total):
        @pl.when(pl.program_id(2) == 0)
        def _():
            total[...] = gnp.zeros_like(total)

        total[...] += pl.dot(a[...], b[...])

        @pl.when(pl.program_id(2) == pl.num_programs(2) - 1)
        def _():
            out[...] = total[...]

    a, b = numbers(40, 48), numbers(48, 21)
    product = call(
        kernel,
        Struct((40, 21), F32),
        grid=(pl.cdiv(40, 16), 2, 3),
        in_specs=[pl.BlockSpec((16, 16), lambda i, j, k: (i, k)), pl.BlockSpec((16, 16), lambda i, j, k: (k, j))],
        out_specs=pl.BlockSpec((16, 16), lambda i, j, k: (i, j)),
        scratch_shapes=[pltpu.VMEM((16, 16), F32)],
    )
    np.testing.assert_array_equal(product(a, b), a @ b)
    assert loops(product, a, b) == [(6, "parallel"), (3, "in order")]


INDEX_MAPS = {
    "transposed": (lambda i, j: (j, i), [(9, "parallel")]),
    "reversed": (lambda i, j: (2 - i, (i + j) % 3), [(9, "parallel")]),
    "revisited later": (lambda i, j: (0, j), [(3, "parallel"), (3, "in order")]),
    "one row of blocks": (lambda i, j: (i, j // 2), [(3, "parallel"), (3, "in order")]),
    "diagonals": (lambda i, j: ((i + j) % 3, 1), [(3, "in order"), (3, "in order")]),
}


@pytest.mark.parametrize(("index_map", "schedule"), INDEX_MAPS.values(), ids=INDEX_MAPS)
def test_steps_that_share_a_block_run_in_order(call, index_map, schedule):
    def kernel(_, out):
        out[...] = 2 * out[...] + (3 * pl.program_id(0) + pl.program_id(1))

    x = numbers(6, 11)
    expected = x.copy()
    for i, j in itertools.product(range(3), repeat=2):
        row, column = index_map(i, j)
        block = expected[2 * row : 2 * row + 2, 4 * column : 4 * column + 4]
        block[...] = 2 * block + 3 * i + j
    update = call(kernel, x, grid=(3, 3), out_specs=pl.BlockSpec((2, 4), index_map), input_output_aliases={0: 0})
    np.testing.assert_array_equal(update(x), expected)
    assert loops(update, x) == schedule


def test_scratch_that_carries_between_blocks_keeps_their_order(call):
    def kernel(x, out, *, total):
        pl.when(pl.program_id(1) == 0)(lambda: total.set(0))
        out[...] = gnp.cumsum(x[...]) + total[0]
        total[0] = out[-1]

    x, row = numbers(4, 24), pl.BlockSpec((None, 8), lambda i, j: (i, j))
    sums = call(kernel, x, grid=(4, 3), in_specs=[row], out_specs=row, scratch_shapes={"total": pltpu.SMEM((1,), F32)})
    np.testing.assert_array_equal(sums(x), x.cumsum(1))
    assert loops(sums, x) == [(4, "parallel"), (3, "in order")]


@pytest.mark.parametrize(("semantics", "schedule"), [("arbitrary", "in order"), (pltpu.PARALLEL, "parallel")])
def test_a_promise_settles_what_cannot_be_proved(call, semantics, schedule):
    def kernel(x, out, halves):
        halves[:2], halves[2:] = x[2:], x[:2]
        out[...] = halves[...]

    x, block = numbers(12), pl.BlockSpec((4,), lambda i: i)
    spec = pl.GridSpec(3, [block], block, [pltpu.VMEM((4,), F32)])
    swap = call(kernel, x, grid_spec=spec, compiler_params=pltpu.CompilerParams(dimension_semantics=[semantics]))
    np.testing.assert_array_equal(swap(x), np.roll(x.reshape(3, 4), 2, 1).ravel())
    assert loops(swap, x) == [(3, schedule)]


def test_outputs_of_different_blocks_in_pytrees(call):
    def kernel(x, out):
        out["twice"][...] = 2 * x[0][...]
        out["sums"][...] = gnp.where(pl.program_id(1) == 0, 0, out["sums"][...]) + (x[0][...] * x[1][...]).sum()

    x, block = numbers(3, 8), pl.BlockSpec((pl.Squeezed(), pl.Blocked(4)), lambda i, j: (i, j))
    shapes, specs = {"twice": x, "sums": x[:, 0]}, {"twice": block, "sums": pl.BlockSpec((None,), lambda i, j: (i,))}
    result = call(kernel, shapes, grid=(3, 2), in_specs=[(block, pl.no_block_spec)], out_specs=specs)((x, 3.0))
    np.testing.assert_array_equal(result["twice"], 2 * x)
    np.testing.assert_array_equal(result["sums"], 3 * x.sum(1))


def test_prefetched_scalars_steer_inputs_and_outputs(call):
    def kernel(sources, targets, x, _, out):
        out[...] += x[...] * sources[pl.program_id(0)]

    def rows(which):
        return pl.BlockSpec((None, 5), lambda i, *tables: (tables[which][i], 0))

    x, sources, targets = numbers(4, 5), np.array([3, 1, 1], np.int32), np.array([2, 0, 2], np.int32)
    spec = pltpu.PrefetchScalarGridSpec(2, (3,), [rows(0), pl.BlockSpec(memory_space=pl.ANY)], rows(1))
    expected = x.copy()
    np.add.at(expected, targets, x[sources] * sources[:, None])
    result = call(kernel, x, grid_spec=spec, input_output_aliases={3: 0})(sources, targets, x, x)
    np.testing.assert_array_equal(result, expected)


def test_overlapping_blocks_of_a_padded_array(call):
    def kernel(x, out):
        position = 4 * pl.program_id(0) + gnp.arange(-1, 5)
        values = gnp.where((position >= 0) & (position < 10), x[...], 0)
        out[...] = values[2:] - values[:-2]

    x, halo = numbers(10), pl.BlockSpec((pl.Element(6, (1, 3)),), lambda i: 4 * i)
    result = call(kernel, x, grid=3, in_specs=[halo], out_specs=pl.BlockSpec((4,), lambda i: i))(x)
    np.testing.assert_array_equal(result, np.convolve(x, [1, 0, -1], "same"))


def test_masks_let_a_window_overhang(call):
    def kernel(x, out):
        start = pl.multiple_of(4 * pl.program_id(0), 4)
        inside, window = start + gnp.arange(4) < 10, pl.ds(start, 4)
        values = pltpu.load(x.at[window], mask=inside)
        pltpu.store(out.at[window], values + values.sum(), mask=inside)

    x = numbers(10)
    expected = np.concatenate([part + part.sum() for part in (x[:4], x[4:8], x[8:])])
    np.testing.assert_array_equal(call(kernel, x, grid=3)(x), expected)


def test_blocks_and_scratch_have_views(call):
    def kernel(x, out, scratch):
        flat = scratch.reshape(-1)
        flat[:2], flat[2:] = x[1], x[0]
        pltpu.store(out.bitcast("int32").T, scratch.bitcast("int32")[...], mask=True)

    x, block = numbers(3, 2, 2), pl.BlockSpec((None, 2, 2), lambda i: (i, 0, 0))
    turn = call(kernel, x, grid=3, in_specs=[block], out_specs=block, scratch_shapes=[pltpu.VMEM((2, 2), F32)])
    np.testing.assert_array_equal(turn(x), x[:, ::-1].mT)


def test_double_buffered_copies_in_a_loop(call):
    def kernel(x, out, buffers, semaphores):
        def fetch(row):
            return pltpu.make_async_copy(x.at[row], buffers.at[row % 2], semaphores.at[row % 2])

        fetch(0).start()

        @pl.loop(0, 5, init_carry=gnp.zeros(8))
        def total(row, total):
            pl.when(row < 4)(lambda: fetch(row + 1).start())
            fetch(row).wait()
            return 2 * total + buffers[row % 2]

        out[...] = total

    x, scratch = numbers(5, 8), [pltpu.VMEM((2, 8), F32), pltpu.SemaphoreType.DMA((2,))]
    np.testing.assert_array_equal(call(kernel, x[0], scratch_shapes=scratch)(x), 2 ** np.arange(4, -1, -1) @ x)


@pytest.mark.parametrize("steps", [0, 2])
def test_a_grid_may_be_empty_or_traced(call, steps):
    def fill(x, steps):
        def kernel(_, out):
            pl.loop(3, -1, step=-2)(lambda i: out.set(pl.num_programs(0) * gnp.float32(i), i))

        rows = pl.BlockSpec((None, 4), lambda i: (i, 0))
        return call(kernel, x, grid=(steps,), out_specs=rows, input_output_aliases={0: 0})(x)

    x = numbers(3, 4)
    expected = x.copy()
    expected[:steps, 1::2] = steps, 3 * steps
    np.testing.assert_array_equal([fill(x, steps), gx.jit(fill)(x, steps)], [expected] * 2)


def test_kernels_under_vmap_and_custom_vjp(call):
    def elementwise(function, *xs):
        block = pl.BlockSpec((4,), lambda i: i)
        kernel = lambda *refs: refs[-1].set(function(*[ref[...] for ref in refs[:-1]]))
        return call(kernel, xs[0], grid=2, in_specs=[block] * len(xs), out_specs=block)(*xs)

    @gx.custom_vjp
    def cube(x):
        return elementwise(lambda x: x**3, x)

    cube.defvjp(lambda x: (cube(x), x), lambda x, g: (elementwise(lambda x, g: 3 * x * x * g, x, g),))
    x = numbers(3, 7)
    np.testing.assert_array_equal(gx.jit(gx.grad(lambda x: gx.vmap(cube)(x).sum()))(x), 3 * x**2)
    np.testing.assert_array_equal(gx.vmap(lambda y: elementwise(gnp.add, x[0], y), 1)(x.T), x + x[0])
    np.testing.assert_array_equal(gx.grad(lambda x: elementwise(gnp.square, x).sum())(x[0]), 2 * x[0])


def test_a_kernel_may_close_over_values_and_references(call):
    count = gx.new_ref(0.0)

    def run(scale):
        def kernel(out):
            count[...] += scale
            out[...] = count[...]

        return call(kernel, Struct((3,), F32), grid=3, out_specs=pl.BlockSpec((None,), lambda i: i))()

    np.testing.assert_array_equal(gx.jit(run)(2.0), [2, 4, 6])
    assert count[...] == 6


def test_a_jitted_helper_sees_each_kernels_own_grid():
    helper = gx.jit(lambda: pl.num_programs(0))
    sizes = [pl.pallas_call(lambda out: out.set(helper()), Struct((), F32), grid=size)() for size in (2, 3)]
    assert sizes == [2, 3]


def test_printing_follows_the_grid(call, capsys):
    def kernel(x, out):
        pl.debug_print("step", pl.program_id(0), pl.program_id(1))
        copy(x, out)

    block = pl.BlockSpec((1,), lambda i, j: j)
    call(kernel, numbers(2), grid=(2, 2), in_specs=[block], out_specs=block)(numbers(2))
    assert capsys.readouterr().out.split("\n")[:-1] == ["step 0 0", "step 0 1", "step 1 0", "step 1 1"]


def reads_beyond(x, out, scratch, semaphore):
    out[pl.ds(0, 2)] = x[pl.ds(3 * pl.program_id(0), 2)]


def writes_beyond_a_part(x, out, scratch, semaphore):
    out.at[:2][2 * pl.program_id(0)] = 1.0


def reads_unwritten(x, out, scratch, semaphore):
    out[0] = (scratch.set(1.0, 0), scratch[pl.program_id(0)])[1]


def reads_unwritten_in_a_scope(x, out, scratch, semaphore):
    pl.run_scoped(lambda inner: out.set(inner[...]), pltpu.VMEM.like(out))


def reads_unwritten_through_a_view(x, out, scratch, semaphore):
    out[0] = (scratch.reshape(2, 2).set(1.0, 0), scratch.reshape(2, 2).T[1, pl.program_id(0)])[1]


def reads_unwritten_as_an_operand(x, out, scratch, semaphore):
    gx.lax.cond(pl.program_id(0), gx.jit(lambda ref: out.set(ref[...])), lambda ref: None, scratch)


def never_waits(x, out, scratch, semaphore):
    pltpu.make_async_copy(x, scratch, semaphore).start()
    pl.when(pl.program_id(0) == 0)(pltpu.make_async_copy(x, scratch, semaphore).wait)


def never_waits_in_a_scope(x, out, scratch, semaphore):
    pl.run_scoped(lambda own: pltpu.async_copy(x, out, own) and None, pltpu.SemaphoreType.DMA)


def never_starts(x, out, scratch, semaphore):
    pltpu.make_async_copy(x, out, semaphore).wait()


def masks_too_little(x, out, scratch, semaphore):
    pltpu.store(out.at[pl.ds(3 * pl.program_id(0), 2)], 1.0, mask=gnp.array([False, True]))


def fails_its_own_check(x, out, scratch, semaphore):
    pl.debug_check(pl.program_id(0) == 0, "Only one step, please.")


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (reads_beyond, "axis 0 of `x` is out of bounds: it reaches 4, of 4 positions"),
        (writes_beyond_a_part, "axis 0 of `out` is out of bounds: it reaches 2, of 2 positions"),
        (reads_unwritten, "reads scratch `scratch` where it is unwritten"),
        (reads_unwritten_in_a_scope, "of run_scoped where it is unwritten"),
        (reads_unwritten_through_a_view, "reads scratch `scratch` where it is unwritten"),
        (reads_unwritten_as_an_operand, "reads scratch `scratch` where it is unwritten"),
        (never_waits, "never waited for"),
        (never_waits_in_a_scope, "never waited for"),
        (never_starts, "would never end"),
        (masks_too_little, "it reaches 4, of 4 positions"),
        (fails_its_own_check, "Only one step"),
    ],
)
def test_the_interpreter_names_the_faulty_line(kernel, message):
    x, scratch = numbers(4), [pltpu.VMEM((4,), F32), pltpu.SemaphoreType.DMA]
    faulty = pl.pallas_call(kernel, x, grid=2, scratch_shapes=scratch, interpret=True)
    line = f"test_pallas.py:{kernel.__code__.co_firstlineno + 1}, "
    with pytest.raises(JaxRuntimeError, match=f"{line}.*{re.escape(message)}"):
        gx.jit(lambda x: faulty(x) + 1)(x)


def test_the_interpreter_reports_a_block_out_of_bounds_and_poisons_edges():
    def run(steps):
        blocks = pl.BlockSpec((4,), lambda i: i)
        return pl.pallas_call(copy, numbers(12), grid=steps, in_specs=[blocks], out_specs=blocks, interpret=True)(x)

    x = numbers(6)
    np.testing.assert_array_equal(run(2), np.concatenate([x, np.full(6, np.nan)]))
    with pytest.raises(IndexError, match="block of `x` is out of bounds"):
        run(3)


def test_kernels_carry_debug_info(capsys):
    def branchy(x, out):
        if x[0]:
            copy(x, out)

    with pytest.raises(TypeError, match=r"argument `x` of `mine` \(test_pallas.py:\d+\), traced for pallas_call"):
        pl.pallas_call(branchy, numbers(2), name="mine")(numbers(2))
    pl.pallas_call(copy, numbers(2), debug=True)(numbers(2))
    assert "`copy` (test_pallas.py" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kernel", "options", "error", "message"),
    [
        (lambda x, out: x[0], {}, ValueError, "should return None"),
        (lambda x, out: pl.program_id(1), {"grid": 2}, ValueError, "out of bounds for the grid"),
        (lambda x, out: pltpu.sync_copy(x.at[:2], out), {}, ValueError, "one shape and dtype"),
        (copy, {"in_specs": [pl.BlockSpec((2, 2))]}, ValueError, "as many dimensions"),
        (copy, {"in_specs": [pl.BlockSpec()] * 2}, ValueError, "in_specs"),
        (copy, {"out_specs": pl.BlockSpec((2,), lambda: (0, 0))}, ValueError, "index map of `out`"),
        (copy, {"out_specs": pl.BlockSpec((0,))}, ValueError, "must be positive"),
        (copy, {"input_output_aliases": {1: 0}}, ValueError, "1 inputs"),
        (copy, {"grid": 2, "grid_spec": pl.GridSpec()}, ValueError, "with `grid_spec`"),
        (copy, {"grid": -1}, ValueError, "size of the grid"),
        (copy, {"scratch_shapes": [4]}, TypeError, "VMEM"),
        (copy, {"compiler_params": {}}, TypeError, "CompilerParams"),
        (copy, {"compiler_params": pltpu.CompilerParams(["parallel"])}, ValueError, "each of the 0 axes"),
    ],
)
def test_bad_calls_raise(kernel, options, error, message):
    with pytest.raises(error, match=message):
        pl.pallas_call(kernel, numbers(4), **options)(numbers(4))


def test_integer_helpers():
    assert [pl.cdiv(a, b) for a, b in [(7, 2), (8, 2), (-7, 2), (-7, -2), (7, -2)]] == [4, 4, -3, 4, -3]
    assert list(map(pl.next_power_of_2, [0, 1, 5, 8])) == [1, 1, 8, 8]

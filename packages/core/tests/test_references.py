"""References under every transformation, against NumPy arrays that are updated in the same way."""

import copy
import pickle

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix.errors import UnexpectedTracerError
from gradix.experimental import pallas as pl
from gradix.experimental.pallas import tpu as pltpu
from gradix.extend import check

BASE = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
INDICES = [
    (...,),
    (1,),
    (slice(None), -1, slice(1, None, 2)),
    (None, slice(None, None, -1), ..., 2),
    (np.array([2, 0]), slice(1, 3), np.array([1, 4])),
    (BASE[:, :, 0] > 20,),
]
eager_and_compiled = pytest.mark.parametrize("run", [lambda f: f, gx.jit], ids=["eager", "jit"])


def counting(size=3):
    return gx.new_ref(gnp.arange(size, dtype="float32"))


@eager_and_compiled
@pytest.mark.parametrize("index", INDICES)
def test_accesses_match_numpy(run, index):
    def update(ref, values):
        previous = gx.ref.swap(ref, index, values)
        gx.ref.addupdate(ref, index, 2 * values)
        return previous, ref[index]

    ref, expected, values = gx.new_ref(BASE), BASE.copy(), -BASE[index] - 1
    previous, last = run(update)(ref, values)
    expected[index] = 3 * values
    np.testing.assert_array_equal(previous, BASE[index])
    np.testing.assert_array_equal(last, 3 * values)
    np.testing.assert_array_equal(gx.freeze(ref), expected)


@eager_and_compiled
def test_parts_compose_with_computed_starts(run):
    def update(ref, i):
        part = ref.at[i].at[pl.ds(i, 3), ::-1]
        part[pl.ds(i - 1, 2, 2), 1] = part[i, pl.ds(i, 2)] * 10

    ref, expected = gx.new_ref(BASE), BASE.copy()
    run(update)(ref, gnp.int32(1))
    part = expected[1][1:4, ::-1]
    part[0:3:2, 1] = part[1, 1:3] * 10
    np.testing.assert_array_equal(ref[...], expected)


@eager_and_compiled
def test_views_share_memory_as_in_numpy(run):
    def update(x, part, i):
        rows = part(x, i).reshape(-1, 2)
        rows[i] = 10 * rows[3]
        part(x.transpose((2, 0, -2)), 2).T[i, :2] = -1.0
        return x.reshape(6, 10).T[4]

    ref, expected = gx.new_ref(BASE), BASE.copy()
    found = run(lambda ref, i: update(ref, lambda x, i: x.at[i], i))(ref, gnp.int32(1))
    np.testing.assert_array_equal(found, update(expected, lambda x, i: x[i], 1))
    np.testing.assert_array_equal(ref[...], expected)


@eager_and_compiled
def test_the_parts_of_a_wide_element_lie_in_neighbouring_rows(run):
    def update(ref):
        halves = ref.bitcast("uint16")
        halves[3, 1:] = 7
        ref.at[0].bitcast("uint8")[1] = 1
        return halves[...], halves.bitcast("float32")[...]

    low = np.arange(6, dtype=np.uint32).reshape(2, 3)
    ref = gx.new_ref(low + (low + 100 << 16))
    halves, floats = run(update)(ref)
    assert halves.tolist() == [[256, 1, 2], [100, 101, 102], [3, 4, 5], [103, 7, 7]]
    np.testing.assert_array_equal(ref[...], np.uint32(halves[::2]) + (np.uint32(halves[1::2]) << 16))
    assert np.asarray(floats).tobytes() == np.asarray(ref[...]).tobytes()


def test_derivatives_pass_through_a_reshaped_reference():
    def f(x):
        ref = gx.new_ref(x)
        ref.reshape(2, 2).T[0] *= x[1]
        return ref[...].sum()

    assert gx.grad(f)(gnp.arange(1.0, 5)).tolist() == [2, 5, 2, 1]


def test_a_copy_is_a_new_reference_and_keeps_its_parts():
    ref = counting()
    for whole, part in (copy.deepcopy((ref, ref.at[1:])), pickle.loads(pickle.dumps((ref, ref.at[1:])))):
        part[0] = 7.0
        np.testing.assert_array_equal([whole[...], ref[...]], [[0, 7, 2], [0, 1, 2]])


def test_arrays_take_computed_slices():
    x = BASE[0, 0]
    window, updated = gx.jit(lambda x, i: (x[pl.ds(i, 2)], x.at[pl.ds(i, 2, 2)].add(10)))(x, 1)
    assert (window.tolist(), updated.tolist()) == ([1, 2], [0, 11, 2, 13, 4])


def test_repeated_indices_all_add():
    ref = counting()
    gx.ref.addupdate(ref, gnp.array([1, 1, 2]), gnp.ones(3))
    np.testing.assert_array_equal(ref[...], [0, 3, 3])


@eager_and_compiled
@pytest.mark.usefixtures("on_the_cpu")
def test_updates_are_in_place_but_never_change_a_value(run):
    initial = gnp.zeros(1 << 15)
    ref = gx.new_ref(initial)
    write = run(lambda i: gx.ref.set(ref, i, 1.0))

    def address():
        return np.asarray(ref[...]).ctypes.data

    write(0)
    before = address()
    for i in range(1, 20):  # Enough calls for the dispatcher to write a shortcut.
        write(i)
        assert address() == before
    snapshot = ref[...]
    write(20)
    assert (initial.sum(), snapshot.sum(), ref[...].sum()) == (0, 20, 21)


def test_one_trace_serves_every_reference_of_a_type():
    traces = []

    @gx.jit
    def double(state):
        traces.append(state["a"].aval)
        state["a"][...] *= 2

    first, second = counting(), counting()
    for ref in [first, second, first] * 4:
        double({"a": ref})
    assert list(map(repr, traces)) == ["Ref{float32[3]}"]
    assert (first[1], second[1]) == (256, 16)


def test_ahead_of_time_stages_take_references():
    total = gx.new_ref(0.0)

    def move(ref, i):
        total[...] += gx.ref.swap(ref, i, 0.0)
        return total[...]

    ref = counting()
    assert gx.eval_shape(move, ref, 1) == gx.ShapeDtypeStruct((), np.float32)
    compiled = gx.jit(move).lower(ref, 1).compile()
    assert (total[...], compiled(ref, 2), compiled(ref, 1), ref[...].sum()) == (0, 2, 3, 0)


@pytest.mark.parametrize("run", [lambda f: f, gx.jit, gx.disable_jit()], ids=["eager", "jit", "python"])
def test_effects_keep_their_order_through_control_flow(run):
    log, length, rows = gx.new_ref(gnp.zeros(16, "int32")), gx.new_ref(0), counting()

    def note(value):
        log[length[...]] = value
        length[...] += 1

    def going(i):
        note(30 + i)
        return i < 2

    def program(n):
        lax.fori_loop(0, n, lambda i, _: lax.cond(i % 2, lambda: note(10 + i), lambda: None), None)
        lax.switch(n, [lambda r: None, lambda r: gx.ref.addupdate(r, ..., 1.0)], rows)
        lax.while_loop(going, lambda i: (gx.jit(note)(40), i + 1)[1], 0)
        gx.checkpoint(note)(50)
        return lax.scan(lambda c, row: (gx.ref.swap(row, ..., c), (note(60), c)[1]), 9.0, rows, reverse=True)

    last, ys = run(program)(4)
    np.testing.assert_array_equal(log[: int(length[...])], [11, 13, 30, 40, 31, 40, 32, 50, 60, 60, 60])
    np.testing.assert_array_equal([rows[...], ys], [[2, 3, 9], [2, 3, 9]])
    assert last == 1


def powers(x, wrap=lambda f: f):
    """1 + x + x**2 + x**3."""
    table = gx.new_ref(gnp.ones(4))
    lax.fori_loop(1, 4, lambda i, _: wrap(lambda t, i: gx.ref.set(t, i, t[i - 1] * x))(table, i), None)
    return gx.freeze(table).sum()


@eager_and_compiled
@pytest.mark.parametrize("wrap", [lambda f: f, gx.jit, gx.checkpoint])
def test_derivatives_and_batches_flow_through_references(run, wrap):
    x = np.array([0.5, 2.0], np.float32)
    slope = gx.grad(lambda x: powers(x, wrap))
    np.testing.assert_allclose(run(gx.vmap(slope))(x), 1 + 2 * x + 3 * x**2)
    np.testing.assert_allclose(run(gx.jacfwd(slope))(2.0), 14)


@eager_and_compiled
def test_a_differentiated_function_writes_statistics_once(run):
    calls, seen = gx.new_ref(0), gx.new_ref(0.0)

    @gx.checkpoint
    def layer(x):
        calls[...] += 1
        seen[...] = lax.stop_gradient(x * x)
        return x * seen[...]

    assert (run(gx.grad(layer))(3.0), calls[...], seen[...]) == (9, 1, 9)
    with pytest.raises(ValueError, match="stop_gradient"):
        run(gx.grad(lambda x: gx.ref.swap(seen, ..., x)))(3.0)


@eager_and_compiled
def test_vmap_gives_each_example_its_part(run):
    ref, shared = gx.new_ref(BASE[0]), counting(5)
    taken = run(gx.vmap(lambda r, i: gx.ref.swap(r, i % 4, shared[i]), in_axes=(1, 0)))(ref, gnp.arange(5))
    expected, places = BASE[0].copy(), (np.arange(5) % 4, np.arange(5))
    expected[places] = np.arange(5)
    np.testing.assert_array_equal(taken, BASE[0][places])
    np.testing.assert_array_equal(ref[...], expected)
    with pytest.raises(ValueError, match="shared by the examples"):
        run(gx.vmap(lambda i: gx.ref.set(shared, i, 0.0)))(gnp.arange(2))


def test_a_staged_custom_function_and_its_rule_share_references():
    calls, scale = gx.new_ref(0), gx.new_ref(2.0)

    @gx.custom_jvp
    def scaled(x):
        calls[...] += 1
        return x * scale[...]

    scaled.defjvp(lambda primals, tangents: (scaled(*primals), 10 * scale[...] * tangents[0]))
    jitted = gx.jit(scaled)
    assert (jitted(1.0), gx.grad(jitted)(1.0)) == (2, 20)
    scale[...] = 3.0
    assert (gx.grad(jitted)(1.0), calls[...]) == (30, 3)


@eager_and_compiled
@pytest.mark.parametrize("chosen", [(), (0,), (1,), (2,), (0, 1), (1, 2), (0, 1, 2)])
def test_any_subset_can_be_discharged_through_scopes_and_copies(run, chosen):
    def rotate(first, second, third):
        def outer(saved, semaphore):
            pltpu.async_copy(first, saved, semaphore).wait()
            pl.run_scoped(lambda inner: pltpu.async_copy(second, first, inner).wait(), pltpu.SemaphoreType.DMA)
            pl.when(saved[0] == 0)(lambda: pltpu.sync_copy((third, saved), (second, third)))

        pl.run_scoped(outer, pltpu.VMEM.like(first), pltpu.SemaphoreType.DMA)
        return first[0]

    arguments = [x if k in chosen else gx.new_ref(x) for k, x in enumerate(BASE[0, :3])]
    result, values = run(gx.ref.discharge(rotate, chosen))(*arguments)
    last = [values[chosen.index(k)] if k in chosen else x[...] for k, x in enumerate(arguments)]
    np.testing.assert_array_equal(last, BASE[0, [1, 2, 0]])
    assert result == 5


def test_a_decorated_function_gets_new_temporaries_after_its_arguments():
    @pl.with_scoped(pltpu.VMEM((3,), "float32"), count=pltpu.SMEM((), "int32"))
    def doubled(x, copy, count):
        copy[...], count[...] = x, 2
        return copy[...] * count[...]

    np.testing.assert_array_equal(doubled(BASE[0, 0, :3]), [0, 2, 4])


def test_run_state_maps_first_contents_to_last():
    def accumulate(refs):
        refs["total"][...] += refs["terms"][...].sum()

    assert pl.run_state(accumulate)({"total": 1.0, "terms": gnp.ones(3)})["total"] == 4


@eager_and_compiled
def test_use_after_freeze_names_both_lines(run):
    def use():
        ref = counting()
        gx.freeze(ref)
        return ref[0]

    with pytest.raises(ValueError, match=r"in `counting`, was frozen at test_references.py:\d+, in `use`"):
        run(use)()


def test_a_frozen_reference_stops_a_compiled_function():
    ref = counting()
    read = gx.jit(lambda: ref[0])
    for _ in range(12):
        read()
    gx.freeze(ref)
    with pytest.raises(ValueError, match="frozen"):
        read()


@pytest.mark.parametrize("transform", [gx.jit, gx.grad, gx.checkpoint, lambda f: gx.vmap(f, None, axis_size=2)])
def test_references_cannot_leave_their_function(transform):
    escaped = []
    transform(lambda x: (escaped.append(gx.new_ref(x)), x)[1])(1.0)
    for use in (lambda: escaped[0][...], gx.jit(lambda: gx.ref.set(escaped[0], ..., 1.0))):
        with pytest.raises(UnexpectedTracerError, match="escaped from"):
            use()
    with pytest.raises(ValueError, match="references cannot be returned"):
        transform(gx.new_ref)(1.0)


def test_a_failed_call_is_reported_until_the_reference_is_refilled():
    @gx.jit
    def update(ref, x):
        ref[0] = x
        check(x > 0, "x must be positive")

    ref = counting()
    with pytest.raises(ZeroDivisionError):
        gx.jit(lambda: (gx.ref.set(ref, 1, 7.0), 1 / 0))()
    assert ref[1] == 1  # Tracing changes nothing.
    with pytest.raises(RuntimeError, match="must be positive"):
        update(ref, -1.0)
    with pytest.raises(RuntimeError, match="lost its contents"):
        ref[1]
    ref[...] = 5.0
    update(ref, 1.0)
    assert repr(ref) == "Ref([1., 5., 5.], dtype=float32)"


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda r: r[3], ValueError, "out of bounds"),
        (lambda r: r[pl.ds(2, 2)], IndexError, "out of bounds"),
        (lambda r: gx.ref.set(r, 0, gnp.int32(1)), ValueError, "Invalid dtype"),
        (lambda r: gx.ref.set(gx.new_ref(0), ..., 1.5), ValueError, "Invalid dtype"),
        (lambda r: gx.ref.set(r, ..., gnp.ones(2)), ValueError, "Invalid shape"),
        (lambda r: r.reshape(2, -1), ValueError, "cannot reshape a reference"),
        (lambda r: r.transpose((1,)), ValueError, "each axis"),
        (lambda r: r.bitcast(bool), TypeError, "integers or real floats"),
        (lambda r: r.bitcast("uint8").at[:3].bitcast("uint16"), ValueError, "whole rows"),
        (lambda r: r.at[np.array([0, 0])].reshape(2, 1), NotImplementedError, "picked with an array"),
        (lambda r: gx.freeze(r.reshape(3)), ValueError, "not a part or another view"),
        (lambda r: gnp.sin(r), TypeError, r"ref\[...\]"),
        (lambda r: gnp.sum(r), TypeError, r"ref\[...\]"),
        (lambda r: np.asarray(r), TypeError, r"ref\[...\]"),
        (lambda r: gx.new_ref(r), TypeError, r"ref\[...\]"),
        (lambda r: gx.grad(lambda r: r[0])(r), TypeError, r"ref\[...\]"),
        (lambda r: lax.scan(lambda c, _: (c, None), r, length=1), TypeError, r"ref\[...\]"),
        (lambda r: gx.jit(lambda a, b: a[0])(r, r), ValueError, "only once"),
        (lambda r: gx.jit(lambda a: a[0] + r[0])(r), ValueError, "only once"),
        (lambda r: gx.jit(gx.freeze)(r), ValueError, "only in the function that made it"),
        (lambda r: gx.jit(lambda: gx.freeze(r))(), ValueError, "only in the function that made it"),
        (lambda r: gx.closure_convert(lambda x: x * r[0], 1.0), NotImplementedError, "closure_convert"),
        (lambda r: gx.ref.get(r[...]), TypeError, "needs a reference"),
        (lambda r: pl.run_scoped(lambda s: s, pltpu.SMEM((), "int32"))[...], ValueError, "escaped from the scope"),
    ],
)
def test_misuse_raises_and_harms_nothing(misuse, error, message):
    ref = counting()
    with pytest.raises(error, match=message):
        misuse(ref)
    np.testing.assert_array_equal(ref[...], [0, 1, 2])

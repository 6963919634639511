"""What each process of a job checks, against NumPy or against the same function without a mesh. See test_mpi_jobs."""

import functools
import os
import sys
from unittest import mock

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix.backend import current_job
from gradix.experimental import multihost_utils as hosts
from gradix.sharding import Mesh, NamedSharding
from gradix.sharding import PartitionSpec as P

CASES = []
DTYPES = (bool, np.int8, np.uint32, np.int64, np.float16, gnp.bfloat16, np.float32, np.float64, np.complex128)
case = CASES.append
assert_equal = np.testing.assert_array_equal
assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5)
whole = functools.partial(hosts.process_allgather, tiled=True)
early_pmap = gx.pmap(
    lambda x, w: (x * w / lax.psum(x, "i"), lax.pmax(x, "i")), "i", in_axes=(1, None), out_axes=(-1, None)
)


def line():
    return Mesh(gx.devices(), ("i",))


def square():
    return Mesh(np.reshape(gx.devices(), (2, 2)), ("i", "j"))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def on_devices(f, x, mesh=None, spec=P("i")):  # noqa: B008
    return whole(gx.jit(gx.shard_map(f, mesh=mesh or line(), in_specs=spec, out_specs=spec, check_vma=False))(x))


@case
def devices_are_global():
    count, local = gx.process_count(), gx.local_device_count()
    assert [(d.id, d.process_index) for d in gx.devices()] == [(k, k // local) for k in range(4)]
    assert gx.local_devices() == gx.devices()[gx.process_index() * local :][:local]
    assert gx.local_devices(count - 1) == gx.devices()[-local:]
    assert gnp.ones(3).devices() == {gx.local_devices()[0]}
    with pytest.raises(RuntimeError, match="only be called once"):
        gx.distributed.initialize()


@case
def cores_are_shared():
    from gradix_cpu.host import thread_count

    assert thread_count() <= max(1, os.cpu_count() // gx.process_count())


@case
def arrays_are_partly_addressable():
    x, sharding = normal(8, 3), NamedSharding(line(), P("i"))
    own = np.split(x, gx.process_count())[gx.process_index()]
    for made in (gx.device_put(x, sharding), gx.make_array_from_process_local_data(sharding, own)):
        assert_equal(np.concatenate([shard.data for shard in made.addressable_shards]), own)
        assert_equal(whole(made), x)
    with pytest.raises(RuntimeError, match="non-addressable"):
        np.asarray(made)
    assert "shape=(8, 3)" in repr(made) and "shape=(8, 3)" in str(made)
    assert_close(float((made * 2).sum()), 2 * x.sum())
    assert_equal(whole(gx.device_put(made, NamedSharding(square(), P(("j", "i"))))), x)
    assert_equal(hosts.global_array_to_host_local_array(made, line(), P("i")), own)
    assert_equal(whole(hosts.host_local_array_to_global_array({"x": own}, line(), P("i")))["x"], x)


@case
def functions_close_over_split_arrays():
    x = normal(8, 3)
    split = gx.device_put(x, NamedSharding(line(), P("i")))
    assert_close(whole(gx.jit(lambda scale: scale * split)(2.0)), 2 * x)
    assert_close(lax.fori_loop(0, 3, lambda _, total: total + split.sum(), 0.0), 3 * x.sum())


@case
def collectives():
    def f(x):
        (x,) = x
        results = [
            lax.all_gather(x, "i", axis=1),
            lax.psum_scatter(x, "i", scatter_dimension=1),
            lax.all_to_all(x, "i", 1, 0),
            lax.ppermute(x, "i", [(0, 3), (3, 1), (2, 2)]),
            lax.pmin(x, "i"),
            lax.axis_index("i"),
        ]
        return [y[None] for y in results]

    x = normal(4, 3, 4)
    gathered, scattered, exchanged, permuted, least, index = on_devices(f, x)
    assert_equal(gathered, [x.transpose(1, 0, 2)] * 4)
    assert_close(scattered, x.sum(0).T)
    assert_equal(exchanged, x.transpose(2, 0, 1))
    assert_equal(permuted, [0 * x[0], x[3], x[2], x[0]])
    assert_equal(least, [x.min(0)] * 4)
    assert_equal(index, range(4))


@case
def every_dtype():
    with gx.enable_x64():
        xs = [np.asarray(gnp.asarray(np.arange(12).reshape(4, 3) % 5).astype(dtype)) for dtype in DTYPES]
        results = on_devices(lambda xs: [(lax.psum(x, "i"), lax.pshuffle(x, "i", [1, 2, 3, 0])) for x in xs], xs)
        for x, (total, moved) in zip(xs, results):
            assert_equal(total.astype(complex), [x.astype(complex).sum(0)] * 4)
            assert_equal(moved, np.roll(x, -1, 0), strict=True)
    keys = gx.random.split(gx.random.key(0), 4)
    everywhere = gx.device_put(gx.device_put(keys, NamedSharding(line(), P("i"))), NamedSharding(line(), P()))
    assert_equal(gx.random.key_data(everywhere), gx.random.key_data(keys))


@case
def sums_of_any_size_agree_to_the_bit():
    xs = [normal(4, size) for size in (0, 5, 100_003)]
    for x, total in zip(xs, on_devices(lambda xs: lax.psum(xs, "i"), xs)):
        assert_close(total[0], x.sum(0))
        assert_equal(total, [total[0]] * 4)


@case
def a_large_sum_sends_less_than_twice_its_size():
    job, count, sent = current_job(), gx.process_count(), []

    def counting(route, *addresses):
        sent.extend(route.row_bytes for peer, _ in route.messages(job.index)[0] if peer != job.index)
        type(job).exchange(job, route, *addresses)

    with mock.patch.object(job, "exchange", counting):
        gx.device_put(normal(4, 2**16), NamedSharding(line(), P("i"))).sum(0)
    assert sum(sent) == 2 * 4 * 2**16 * (count - 1) / count


@case
def loops_and_branches_whose_devices_go_different_ways():
    def f(x, names):
        index = lax.axis_index(names)
        swept, _ = lax.scan(lambda c, _: (lax.pmean(c, names) + x, None), x, length=3)
        counted = lax.while_loop(
            lambda s: s[0] < index, lambda s: (s[0] + 1, s[1] + lax.psum(x * s[0], names)), (0, x)
        )[1]
        watched = lax.while_loop(lambda n: n + lax.pmin(n, names) < 2 * index, lambda n: n + 1, index // 2 * 3)
        chosen = lax.cond(index == 3, lambda: lax.pmax(x, names), lambda: -x)
        return swept, counted, watched + 0 * x, chosen

    x = normal(4, 2)
    expected = gx.vmap(functools.partial(f, names="i"), axis_name="i")(x)
    for found, wanted in zip(on_devices(functools.partial(f, names="i"), x), expected):
        assert_close(found, wanted)

    def by_row(x):
        steps = lax.axis_index("i") + 1
        return lax.fori_loop(0, steps, lambda _, y: lax.psum(y, "j"), x), lax.fori_loop(
            0, lax.axis_index("j"), lambda _, y: lax.psum(y, "i"), x
        )

    x = normal(2, 2)
    rows, columns = on_devices(by_row, x, square(), P("i", "j"))
    assert_close(rows, np.tile(x.sum(1, keepdims=True) * [[1], [2]], 2))
    assert_close(columns, np.stack([x[:, 0], [x[:, 1].sum()] * 2], 1))


@case
def gradients_with_every_kind_of_parallelism():
    def loss(weights, x):
        return gnp.mean(gnp.square(gnp.tanh(x @ weights[0]) @ weights[1]))

    weights, x, step = [normal(8, 16), normal(16, 4)], normal(12, 8), gx.jit(gx.value_and_grad(loss))
    expected = gx.tree.leaves(step(weights, x))
    for specs in ([P(), P(), P(("i", "j"))], [P(None, "j"), P("j"), P("i")], [P(("j", "i")), P("i"), P(("i", "j"))]):
        *placed, batch = gx.device_put([*weights, x], [NamedSharding(square(), spec) for spec in specs])
        value, gradients = step(placed, batch)
        hosts.assert_equal(value)
        for found, wanted in zip(whole([value, *gradients]), expected):
            assert_close(found, wanted)


@case
def pmap_takes_and_gives_local_examples():
    x = 1 + np.arange(12, dtype=np.float32).reshape(3, 4)
    own = np.split(x, gx.process_count(), axis=1)[gx.process_index()]
    shares, largest = early_pmap(own, 2.0)
    assert_close(shares, 2 * own / x.sum(1, keepdims=True))
    assert_equal(largest, x.max(1))
    assert_close(early_pmap(shares, 1.0)[0], own / x.sum(1, keepdims=True))
    with pytest.raises(ValueError, match="for each of this process's"):
        early_pmap(x, 2.0)


@case
def a_mesh_may_leave_processes_out():
    sharding = NamedSharding(Mesh(gx.devices()[1:3], ("i",)), P("i"))
    if sharding.addressable_devices:
        assert gx.device_put(np.arange(4), sharding).sum() == 6
    else:
        with pytest.raises(ValueError, match="none of the devices"):
            gx.device_put(np.arange(4), sharding)


@case
def host_values():
    index, count = gx.process_index(), gx.process_count()
    assert_equal(hosts.process_allgather({"a": index})["a"], range(count))
    assert_equal(whole(np.array([index, -index])), np.outer(range(count), [1, -1]).ravel())
    assert hosts.broadcast_one_to_all([index + 5.5]) == [5.5]
    assert_equal(hosts.broadcast_one_to_all(np.full(3, index), is_source=index == 1), [1] * 3)
    hosts.sync_global_devices("same")
    with pytest.raises(AssertionError, match="name mismatch"):
        hosts.sync_global_devices("x" * index)
    with pytest.raises(AssertionError, match="Seeds differ"):
        hosts.assert_equal(index, "Seeds differ.")
    with pytest.raises(ValueError, match="one source"):
        hosts.broadcast_one_to_all(1, is_source=True)


if __name__ == "__main__":
    gx.config.update("num_cpu_devices", int(sys.argv[1]))
    gx.distributed.initialize()
    for run in CASES:
        run()
        print(run.__name__, flush=True)
    sharded = gx.device_put(np.arange(4), NamedSharding(line(), P("i")))
    gx.distributed.shutdown()
    assert not gx.distributed.is_initialized()
    with pytest.raises(RuntimeError, match="after `gradix.distributed.shutdown"):
        sharded.sum()

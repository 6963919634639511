"""Several CPU devices, and arrays whose shards they hold."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradix as gx
import gradix.numpy as gnp
from gradix import P
from gradix.experimental import mesh_utils
from gradix.sharding import Mesh, NamedSharding, SingleDeviceSharding

X = np.arange(32, dtype=np.float32).reshape(8, 4)


@pytest.fixture
def mesh(eight_devices):
    return Mesh(mesh_utils.create_device_mesh((4, 2), allow_split_physical_axes=True), ("x", "y"))


def test_the_number_of_devices_is_an_option_or_a_flag(monkeypatch):
    assert gx.device_count("cpu") == 1
    monkeypatch.setenv("XLA_FLAGS", "--xla_other=1 --xla_force_host_platform_device_count=3")
    assert [str(device) for device in gx.devices("cpu")] == ["cpu:0", "cpu:1", "cpu:2"]
    with gx.config.override("jax_num_cpu_devices", 5):
        assert gx.local_device_count("cpu") == 5
    with pytest.raises(ValueError, match="positive integer"):
        gx.config.update("jax_num_cpu_devices", 0)


def test_each_shard_has_contiguous_memory_of_its_own(mesh):
    x = gx.device_put(X, NamedSharding(mesh, P("y", "x")))
    shards = x.addressable_shards
    assert [shard.device for shard in shards] == gx.devices() and x.devices() == set(gx.devices())
    for (i, j), shard in zip(np.ndindex(4, 2), shards, strict=True):
        assert shard.index == (slice(4 * j, 4 * j + 4), slice(i, i + 1)) and shard.data.device == shard.device
        assert_array_equal(shard.data, X[shard.index], strict=True)
    buffers = [np.asarray(shard.data) for shard in shards]
    assert all(b.flags.c_contiguous for b in buffers)
    assert not any(itertools.starmap(np.shares_memory, itertools.combinations([X, *buffers], 2)))
    assert repr(x) == repr(gnp.asarray(X)) and (pickle.loads(pickle.dumps(x)) == X).all()


def test_replicas_are_numbered(mesh):
    x = gx.device_put(X, NamedSharding(mesh, P("y")))
    assert [shard.replica_id for shard in x.global_shards] == [0, 0, 1, 1, 2, 2, 3, 3]
    assert x.is_fully_addressable and x.committed and not x.is_fully_replicated


@pytest.mark.parametrize("spec", [P(), P("x"), P(("y", "x")), P("y", "x")])
def test_every_way_to_make_an_array(mesh, spec):
    sharding = NamedSharding(mesh, spec)
    parts = [gx.device_put(X[index], device) for device, index in sharding.devices_indices_map(X.shape).items()]
    for x in (
        gx.make_array_from_single_device_arrays(X.shape, sharding, parts[::-1]),
        gx.make_array_from_callback(X.shape, sharding, X.__getitem__),
        gx.make_array_from_process_local_data(sharding, {"x": X})["x"],
        gx.make_array_from_process_local_data(sharding, X, X.shape),
        gx.device_put(gx.device_put(X, NamedSharding(Mesh(gx.devices()[:2], "z"), P("z"))), sharding),
        gnp.asarray(X, device=sharding),
    ):
        assert x.sharding == sharding
        assert_array_equal(x, X, strict=True)


def test_keys_can_be_sharded(mesh):
    keys = gx.random.split(gx.random.key(0), 8)
    samples = gx.vmap(gx.random.bits)(gx.device_put(keys, NamedSharding(mesh, P("x"))))
    assert samples.sharding.spec == P("x")
    assert_array_equal(samples, gx.vmap(gx.random.bits)(keys))


def test_work_stays_on_a_single_device(eight_devices):
    first, second, third = eight_devices[:3]
    x, double = gx.device_put(X, second), gx.jit(lambda x: 2 * x)
    for _ in range(10):
        assert [double(y).device for y in (x, X, gx.device_put(x, first))] == [second, first, first]
    assert (x + X).sharding == SingleDeviceSharding(second) and gx.jit(gnp.sin, device=third)(X).device == third
    with gx.default_device(third):
        free = gnp.ones(4)
        assert [y.device for y in (free, double(free), free + x)] == [third, third, second]
    with pytest.raises(ValueError, match="incompatible devices"):
        x + gx.device_put(X, first)


def test_device_put_can_take_an_array_over(mesh):
    x = gnp.asarray(X)
    assert_array_equal(gx.device_put(x, NamedSharding(mesh, P("x")), donate=True), X)
    assert x.is_deleted()


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([(X[:4], 0), (X[:3], 1)], r"shape \(4, 4\).*cpu:1 has shape \(3, 4\)"),
        ([(X[:4], 0), (X[:4].astype(np.int32), 1)], "dtype float32.*dtype int32"),
        ([(X[:4], 0), (X[:4], 2)], "one part on each of the devices"),
        ([(X[:4], 1), (X[:4], 1)], "one part on each of the devices"),
        ([(X[:4], 0)], "Expected 2 per-device arrays"),
    ],
)
def test_each_part_is_checked(eight_devices, parts, message):
    sharding = NamedSharding(Mesh(eight_devices[:2], "x"), P("x"))
    with pytest.raises(ValueError, match=message):
        gx.make_array_from_single_device_arrays(
            X.shape, sharding, [gx.device_put(x, eight_devices[k]) for x, k in parts]
        )


def test_a_picture_of_the_shards(mesh, capsys):
    gx.debug.visualize_array_sharding(gx.device_put(X[0], NamedSharding(mesh, P("y"))))
    gx.debug.visualize_sharding((8, 8), NamedSharding(mesh, P("x", "y")))
    assert capsys.readouterr().out.splitlines()[:7] == [
        "┌───────────┬───────────┐",
        "│CPU 0,2,4,6│CPU 1,3,5,7│",
        "└───────────┴───────────┘",
        "┌──────────┬──────────┐",
        "│  CPU 0   │  CPU 1   │",
        "├──────────┼──────────┤",
        "│  CPU 2   │  CPU 3   │",
    ]

"""Arrays on a device whose storage is opaque, and the rules for where operations run."""

import collections
import copy
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix._jit.dispatch import CALLS_BEFORE_SHORTCUT
from gradix._primitives.check import check
from gradix._tracing.core import reference_evaluation
from gradix.backend import Backend, BackendPlugin, Device, Executable, plugins

CPU, TOY = Device("cpu", 0, "cpu"), Device("toy", 0, "a sealed CPU")
VALUES = np.arange(100, dtype=np.float32)


class Sealed:
    def __init__(self, value):
        self._value = value


class ToyBackend(Backend):
    """The CPU, behind storage that has nothing of an array."""

    platform, on_host = "toy", False

    def __init__(self, cpu):
        self.cpu, self.machine, self.counts = cpu, cpu.machine, collections.Counter()

    def devices(self):
        return [TOY]

    def fingerprint(self):
        return f"toy {id(self)}"

    def compile(self, kernel):
        return self.cpu.compile(kernel)

    def load(self, code, result_types):
        inner, counts = self.cpu.load(code, result_types), self.counts

        class ToyExecutable(Executable):
            def run(self, arguments):
                counts["run"] += 1
                return list(map(Sealed, inner.run([x._value for x in arguments])))

        return ToyExecutable()

    def from_host(self, value):
        assert type(value) is np.ndarray
        self.counts["upload"] += 1
        return Sealed(value.copy())

    def to_host(self, storage):
        self.counts["download"] += 1
        return storage._value.copy()

    def wait(self, storage):
        self.counts["wait"] += isinstance(storage, Sealed)


@pytest.fixture(scope="module")
def toy():
    return ToyBackend(plugins.get_backend("cpu"))


def install(monkeypatch, toy, priority):
    offers = BackendPlugin("cpu", 1, lambda: toy.cpu), BackendPlugin("toy", 1, lambda: toy, priority)
    hooks = {p.platform: SimpleNamespace(gradix_backend=plugins.hookimpl(lambda p=p: p)) for p in offers}
    registry = plugins.Registry({name: lambda hook=hook: hook for name, hook in hooks.items()})
    monkeypatch.setattr(plugins, "_installed", lambda: registry)
    monkeypatch.setattr(type(gx.config), "platforms", None)
    gx.clear_caches()
    toy.counts.clear()
    yield toy.counts
    gx.clear_caches()


@pytest.fixture
def counts(monkeypatch, toy):
    """Installs the toy as the default device."""
    yield from install(monkeypatch, toy, priority=10)


@pytest.fixture(params=[10, -10], ids=["toy first", "cpu first"])
def either_default(request, monkeypatch, toy):
    yield from install(monkeypatch, toy, request.param)


def test_the_best_back_end_is_the_default_unless_platforms_are_named(counts):
    assert (gx.default_backend(), gx.devices(), gx.devices("cpu")) == ("toy", [TOY], [CPU])
    assert gnp.ones(3).devices() == gx.jit(lambda x: x + 1)(VALUES).devices() == {TOY}
    with gx.config.override("platforms", "cuda,cpu"):
        assert gx.jit(lambda x: x + 1)(VALUES).device == CPU
    with pytest.raises(RuntimeError, match="'cuda' is unavailable.*pip install .*cuda"):
        gx.default_device("gpu")


def test_a_warm_function_follows_a_change_of_platforms(counts):
    doubled = gx.jit(lambda x: x * 2)
    assert {doubled(VALUES).device for _ in range(2 * CALLS_BEFORE_SHORTCUT)} == {TOY}
    with gx.config.override("platforms", "cpu"):
        assert doubled(VALUES).device == CPU
    assert doubled(VALUES).device == TOY


def test_eager_operations_stay_on_the_device(counts):
    x = gnp.zeros(1 << 15) + gx.device_put(VALUES, TOY).reshape(10, 10).T[2, 3]
    total = gnp.stack([x.sum(), gnp.array([x[0], x[1]]).max()])
    assert (counts["download"], total.device) == (0, TOY)
    assert total.tolist() == [32 << 15, 32]


def test_an_array_is_copied_once_in_each_direction(counts):
    x, f = gnp.asarray(VALUES), gx.jit(lambda x: x * x)
    results = [f(x) for _ in range(2 * CALLS_BEFORE_SHORTCUT)]
    assert (counts["upload"], counts["download"], counts["wait"]) == (1, 0, 0)
    assert gx.block_until_ready({"y": results[-1]})["y"][...].shape == (100,) and counts["wait"] == 1
    assert np.array_equal(results[-1], VALUES**2) and str(results[-1]) and counts["download"] == 1


def test_the_host_can_read_a_device_array(counts):
    x, key = gx.device_put((VALUES[:3], gx.random.key(7)), TOY)
    assert repr(x) == "Array([0., 1., 2.], dtype=float32)" and "[0 7]" in repr(key)
    assert (f"{x[1]:.1f}", bool(x[0]), int(x[2]), np.from_dlpack(x).tolist()) == ("1.0", False, 2, [0, 1, 2])
    assert pickle.loads(pickle.dumps(x)).tolist() == copy.deepcopy(x).tolist() == gx.device_get(x).tolist() == [0, 1, 2]
    with reference_evaluation():
        assert (x + x).tolist() == [0, 2, 4]


@pytest.mark.parametrize("backend", ["toy", "cpu"])
@pytest.mark.parametrize("size", [1, 100])
def test_closed_over_arrays(counts, backend, size):
    table = gx.device_put(VALUES[:size] + 1, TOY)
    f = lambda x: x * table
    np.testing.assert_array_equal(gx.jit(f, backend=backend)(2.0), 2 * VALUES[:size] + 2)
    if (backend, size) == ("toy", 100):
        assert counts["download"] == 1  # Only the result.
    with reference_evaluation():
        np.testing.assert_array_equal(gx.jit(f)(2.0), 2 * VALUES[:size] + 2)


def test_an_eager_gradient_leaves_its_residuals_on_the_device(counts):
    gradient = gx.grad(lambda x: gnp.sin(gx.jit(gnp.square)(x)).sum())(gx.device_put(VALUES / 100, TOY))
    assert (counts["download"], gradient.device) == (0, TOY)
    np.testing.assert_allclose(gradient, np.cos((VALUES / 100) ** 2) * VALUES / 50, rtol=1e-5)


def test_a_mesh_keeps_its_arrays_on_the_device(counts):
    mesh = gx.sharding.Mesh([TOY], "x")
    x = gx.device_put(VALUES, gx.NamedSharding(mesh, gx.P("x")))
    total = gx.shard_map(lambda x: gx.lax.psum(x.sum(), "x"), mesh=mesh, in_specs=gx.P("x"), out_specs=gx.P())
    slope = gx.jit(gx.grad(lambda x: total(x * x)))(x + 1).addressable_shards[0].data
    assert (counts["download"], slope.device) == (0, TOY)
    np.testing.assert_array_equal(slope, 2 * VALUES + 2)


def test_a_failed_check_raises(counts):
    with pytest.raises(RuntimeError, match=r"too large \(at index 50\)"):
        gx.jit(lambda x: check(x < 50, "too large"))(VALUES)


def test_commitment_decides_and_spreads_however_warm_the_call_is(either_default):
    f, default = gx.jit(lambda x, y: x + y), gx.devices()[0]
    for _ in range(CALLS_BEFORE_SHORTCUT + 2):
        assert f(VALUES, gnp.asarray(VALUES)).device == default
        for device, other in (CPU, TOY), (TOY, CPU):
            x = gx.device_put(VALUES, device)
            with gx.default_device(other):
                result = f(gnp.asarray(VALUES), f(x, VALUES)) * 2
                free = f(VALUES, VALUES), gnp.ones(3), gnp.array([1, 2]), gx.device_put(1.0)
            assert (result.device, {y.device for y in free}, (free[0] + 1).device) == (device, {other}, default)
            np.testing.assert_array_equal(result, 6 * VALUES)


@pytest.mark.parametrize("add", [gnp.add, gx.jit(lambda x, y: x + y)])
def test_operands_on_different_devices_raise(either_default, add):
    x, y = gx.device_put((VALUES, VALUES), (CPU, TOY))
    with pytest.raises(ValueError, match=r"incompatible devices.*float32\[100\] on cpu:0 and .* on toy:0.*device_put"):
        add(x, y)
    assert add(gx.device_put(x, TOY), y).device == TOY


def test_jit_can_be_pinned(either_default):
    for device, other in (CPU, TOY), (TOY, CPU):
        for f in gx.jit(gnp.negative, device=device), gx.jit(gnp.negative, backend=device.platform):
            assert (f(gx.device_put(VALUES, other)) + 1).device == (f(VALUES) + 1).device == device
            assert gx.vmap(f)(VALUES).device == gx.vjp(f, VALUES)[1](VALUES)[0].device == device


def test_code_compiled_ahead_of_time_keeps_its_device(either_default):
    for device, other in (CPU, TOY), (TOY, CPU):
        compiled = gx.jit(gnp.negative).lower(gx.device_put(VALUES, device)).compile()
        assert compiled(VALUES).device == device
        with pytest.raises(ValueError, match=f"compiled for {device} cannot take arrays on {other}"):
            compiled(gx.device_put(VALUES, other))


def test_donation_deletes_the_argument_but_not_its_copies(counts):
    x = gx.device_put(VALUES, TOY)
    kept, result = x.copy(), gx.jit(lambda x: x + 1, donate_argnums=0)(x)
    assert (kept.tolist(), (result - 1).tolist()) == (VALUES.tolist(),) * 2
    for use in gnp.sin, gx.jit(gnp.sin), gx.block_until_ready, lambda x: gx.device_put(x, CPU):
        with pytest.raises(RuntimeError, match="deleted"):
            use(x)


@pytest.mark.parametrize("choose", [gx.default_device, lambda device: gx.device_put(1, device)])
@pytest.mark.parametrize("device", [3, Device("toy", 1, "another")])
def test_a_device_must_exist(counts, choose, device):
    with pytest.raises(ValueError, match="must be one of `gradix.(local_)?devices"):
        choose(device)


def test_compiled_code_reports_the_device_that_it_is_for(either_default):
    for device in CPU, TOY:
        compiled = gx.jit(gnp.negative, device=device).lower(VALUES).compile()
        assert compiled.input_shardings[0][0].device == compiled.output_shardings.device == device


def test_a_device_without_memory_statistics_says_so():
    assert gx.devices()[0].memory_stats() is None

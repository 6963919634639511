"""Memory planning and the discovery of plugins."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from gradix.backend import BackendPlugin, hookimpl, plan_memory, plugins
from gradix.backend import kernel as ir
from gradix.backend.plugins import INTERFACE_VERSION, Registry

BYTE = np.dtype(np.uint8)
ONE = ir.Constant(np.dtype(np.int32), 0, np.int32(1))


def use(buffer):
    return ir.Load(BYTE, 0, buffer, ir.Address((), 0))


def plan(block):
    return plan_memory(block, lambda lanes: 8, lambda call: 0)


@pytest.mark.parametrize("seed", range(10))
def test_buffers_that_are_live_together_never_overlap(seed):
    rng = random.Random(seed)
    buffers = [ir.Buffer(BYTE, rng.choice([1, 100, 4096, 10_000])) for _ in range(30)]
    order = rng.sample(buffers * 2, 60)
    offsets = plan([*map(ir.Allocate, buffers), *map(use, order)]).offsets
    assert all(offset % 64 == 0 for offset in offsets.values())
    for a, b in itertools.permutations(buffers, 2):
        first = order.index(a)
        if first < order.index(b) < order.index(a, first + 1):
            assert offsets[a] + a.size <= offsets[b] or offsets[b] + b.size <= offsets[a]


def test_memory_is_reused_but_not_within_a_loop_that_it_outlives():
    buffers = [ir.Buffer(BYTE, 640) for _ in range(5)]
    allocations, uses, index = [*map(ir.Allocate, buffers)], [*map(use, buffers)], ir.LoopIndex(ONE.dtype, 1)
    assert plan(allocations + uses).size == 640
    assert plan([*allocations, ir.For(index, ONE, ONE, uses)]).size == 5 * 640
    assert plan([ir.Lanes(index, ONE, ONE, allocations + uses)]).size == 8 * 640
    assert plan([ir.Parallel(index, 2, allocations + uses)]).size == 0


def offering(platform, create=None, version=INTERFACE_VERSION, priority=0):
    offer = BackendPlugin(platform, version, create or (lambda: platform), priority)
    return lambda: SimpleNamespace(gradix_backend=hookimpl(lambda: offer))


def broken():
    raise OSError("no driver")


def test_the_best_back_end_that_starts_is_the_default():
    loaders = {"a": offering("a"), "b": offering("b", priority=1), "c": offering("c", broken, priority=2), "d": broken}
    assert Registry(loaders).first_available([]) == "b"
    assert Registry(loaders).first_available(["c", "a"]) == "a"


@pytest.mark.parametrize(
    ("loaders", "platforms", "message"),
    [
        ({}, [], "pip install .*cpu"),
        ({"cuda": offering("cuda", broken)}, [], "no driver\nTo run on the CPU instead.*pip install .*cpu"),
        ({"cpu": offering("cpu")}, ["cuda"], r"installed: cpu.*pip install .*cuda"),
        ({"cpu": broken}, [], "failed to load: OSError: no driver"),
        ({"cpu": offering("cpu", broken)}, ["cpu"], "failed to start: OSError: no driver"),
        ({"cpu": offering("cpu", version=99)}, [], f"version 99 .* has version {INTERFACE_VERSION}.*Install a release"),
    ],
)
def test_a_missing_back_end_says_why_and_what_to_do(loaders, platforms, message):
    with pytest.raises(RuntimeError, match=message):
        Registry(loaders).first_available(platforms)


def test_a_hook_that_raises_hides_no_other_plugin():
    loaders = {"bad": lambda: SimpleNamespace(gradix_backend=hookimpl(lambda: broken())), "a": offering("a")}
    assert Registry(loaders).survey() == {"a": "a", "bad": "its plugin failed to load: OSError: no driver"}


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_plugins_for_a_platform_the_higher_priority_wins(order):
    loaders = [("tuned", offering("cpu", lambda: "tuned", priority=1)), ("plain", offering("cpu"))]
    assert Registry(dict(loaders[::order])).first_available(["cpu"]) == "tuned"


def test_threads_that_start_together_share_one_back_end(monkeypatch):
    together = threading.Barrier(2, timeout=60)

    def entry_points(group):
        together.wait()
        return [SimpleNamespace(name="a", load=offering("a", object))]

    monkeypatch.setattr(plugins, "entry_points", entry_points)
    monkeypatch.setattr(plugins, "_registries", [])
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(plugins.get_backend, "aa")
    assert first is second

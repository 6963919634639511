"""The caches of compiled code, and the eager executor that stands on them."""

import os
import subprocess
import sys

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix._compiler import pipeline
from gradix._jit import code_cache, eager
from gradix._jit.fingerprint import fingerprint
from gradix._primitives.check import check
from gradix.backend import disk_cache, plugins


@pytest.fixture
def folder(tmp_path):
    with gx.config.override("cache_dir", str(tmp_path)):
        yield tmp_path


@pytest.fixture
def lowered(monkeypatch, folder):
    """The names of the programs that have been lowered, starting with empty caches."""
    names, lower = [], pipeline.lower_program
    monkeypatch.setattr(pipeline, "lower_program", lambda *a, **k: names.append(k["name"]) or lower(*a, **k))
    gx.clear_caches()
    return names


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_programs_that_differ_have_different_fingerprints():
    a, b = gnp.arange(500.0), gnp.ones(500)
    functions = [
        lambda x: x + 0.0,
        lambda x: x + -0.0,
        lambda x: 0.0 + x,
        lambda x: x[::-1],
        lambda x: x[1:],
        lambda x: x.astype(gnp.float16),
        lambda x: x.astype(gnp.bfloat16),
        lambda x: gx.jit(gnp.sin)(x),
        lambda x: gx.jit(gnp.cos)(x),
        lambda x: x * a + gx.jit(lambda y: y * a)(x) * b,
        lambda x: x * a + gx.jit(lambda y: y * b)(x) * b,
    ]
    assert len({fingerprint(gx.make_jaxpr(f)(a).program).digest for f in functions}) == len(functions)


def test_fresh_closures_share_code_but_not_their_constants(lowered):
    for scale in (1, 2, 3):
        table = np.arange(500, dtype=np.float32) * scale
        total, _ = gx.lax.scan(lambda total, x: (total + x * table, None), np.zeros(500, "f"), np.ones(4, "f"))
        np.testing.assert_array_equal(total, 4 * table)
    assert len(lowered) == 1


def test_custom_rules_do_not_prevent_sharing(lowered):
    def with_slope(slope):
        function = gx.custom_jvp(lambda x: 2 * x)
        function.defjvp(lambda primals, tangents: (2 * primals[0], slope * tangents[0]))
        return function

    assert [gx.jit(with_slope(slope))(1.0) for slope in (3, 4)] == [2, 2]
    assert len(lowered) == 1

    def in_loop(slope):
        step = lambda carry: (carry[0] + 1, with_slope(slope)(carry[1]))
        return lambda x, n: gx.lax.while_loop(lambda carry: carry[0] < n, step, (0, x))[1]

    assert [gx.jit(gx.grad(in_loop(slope)))(1.0, 2) for slope in (3, 4)] == [9, 16]


def test_the_memory_cache_is_bounded(lowered, monkeypatch):
    monkeypatch.setattr(code_cache, "CAPACITY", 2)
    with gx.config.override("enable_compilation_cache", False):
        for n in (1, 2, 1, 3, 1, 2):
            assert gx.jit(lambda x: x + n)(0) == n
    assert len(lowered) == 4


def test_a_hit_on_disk_skips_lowering(lowered):
    def look_up(i):
        check(i >= 0, "negative index", exception=IndexError)
        return (gnp.arange(300, dtype=gnp.bfloat16) * np.ones(300, gnp.bfloat16))[i]

    for _ in range(2):
        assert gx.jit(look_up)(5) == 5
        with pytest.raises(IndexError, match="negative index"):
            gx.jit(look_up)(-1)
        gx.clear_caches()
    assert lowered == ["look_up"]


def test_the_disk_cache_is_on_by_default_in_the_users_folder(monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: str(tmp_path / name))
    with gx.config.override("cache_dir", None):
        disk_cache.cached("key", lambda: b"code")
    assert len(entries(tmp_path / "gradix")) == 1


def test_a_changed_compiler_does_not_reuse_code(lowered, monkeypatch, tmp_path):
    source = tmp_path / "passes" / "simplify.py"
    source.parent.mkdir()
    for text in ("a", "bb", None):
        if text:
            source.write_text(text)
        monkeypatch.setattr(code_cache, "_COMPILER", disk_cache.source_stamp(str(tmp_path)))
        gx.clear_caches()
        gx.jit(gnp.negative)(1)
    assert len(lowered) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"),
        lambda path: path.chmod(0o666),
    ],
)
def test_entries_that_cannot_be_trusted_are_replaced(folder, damage):
    assert [disk_cache.cached("key", lambda: content) for content in (b"old", b"unused")] == [b"old"] * 2
    (path,) = entries(folder)
    assert not (path.stat().st_mode | path.parent.stat().st_mode) & 0o077
    damage(path)
    assert [disk_cache.cached("key", lambda: content) for content in (b"new", b"unused")] == [b"new"] * 2


def test_a_cache_that_cannot_be_written_is_harmless(folder):
    (folder / "code").write_text("A file, where a folder should be.")
    assert disk_cache.cached("key", lambda: b"made") == b"made"


def test_the_disk_cache_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "FOLDER_BYTES", 300)
    for number in range(700):
        disk_cache.cached(str(number), lambda: bytes(100))
    assert max(len(os.listdir(part)) for part in (folder / "code").iterdir()) == 2


def test_only_large_eager_operations_are_compiled(lowered):
    small, large = gnp.ones(8), gnp.ones(eager.LARGE)
    assert (small + small).sum() == 16
    assert np.shares_memory(large.reshape(2, -1), large)
    assert not np.shares_memory(large[:2], large)
    assert lowered == []
    for _ in range(2):
        np.testing.assert_array_equal(large + large, np.full(eager.LARGE, 2))
    assert lowered == ["add"]


@pytest.mark.parametrize("size", [2, eager.LARGE])
def test_eager_operations_refuse_deleted_arrays(size):
    x = gnp.ones(size)
    x.delete()
    with pytest.raises(RuntimeError, match="deleted"):
        x + 1


def test_without_a_plugin_only_jit_fails(lowered, monkeypatch):
    monkeypatch.setattr(plugins, "_installed", lambda: plugins.Registry({}))
    with gx.config.override("platforms", None):
        assert gnp.ones(eager.LARGE).sum() == eager.LARGE
        assert gx.lax.fori_loop(0, 4, lambda i, total: total + i, 0) == 6
        assert gx.random.permutation(gx.random.key(0), 3).sum() == 3
        with pytest.raises(RuntimeError, match="pip install .*cpu"):
            gx.jit(gnp.negative)(1)
    monkeypatch.undo()
    gx.clear_caches()


def test_small_eager_work_loads_neither_llvm_nor_scipy():
    script = "import sys, gradix; gradix.scipy.special.expit(gradix.numpy.ones(3)).sum(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"llvmlite", "scipy"} & set(modules)


@pytest.mark.parametrize("dtype", [np.float32, gnp.bfloat16, np.int8])
def test_hot_operations_move_to_kernels_without_changing_a_bit(lowered, monkeypatch, dtype):
    monkeypatch.setattr(eager, "HOT_CALLS", 2)
    monkeypatch.setattr(eager, "HOT_INDEXING_CALLS", 2)
    x = gnp.array([0.0, -0.0, 1e-40, 0.3, -7, 3e38, np.inf, np.nan]).astype(dtype)
    indices = gnp.array([1, 9, 1, -1])

    def results():
        arithmetic = [function(x[:, None], x) for function in (gx.lax.add, gx.lax.mul, gx.lax.div)]
        values = [*arithmetic, gnp.where(x < 1, -x, abs(x)), x[indices], x.at[indices].set(x[3:7])]
        return [repr(value.tolist()) for value in values]

    on_numpy = results()
    results()
    assert {"add", "div", "select", "gather", "scatter"} <= set(lowered)
    assert results() == on_numpy
    gx.clear_caches()

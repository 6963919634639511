import contextlib
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import gradix as gx
import gradix.numpy as gnp
import gradix_nn as nnx
from gradix_nn import checkpoint, optim, struct
from gradix_nn.checkpoint import CheckpointError

VERSION_1 = Path(__file__).with_name("checkpoint_version_1.safetensors")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model é.safetensors"


def contents(tree):
    as_bits = lambda x: gx.random.key_data(x) if gx.dtypes.issubdtype(x.dtype, gx.dtypes.prng_key) else x
    return [(x.dtype, x.shape, np.asarray(as_bits(x)).tobytes()) for x in gx.tree.leaves(tree)]


class Net(nnx.Module):
    def __init__(self, seed, width=3):
        rngs = nnx.Rngs(seed)
        self.first, self.norm = nnx.Linear(2, 2, rngs=rngs), nnx.BatchNorm(2, rngs=rngs)
        self.dropout, self.last = nnx.Dropout(0.5, rngs=rngs), nnx.Linear(2, width, rngs=rngs)
        self.offset = rngs.normal((2,))

    def __call__(self, x):
        return self.last(self.dropout(self.norm(self.first(x)) + self.offset))


@nnx.jit
def train(model, optimizer):
    optimizer.update(model, nnx.grad(lambda model: (model(gnp.arange(8.0).reshape(4, 2)) ** 2).sum())(model))


def test_training_goes_on_from_a_checkpoint_as_if_it_had_not_stopped(path):
    adam = optim.adam(0.1)
    original, other = ((model, nnx.Optimizer(model, adam, wrt=nnx.Param)) for model in (Net(0), Net(1)))
    train(*original)
    checkpoint.save(path, original, metadata={"epoch": 1, "note": ["é"]})
    assert checkpoint.load(path, other)[0] is other[0]
    train(*original)
    train(*other)
    assert contents(other) == contents(original)
    assert checkpoint.read_metadata(path) == {"epoch": 1, "note": ["é"]}


def test_shapes_are_enough_to_load_into_and_other_programs_read_the_weights(path):
    checkpoint.save(path, {"model": (model := Net(0)), "step": 3})
    abstract = nnx.eval_shape(lambda: Net(1))
    checkpoint.load(path, {"model": abstract}, allow_extra=True)
    assert contents(abstract) == contents(model)
    np.testing.assert_array_equal(load_file(path)["model.last.kernel"], model.last.kernel[...])


def test_shared_variables_are_stored_once_and_cycles_end(path):
    def make(seed):
        model = nnx.Linear(2, 2, use_bias=False, rngs=nnx.Rngs(seed))
        model.tied, model.itself = model.kernel, model
        return model

    checkpoint.save(path, make(0))
    loaded = checkpoint.load(path, make(1))
    assert list(checkpoint.read(path)) == ["kernel"]
    assert loaded.tied is loaded.kernel and contents(loaded.tied) == contents(make(0).kernel)


def test_immutable_models_come_back_as_copies(path):
    def make(seed):
        return struct.Sequential([struct.MLP(2, 2, 2, 1, key=gx.random.key(seed)), struct.BatchNorm(2, "batch")])

    saved, target = (struct.make_with_state(make)(seed) for seed in range(2))
    checkpoint.save(path, saved)
    assert gx.struct.tree_equal(checkpoint.load(path, target), saved)
    assert not gx.struct.tree_equal(target, saved)


def test_every_dtype_and_layout_keeps_its_bits(path):
    dtypes = [*"?bBhHiIlLefdFD", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
    grid = np.arange(6).reshape(2, 3)
    arrays = [grid.astype(dtype)[index] for dtype in dtypes for index in [..., (1, 2), slice(0), (..., 0)]]
    arrays += [grid.T, np.float32([np.nan, -0.0]), gnp.ones(2, gnp.bfloat16), gx.random.split(gx.random.key(5), 3)]
    checkpoint.save(path, arrays)
    loaded = checkpoint.load(path, arrays)
    assert contents(loaded) == contents(arrays)
    assert list(map(type, loaded)) == list(map(type, arrays))


def test_python_values_and_arrays_of_one_number_stand_in_for_each_other(path):
    checkpoint.save(path, [True, -(2**40), 0.1, 1j, "é", gnp.int32(4), 5, None])
    loaded = checkpoint.load(path, [False, 0, 0.0, 0j, "", 0, gnp.int32(0), None])
    assert loaded == [True, -(2**40), 0.1, 1j, "é", 4, 5, None]
    assert (type(loaded[5]), loaded[6].dtype) == (int, np.int32)
    with pytest.raises(CheckpointError, match=r"'1' is int in the file, but int32\[\] in the target"):
        checkpoint.load(path, [False, gnp.int32(0)], allow_extra=True)


def test_arrays_take_the_sharding_of_the_target(path, eight_devices):
    sharding = gx.NamedSharding(gx.make_mesh((8,), ("rows",)), gx.P("rows"))
    values = np.arange(16, dtype=np.float32)
    checkpoint.save(path, [values] * 3)
    targets = [
        gx.device_put(0 * values, sharding),
        gx.ShapeDtypeStruct(values.shape, "f", sharding=sharding),
        gnp.asarray(values),
    ]
    *placed, free = checkpoint.load(path, targets)
    assert all(x.committed and x.sharding.is_equivalent_to(sharding, 1) and (x == values).all() for x in placed)
    assert not free.committed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda net: setattr(net, "last", Net(1, 4).last),
            r"'last.bias' is float32\[3\] in the file, but float32\[4\]",
        ),
        (lambda net: net.norm.var.set_value(gnp.ones(2, "float16")), r"'norm.var' is float32.* but float16"),
        (lambda net: setattr(net, "new", nnx.Param(1.0)), "'new' is missing from the file"),
        (lambda net: delattr(net, "offset"), "'offset' is not in the target"),
    ],
)
def test_a_mismatch_names_the_file_and_the_entry_and_changes_nothing(path, change, message):
    checkpoint.save(path, Net(0))
    change(target := Net(1))
    before = contents(gx.tree.map(gnp.asarray, target))
    with pytest.raises(CheckpointError, match=f"(?s){path.name} does not fit.*{message}"):
        checkpoint.load(path, target)
    assert contents(gx.tree.map(gnp.asarray, target)) == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "cut off in the entry 'b', 1 bytes"),
        (lambda data: data[:-20], "cut off in the entry 'a', 20 bytes"),
        (lambda data: data[:30], "cut off within its header"),
        (lambda data: b"", "cut off within its header"),
        (lambda data: data[:-1] + b"\x01", "damaged in the entry 'b': its bytes do not match"),
        (lambda data: data.replace(b"float32", b"object_", 1), "damaged in the entry 'a'"),
        (lambda data: data.replace(b'"b":', b'"c":'), "disagrees with the tensors about 'b'"),
        (lambda data: data.replace(b'"version":"1"', b'"version":"2"'), "has format version 2"),
        (lambda data: data + b"\n", "damaged or not a safetensors file"),
        (lambda data: pickle.dumps({"a": 1.0, "b": 2.0}), "damaged or not a safetensors file"),
    ],
)
def test_damage_is_reported(path, damage, message):
    checkpoint.save(path, tree := {"a": np.ones(4, "f"), "b": np.ones(4, "f")})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(CheckpointError, match=f"{path.name} .*{message}"):
        checkpoint.load(path, tree)


def test_no_flipped_bit_goes_unnoticed_if_it_matters(path):
    data, expected = VERSION_1.read_bytes(), repr(checkpoint.read(VERSION_1))
    for at in range(len(data)):
        path.write_bytes(data[:at] + bytes([data[at] ^ (1 << at % 8)]) + data[at + 1 :])
        with contextlib.suppress(CheckpointError):
            assert repr(checkpoint.read(path)) == expected


def test_other_files_are_named(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        checkpoint.read(path)
    save_file({"a": np.ones(1)}, path)
    with pytest.raises(CheckpointError, match=f"{path.name} was not saved by"):
        checkpoint.read(path)


@pytest.mark.parametrize(
    ("tree", "error", "message"),
    [
        ({"a": object()}, TypeError, "entry 'a'.* no object"),
        ({"a": np.array([None])}, TypeError, "entry 'a'.* no arrays of object"),
        ({"a": 2**64}, TypeError, "entry 'a'"),
        ({"a.b": 1, "a": {"b": 2}}, ValueError, "'a.b', which is taken"),
    ],
)
def test_what_cannot_be_stored_is_refused_before_writing(path, tree, error, message):
    with pytest.raises(error, match=message):
        checkpoint.save(path, tree)
    assert not any(path.parent.iterdir())


SAVE_BEYOND_A_LIMIT = """
import resource, signal, sys
import numpy as np
from gradix_nn import checkpoint
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
checkpoint.save(sys.argv[1], {"step": 2, "weights": np.ones(100_000)})
"""


@pytest.mark.skipif(os.name != "posix", reason="Needs a limit on the size of files.")
@pytest.mark.parametrize("is_killed", [False, True], ids=["no room", "killed"])
def test_a_save_that_stops_halfway_leaves_the_previous_checkpoint(path, is_killed):
    """At the limit a write fails as on a full disk, or, if the signal is not ignored, ends the process on the spot."""
    checkpoint.save(path, {"step": 1})
    command = [sys.executable, "-c", SAVE_BEYOND_A_LIMIT, path, "SIG_DFL" if is_killed else "SIG_IGN"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if is_killed:
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert f"OSError: Cannot save {path}, which is left as it was" in result.stderr
        assert list(path.parent.iterdir()) == [path]
    assert checkpoint.read(path) == {"step": 1}
    checkpoint.save(path, {"step": 3})
    assert checkpoint.read(path) == {"step": 3}


@pytest.mark.skipif(os.name != "posix", reason="Needs permissions and links.")
def test_saving_keeps_links_and_permissions(path):
    (link := path.with_name("latest")).symlink_to(path)
    checkpoint.save(path, 1)
    path.chmod(0o640)
    checkpoint.save(link, 2)
    assert link.is_symlink() and checkpoint.load(path, 0) == 2 and path.stat().st_mode & 0o777 == 0o640


def test_a_file_of_version_1_still_opens():
    target = {"layer": nnx.Linear(2, 1, param_dtype=gnp.bfloat16, rngs=nnx.Rngs(0)), "rngs": nnx.Rngs(0)}
    loaded = checkpoint.load(VERSION_1, target | {"step": 0, "name": "", "phases": np.zeros(1, complex)})
    assert (loaded["layer"].kernel[...].tolist(), loaded["layer"].bias[...].tolist()) == ([[1.5], [-2.0]], [0.25])
    assert loaded["rngs"]() == gx.random.fold_in(gx.random.key(42), 1)
    assert (loaded["step"], loaded["name"], loaded["phases"].tolist()) == (7, "première", [0.1 + 2j])
    assert checkpoint.read_metadata(VERSION_1) == {"epoch": 3}

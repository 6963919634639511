import re
from pathlib import Path

import numpy as np

import gradix as gx
from gradix_nn import checkpoint

ROOT = Path(__file__).parents[1]
# The second save fails in the process that writes, and both must hear of it.
SAVING = """
import gradix as gx
from gradix_nn import checkpoint
gx.distributed.initialize()
by_row = gx.NamedSharding(gx.sharding.Mesh(gx.devices(), ("data",)), gx.P("data"))
weights = {"w": gx.device_put(gx.numpy.arange(32.0).reshape(4, 8), by_row)}
checkpoint.save("weights.safetensors", weights)
try:
    checkpoint.save("weights.safetensors/below", weights)
except OSError:
    print("refused")
"""


def output_of(launcher):
    output, _ = launcher.communicate(timeout=300)
    assert launcher.returncode == 0, output
    return output


def test_the_example_gives_the_same_losses_in_1_2_and_4_processes(mpiexec):
    outputs = [output_of(mpiexec(count, ROOT / "examples/data_parallel.py", "--steps=100")) for count in (1, 2, 4)]
    alone, *together = ([float(loss) for loss in re.findall(r"loss (\S+)", output)] for output in outputs)
    assert len(alone) == 5 and alone[-1] < alone[0] / 2
    np.testing.assert_allclose(together, [alone] * 2, atol=3e-5)


def test_a_checkpoint_of_two_processes_loads_on_another_mesh(mpiexec, eight_devices, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert output_of(mpiexec(2, "-c", SAVING)).count("refused") == 2

    by_column = gx.NamedSharding(gx.sharding.Mesh(eight_devices, ("i",)), gx.P(None, "i"))
    target = {"w": gx.ShapeDtypeStruct((4, 8), np.float32, sharding=by_column)}
    restored = checkpoint.load("weights.safetensors", target)["w"]
    assert restored.sharding == by_column
    np.testing.assert_array_equal(restored, np.arange(32).reshape(4, 8))

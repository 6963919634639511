import re
from pathlib import Path

import numpy as np

import gradix as gx
from gradix_nn import checkpoint

ROOT = Path(__file__).parents[1]


def output_of(launcher):
    output, _ = launcher.communicate(timeout=300)
    assert launcher.returncode == 0, output
    return output


def test_the_example_gives_the_same_losses_in_1_2_and_4_processes(mpiexec):
    outputs = [output_of(mpiexec(count, ROOT / "examples/data_parallel.py", "--steps=100")) for count in (1, 2, 4)]
    alone, *together = ([float(loss) for loss in re.findall(r"loss (\S+)", output)] for output in outputs)
    assert len(alone) == 5 and alone[-1] < alone[0] / 2
    np.testing.assert_allclose(together, [alone] * 2, atol=3e-5)


def test_the_guide_and_its_checkpoint_on_another_mesh(mpiexec, eight_devices, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/distributed.md").read_text(), re.DOTALL))
    blocked = "try: checkpoint.save('weights.safetensors/below', weights)\nexcept OSError: print('refused')"
    output = output_of(mpiexec(2, "-c", f"{program}\nassert gnp.array_equal(restored['w'], weights['w'])\n{blocked}"))
    assert output.count("mean 3.5") == output.count("refused") == 2

    by_column = gx.NamedSharding(gx.sharding.Mesh(eight_devices, ("i",)), gx.P(None, "i"))
    target = {"w": gx.ShapeDtypeStruct((4, 8), np.float32, sharding=by_column)}
    restored = checkpoint.load("weights.safetensors", target)["w"]
    assert restored.sharding == by_column
    np.testing.assert_array_equal(restored, np.arange(32).reshape(4, 8))

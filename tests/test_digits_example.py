import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gradix as gx
import gradix_nn as nnx
from gradix_nn import checkpoint

EXAMPLE = Path(__file__).parents[1] / "examples" / "digits.py"


def test_an_interrupted_run_resumes_to_the_same_weights_and_over_97_percent(tmp_path, monkeypatch, capsys):
    example, path = SimpleNamespace(**runpy.run_path(str(EXAMPLE))), tmp_path / "digits.safetensors"
    whole = example.Training(example.load_examples()[0], epochs=10, seed=0)
    for _ in whole.remaining_epochs():
        if whole.epochs_done == 7:
            whole.save(path)

    monkeypatch.setattr(sys, "argv", ["digits.py", "--checkpoint", str(path)])
    example.main()
    printed = capsys.readouterr()
    assert float(re.search(r"([\d.]+)%", printed.out)[1]) > 97
    assert re.findall(r"(\d+)/10", printed.err)[0] == "7"
    resumed = checkpoint.load(path, {"model": example.Classifier(nnx.Rngs(1))}, allow_extra=True)["model"]
    gx.tree.map(
        np.testing.assert_array_equal,
        *(nnx.state(model, (nnx.Param, nnx.BatchStat)) for model in (resumed, whole.model)),
    )

    sys.argv += ["--seed", "1"]
    with pytest.raises(SystemExit, match="is from a run with"):
        example.main()

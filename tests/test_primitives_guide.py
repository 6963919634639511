import re
from pathlib import Path

import numpy as np

import gradix as gx


def test_the_worked_example_runs_and_is_right():
    guide = (Path(__file__).parents[1] / "docs" / "primitives.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)), names)
    steps = np.arange(4)
    matrix = np.tril(0.5 ** (steps[:, None] - steps))
    for jacobian in (gx.jacfwd, gx.jacrev):
        np.testing.assert_array_equal(gx.jit(jacobian(names["halving"]))(np.ones(4)), matrix)

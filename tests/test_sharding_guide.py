import re
from pathlib import Path

import numpy as np
import pytest

import gradix as gx
from gradix import P

GUIDE = (Path(__file__).parents[1] / "docs" / "sharding.md").read_text()
# How many times its operand a device sends in a ring of n.
RING = {"psum": lambda n: 2 * (n - 1) / n, "psum_scatter": lambda n: (n - 1) / n, "all_gather": lambda n: n - 1}


@pytest.fixture
def names(eight_devices):
    """What the guide's code defines."""
    names = {}
    try:
        exec("\n".join(re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)), names)
    finally:
        gx.config.update("num_cpu_devices", None)
    return names


def test_the_table_of_bytes_follows_from_the_programs(names):
    rows = re.findall(r"^\| (?:data|tensor|fully sharded) \| (.*) \|$", GUIDE, re.MULTILINE)
    assert len(rows) == 3
    for weights, batch, _, _, *sent, _ in (row.replace("`", "").split(" | ") for row in rows):
        specs = eval(f"{weights}, {batch}", {"P": P})
        for count, expected in zip((2, 4, 8), sent, strict=True):
            mesh = gx.sharding.Mesh(gx.devices()[:count], "x")
            *w, x = (
                gx.ShapeDtypeStruct(shape, np.float32, sharding=gx.NamedSharding(mesh, spec))
                for shape, spec in zip([(1024, 4096), (4096, 1024), (4096, 1024)], specs, strict=True)
            )
            account = gx.jit(names["step"]).trace(w, x)._plan().communication()
            found = re.findall(r"(\w+) over 'x': \d+ with (\d+) bytes", account)
            assert sum(RING[kind](count) * int(size) for kind, size in found) == int(expected) * 2**20

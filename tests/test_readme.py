import re
from pathlib import Path

import numpy as np


def test_the_example_in_the_readme_matches_its_closed_form():
    (code,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.DOTALL)
    exec(code, names := {})
    start = np.linspace(2, 10, 50)
    # With T' = -rate T², cooling to 1 takes (1 - 1 / T) / rate. Steps of 1% follow that to a few percent.
    np.testing.assert_allclose(names["slopes"](0.5, start), -(1 - 1 / start) / 0.5**2, rtol=0.03)

import re
from pathlib import Path


def test_the_guide_runs_and_its_assertions_hold():
    guide = (Path(__file__).parents[1] / "docs" / "neural_networks.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)), names := {"__name__": "guide"})
    assert names["optimizer"].step[...] == 20

import re
from pathlib import Path


def test_the_guide_runs_and_its_assertions_hold(tmp_path, monkeypatch):
    guide = (Path(__file__).parents[1] / "docs" / "layers.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)), names := {})
    assert names["one"].shape == (8, 6, 6)

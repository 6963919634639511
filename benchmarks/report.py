"""Turns the figures of two runs into the tables of docs/performance.md, and draws docs/performance.svg.

python benchmarks/run.py --peer-python PEER --json cpu.json
python benchmarks/run.py --peer-python PEER --json small.json --size small
python benchmarks/report.py cpu.json small.json
"""

import json
import math
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

from run import HERE, Row, is_compared, ratio


def times(value: float) -> str:
    return "none" if math.isnan(value) else f"{value:.1f}x" if value < 9.95 else f"{value:.0f}x"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print("\n".join("| " + " | ".join(cells) + " |" for cells in (header, ["---"] * len(header), *rows)), end="\n\n")


def draw(groups: dict[str, list[float]]) -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "gradix"}
    figure, axes = plt.subplots(figsize=(7, 3.4), layout="constrained")
    means = {group: statistics.geometric_mean(ratios) for group, ratios in groups.items()}
    for group in sorted(groups, key=means.get):
        label = f"{group}  {times(means[group])}"
        axes.barh(label, means[group] - 1, left=1, height=0.6, color="#8fb8de")
        axes.plot(groups[group], [label] * len(groups[group]), ".", color="#17324d")
    axes.set(xscale="log", xlabel="Speed-up over JAX on two CPU cores (a dot is one workload)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(HERE.parent / "docs" / "performance.svg", metadata={"Date": None, "Creator": None})


def main(large: dict[str, Row], small: dict[str, Row]) -> None:
    if incomplete := [name for name, row in large.items() if not is_compared(row) or name not in small]:
        sys.exit(f"These workloads failed, or were not run on both sides at both sizes: {', '.join(incomplete)}.")
    groups, lines = defaultdict(list), []
    for name, row in large.items():
        when_small = ratio(small[name], "run_s") if is_compared(small[name]) else math.nan
        ratios = [ratio(row, "run_s"), when_small, ratio(row, "first_s"), ratio(row, "peak_mb")]
        groups[name.partition(".")[0]].append(ratios)
        milliseconds = [f"{row[side]['run_s'] * 1e3:.3g}" for side in ("jax", "gradix")]
        lines.append([f"`{name}`", *milliseconds, *map(times, ratios)])
    columns = ["Run", "Run, small size", "First call", "Peak memory"]
    means = [
        [group, *(times(math.exp(statistics.fmean(map(math.log, x)))) for x in zip(*rows))]
        for group, rows in groups.items()
    ]
    print_table(["Group", *columns], means)
    print_table(["Workload", "JAX, ms", "gradix, ms", *columns], lines)
    # An interpreted kernel is no measure of JAX's speed.
    draw({group: [ratios[0] for ratios in rows] for group, rows in groups.items() if group != "kernels"})


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*(json.loads(Path(path).read_text()) for path in sys.argv[1:]))

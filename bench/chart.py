"""Draws the comparison with FBGEMM."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from one_rank import OPTIMIZERS, SHAPES, THREADS

BARS = {"FBGEMM": "#a3a9b3", "tbe": "#2563c9", "bare loops (the limit)": "#bcd3f5"}
TITLES = {"fp16": "row-wise Adagrad, fp16"}


def draw(figures: list[dict[str, Any]], processor: str, file: Path) -> None:
    found = {(each["comparison"], each["case"], each["threads"]): each for each in figures}
    chart = Figure(figsize=(11, 5.6), layout="constrained")
    grid = chart.subplots(len(THREADS), len(OPTIMIZERS), sharey=True)
    for row, threads in zip(grid, THREADS, strict=True):
        for axes, topic in zip(row, OPTIMIZERS, strict=True):
            peer = [found[f"{topic}: peer / tbe", shape, threads] for shape in SHAPES]
            bare = [found[f"{topic}: tbe / bare", shape, threads] for shape in SHAPES]
            sides = ((peer, "peer"), (peer, "tbe"), (bare, "bare"))
            for index, (label, (results, side)) in enumerate(zip(BARS, sides, strict=True)):
                places = [shape + 0.27 * (index - 1) for shape in range(len(SHAPES))]
                times = [each["measured"][side] for each in results]
                bars = axes.barh(places, times, 0.27, color=BARS[label], label=label)
                if side == "tbe":
                    ratios = [f"{each['ratio']:.1f}x" for each in results]
                    axes.bar_label(bars, ratios, padding=3, color=BARS[label], weight="bold")
            title = f"{TITLES.get(topic, topic)}, {threads} thread{'s' * (threads > 1)}"
            axes.set_title(title, fontsize=10)
            axes.set_yticks(range(len(SHAPES)), SHAPES)
            axes.spines[["top", "right"]].set_visible(False)
    grid[0][0].invert_yaxis()
    chart.legend(
        *grid[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    chart.suptitle(f"Milliseconds for a step from PyTorch, on {processor}")
    chart.savefig(file, dpi=110)

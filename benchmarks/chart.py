"""The chart of docs/performance.md."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure


def draw_chart(seconds: Mapping[str, Mapping[str, float]], ours: str, path: Path) -> None:
    """For each input, our time beside the fastest peer's."""
    figure = Figure(figsize=(8, 0.65 * len(seconds) + 0.8), layout="constrained")
    axes = figure.subplots()
    for row, times in enumerate(seconds.values()):
        peer = min((name for name in times if name != ours), key=times.__getitem__, default=None)
        for offset, name, colour in (-0.2, ours, "#2563eb"), (0.2, peer, "#a3a9b3"):
            if name is None:
                axes.annotate("every peer fails", (0, row + offset), (4, 0), textcoords="offset points", va="center")
                continue
            bars = axes.barh(row + offset, times[name], height=0.38, color=colour)
            axes.bar_label(bars, [f"{times[name]:.1f} s  {name}"], padding=4)
    axes.set_yticks(range(len(seconds)), list(seconds))
    axes.invert_yaxis()
    axes.margins(x=0.25)
    axes.set_xlabel("Seconds to flatten one hour, whole process")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "cx"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})

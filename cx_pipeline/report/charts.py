"""The report's charts, as inline SVG that needs no script."""

import sys
from collections.abc import Sequence
from math import ceil
from typing import Any
from xml.etree.ElementTree import Element, SubElement

import polars as pl
import pygal  # type: ignore[import-untyped]
from markupsafe import Markup
from pygal.style import Style  # type: ignore[import-untyped]

from cx_pipeline.hours import Hour

# Pygal adds an import hook for its maps, of a kind that makes Python warn whenever any later import fails.
sys.meta_path[:] = [hook for hook in sys.meta_path if type(hook).__module__ != "pygal"]

SEVERITY_COLOURS = {
    "Critical": "#7f1d1d",
    "Error": "#dc2626",
    "Warning": "#f59e0b",
    "Info": "#7aa7e0",
    "Verbose": "#a5d8d0",
    "Debug": "#cbd5e1",
    "Other": "#b9a7d9",
}
_LINE_COLOUR = "#2f66b3"
_MOST_STEPS = 168


class Timeline:
    """The charts' time axis: hours or, over a long range, steps of several."""

    def __init__(self, hours: Sequence[Hour]) -> None:
        self.step_hours = max(1, ceil(len(hours) / _MOST_STEPS))
        self._step_of = {str(hour): index // self.step_hours for index, hour in enumerate(hours)}
        self._starts = hours[:: self.step_hours]
        self._is_one_day = len({hour.day for hour in hours}) == 1

    def severities(self, counts: pl.DataFrame) -> Markup:
        chart = pygal.StackedBar(
            **self._options(list(SEVERITY_COLOURS.values()), labels=8, font_size=12),
            width=1100,
            height=250,
            value_formatter="{:,.0f}".format,
        )
        severity = pl.col("severity")
        counts = counts.with_columns(
            pl.when(severity.is_in(list(SEVERITY_COLOURS))).then(severity).otherwise(pl.lit("Other"))
        )
        for name in SEVERITY_COLOURS:
            totals = dict(counts.filter(severity=name).group_by(self._step()).agg(pl.sum("events")).iter_rows())
            chart.add(
                name,
                [{"value": totals.get(step), "label": f"{name}, {hour}"} for step, hour in enumerate(self._starts)],
            )
        return _inline(chart)

    def error_rate(self, rates: pl.DataFrame) -> Markup:
        """Of one application. A step of several hours shows its worst."""
        worst = rates.sort("is_spike", "error_rate").group_by(self._step()).last()
        points: list[dict[str, Any]] = [{"value": None} for _ in self._starts]
        for row in worst.iter_rows(named=True):
            label = f"{'Spike at ' if row['is_spike'] else ''}{row['hour']}"
            points[row["step"]] = {"value": 100 * row["error_rate"], "label": label}
            if row["is_spike"]:
                red = SEVERITY_COLOURS["Error"]
                points[row["step"]] |= {"node": {"r": 5}, "style": f"fill: {red}; stroke: {red}"}
        chart = pygal.Line(
            **self._options([_LINE_COLOUR], labels=3, font_size=11),
            width=350,
            height=130,
            dots_size=2 if len(points) < 50 else 0.7,
            allow_interruptions=True,
            range=(0, max(1, *(110 * rate for rate in worst["error_rate"]))),
            value_formatter="{:.3g}%".format,
        )
        chart.add("errors", points)
        return _inline(chart)

    def _step(self) -> pl.Expr:
        return pl.col("hour").replace_strict(self._step_of, return_dtype=pl.Int64).alias("step")

    def _options(self, colours: list[str], labels: int, font_size: int) -> dict[str, Any]:
        every = ceil(len(self._starts) / labels)
        time_format = "%H:%M" if self._is_one_day else "%m-%d %H:%M"
        style = Style(
            colors=colours,
            background="transparent",
            plot_background="transparent",
            foreground="#64748b",
            foreground_strong="#64748b",
            guide_stroke_color="#e2e8f0",
            major_guide_stroke_color="#e2e8f0",
            font_family="system-ui, sans-serif",
            label_font_size=font_size,
            major_label_font_size=font_size,
            opacity="1",
        )
        return {
            "style": style,
            "x_labels": [
                "" if step % every else f"{hour.start:{time_format}}" for step, hour in enumerate(self._starts)
            ],
            "truncate_label": -1,
            "show_legend": False,
            "min_scale": 2,
            "max_scale": 5,
            "margin": 8,
            "js": [],
            "disable_xml_declaration": True,
        }


def _inline(chart: Any) -> Markup:
    """No log text is ever put in a chart: names stand beside it, where the template escapes them."""
    chart.add_xml_filter(_without_script)
    return Markup(chart.render())


def _without_script(root: Element) -> Element:
    """Pygal's tooltips need its script from the network. The browser's own show the same."""
    for parent in list(root.iter()):
        notes = {child.get("class"): child.text for child in parent if child.tag == "desc"}
        for child in list(parent):
            if not isinstance(child.tag, str) or child.tag in ("script", "desc", "title"):
                parent.remove(child)
        if "value" in notes:
            SubElement(parent, "title").text = f"{notes.get('label')}: {notes['value']}"
    return root

"""Charts as SVG, drawn by pygal and coloured by our style sheet. Only numbers and times go into them."""

import time
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import SubElement, tostring

import pygal
from markupsafe import Markup
from pygal.style import Style

Points = Sequence[Sequence[float | None]]
LOOK = {"width": 560, "height": 190, "margin": 6, "margin_right": 28, "show_legend": False, "js": [], "css": []}
LOOK |= {
    "style": Style(label_font_size=11, major_label_font_size=11),
    "no_prefix": True,
    "max_scale": 5,
    "min_scale": 2,
}
LABELS = 5


def drawn(chart: Any, about: str) -> Markup:
    svg = chart.render_tree()
    for parent in list(svg.iter()):
        for child in list(parent):
            if child.tag == "desc" and child.get("class") == "value":  # shown by the browser on hovering
                SubElement(parent, "title").text = child.text
            if child.tag in ("defs", "desc") or not isinstance(child.tag, str):
                parent.remove(child)
        parent.attrib.pop("style", None)
    svg.attrib = {"viewBox": svg.get("viewBox"), "class": "chart", "role": "img", "aria-label": about}
    return Markup(tostring(svg, "unicode"))


def clock(moments: Sequence[float]) -> str:
    """A format that tells these apart."""
    span = max(moments) - min(moments)
    return "%H:%M" if span < 86400 else "%a %H:%M" if span < 5 * 86400 else "%d %b"


def bars(about: str, moments: Sequence[float], series: Sequence[Sequence[int]]) -> Markup:
    labels = [time.strftime(clock(moments), time.localtime(moment)) for moment in moments]
    chart = pygal.StackedBar(**LOOK, x_labels_major_every=len(labels) // LABELS + 1, show_minor_x_labels=False)
    chart.x_labels, chart.truncate_label, chart.order_min = labels, -1, 0
    for values in series:
        chart.add("", values)
    return drawn(chart, about)


def lines(about: str, series: Mapping[str, Points], *, over_time: bool = False, **options: object) -> Markup:
    """A series is drawn as a line if its key is "line", and as dots otherwise."""
    xs = [point[0] for points in series.values() for point in points if point[0] is not None]
    chart = pygal.XY(**LOOK | options, truncate_label=-1, value_formatter="{:.6g}".format)
    low, high = min(xs), max(xs)
    marks = sorted({round(low + (high - low) * place / (LABELS - 1)) for place in range(LABELS)})
    chart.x_value_formatter = (lambda x: time.strftime(clock(xs), time.localtime(x))) if over_time else "{:.0f}".format
    chart.x_labels = marks
    for style, points in series.items():
        known = [tuple(point) for point in points if None not in point]
        chart.add("", known, stroke=style == "line", show_dots=not over_time, dots_size=2 if style == "line" else 5)
    return drawn(chart, about)

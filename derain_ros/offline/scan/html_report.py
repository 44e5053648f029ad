"""Scans as one HTML page that has no script and loads nothing."""

import base64
from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from itertools import count

from derain_ros.imaging.overlay import STATE_COLORS
from derain_ros.offline.scan.formats import escape_unprintable, format_time, shorten_path, summarize_scans
from derain_ros.offline.scan.intervals import Interval
from derain_ros.offline.scan.scanner import RecordingScan

_TICK_COUNT = 5
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def format_html(scans: Sequence[RecordingScan]) -> str:
    style = files(__package__).joinpath("report.css").read_text("utf-8")
    style += "".join(f".{state} {{ --state: rgb{color}; }}\n" for state, color in STATE_COLORS.items())
    anchors = count()
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>Lens states</title>
<style>{style}</style>
<h1>Lens states</h1>
<p>{summarize_scans(scans)}</p>
<ul class="legend">{_format_legend(scans)}</ul>
{"".join(_format_recording(scan, anchors) for scan in scans)}
</html>
"""


def _format_legend(scans: Sequence[RecordingScan]) -> str:
    """Each state that occurs, with its fraction of all cameras' time."""
    durations: defaultdict[str, float] = defaultdict(float)
    for scan in scans:
        for intervals in scan.cameras.values():
            for interval in intervals:
                durations[interval.state] += interval.end_s - interval.start_s
    total_s = sum(durations.values()) or 1
    return "".join(
        f'<li class="{state}"><b>{state}</b> {format_time(durations[state])} '
        f"({durations[state] / total_s:.0%})"
        for state in STATE_COLORS
        if state in durations
    )


def _format_recording(scan: RecordingScan, anchors: Iterator[int]) -> str:
    timelines, cards = [], []
    for camera, intervals in scan.cameras.items():
        segments = []
        for interval in intervals:
            anchor = f"interval-{next(anchors)}"
            segments.append(_format_segment(interval, scan.duration_s, anchor))
            if interval.state != "clear":
                cards.append(_format_card(interval, camera, anchor))
        timelines.append(f'<span>{_escape(camera)}</span><div class="timeline">{"".join(segments)}</div>')
    if timelines:
        ticks = (format_time(scan.duration_s * index / (_TICK_COUNT - 1)) for index in range(_TICK_COUNT))
        timelines.append(f'<span></span><div class="axis"><i>{"</i><i>".join(ticks)}</i></div>')
    notes = [f'<p class="warning">Warning: {_escape(warning)}</p>' for warning in scan.warnings]
    if scan.error:
        notes.append(f'<p class="error">Failed: {_escape(scan.error)}</p>')
    return (
        f"<section><h2>{_escape(shorten_path(scan.path))}</h2>{''.join(notes)}"
        f'<div class="cameras">{"".join(timelines)}</div>'
        f'<div class="cards">{"".join(cards)}</div></section>\n'
    )


def _format_segment(interval: Interval, duration_s: float, anchor: str) -> str:
    left = interval.start_s / duration_s if duration_s else 0
    width = (interval.end_s - interval.start_s) / duration_s if duration_s else 1
    link = "" if interval.state == "clear" else f' href="#{anchor}"'
    return (
        f'<a class="{interval.state}" style="left: {left:.3%}; width: {width:.3%}" '
        f'title="{interval.state}, {_format_range(interval)}"{link}>'
        f"{interval.state if width > 0.08 else ''}</a>"
    )


def _format_card(interval: Interval, camera: str, anchor: str) -> str:
    image = '<div class="no-frames">no frames</div>'
    if interval.thumbnail:
        source = f"data:image/jpeg;base64,{base64.b64encode(interval.thumbnail).decode()}"
        image = f'<img src="{source}" alt="A frame of this {interval.state} interval" loading="lazy">'
    coverage = f", up to {interval.peak_coverage:.1%} under water" if interval.peak_coverage else ""
    return (
        f'<figure id="{anchor}" class="{interval.state}">{image}<figcaption><b>{interval.state}</b>{coverage}'
        f"<br>{_format_range(interval)}<br><small>{_escape(camera)}</small></figcaption></figure>"
    )


def _format_range(interval: Interval) -> str:
    return f"{format_time(interval.start_s)} to {format_time(interval.end_s)}"


def _escape(text: str) -> str:
    return escape(escape_unprintable(text))

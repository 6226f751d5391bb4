"""A report's dict as a table for the terminal, and as HTML with a bar for each line's time."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from html import escape
from typing import Any, Callable

from sparkjoins.errors import show_bytes, show_count
from sparkjoins.execution.calls import Site
from sparkjoins.planning.explain import html_frame

Content = Mapping[str, Any]

_TEXT_COLUMNS = 3  # the others hold numbers
_TEXT_WIDTH = 100
_BAR_PIXELS = 90
_BAR_COLOUR, _ADVISED_COLOUR = "#2f8fd4", "#d9772b"


def _site(row: Content) -> str:
    return str(Site(row["file"], row["line"]))


def _rows_in(row: Content) -> str:
    counts = list(row["rows_in"].values())
    return " + ".join(f"{it:,}" for it in (counts if len(counts) < 3 else [sum(counts)])) or "-"


def _share(matched: Content) -> str:
    """Only none and all are shown as 0% and 100%."""
    share = matched["share"]
    shown = "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"
    return f"{shown} of {matched['input']}"


def _measured(name: str, show: Callable[[Any], str]) -> Callable[[Content], str]:
    return lambda row: "-" if row[name] is None else show(row[name])


_COLUMNS: dict[str, Callable[[Content], str]] = {
    "line": _site,
    "call": lambda row: str(row["call"]) + f" x{row['calls']}" * (row["calls"] > 1),
    "strategy": lambda row: ", ".join([*row["strategies"], *["stock"] * any(row["left_to_stock"])]),
    "rows in": _rows_in,
    "rows out": _measured("rows_out", "{:,}".format),
    "matched": _measured("matched", _share),
    "shuffled": _measured("bytes_shuffled", show_bytes),
    "spilled": _measured("bytes_spilled", show_bytes),
    "fullest": _measured("fullest_task", "{:.1f}x".format),
    "task time": _measured("task_seconds", "{:.1f} s".format),
}


def _summary(content: Content) -> str:
    rows = content["lines"]
    if not rows:
        return "No keyed call has gone through sparkjoins in this application."
    calls = show_count(sum(row["calls"] for row in rows), "keyed call")
    seconds = sum(row["task_seconds"] or 0 for row in rows)
    return (
        f"{calls} on {show_count(len(set(map(_site, rows))), 'line')}, {seconds:.1f} s of task time"
    )


def _notes(content: Content) -> dict[str, list[tuple[str, str]]]:
    """Under each heading that has any, its lines' names with what is said of them."""
    notes = {
        "Left to stock": [
            (_site(row), f"{row['call']}, because {reason}.")
            for row in content["lines"]
            for reason in row["left_to_stock"]
        ],
        "Advice": [(_site(it), it["text"]) for it in content["advice"]],
    }
    return {heading: said for heading, said in notes.items() if said}


def as_text(content: Content) -> str:
    lines = [_summary(content)]
    if content["lines"]:
        columns = []
        for at, (heading, show) in enumerate(_COLUMNS.items()):
            cells = [heading, *map(show, content["lines"])]
            pad = str.ljust if at < _TEXT_COLUMNS else str.rjust
            columns.append([pad(cell, max(map(len, cells))) for cell in cells])
        lines += ["", *map("  ".join, zip(*columns))]
    wrapper = textwrap.TextWrapper(
        _TEXT_WIDTH, "  ", "    ", break_long_words=False, break_on_hyphens=False
    )
    for heading, said in _notes(content).items():
        lines += ["", heading, *(wrapper.fill(f"{site}: {text}") for site, text in said)]
    return "\n".join(lines)


def as_html(content: Content) -> str:
    def cells(tag: str, texts: list[str]) -> str:
        return "".join(
            f'<{tag} style="text-align:{"left" if at < _TEXT_COLUMNS else "right"};border:0;'
            f'padding:2px 12px 2px 0;white-space:nowrap">{escape(text)}</{tag}>'
            for at, text in enumerate(texts)
        )

    longest = max((row["task_seconds"] or 0 for row in content["lines"]), default=0) or 1
    advised = {(_site(it), it["call"]) for it in content["advice"]}
    rows = [f'<tr style="opacity:.7">{cells("th", list(_COLUMNS))}</tr>'] * bool(content["lines"])
    for row in content["lines"]:
        colour = _ADVISED_COLOUR if (_site(row), row["call"]) in advised else _BAR_COLOUR
        width = _BAR_PIXELS * (row["task_seconds"] or 0) / longest
        bar = f'<div style="height:10px;width:{width:.0f}px;background:{colour}"></div>'
        shown = cells("td", [show(row) for show in _COLUMNS.values()])
        rows.append(f'<tr style="background:none">{shown}<td style="border:0">{bar}</td></tr>')
    notes = "".join(
        f'<div style="margin-top:10px"><b>{heading}</b></div>'
        + "".join(
            f'<div style="margin-top:3px"><code>{escape(site)}</code> {escape(text)}</div>'
            for site, text in said
        )
        for heading, said in _notes(content).items()
    )
    return html_frame("report", _summary(content), "".join(rows), notes, widest="76em")

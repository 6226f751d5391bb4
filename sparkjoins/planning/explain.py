"""A plan as a dict that is ready for JSON, and that as text and as HTML."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from math import ceil
from typing import Any

from sparkjoins.errors import show, show_bytes, show_count
from sparkjoins.planning.candidates import Candidate
from sparkjoins.planning.nodes import BroadcastInput, Filter, KeyedOperator, LocalInput, Node, Scan
from sparkjoins.planning.skew import SkewPlan, imbalance
from sparkjoins.planning.statistics import Basis

_SHOWN_HOT_KEYS = 8
_MOST_BARS = 64
_CHART_WIDTH, _CHART_HEIGHT = 240, 64
# Mid tones, and inherited text, read on both light and dark pages.
_BAR_COLOURS = {"before": "#d9772b", "after": "#2f8fd4"}


def skew_of(plan: Candidate) -> SkewPlan:
    return next((node.skew for node in plan.root.find(KeyedOperator) if node.skew), SkewPlan())


def as_dict(plan: Candidate, counted: Mapping[int, tuple[int, int]]) -> dict[str, Any]:
    """`counted` has the rows and bytes of each input that a job has seen whole, by position."""
    root, skew, pairs = plan.root, skew_of(plan), plan.overlap.pairs
    operators = [node for node in root.find(KeyedOperator) if node.operator.is_counted]
    scans = sorted(root.find(Scan), key=lambda scan: scan.position)
    matching = dict(enumerate(plan.overlap.matching))
    loads = {"before": skew.before, "after": skew.after}
    return {
        "strategy": plan.strategy,
        "reason": plan.reason,
        "num_partitions": root.properties.partitions,
        "broadcast": [name for node in operators for name in node.names(BroadcastInput)],
        "in_place": operators[0].names(LocalInput),
        "filtered": [node.scan.name for node in root.find(Filter)],
        "mixed_hash": operators[0].properties.layout == "mixed hash",
        "inputs": {
            scan.name: _input(scan, counted.get(scan.position), matching.get(scan.position))
            for scan in scans
        },
        "estimated_pairs": None if pairs is None else round(pairs),
        "hot_keys": [
            {
                "key": show(split.key.key, 60),
                "rows": [round(it) or None for it in split.key.rows] if skew.before else None,
                "grid": list(split.shape),
            }
            for split in skew.splits
        ],
        "load_per_task": {when: list(map(round, it)) for when, it in loads.items() if it} or None,
        "tree": _tree(root),
        "rejected": dict(plan.rejected),
        "warnings": list(plan.warnings),
    }


def _input(scan: Scan, counted: tuple[int, int] | None, matching: float | None) -> dict[str, Any]:
    stats = scan.stats
    rows, size = counted or (stats.rows, stats.size)
    is_known = stats.is_measured or counted is not None
    return {
        "partitions": scan.properties.partitions or None,
        "layout": scan.properties.layout,
        "rows": round(rows) if is_known else None,
        "exact": stats.basis is Basis.EXACT or counted is not None,
        "bytes": round(size) if is_known else None,
        "distinct_keys": round(min(stats.distinct, rows)) if stats.key_sample else None,
        "matching": None if matching is None else round(matching, 3),
    }


def _tree(node: Node) -> Mapping[str, Any]:
    return {"step": node.describe(), "inputs": list(map(_tree, node.children))}


def _sections(plan: Mapping[str, Any]) -> list[tuple[str, list[str]]]:
    """Each heading with its lines, as plain text."""
    cost = plan["planning"]
    sections = [
        ("warning", plan["warnings"]),
        ("replanned", plan["replanned"]),
        *[(name, [_describe_input(side)]) for name, side in plan["inputs"].items()],
        ("routing", [_describe_routing(plan)]),
        ("hot keys", _describe_hot_keys(plan["hot_keys"])),
        ("steps", _describe_tree(plan["tree"])),
        *[(f"not {name}", [why]) for name, why in plan["rejected"].items()],
        ("planning", [f"{show_count(cost['jobs'], 'job')}, {cost['seconds']:.2f} s"]),
        ("so far", [_describe_metrics(plan["metrics"])] if plan["metrics"] else []),
    ]
    return [(heading, lines) for heading, lines in sections if lines]


def _describe_input(side: Mapping[str, Any]) -> str:
    facts = []
    if side["rows"] is not None:
        facts += [
            f"{show_count(side['rows'], 'row')} ({'exact' if side['exact'] else 'estimated'})"
        ]
        facts += [f"~{show_bytes(side['bytes'])}"]
    if side["distinct_keys"] is not None:
        facts += [f"~{show_count(side['distinct_keys'], 'key')}"]
    if side["matching"] is not None:
        facts += [f"{as_share(side['matching'])} match"]
    layout = f"{side['layout']} " if side["layout"] else ""
    if side["partitions"]:
        facts += [show_count(side["partitions"], f"{layout}partition")]
    return ", ".join(facts) or "not listed yet"


def as_share(share: float) -> str:
    """
    >>> as_share(0.001), as_share(0.25)
    ('under 1%', '~25%')
    """
    return "under 1%" if share < 0.01 else f"~{share:.0%}"


def _describe_tree(root: Mapping[str, Any], depth: int = 0) -> list[str]:
    """A run of steps with one input each shares a line, in the order that rows take them."""
    steps = [root["step"]]
    while depth and len(root["inputs"]) == 1:
        (root,) = root["inputs"]
        steps.insert(0, root["step"])
    below = [line for child in root["inputs"] for line in _describe_tree(child, depth + 1)]
    return ["  " * depth + " > ".join(steps), *below]


def _describe_routing(plan: Mapping[str, Any]) -> str:
    steps = [
        f"{' and '.join(plan[key])} {label}"
        for key, label in (
            ("broadcast", "broadcast"),
            ("in_place", "in place"),
            ("filtered", "filtered"),
        )
        if plan[key]
    ]
    steps += ["hot keys salted"] * bool(plan["hot_keys"]) + ["mixed hash"] * plan["mixed_hash"]
    if (pairs := plan["estimated_pairs"]) is not None:
        steps += [f"~{show_count(pairs, 'pair')}" if pairs else "no match in the sample"]
    return ", ".join([*steps, f"{show_count(plan['num_partitions'], 'partition')} out"])


def _describe_hot_keys(hot_keys: Sequence[Mapping[str, Any]]) -> list[str]:
    lines = []
    for hot in hot_keys[:_SHOWN_HOT_KEYS]:
        rows = " x ".join(f"~{count:,}" if count else "few" for count in hot["rows"] or ())
        grid = " x ".join(map(str, hot["grid"]))
        lines.append(f"{hot['key']}: {rows and rows + ' rows '}on {grid} cell{'s' * (grid != '1')}")
    more = len(hot_keys) - len(lines)
    return lines + [f"and {more} more"] * (more > 0)


def _describe_metrics(metrics: Mapping[str, int]) -> str:
    return (
        f"{show_count(metrics['rows_shuffled'], 'row')} shuffled, "
        f"{metrics['rows_filtered']:,} filtered, "
        f"{show_bytes(metrics['bytes_broadcast'])} broadcast, "
        f"{show_bytes(metrics['bytes_spilled'])} spilled"
    )


def as_text(plan: Mapping[str, Any]) -> str:
    return text_card(f"{plan['strategy']} ({plan['how']}): {plan['reason']}", _sections(plan))


def as_html(plan: Mapping[str, Any]) -> str:
    loads = plan["load_per_task"] or {}
    tallest = max([1, *(load for series in loads.values() for load in series)])
    charts = "".join(_chart(label, series, tallest) for label, series in loads.items())
    return html_card(f"{plan['strategy']} ({plan['how']})", plan["reason"], _sections(plan), charts)


def text_card(title: str, sections: Sequence[tuple[str, list[str]]]) -> str:
    lines = [title]
    for heading, (first, *rest) in sections:
        lines += [f"  {heading:<13} {first}", *(" " * 16 + line for line in rest)]
    return "\n".join(lines)


def html_card(
    title: str, summary: str, sections: Sequence[tuple[str, list[str]]], charts: str = ""
) -> str:
    """All but `charts` is plain text."""
    cell = "text-align:left;vertical-align:top;padding:2px 14px 2px 0;border:0"
    rows = "".join(
        f'<tr style="background:none"><th style="{cell};white-space:nowrap;opacity:.7">'
        f'{escape(heading)}</th><td style="{cell};white-space:pre-wrap">'
        f"{'<br>'.join(map(escape, lines))}</td></tr>"
        for heading, lines in sections
    )
    below = f'<div style="display:flex;flex-wrap:wrap;gap:0 24px">{charts}</div>'
    return html_frame(title, summary, rows, below)


def html_frame(title: str, summary: str, rows: str, below: str, widest: str = "46em") -> str:
    """The title and summary are plain text. The table's `rows` and what is `below` are HTML."""
    # The two classes keep Jupyter from typesetting a key that holds dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="font:13px/1.45 sans-serif;'
        f"overflow-x:auto;max-width:{widest};padding:10px 14px;border:1px solid #8886;"
        'border-radius:6px">'
        f'<b style="font-size:15px">{escape(title)}</b>'
        f'<div style="margin:2px 0 8px">{escape(summary)}</div>'
        f'<table style="font:inherit;color:inherit;border:0;margin:0;table-layout:auto">{rows}'
        f"</table>{below}</div>"
    )


def _chart(label: str, loads: Sequence[int], tallest: int) -> str:
    """Bars of predicted load. With many tasks, a bar is the fullest of several."""
    step = ceil(len(loads) / _MOST_BARS)
    heights = [
        _CHART_HEIGHT * max(loads[start : start + step]) / tallest
        for start in range(0, len(loads), step)
    ]
    width = _CHART_WIDTH / len(heights)
    bars = "".join(
        f'<rect x="{at * width:.1f}" y="{_CHART_HEIGHT - height:.1f}" '
        f'width="{width * 0.85:.1f}" height="{height:.1f}"/>'
        for at, height in enumerate(heights)
    )
    caption = f"Load per task {label} salting: fullest {imbalance(loads):.1f}x the mean"
    return (
        f'<div style="margin-top:10px"><svg role="img" aria-label="{caption}" '
        f'width="{_CHART_WIDTH}" height="{_CHART_HEIGHT}" fill="{_BAR_COLOURS[label]}" '
        f'style="display:block;border-bottom:1px solid #888">{bars}</svg>'
        f'<small style="opacity:.8">{caption}</small></div>'
    )

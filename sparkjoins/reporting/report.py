"""The report: a row for each line that made a keyed call, and advice."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from sparkjoins.execution.ledger import Ledger, Line, ledgers
from sparkjoins.execution.totals import Totals
from sparkjoins.reporting import views
from sparkjoins.reporting.advice import advice_for, recomputations
from sparkjoins.spark.internals import active_context


class Report:
    """Print it, or leave it at the end of a notebook's cell. It does not change once it is made."""

    def __init__(self, ledger: Ledger | None):
        lines, calls = (ledger.lines(), ledger.latest_calls()) if ledger else ({}, [])
        order = sorted(lines, key=lambda line: -lines[line].amounts["seconds"])
        advice = [it for line in order for it in advice_for(line, lines[line])]
        advice += [it for it in recomputations(calls) if it.line in lines]
        advice.sort(key=lambda it: order.index(it.line))
        self._content = {
            "lines": [_row(line, lines[line]) for line in order],
            "advice": [{**_place(it.line), "kind": it.kind, "text": it.text} for it in advice],
        }

    def to_dict(self) -> dict[str, Any]:
        """Everything in the report, ready for JSON. What was not measured is None."""
        return deepcopy(self._content)

    def __repr__(self) -> str:
        return views.as_text(self._content)

    def _repr_html_(self) -> str:
        return views.as_html(self._content)


def report() -> Report:
    """What each line's keyed calls have done in this application so far. Runs no job.

    After `sc.stop()` it is of the application that stopped.
    """
    running = active_context()
    latest = [it for it in ledgers()[-1:] if running is None or it.context() is running]
    return Report(latest[0] if latest else None)


def all_reports() -> list[Report]:
    """One for each application of this process."""
    return list(map(Report, ledgers())) or [Report(None)]


def _place(line: Line) -> dict[str, Any]:
    site, call = line
    return {"file": site.file, "line": site.line, "call": call}


def _row(line: Line, totals: Totals) -> dict[str, Any]:
    side, rows = max(totals.matchable.items(), key=lambda it: it[1], default=(None, 0))
    amounts, has_run = totals.amounts, "seconds" in totals.amounts
    return {
        **_place(line),
        "calls": totals.calls,
        "strategies": [name for name, _ in totals.strategies.most_common()],
        "left_to_stock": [reason for reason, _ in totals.left_to_stock.most_common()],
        "rows_in": dict(totals.rows_in),
        "rows_out": amounts.get("rows_out"),
        "matched": {"input": side, "share": totals.matched[side] / rows} if side and rows else None,
        "bytes_shuffled": amounts["bytes_shuffled"] if has_run else None,
        "bytes_spilled": amounts["bytes_spilled"] if has_run else None,
        "fullest_task": totals.imbalance,
        "task_seconds": amounts.get("seconds"),
    }

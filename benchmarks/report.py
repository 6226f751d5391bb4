"""Results as lines on the terminal, and as the tables and chart of docs/performance.md."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

ROOT = Path(__file__).parent.parent
SAVED = ROOT / "build" / "benchmark.json"
PAGE = ROOT / "docs" / "performance.md"


@dataclass
class Result:
    workload: str
    call: str
    seconds: float
    stock: float | None = None
    best_forced: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def speedup(self) -> float | None:
        return self.stock and self.stock / self.seconds

    def cells(self) -> list[str]:
        stock = [f"{self.stock:.2f}", f"{self.speedup:.1f}x"] if self.stock else ["", ""]
        notes = "; ".join(self.notes)
        return [
            self.workload,
            f"`{self.call}`",
            f"{self.seconds:.2f}",
            *stock,
            self.best_forced,
            notes,
        ]


def at_least(text: str, figure: float, target: float, unit: str = "x") -> str:
    return f"{text} (target ≥ {target:g}{unit}{'' if figure >= target else ', **missed**'})"


def at_most(text: str, figure: float, target: float, unit: str = "x") -> str:
    return f"{text} (target ≤ {target:g}{unit}{'' if figure <= target else ', **missed**'})"


def table(results: Sequence[Result]) -> str:
    heads = ["Workload", "Call", "Seconds", "Stock", "Speed-up", "Against best forced", "Notes"]
    rows = [heads, ["---"] * len(heads), *(result.cells() for result in results)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def remembered() -> dict[str, list[dict]]:
    return json.loads(SAVED.read_text()) if SAVED.exists() else {}


def remember(name: str, results: Sequence[Result]) -> None:
    """Keep each workload's latest results, so that one can be run again alone."""
    saved = remembered()
    SAVED.parent.mkdir(exist_ok=True)
    SAVED.write_text(json.dumps({**saved, name: list(map(asdict, results))}, indent=1))


def publish(order: Sequence[str]) -> None:
    saved = remembered()
    results = [Result(**result) for name in order for result in saved[name]]
    marked = re.compile(r"(<!-- results -->\n).*(<!-- end of results -->)", re.DOTALL)
    text = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(marked.sub(lambda it: it[1] + table(results) + "\n" + it[2], text), "utf-8")
    _draw([result for result in results if result.stock and "from text" not in result.workload])


def _draw(results: Sequence[Result]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.9 + 0.25 * len(results)), layout="constrained")
    axes = figure.subplots()
    labels = [f"{result.workload}: {result.call}" for result in results]
    bars = axes.barh(labels, [result.speedup for result in results], color="#2f8fd4")
    axes.bar_label(bars, fmt="%.1fx", padding=3, fontsize=9)
    axes.axvline(1, color="#444", linewidth=1)
    axes.set(xlabel="Times faster than the stock RDD idiom", ylim=(len(results) - 0.4, -0.6))
    axes.tick_params(axis="y", length=0, labelsize=9)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(PAGE.with_name("speedups.png"), dpi=110)

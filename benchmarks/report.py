"""Results as lines on the terminal, and as the tables and chart of docs/performance.md."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

ROOT = Path(__file__).parent.parent
SAVED = ROOT / "build" / "benchmark.json"
PAGE = ROOT / "docs" / "performance.md"


@dataclass
class Result:
    """One call on one workload. The page shows a workload's first, without the targets."""

    workload: str
    call: str
    seconds: float
    stock: float | None = None
    notes: list[str] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)

    @property
    def speedup(self) -> float | None:
        return self.stock and self.stock / self.seconds

    def at_least(self, what: str, figure: float, target: float | None) -> Result:
        return self._check(what, figure, target and f"≥ {target:g}", figure >= (target or 0))

    def at_most(self, what: str, figure: float, target: float | None) -> Result:
        return self._check(what, figure, target and f"≤ {target:g}", figure <= (target or figure))

    def _check(self, what: str, figure: float, target: object, is_met: bool) -> Result:
        """`what` formats the figure. It is empty for the speed-up, which has a column."""
        self.notes += [what.format(figure)] * bool(what)
        if target:
            shown = (what or "{:.2f}x stock").format(figure)
            self.checks.append(f"{shown} ({target}{'' if is_met else ', MISSED'})")
        return self

    def reaching(self, target: float | None) -> Result:
        return self.at_least("", self.speedup or 0, target)

    def row(self) -> str:
        stock = f"{self.stock:.1f} | {self.speedup:.1f}x" if self.stock else " | "
        notes = "; ".join(self.notes)
        return f"| {self.workload} | `{self.call}` | {self.seconds:.2f} | {stock} | {notes} |"

    def __str__(self) -> str:
        return "\n    ".join([self.row(), *self.checks])


def remembered() -> dict[str, list[dict]]:
    return json.loads(SAVED.read_text()) if SAVED.exists() else {}


def remember(name: str, results: Sequence[Result]) -> None:
    """Keep each workload's latest results, so that one can be run again alone."""
    saved = remembered()
    SAVED.parent.mkdir(exist_ok=True)
    SAVED.write_text(json.dumps({**saved, name: list(map(asdict, results))}, indent=1))


def publish(groups: Mapping[str, Sequence[str]]) -> None:
    saved, text = remembered(), PAGE.read_text(encoding="utf-8")
    firsts = {
        group: [Result(**saved[name][0]) for name in names] for group, names in groups.items()
    }
    head = ["| Workload | Call | Seconds | Stock | Speed-up | Also |", "|---|---|--:|--:|--:|---|"]
    for group, results in firsts.items():
        table = "\n".join([*head, *(result.row() for result in results)])
        marked = re.compile(rf"(<!-- {group} -->\n).*?(<!-- end -->)", re.DOTALL)
        text = marked.sub(lambda it, table=table: f"{it[1]}{table}\n{it[2]}", text)
    PAGE.write_text(text, "utf-8")
    _draw({group: firsts[group] for group in ("programs", "joins", "objects")})


def _draw(groups: Mapping[str, Sequence[Result]]) -> None:
    from matplotlib.figure import Figure

    count = sum(map(len, groups.values()))
    figure = Figure(figsize=(8, 0.9 + 0.22 * count), layout="constrained")
    axes = figure.subplots()
    for (group, results), colour in zip(groups.items(), ("#d9772b", "#2f8fd4", "#4a9a62")):
        labels, speedups = [it.workload for it in results], [it.speedup for it in results]
        bars = axes.barh(labels, speedups, color=colour, label=group)
        axes.bar_label(bars, fmt="%.1fx", padding=3, fontsize=9)
    axes.axvline(1, color="#444", linewidth=1)
    axes.set(xlabel="Times faster than stock RDD calls", ylim=(count - 0.4, -0.6))
    axes.tick_params(axis="y", length=0, labelsize=9)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(PAGE.with_name("speedups.png"), dpi=110)

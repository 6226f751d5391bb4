"""The one cost model: each node counts its work in these units, and each unit has a price.

The prices are seconds, fitted by `python -m benchmarks.fit`. Work that tasks share is counted
after dividing it among the cores. Only the ratios matter.
"""

from __future__ import annotations

from collections.abc import Mapping

Work = Mapping[str, float]

PRICES = {
    "stage": 2.2e-02,
    "task": 5.0e-02,
    "row read": 5.8e-08,
    "row moved": 7.5e-09,
    "byte moved": 2.4e-09,
    "row out": 7.4e-08,
    "row sorted": 5.0e-07,
    "byte collected": 9.2e-09,
    "byte built": 5.1e-10,
    "large probe": 1.3e-07,
    "row screened": 4.1e-08,
    "key added": 2.2e-07,
    "row salted": 1.9e-08,
    "row digested": 4.4e-07,
}

# What the job does with a joined row is unknown, and a crowded task does it alone. This is about
# what it costs to format and write a small row.
ASSUMED = {"row waited for": 1.5e-6}


def seconds(work: Work) -> float:
    prices = {**PRICES, **ASSUMED}
    return sum(prices[unit] * amount for unit, amount in work.items())

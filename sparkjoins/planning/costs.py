"""The one cost model: each node counts its work in these units, and each unit has a price.

The prices are seconds, fitted by `python -m benchmarks.fit`. Work that tasks share is counted
after dividing it among the cores. Only the ratios matter.
"""

from __future__ import annotations

from collections.abc import Mapping

Work = Mapping[str, float]

PRICES = {
    "stage": 1.6e-02,
    "task": 1.3e-02,
    "row read": 6.1e-08,
    "row moved": 2.8e-09,
    "byte moved": 2.9e-09,
    "row out": 7.6e-08,
    "row sorted": 6.2e-07,
    "byte collected": 7.5e-09,
    "byte built": 3.3e-11,
    "large probe": 2.2e-07,
    "row screened": 1.0e-08,
    "key added": 1.7e-07,
    "row salted": 9.0e-09,
    "row digested": 2.7e-07,
}

# What the job does with a joined row is unknown, and a crowded task does it alone. This is about
# what it costs to format and write a small row.
ASSUMED = {"row waited for": 1.5e-6}


def seconds(work: Work) -> float:
    prices = {**PRICES, **ASSUMED}
    return sum(prices[unit] * amount for unit, amount in work.items())

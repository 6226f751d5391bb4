"""The one cost model: each node counts its work in these units, and each unit has a price.

The prices are seconds, fitted by `python -m benchmarks.fit`. Work that tasks share is counted
after dividing it among the cores. Only the ratios matter.
"""

from __future__ import annotations

from collections.abc import Mapping

Work = Mapping[str, float]

PRICES = {
    "stage": 2.1e-02,
    "task": 1.6e-02,
    "row read": 8.4e-08,
    "row moved": 5.0e-09,
    "byte moved": 3.5e-09,
    "row out": 1.2e-07,
    "row sorted": 8.9e-07,
    "byte collected": 6.0e-09,
    "byte built": 7.2e-10,
    "large probe": 3.8e-07,
    "row screened": 2.1e-07,
    "key added": 3.3e-07,
    "row salted": 3.2e-08,
    "row digested": 3.2e-07,
}

# What the job does with a joined row is unknown, and a crowded task does it alone. This is about
# what it costs to format and write a small row.
ASSUMED = {"row waited for": 1.5e-6}


def seconds(work: Work) -> float:
    prices = {**PRICES, **ASSUMED}
    return sum(prices[unit] * amount for unit, amount in work.items())

"""The one cost model: each node counts its work in these units, and each unit has a price.

The prices are seconds, fitted by `python -m benchmarks.fit`. Work that tasks share is counted
after dividing it among the cores. Only the ratios matter.
"""

from __future__ import annotations

from collections.abc import Mapping

Work = Mapping[str, float]

# fitted
PRICES = {
    "stage": 2.5e-2,
    "task": 1.0e-2,
    "row read": 1.5e-7,
    "row moved": 1.5e-7,
    "byte moved": 6.0e-10,
    "row out": 8.0e-8,
    "row sorted": 5.0e-7,
    "byte collected": 2.0e-9,
    "byte built": 1.0e-9,
    "large probe": 8.0e-8,
    "row screened": 6.0e-8,
    "key added": 2.0e-7,
    "row salted": 2.0e-8,
    "row digested": 3.0e-7,
}
# end of fitted

# What the job does with a joined row is unknown, and a crowded task does it alone. This is about
# what it costs to format and write a small row.
ASSUMED = {"row waited for": 1.5e-6}


def seconds(work: Work) -> float:
    prices = {**PRICES, **ASSUMED}
    return sum(prices[unit] * amount for unit, amount in work.items())

"""Checks that equal keys really met, for keys whose hashes we cannot vouch for.

A `__hash__` of the user's may differ between processes, so a task hashes such keys again as they
arrive. And Spark places any tuple by its items, though a subclass may equate tuples whose items
differ: each such key also reports its slot to one lane, where two reports must agree.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

from sparkjoins.errors import KeyHashError, show
from sparkjoins.kernels.keys.equality import OPAQUE, can_match, care_for, is_tuple_like
from sparkjoins.kernels.routing.placement import Placement
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.pieces import pieces
from sparkjoins.kernels.rows.spill import Run, Scratch

AUDIT_LANE = -1


def rehashed(run: Run, lane: int, placement: Placement, match_nulls: bool, scratch: Scratch) -> Run:
    """The run's rows, once each is known to belong in this lane."""
    checked = scratch.run()
    for batch in run:
        for key, slot in zip(batch.keys, placement.slots(batch)):
            if slot != lane and can_meet(key, match_nulls, scratch):
                raise KeyHashError(
                    f"The key {show(key)} has different hashes in two Python workers, so it would "
                    "miss its matches. Its __hash__ must not rest on an address, as that of a "
                    "class does, and that of None before Python 3.12. Join on a tuple of its "
                    "fields instead."
                )
        checked.add(batch)
    return checked


def can_meet(key: Any, match_nulls: bool, scratch: Scratch) -> bool:
    """Whether it matters where the key lies: not for a NaN, nor for something like `object()`."""
    return can_match(key, match_nulls) and (
        care_for([key]) < OPAQUE or survives_pickling(key, scratch)
    )


def survives_pickling(key: Any, scratch: Scratch) -> bool:
    """Whether a copy of the key finds it in a dict."""
    return pickle.loads(scratch.encoder.dumps(key)) in {key}


def claims_of(batch: Batch, slots: Sequence[int]) -> Batch:
    claims = {(key, slot) for key, slot in zip(batch.keys, slots) if _has_own_equality(key)}
    return Batch.of([key for key, _ in claims], [slot for _, slot in claims])


def _has_own_equality(key: Any) -> bool:
    if not isinstance(key, tuple):
        return False
    return not is_tuple_like(type(key)) or any(map(_has_own_equality, key))


def require_agreement(claims: Run, scratch: Scratch) -> None:
    for _, (piece,) in pieces([claims], scratch, match_nulls=True):
        first: dict[Any, tuple[Any, int]] = {}
        for batch in piece:
            for key, slot in batch.rows():
                twin, its_slot = first.setdefault(key, (key, slot))
                if slot != its_slot:
                    raise KeyHashError(
                        f"The keys {show(twin)} and {show(key)} are equal, but Spark hashes a "
                        "tuple by its items and so keeps them apart. Join on a plain tuple of "
                        "what they compare by."
                    )

"""Checks that equal keys really met, for keys whose hashes we cannot vouch for.

A `__hash__` of the user's may differ between processes, so a task hashes such keys again as they
arrive. That proves nothing of a row that arrives in the process that sent it, so every map task
also has one key of each make hashed by one and the same task. And Spark places any tuple by its
items, though a subclass may equate tuples whose items differ: each such key reports to that task
too, where two reports must agree.
"""

from __future__ import annotations

import gc
import pickle
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

from sparkjoins.errors import KeyHashError, show
from sparkjoins.kernels.keys.equality import ATOMS, OPAQUE, can_match, care_for, is_tuple_like
from sparkjoins.kernels.routing.placement import HashPlacement, Placement
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.pieces import pieces
from sparkjoins.kernels.rows.spill import Run, Scratch

AUDIT_LANE = -1

_DEEPEST = 4
_WIDEST = 64
_CONTAINERS = {tuple, list, dict, set, frozenset}
_SHARED = (type, FunctionType, ModuleType)


def require_at_home(
    run: Run, lane: int, placement: Placement, match_nulls: bool, scratch: Scratch
) -> None:
    for batch in run:
        slots = placement.slots(batch)
        for key, slot in zip(batch.keys, slots) if slots.count(lane) < len(slots) else ():
            if slot != lane and can_meet(key, match_nulls, scratch):
                raise _unstable(key)


def _unstable(key: Any) -> KeyHashError:
    return KeyHashError(
        f"The key {show(key)} has different hashes in two Python workers, so it would miss its "
        "matches. Its __hash__ must not rest on an address, as that of a class does, and that of "
        "None before Python 3.12. Join on a tuple of its fields instead."
    )


def can_meet(key: Any, match_nulls: bool, scratch: Scratch) -> bool:
    """Whether it matters where the key lies: not for a NaN, nor for something like `object()`."""
    return can_match(key, match_nulls) and (
        care_for([key]) < OPAQUE or survives_pickling(key, scratch)
    )


def survives_pickling(key: Any, scratch: Scratch) -> bool:
    """Whether a copy of the key finds it in a dict."""
    return pickle.loads(scratch.encoder.dumps(key)) in {key}


def claims_of(batch: Batch, placement: HashPlacement, makes: set[frozenset[type]]) -> Batch:
    """The keys to report, with their hashes. `makes` are those that the task has met so far."""
    keys = [key for key in batch.keys if isinstance(key, tuple) and _has_own_equality(key)]
    if (whole := _make_of(batch.keys)) not in makes:
        specimens = {_make_of([key]): key for key in batch.keys}
        keys += [key for make, key in specimens.items() if make not in makes]
        makes.update([whole, *specimens])
    claims = set(zip(keys, placement.hashes(Batch.of(keys, keys))))
    return Batch.of([key for key, _ in claims], [value for _, value in claims])


def _make_of(keys: Sequence[Any]) -> frozenset[type]:
    """The types that the keys are and hold, which is what decides if a hash takes an address."""
    kinds = set(map(type, keys))
    for _ in range(_DEEPEST):
        if not keys:
            break
        closed = {kind for kind in kinds if kind in ATOMS or issubclass(kind, _SHARED)}
        keys = gc.get_referents(
            *[
                it
                for it in keys
                if type(it) not in closed and (type(it) not in _CONTAINERS or len(it) <= _WIDEST)
            ]
        )
        kinds.update(map(type, keys))
    return frozenset(kinds)


def _has_own_equality(key: Any) -> bool:
    if not isinstance(key, tuple):
        return False
    return not is_tuple_like(type(key)) or any(map(_has_own_equality, key))


def require_agreement(
    claims: Run, placement: HashPlacement, match_nulls: bool, scratch: Scratch
) -> None:
    slots = placement.tasks * placement.lanes
    for _, (piece,) in pieces([claims], scratch, match_nulls=True):
        first: dict[Any, tuple[Any, int]] = {}
        for batch in piece:
            for (key, claimed), own in zip(batch.rows(), placement.hashes(batch)):
                if claimed != own and slots > 1 and can_meet(key, match_nulls, scratch):
                    raise _unstable(key)
                twin, its_slot = first.setdefault(key, (key, own % slots))
                if own % slots != its_slot:
                    raise KeyHashError(
                        f"The keys {show(twin)} and {show(key)} are equal, but Spark hashes a "
                        "tuple by its items and so keeps them apart. Join on a plain tuple of "
                        "what they compare by."
                    )

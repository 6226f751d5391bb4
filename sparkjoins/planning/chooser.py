"""The chooser: a pure function from statistics, cores and limits to a decision."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import ceil, sqrt

from sparkjoins.errors import show, show_bytes
from sparkjoins.kernels.rules import LEFT, RIGHT, SIDE_NAMES, SIDES, JoinRule
from sparkjoins.kernels.spill import CHUNK_BYTES
from sparkjoins.planning import costs
from sparkjoins.planning.hotkeys import Salting, imbalance, plan_salting
from sparkjoins.planning.statistics import Side, Statistics

STRATEGIES = ("broadcast", "shuffle", "merge", "bloom", "skew")
DEFAULT_ERROR_RATE = 0.01

_BYTES_PER_TASK = 192 << 20  # as Python objects
_PAIRS_PER_TASK = 20_000_000
_TOLERABLE_IMBALANCE = 1.4
_LEAST_LOAD_TO_SALT = 5_000
_EXPLOSIVE_PAIRS = 1_000_000
_KEY_BYTES = 96
_FILTER_BYTES_PER_KEY = 1.6


@dataclass(frozen=True)
class Setting:
    """All that a decision depends on besides the data."""

    rule: JoinRule
    cores: int
    broadcast_limit: int
    num_partitions: int | None = None


@dataclass(frozen=True)
class Decision:
    strategy: str
    reason: str
    num_partitions: int
    broadcast: tuple[int, ...] = ()  # the sides that go to every worker
    in_place: tuple[int, ...] = ()  # the sides that do not move
    filtered: tuple[int, ...] = ()  # the sides that pass a Bloom filter, in that order
    error_rate: float = DEFAULT_ERROR_RATE
    salting: Salting | None = None
    mixing: bool = False
    forced: bool = False
    rejected: Mapping[str, str] = field(default_factory=dict)


def choose_without_a_job(stats: Statistics, setting: Setting) -> Decision | None:
    """Inputs that are partitioned alike need no sample: nothing beats moving nothing."""
    side = stats.sides[LEFT]
    if not stats.alike or setting.num_partitions not in (None, side.partitions):
        return None
    strategy = "merge" if side.layout == "range" else "shuffle"
    reason = f"Both inputs have the same {side.layout} partitioner, so they are joined in place."
    rejected = dict.fromkeys(STRATEGIES, "it would move rows that are in place")
    del rejected[strategy]
    return Decision(strategy, reason, side.partitions, in_place=SIDES, rejected=rejected)


def choose(stats: Statistics, setting: Setting, no_broadcast: str | None = None) -> Decision:
    """`no_broadcast` is the reason why that strategy is out of the question."""
    in_place = choose_without_a_job(stats, setting)
    if in_place is not None:
        return in_place
    rejected: dict[str, str] = {}
    moving = _choose_how_to_move(stats, setting, rejected)
    if no_broadcast is None:
        verdict = _consider_broadcast(stats, setting, moving)
        if isinstance(verdict, Decision):
            rejected[moving.strategy] = "it would move the large side, which a broadcast spares"
            rejected.pop("broadcast", None)
            return replace(verdict, rejected=rejected)
        no_broadcast = verdict
    return replace(moving, rejected={"broadcast": no_broadcast, **rejected})


def plain_shuffle(stats: Statistics, setting: Setting) -> Decision:
    """A shuffle that leaves partitioned inputs where they are. Needs no sample."""
    in_place = choose_without_a_job(stats, setting)
    if in_place is not None:
        return replace(in_place, strategy="shuffle")
    tasks = task_count(stats, setting)
    side = _side_to_keep(stats, setting, "hash", tasks)
    if side is None:
        return Decision("shuffle", "Both inputs are shuffled by key.", tasks)
    reason = f"The {SIDE_NAMES[side]} input is already partitioned, so only the other is shuffled."
    return Decision("shuffle", reason, stats.sides[side].partitions, in_place=(side,))


def task_count(stats: Statistics, setting: Setting) -> int:
    return setting.num_partitions or default_tasks(stats, setting.cores)


def default_tasks(stats: Statistics, cores: int) -> int:
    """By size where that is known. Never the sum of the inputs' counts, which grows in a chain."""
    widest = max(side.partitions for side in stats.sides)
    if not stats.is_sampled:
        return max(cores, widest)
    size = sum(side.size for side in stats.sides)
    needed = max(1.0, size / _BYTES_PER_TASK, min((stats.pairs or 0) / _PAIRS_PER_TASK, 8 * cores))
    # A sample of some partitions can miss the large ones.
    needed = max(needed, *(s.partitions / 8 for s in stats.sides if not s.exact), 1)
    return cores * ceil(needed / cores)


def filter_order(stats: Statistics, rule: JoinRule) -> tuple[int, ...]:
    """The sides that may be filtered, the larger first."""
    larger = larger_side(stats)
    return tuple(side for side in (larger, 1 - larger) if rule.may_filter(side))


def larger_side(stats: Statistics) -> int:
    left, right = stats.sides
    if stats.is_sampled:
        return LEFT if left.size >= right.size else RIGHT
    if left.stored_bytes is not None and right.stored_bytes is not None:
        return LEFT if left.stored_bytes >= right.stored_bytes else RIGHT
    return LEFT if left.partitions >= right.partitions else RIGHT


def _side_to_keep(stats: Statistics, setting: Setting, layout: str, tasks: int) -> int | None:
    """A side with this layout, unless it is a small one that would squeeze a large one."""
    larger = larger_side(stats)
    for side in (larger, 1 - larger):
        own = stats.sides[side]
        is_roomy = own.partitions >= max(min(tasks, setting.cores), tasks / 8)
        fits = own.layout == layout and setting.num_partitions in (None, own.partitions)
        if fits and (side == larger or is_roomy):
            return side
    return None


def _choose_how_to_move(stats: Statistics, setting: Setting, rejected: dict[str, str]) -> Decision:
    """The best of the four strategies that exchange rows. Notes why each other one lost."""
    plain = plain_shuffle(stats, setting)
    tasks = task_count(stats, setting)
    larger = larger_side(stats)
    if not plain.in_place and _side_to_keep(stats, setting, "range", tasks) == larger:
        reason = f"The {SIDE_NAMES[larger]} input has a range layout, so only the other moves."
        plain = Decision("merge", reason, stats.sides[larger].partitions, in_place=(larger,))
        rejected["shuffle"] = "it would move the side that is laid out"
    else:
        rejected["merge"] = "the larger input has no range layout to reuse"

    salting = plan_salting(stats, setting.rule, tasks)
    before, after = imbalance(salting.before), imbalance(salting.after)
    # A large side that stays has its hot keys where they are; only their output could be worse.
    is_settled = larger in plain.in_place and (stats.pairs or 0) < 4 * stats.rows
    is_skewed = before > _TOLERABLE_IMBALANCE and max(salting.after) < 0.8 * max(salting.before)
    is_skewed = is_skewed and max(salting.before) >= _LEAST_LOAD_TO_SALT and not is_settled
    if not is_skewed:
        rejected["skew"] = (
            "no key is hot" if before <= _TOLERABLE_IMBALANCE else "salting would gain too little"
        )
    if plain.in_place and not is_skewed:
        rejected["bloom"] = "a side is in place, so there is little shuffle to save"
        return plain

    filtered, filter_note = _consider_filter(stats, setting)
    decision = replace(plain, num_partitions=tasks, in_place=(), filtered=filtered)
    decision = replace(decision, mixing=_lands_unevenly(stats.sides[larger], tasks))
    if is_skewed:
        hot = f"The key {show(salting.grids[0].key.key, 40)}" if salting.grids else "Null keys"
        reason = (
            f"{hot} would make the fullest task {before:.1f}x the mean; "
            f"salting brings that to {after:.1f}x."
        )
        rejected[plain.strategy] = f"its fullest task would be {before:.1f}x the mean"
        rejected["bloom"] = "a filter alone would not spread the load" if filtered else filter_note
        return replace(decision, strategy="skew", reason=reason, salting=salting)
    if filtered:
        rejected["shuffle"] = "most of the rows that it would move match nothing"
        return replace(decision, strategy="bloom", reason=filter_note)
    rejected["bloom"] = filter_note
    reason = "No broadcast, layout, filter or salt would pay, so both inputs are shuffled."
    if decision.mixing:
        reason = "The keys would land unevenly, so both inputs are shuffled by a mixed hash."
    return replace(decision, reason=reason)


def _consider_filter(stats: Statistics, setting: Setting) -> tuple[tuple[int, ...], str]:
    side = larger_side(stats)
    large, small, matching = stats.sides[side], stats.sides[1 - side], stats.matching.get(side)
    if not setting.rule.may_filter(side):
        return (), "the larger side must keep all of its rows"
    if matching is None:
        return (), "the sample cannot show that few rows match"
    if small.distinct * _FILTER_BYTES_PER_KEY > setting.broadcast_limit:
        return (), "the filter would not fit the broadcast limit"
    if costs.bloom_saving(small, large, matching, setting.cores) <= 0:
        return (), f"with about {matching:.0%} matching, a filter would cost more than it saves"
    share = f"{matching:.0%} of the {SIDE_NAMES[side]} rows"
    return (
        side,
    ), f"Only about {share} match, so a Bloom filter drops the rest before the shuffle."


def _lands_unevenly(side: Side, tasks: int) -> bool:
    """Whether Spark's hash would crowd the distinct keys into some tasks, beyond chance."""
    if len(side.keys) < 64 or side.distinct < 4 * tasks:
        return False
    mean = len(side.keys) / tasks
    fullest = max(Counter(key_hash % tasks for key_hash in side.keys.values()).values())
    return fullest > _TOLERABLE_IMBALANCE * mean + 4 * sqrt(mean) + 4


def broadcast_size(stats: Statistics, side: int, rule: JoinRule) -> float:
    own = stats.sides[side]
    if not rule.needs_only_keys(side):
        return own.size
    batches = max(own.partitions, own.size / CHUNK_BYTES)  # each drops its own repeats
    return min(own.size, min(own.rows or 0, own.distinct * batches) * _KEY_BYTES)


def _consider_broadcast(stats: Statistics, setting: Setting, rival: Decision) -> Decision | str:
    """A decision to broadcast, or the reason not to."""
    rule, pairs = setting.rule, stats.pairs or 0.0
    sides = [side for side in (RIGHT, LEFT) if not rule.judges(side)]
    if not sides:
        return "each side's unmatched rows must come out once"
    side = min(sides, key=lambda side: broadcast_size(stats, side, rule))
    size, large = broadcast_size(stats, side, rule), stats.sides[1 - side]
    about = f"{SIDE_NAMES[side]} input (about {show_bytes(size)})"
    if size > setting.broadcast_limit or not setting.broadcast_limit:
        return f"the {about} is over the limit of {show_bytes(setting.broadcast_limit)}"
    if rule.unique[1 - side]:
        return "validating the large side takes a shuffle anyway"
    tasks = setting.num_partitions or large.partitions
    if tasks > large.partitions:
        return f"{tasks} partitions take a shuffle anyway"
    if rival.salting and pairs > max(_EXPLOSIVE_PAIRS, 10 * stats.rows):
        return "it could not spread the output of the hot keys"
    moved = [stats.sides[at] for at in SIDES if at not in rival.in_place]
    small = replace(stats.sides[side], size=size)
    if costs.broadcast(small, large, pairs, setting.cores) > costs.shuffle(
        moved, pairs, setting.cores
    ):
        return f"a copy of the {about} in every task would cost more than moving rows"
    reason = f"The {about} fits in every worker, so the other does not move."
    return Decision("broadcast", reason, tasks, broadcast=(side,), in_place=(1 - side,))

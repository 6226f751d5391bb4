"""What the as-of and interval joins share: a sample of times, and cuts of a hot key by them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

from sparkjoins.execution.context import Execution
from sparkjoins.kernels.keys.ordering import present_flags, ranks_of
from sparkjoins.kernels.keys.quantiles import even_cuts
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.columns import lists_by_key
from sparkjoins.kernels.rows.records import Picker
from sparkjoins.planning.hotkeys import Cut, Deal, Demand
from sparkjoins.planning.nodes import Scan
from sparkjoins.planning.sampling import Question, sample
from sparkjoins.planning.statistics import KeyLoad, common_keys
from sparkjoins.planning.targets import Setting


def sample_times(
    scans: Sequence[Scan],
    times: Sequence[Picker],
    match_nulls: bool,
    setting: Setting,
    execution: Execution,
) -> list[Scan]:
    """Every partition is looked at, since inputs often lie in the order of time."""
    cuts = setting.num_partitions or setting.cores
    questions = [
        Question(scan, every_partition=True, pick=partial(_keys_and_times, own), cuts=cuts)
        for scan, own in zip(scans, times)
    ]
    return sample(questions, match_nulls, execution)


def _keys_and_times(times: Picker, batch: Batch) -> list[tuple[Any, Any]]:
    picked = times(batch.values)
    ranks = ranks_of(picked)
    return list(batch.with_values(ranks).select(present_flags(picked, ranks)).rows())


def demand_of(scans: Sequence[Scan], deals: Callable[[list[Any]], Sequence[Deal]]) -> Demand:
    """`deals` says where each input's rows go, given the times at which a key is cut."""
    profiles = [scan.profile for scan in scans]
    picks = [pick for profile in profiles for pick in profile.picks]
    keys, times = [key for (key, _), _ in picks], [(time, weight) for (_, time), weight in picks]
    rows_out = max(profile.rows for profile in profiles)
    total = rows_out + sum(profile.rows for profile in profiles)
    return Demand(rows_out, total, common_keys(profiles), _Slices(lists_by_key(keys, times), deals))


@dataclass(frozen=True)
class _Slices:
    times: dict[Any, list[tuple[Any, float]]]
    deals: Callable[[list[Any]], Sequence[Deal]]

    def load(self, key: KeyLoad) -> float:
        return sum(key.rows) + max(key.rows)

    def cut(self, key: KeyLoad, cells: int, mean: float) -> Cut:
        sampled = self.times.get(key.key, [])
        ranks = [rank for rank, _ in sampled]
        cuts = [ranks[at] for at in even_cuts(ranks, [weight for _, weight in sampled], cells)]
        slices = len(cuts) + 1
        return Cut(key, (slices,), [self.load(key) / slices] * slices, self.deals(cuts))

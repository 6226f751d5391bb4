"""The Bloom join: rows that cannot match are dropped before the shuffle.

A side is staged before its filter is built, so the filter and the join see one evaluation. With
two filters, the second is built from what the first let through, which makes it small. The chooser
knows the small side's size from its sample, so its one filter is filled by the job that stages.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from sparkjoins.execution.context import Execution
from sparkjoins.execution.filtering import USELESS_PASS_RATE, Shapes, build_sieve, merged, sifted
from sparkjoins.execution.partitioners import HashPartitioner
from sparkjoins.execution.source import Source
from sparkjoins.kernels.keys.bloom import SCREEN_PASS_RATE, BloomShape, ScreenShape, Sieve
from sparkjoins.planning.costs import Work
from sparkjoins.planning.nodes import Feed, Node, Stage, Unary, per_core
from sparkjoins.planning.plan import Choice
from sparkjoins.planning.render import as_share
from sparkjoins.planning.statistics import KeyLoad, Profile
from sparkjoins.strategies import shuffle, skew
from sparkjoins.strategies.request import Request

DEFAULT_ERROR_RATE = 0.01

# With fewer rows to probe, a screen saves less than it takes to make and send.
_ROWS_WORTH_A_SCREEN = 500_000
_MOST_BYTES_MERGED_ON_THE_DRIVER = 64 << 20


@dataclass(frozen=True, eq=False)
class Filter(Unary, Feed):
    by: Stage
    most_bytes: int
    passing: float = 1.0
    screen: ScreenShape | None = None  # all of the filter, or else it is fitted to `error_rate`
    error_rate: float = DEFAULT_ERROR_RATE

    @property
    def inputs(self) -> Sequence[Node]:
        return self.input, self.by

    @property
    def profile(self) -> Profile:  # type: ignore[override]
        return replace(self.input.profile.scaled(self.passing), partitioner=None, is_shared=False)

    def describe(self) -> str:
        return f"filter {self.label} by the keys of {self.by.label}"

    def work(self, cores: int) -> Work:
        rows, added = self.input.profile.rows, self.by.profile.rows
        return per_core(
            cores, row_read=rows - self.profile.rows, row_screened=rows, key_added=added
        )

    def _open(self, execution: Execution) -> Source:
        staged = self.by.staged(execution)
        shapes = [self.screen] if self.screen else self._fitted(staged.distinct)
        if self.by.gatherer is None:
            data = build_sieve(staged.source, shapes, execution)
        else:
            data = merged(staged.gathered)
        return sifted(self.input.open(execution), shapes, data, bool(self.screen), execution)

    def _fitted(self, keys: int) -> Shapes:
        bloom = BloomShape.fit(keys, self.error_rate, self.most_bytes)
        screen, probes = ScreenShape.fit(keys), self.input.profile
        rows = probes.rows if probes.is_measured else (probes.stored_bytes or 1 << 40) / 16
        fits = screen.places + bloom.size <= self.most_bytes
        return [screen, bloom] if fits and rows >= _ROWS_WORTH_A_SCREEN else [bloom]


def build(request: Request, error_rate: float, named: Sequence[KeyLoad] | None) -> Choice:
    request = request.with_tasks_fixed()
    setting, larger = request.setting, request.larger
    sides = [side for side in (larger, 1 - larger) if request.rule.may_filter(side)]
    for side in sides:
        by, room = (
            Stage(request.inputs[1 - side]),
            min(setting.broadcast_limit, setting.most_result_bytes),
        )
        sifting = Filter(request.inputs[side], by, room // len(sides), error_rate=error_rate)
        request = request.with_input(1 - side, by).with_input(side, sifting)
    labels = [request.inputs[side].label for side in sides]
    reason = f"bloom_join filters the {' and the '.join(labels)} input before the shuffle."
    if not sides:
        reason = "bloom_join may filter neither input here, so both are shuffled whole."
    target = HashPartitioner(setting.num_partitions or 1, setting.pin)
    choice = shuffle.build(request, target) if named is None else skew.build(request, named)
    return replace(choice, strategy="bloom", reason=reason, filtered=labels)


def filtered(request: Request) -> Request | str:
    """The request with its larger side behind a screen, or the reason why it cannot be."""
    side, setting = request.larger, request.setting
    large, small = request.profiles[side], request.profiles[1 - side]
    matching = request.overlap.matching[side]
    if not request.rule.may_filter(side):
        return "the larger side must keep all of its rows"
    if request.laid_out is not None:
        return "it would move the side that is laid out"
    if matching is None:
        return "the sample cannot show how many rows match"
    passing = matching + (1 - matching) * SCREEN_PASS_RATE
    if passing > USELESS_PASS_RATE:
        return f"{as_share(matching)} of the rows match, so a filter would drop too few"
    if large.is_opaque:
        return "keys with a __hash__ of their own are never filtered"
    screen = ScreenShape.fit(int(min(small.rows, 2 * small.distinct)))
    if screen.places > setting.broadcast_limit or screen.size > setting.most_result_bytes:
        return "the filter would not fit the broadcast limit"
    room = min(_MOST_BYTES_MERGED_ON_THE_DRIVER, setting.most_result_bytes)
    gatherer = partial(Sieve, [screen]) if screen.size * small.partitions <= room else None
    by = Stage(request.inputs[1 - side], gatherer=gatherer)
    sifting = Filter(request.inputs[side], by, screen.places, passing, screen)
    screened = request.with_input(1 - side, by).with_input(side, sifting)
    # The filter drops only what matches nothing.
    return replace(screened, known_overlap=request.overlap)


def consider(request: Request) -> Choice | str:
    screened = filtered(request)
    if isinstance(screened, str):
        return screened
    label = request.inputs[request.larger].label
    share = as_share(request.overlap.matching[request.larger] or 0.0)
    reason = f"Of the {label} rows {share} match, so a filter drops most others before the shuffle."
    drawback = f"it adds a job and a probe for each row, of which {share} match"
    return Choice("bloom", reason, shuffle.build(screened).tree, drawback, [label])

"""The star join, planned as a whole from one sample of each input.

Dimensions that fit are looked up in one pass, the most selective first. Each of the others takes a
two-way join. Only dimensions that drop rows, or that a large one is reached through, are looked up
ahead of such a shuffle: the rest would only widen the rows that it moves.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sparkjoins.kernels.joins.intervals import IntervalJoin
from sparkjoins.kernels.joins.rules import JoinRule
from sparkjoins.kernels.joins.star import Absent, Link, NamedRows, Nesting, StarPass, names_in
from sparkjoins.kernels.task import per_batch
from sparkjoins.operators.ordered import interval_operator, sample_of_bounds
from sparkjoins.planning.candidates import Candidate, cheapest, keyed_candidates
from sparkjoins.planning.distribution import Distribution, ensure_distribution
from sparkjoins.planning.nodes import KeyedOperator, Node, Operator, Project, Scan
from sparkjoins.planning.resources import Settings, broadcast_obstacle, fitting_together
from sparkjoins.planning.skew import Workload
from sparkjoins.planning.statistics import SampleRequest, Statistics, matching_share
from sparkjoins.strategies.broadcast import validated
from sparkjoins.strategies.chooser import choose
from sparkjoins.strategies.grid import Grid
from sparkjoins.strategies.join import Join

FACT = "fact"

_SELECTIVE = 0.9


@dataclass(frozen=True)
class Star:
    """The fact is the first input, and the links' dimensions follow in their order."""

    links: Sequence[Link]
    one_to: Collection[str]  # the dimensions whose left keys must be unique
    match_nulls: bool
    output: NamedRows

    def links_from(self, name: str) -> list[Link]:
        return [link for link in self.links if link.via == name]

    def samples_needed(
        self, scans: Sequence[Scan], settings: Settings, sampled: Collection[int] = ()
    ) -> list[SampleRequest]:
        """What to sample next. Beside one dimension that fits, the fact has nothing to decide."""
        pending = [it for it in self._requests() if it.position not in sampled]
        fact, first, *others = scans
        is_spread = fact.properties.partitions >= settings.cores
        if is_spread and not (others or self.one_to or broadcast_obstacle(first, fact, settings)):
            return [replace(it, is_partial=True) for it in pending if it.position]
        return pending

    def _requests(self) -> list[SampleRequest]:
        requests = [SampleRequest(0)]
        for position, link in enumerate(self.links, start=1):
            versioned = link.versions and sample_of_bounds(position, link.versions.bounds)
            requests.append(versioned or SampleRequest(position))
        return [
            replace(
                request,
                is_partial=False,
                other_keys=[link.reader for link in self.links_from(name)],
            )
            for request, name in zip(requests, self.output.names)
        ]

    def plan(self, scans: Sequence[Scan], settings: Settings) -> Candidate:
        return _StarPlanner(self, scans, settings).plan()


class _StarPlanner:
    def __init__(self, star: Star, scans: Sequence[Scan], settings: Settings):
        self.star, self.settings = star, settings
        self.scans = {scan.name: scan for scan in scans}
        names = {node.scan.name for node in fitting_together(scans[1:], scans[0], settings)}
        self.fitting = [link for link in star.links if link.name in names]

    def plan(self) -> Candidate:
        star, inner = self.star, replace(self.settings, num_partitions=None)
        rows: Node = self.scans[FACT]
        for link in star.links:
            if link.name in star.one_to:
                keys = self.rekeyed(self.scans[link.via], link.via, link)
                rows = validated(rows, keys, star.match_nulls, inner)
        nesting: Nesting = FACT
        pending, order = list(star.links), []
        while large := [link for link in pending if link not in self.fitting]:
            links = self.in_order(nesting, list(filter(self.is_urgent, pending)), self.fitting)
            if links:
                rows = self.looked_up(rows, StarPass(nesting, links, star.match_nulls, None), inner)
                nesting = (*names_in(nesting), *(it.name for it in links))
            link = self.in_order(nesting, large, star.links)[0]
            rows = self.joined(rows, nesting, link, self.settings if len(large) == 1 else inner)
            nesting = (nesting, link.name)
            pending = [it for it in pending if it is not link and it not in links]
            order += [*(it.name for it in links), f"{link.name} (shuffled)"]
        links = self.in_order(nesting, pending, self.fitting)
        last = StarPass(nesting, links, star.match_nulls, star.output)
        order += [link.name for link in links]
        return Candidate(
            "broadcast" if len(self.fitting) == len(star.links) else "shuffle",
            f"The dimensions are joined in this order: {', '.join(order)}.",
            self.looked_up(rows, last, self.settings),
        )

    def left_stats(self, link: Link) -> Statistics:
        """Of the records that the link starts from, by its key."""
        sampled = self.scans[link.via].stats.by_other_keys
        return sampled[self.star.links_from(link.via).index(link)] if sampled else Statistics()

    def selectivity(self, link: Link) -> float:
        # A rough share will do, since it only puts the dimensions in order.
        share = matching_share(self.left_stats(link), self.scans[link.name].stats, least_keys=4)
        return 1.0 if link.is_outer or share is None else share

    def best_selectivity(self, link: Link, among: Collection[Link]) -> float:
        """Of the link, with those that it leads to."""
        later = [it for it in self.star.links_from(link.name) if it in among]
        best = min((self.best_selectivity(it, among) for it in later), default=1.0)
        return self.selectivity(link) * best

    def is_urgent(self, link: Link) -> bool:
        """Whether it is looked up before the next shuffle."""
        later = self.star.links_from(link.name)
        leads_on = any(it not in self.fitting or self.is_urgent(it) for it in later)
        return link in self.fitting and (leads_on or self.selectivity(link) < _SELECTIVE)

    def in_order(
        self, nesting: Nesting, links: Sequence[Link], among: Sequence[Link]
    ) -> list[Link]:
        """Those of the links that can be reached, the most selective first."""
        known, ordered = set(names_in(nesting)), list[Link]()
        while ready := [link for link in links if link.via in known and link.name not in known]:
            ordered.append(
                min(ready, key=lambda it: (self.best_selectivity(it, among), it.is_outer))
            )
            known.add(ordered[-1].name)
        return ordered

    def looked_up(self, rows: Node, kernel: StarPass, settings: Settings) -> KeyedOperator:
        count = rows.stats.rows
        for link in kernel.links:
            count *= self.selectivity(link)
        names = ", ".join(link.name for link in kernel.links)
        name = f"look up {names}" if names else "name the fields"
        operator = Operator(name, kernel, keeps_keys=False, needs_clustering=False)
        inputs = [rows, *(self.scans[link.name] for link in kernel.links)]
        required = Distribution(broadcast=range(1, len(inputs)))
        return ensure_distribution(operator, inputs, settings, required, Workload(count, count))

    def joined(self, rows: Node, nesting: Nesting, link: Link, settings: Settings) -> KeyedOperator:
        rule = JoinRule.of(
            "left" if link.is_outer else "inner",
            missing=(None, Absent.RECORD),
            match_nulls=self.star.match_nulls,
            unique=(False, link.is_unique),
        )
        join = Join((self.rekeyed(rows, nesting, link), self.scans[link.name]), rule, settings)
        if link.versions is None:
            return choose(join, ruled_out={"broadcast": "it does not fit"}).root
        points = replace(link.versions.bounds, start=partial(link.times_in, nesting), end=None)
        kernel = IntervalJoin(rule, (points, link.versions.bounds), link.versions.token)
        # A row finds one version, and each cell of a hot key gets all of its versions.
        keys = [replace(it, rows=(it.rows[0], min(it.rows[1], 1.0))) for it in join.overlap.common]
        count = rows.stats.rows
        workload = Workload(count, 2 * count + join.inputs[1].stats.rows, keys, Grid(rule))
        candidates = keyed_candidates(interval_operator(kernel), join.inputs, settings, workload)
        return cheapest(candidates, settings).root

    def rekeyed(self, rows: Node, nesting: Nesting, link: Link) -> Project:
        stats = replace(self.left_stats(link), rows=rows.stats.rows, size=rows.stats.size)
        return Project(
            rows, f"key for {link.name}", per_batch(partial(link.rekeyed, nesting)), stats
        )

"""The star join, planned as a whole from one sample of each input.

Dimensions that fit are looked up in one pass, the most selective first. Each of the others takes a
two-way join. Only dimensions that drop rows, or that a large one is reached through, are looked up
ahead of such a shuffle: the rest would only widen the rows that it moves.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sparkjoins.execution.context import Execution
from sparkjoins.kernels.joins.rules import JoinRule
from sparkjoins.kernels.joins.star import Absent, Link, NamedRows, Nesting, StarPass, names_in
from sparkjoins.kernels.rows.columns import each
from sparkjoins.kernels.rows.records import Reader
from sparkjoins.planning.colocation import Operator, colocate
from sparkjoins.planning.hotkeys import Demand
from sparkjoins.planning.join import Join, Result
from sparkjoins.planning.nodes import Apply, Feed, Scan
from sparkjoins.planning.plan import Choice
from sparkjoins.planning.sampling import Question, sample
from sparkjoins.planning.statistics import Profile, matching_share
from sparkjoins.planning.targets import Setting, room_for_tables
from sparkjoins.strategies.chooser import choose
from sparkjoins.strategies.request import Request
from sparkjoins.strategies.uniqueness import checked

FACT = "fact"

_SELECTIVE = 0.9


@dataclass(frozen=True)
class Star:
    scans: Mapping[str, Scan]  # the fact first
    links: Sequence[Link]
    one_to: Collection[str]  # the dimensions whose left keys must be unique
    match_nulls: bool
    output: NamedRows
    setting: Setting

    def links_from(self, name: str) -> list[Link]:
        return [link for link in self.links if link.via == name]

    def left_of(self, link: Link) -> Profile:
        """The profile of the records that the link starts from, by its key."""
        return self.scans[link.via].profile.views[self.links_from(link.via).index(link)]

    def share_kept(self, link: Link) -> float:
        # A rough share will do, since it only puts the dimensions in order.
        share = matching_share(self.left_of(link), self.scans[link.name].profile, telling=4)
        return 1.0 if link.keeps or share is None else share

    def best_share(self, link: Link, among: Collection[Link]) -> float:
        """Of the link, with those that it leads to."""
        later = [self.best_share(it, among) for it in self.links_from(link.name) if it in among]
        return self.share_kept(link) * min(later, default=1.0)


def build(star: Star, execution: Execution) -> Choice:
    questions = [
        Question(scan, views=[link.reader for link in star.links_from(name)])
        for name, scan in star.scans.items()
    ]
    star = replace(
        star, scans=dict(zip(star.scans, sample(questions, star.match_nulls, execution)))
    )
    profiles = {name: scan.profile for name, scan in star.scans.items()}
    shared = [link for link in star.links if profiles[link.name].is_shared]
    fitting = list(shared)
    room = room_for_tables(profiles[FACT], star.setting) - sum(
        profiles[it.name].size for it in shared
    )
    for link in sorted(star.links, key=lambda link: profiles[link.name].size):
        if link not in shared and profiles[link.name].size < room:
            fitting.append(link)
            room -= profiles[link.name].size
    choice = _arranged(star, fitting)
    return choice if fitting == shared else choice.or_else(_arranged(star, shared))


def _arranged(star: Star, fitting: Sequence[Link]) -> Choice:
    inner = replace(star.setting, num_partitions=None)
    feed: Feed = star.scans[FACT]
    for link in star.links:
        if link.name in star.one_to:
            feed = checked(
                feed, _rekeyed(star, star.scans[link.via], link.via, link), star.match_nulls, inner
            )
    nesting: Nesting = FACT
    pending, order = list(star.links), []
    while large := [link for link in pending if link not in fitting]:
        links = _in_order(
            star, nesting, [it for it in pending if _is_urgent(star, it, fitting)], fitting
        )
        if links:
            join = _looked_up(star, feed, StarPass(nesting, links, star.match_nulls, None), inner)
            feed, nesting = _rows_of(join, inner), (*names_in(nesting), *(it.name for it in links))
        (link, *_) = _in_order(star, nesting, large, star.links)
        rule = JoinRule.of(
            "left" if link.keeps else "inner",
            missing=(None, Absent.RECORD),
            match_nulls=star.match_nulls,
            unique=(False, link.is_unique),
        )
        inputs = _rekeyed(star, feed, nesting, link), star.scans[link.name]
        setting = star.setting if len(large) == 1 else inner
        join = choose(Request(inputs, rule, setting), {"broadcast": "it does not fit"}).tree
        feed, nesting = _rows_of(join, inner), (nesting, link.name)
        pending = [it for it in pending if it is not link and it not in links]
        order += [*(it.name for it in links), f"{link.name} (shuffled)"]
    links = _in_order(star, nesting, pending, fitting)
    tree = _looked_up(
        star, feed, StarPass(nesting, links, star.match_nulls, star.output), star.setting
    )
    order += [link.name for link in links]
    strategy = "broadcast" if len(fitting) == len(star.links) else "shuffle"
    return Choice(strategy, f"The dimensions are joined in this order: {', '.join(order)}.", tree)


def _is_urgent(star: Star, link: Link, fitting: Sequence[Link]) -> bool:
    later = star.links_from(link.name)
    leads_on = any(it not in fitting or _is_urgent(star, it, fitting) for it in later)
    return link in fitting and (leads_on or star.share_kept(link) < _SELECTIVE)


def _in_order(
    star: Star, nesting: Nesting, links: Sequence[Link], among: Sequence[Link]
) -> list[Link]:
    """Those of the links that can be reached, the most selective first."""
    known, ordered = set(names_in(nesting)), list[Link]()
    while ready := [link for link in links if link.via in known and link.name not in known]:
        ordered.append(min(ready, key=lambda link: (star.best_share(link, among), link.keeps)))
        known.add(ordered[-1].name)
    return ordered


def _looked_up(star: Star, feed: Feed, kernel: StarPass, setting: Setting) -> Join:
    rows = feed.profile.rows
    for link in kernel.links:
        rows *= star.share_kept(link)
    names = ", ".join(link.name for link in kernel.links)
    operator = Operator(
        f"look up {names}" if names else "name the fields", kernel, keeps_keys=False, regroups=False
    )
    inputs = [feed, *(star.scans[link.name] for link in kernel.links)]
    copied = range(1, len(inputs))
    return colocate(
        operator, inputs, setting, None, Demand(rows, rows), copied=copied, is_tentative=True
    )


def _rows_of(join: Join, setting: Setting) -> Feed:
    profile = replace(join.profile, partitioner=None)
    return Result(join, Reader("the joined rows"), setting.memory_limit, profile)


def _rekeyed(star: Star, feed: Feed, nesting: Nesting, link: Link) -> Feed:
    own, view = feed.profile, star.left_of(link)
    profile = replace(
        view,
        partitions=own.partitions,
        stored_bytes=own.stored_bytes,
        lineage=own.lineage,
        rows=own.rows,
        size=own.size,
    )
    step = partial(link.rekeyed, nesting)
    return Apply(feed, f"key for {link.name}", lambda _, batches: each(step, batches), profile)

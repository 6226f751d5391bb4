"""The reduce-side join: both inputs meet by key, and one that is already in place stays there."""

from __future__ import annotations

from sparkjoins.execution.partitioners import mixed_hash
from sparkjoins.planning.colocation import colocate
from sparkjoins.planning.plan import Choice
from sparkjoins.planning.ports import InPlace
from sparkjoins.spark.internals import Partitioner
from sparkjoins.strategies.request import Request


def build(request: Request, target: Partitioner | None = None) -> Choice:
    tree = colocate(request.operator, request.inputs, request.setting, target, request.demand)
    stays, partitioner = tree.labels(InPlace), tree.profile.partitioner
    reason = "Both inputs are shuffled by key."
    if len(stays) == 2:
        layout = tree.profile.layout
        reason = f"Both inputs have the same {layout} partitioner, so they are joined in place."
    elif stays:
        reason = f"The {stays[0]} input is already partitioned, so only the other is shuffled."
    elif partitioner is not None and partitioner.partitionFunc is mixed_hash:
        reason = "The keys would land unevenly, so both inputs are shuffled by a mixed hash."
    return Choice(
        "shuffle", reason, tree, f"it moves {'one input' if stays else 'every row'} by key"
    )


def consider(request: Request) -> Choice | str:
    return build(request) if request.laid_out is None else "it would move the side that is laid out"

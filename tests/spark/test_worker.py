"""Shortening a task's fixed waits leaves the worker as it was."""

import gc
import socket
import weakref

import pytest

import sparkjoins as sj
from sparkjoins.spark import worker


class Ring:
    def __init__(self, size):
        self.itself, self.load = self, b"x" * size


@pytest.fixture
def clock(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(worker, "monotonic", lambda: now[0])
    return now


def garbage_survives(collections, joins=1, size=0):
    """End a task as PySpark does."""
    ring = Ring(size)
    alive = weakref.ref(ring)
    for _ in range(joins):
        collections.spare_next()
    del ring
    gc.collect()
    return alive() is not None


@pytest.mark.parametrize("joins", [1, 3])
def test_a_little_garbage_waits_ten_seconds(clock, joins):
    collections, callbacks, survived = worker.Collections(), list(gc.callbacks), []
    for _ in range(6):
        survived.append(garbage_survives(collections, joins))
        assert gc.get_freeze_count() < 1000
        assert gc.callbacks == callbacks
        clock[0] += 4
    assert survived == [False, True, True, False, True, True]


def test_much_garbage_does_not_wait(clock):
    collections = worker.Collections()
    survived = [garbage_survives(collections, size=size) for size in (0, 64 << 20, 64 << 20, 0)]
    assert survived == [False, False, False, True]


def test_what_the_user_froze_stays_frozen(clock):
    collections = worker.Collections()
    gc.freeze()
    try:
        assert [garbage_survives(collections) for _ in range(2)] == [False, False]
        assert gc.get_freeze_count() > 1000
    finally:
        gc.unfreeze()


def test_only_a_worker_has_a_link_to_the_jvm(sc):
    links = sc.range(2, numSlices=2).map(lambda _: type(worker.link_to_jvm())).collect()
    assert links == [socket.socket] * 2
    assert worker.link_to_jvm() is None


def test_later_tasks_find_nothing_frozen(sc):
    rows = sc.range(100, numSlices=8).keyBy(int)
    assert sj.shuffle_join(sj.shuffle_join(rows, rows), rows).count() == 100
    assert max(sc.range(8, numSlices=8).map(lambda _: gc.get_freeze_count()).collect()) < 1000

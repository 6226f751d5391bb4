"""Filters over key hashes, probed a batch at a time: a Bloom filter, and a screen before it.

A key sets six bits of one 64-bit word, so a probe is one mmh3 call and one lookup. That serves
error rates down to about 1%. A lower rate adds rounds: independent filters that only the survivors
of the round before have to pass.

The screen is one lookup in a table of bytes, with no mixing. It takes a quarter of the time and
five times the memory, and lets about one absent key in eight through.
"""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress
from random import Random

from sparkjoins.kernels.keys.hashing import opaque_flags, stable_hashes
from sparkjoins.kernels.keys.murmur import DIGEST_BYTES, digests
from sparkjoins.kernels.rows.batch import Batch, concat
from sparkjoins.kernels.rows.columns import gather

WORD_BYTES = 8
SCREEN_BYTES_PER_KEY = 8
SCREEN_PASS_RATE = 1 - math.exp(-1 / SCREEN_BYTES_PER_KEY)
_LOWEST_RATE_OF_A_ROUND = 0.005
# The formula ignores that masks come from a short table, so aim a little lower.
_MARGIN = 0.8


def _masks(bits: range) -> list[int]:
    random = Random(bits.start)
    return [sum(1 << bit for bit in random.sample(bits, 3)) for _ in range(256)]


_LOW_MASKS, _HIGH_MASKS = _masks(range(32)), _masks(range(32, 64))


def _rate_of_a_round(keys_per_word: float) -> float:
    if keys_per_word > 200:
        return 1.0
    rate, chance = 0.0, math.exp(-keys_per_word)
    for keys in range(1, int(3 * keys_per_word) + 30):
        chance *= keys_per_word / keys
        rate += chance * (1 - (29 / 32) ** keys) ** 6
    return rate


@dataclass(frozen=True)
class BloomShape:
    rounds: int
    words: int  # in each round

    @classmethod
    def fit(cls, keys: int, error_rate: float, most_bytes: int) -> BloomShape:
        """The smallest shape that meets `error_rate`, or else the largest that is allowed."""
        rounds = math.ceil(math.log(error_rate) / math.log(_LOWEST_RATE_OF_A_ROUND))
        keys_per_word = 64.0
        while _rate_of_a_round(keys_per_word) > _MARGIN * error_rate ** (1 / rounds):
            keys_per_word *= 0.97
        words = math.ceil(keys / keys_per_word) + 8
        most_words = max(1, most_bytes // WORD_BYTES)
        rounds = max(1, min(rounds, most_words // words))
        return cls(rounds, min(words, most_words))

    @property
    def size(self) -> int:
        return self.rounds * self.words * WORD_BYTES

    def make(self, data: bytes | None = None) -> BloomFilter:
        return BloomFilter(self, data)


class BloomFilter:
    def __init__(self, shape: BloomShape, data: bytes | None = None):
        self._shape = shape
        self._words = array("Q", data or bytes(shape.size))

    def to_bytes(self) -> bytes:
        return self._words.tobytes()

    def _probes(self, hashes: Sequence[int], round_: int) -> Iterator[tuple[int, int, int]]:
        mixed = digests(hashes, seed=round_ + 1)
        places = array("I", mixed)[:: DIGEST_BYTES // 4]
        return zip(places, mixed[8::DIGEST_BYTES], mixed[9::DIGEST_BYTES])

    def add(self, hashes: Sequence[int]) -> None:
        words, width, low, high = self._words, self._shape.words, _LOW_MASKS, _HIGH_MASKS
        for round_ in range(self._shape.rounds):
            start = round_ * width
            for place, first, second in self._probes(hashes, round_):
                words[start + place % width] |= low[first] | high[second]

    def might_contain(self, hashes: Sequence[int], round_: int = 0) -> list[bool]:
        width, low, high = self._shape.words, _LOW_MASKS, _HIGH_MASKS
        words = memoryview(self._words)[round_ * width :]
        # Most absent keys fail on the first mask, and never pay for the second.
        flags = [
            (word := words[place % width]) & (mask := low[first]) == mask
            and word & (mask := high[second]) == mask
            for place, first, second in self._probes(hashes, round_)
        ]
        if round_ + 1 == self._shape.rounds:
            return flags
        later = iter(self.might_contain(list(compress(hashes, flags)), round_ + 1))
        return [flag and next(later) for flag in flags]


@dataclass(frozen=True)
class ScreenShape:
    places: int

    @classmethod
    def fit(cls, keys: int) -> ScreenShape:
        """A prime number of places, so that keys with a pattern use them all."""
        places = SCREEN_BYTES_PER_KEY * keys + 67 | 1
        while pow(2, places - 1, places) != 1:
            places += 2
        return cls(places)

    @property
    def size(self) -> int:
        """As it travels: a bit for each place."""
        return self.places // 8 + 1

    def make(self, data: bytes | None = None) -> Screen:
        return Screen(self, data)


class Screen:
    """Bit i of the packed bytes is the i-th eighth of the table, so that both ways run in C."""

    def __init__(self, shape: ScreenShape, data: bytes | None = None):
        self._shape = shape
        eighths = (bytes(byte >> bit & 1 for byte in range(256)) for bit in range(8))
        self._table = bytearray().join(map((data or bytes(shape.size)).translate, eighths))

    def to_bytes(self) -> bytes:
        size, table = self._shape.size, memoryview(self._table)
        eighths = (int.from_bytes(table[bit * size :][:size], "little") << bit for bit in range(8))
        return sum(eighths).to_bytes(size, "little")

    def add(self, hashes: Sequence[int]) -> None:
        table, places = self._table, self._shape.places
        for value in hashes:
            table[value % places] = 1

    def might_contain(self, hashes: Sequence[int]) -> Sequence[int]:
        places = self._shape.places
        return gather(self._table, [value % places for value in hashes])


class Sieve:
    """Filters that a key must pass in turn. It travels as their bytes, end to end."""

    def __init__(self, shapes: Sequence[ScreenShape | BloomShape], data: bytes | None = None):
        starts = accumulate((shape.size for shape in shapes), initial=0)
        self._filters = [
            it.make(data and data[at : at + it.size]) for it, at in zip(shapes, starts)
        ]

    def add(self, batch: Batch) -> None:
        hashes = stable_hashes(batch)
        for each in self._filters:
            each.add(hashes)

    def result(self) -> bytes:
        return b"".join(each.to_bytes() for each in self._filters)

    def sift(self, batch: Batch) -> Batch:
        """The rows that may match. An opaque key may have had another hash where this was made."""
        opaque = opaque_flags(batch)
        if opaque is not None:
            return concat([batch.select(opaque), self._sift(batch.reject(opaque))])
        return self._sift(batch)

    def _sift(self, batch: Batch) -> Batch:
        for each in self._filters:
            batch = batch.select(each.might_contain(stable_hashes(batch)))
        return batch


def union(first: bytes, second: bytes) -> bytes:
    """Merge the same slice of two filters of one shape."""
    merged = int.from_bytes(first, "little") | int.from_bytes(second, "little")
    return merged.to_bytes(len(first), "little")

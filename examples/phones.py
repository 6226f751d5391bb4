"""Phone activity per grid square, joined to a map of the city: north against south.

A tenth of the records have no square. With match_nulls=False they match nothing, not even the
map's own row without an id, and the left join still keeps them.
"""

from collections import namedtuple
from operator import add
from random import Random

import local_spark

import sparkjoins as sj

RECORDS = 200_000
SIDE = 100  # the city is SIDE x SIDE squares, numbered from its south-west corner

Activity = namedtuple("Activity", "square calls")
Square = namedtuple("Square", "id half")


def activity(number):
    random = Random(number)
    row = int(random.triangular(0, SIDE, 0.7 * SIDE))  # the centre lies to the north
    square = row * SIDE + random.randrange(SIDE)
    return Activity(None if number % 10 == 0 else square, random.randint(1, 20))


def city_map():
    squares = [Square(n, "north" if n // SIDE >= SIDE / 2 else "south") for n in range(SIDE**2)]
    return [*squares, Square(None, "off the map")]


def main(sc):
    located = sj.join(
        sc.range(RECORDS).map(activity),
        sc.parallelize(city_map()),
        "left",
        left_on="square",
        right_on="id",
        match_nulls=False,
        missing=Square(None, "unknown"),
    )
    calls = located.values().map(lambda pair: (pair[1].half, pair[0].calls)).reduceByKey(add)
    for half, count in sorted(calls.collect()):
        print(f"{half:<8}{count:>10,} calls")
    print(f"\n{sj.explain(located)}")


if __name__ == "__main__":
    with local_spark.start("phones") as context:
        main(context)

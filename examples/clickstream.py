"""Which pages lead to a purchase? Each is joined to the half hour of clicks before it."""

from datetime import datetime, timedelta
from random import Random

import local_spark

import sparkjoins as sj

CLICKS, PURCHASES, USERS = 60_000, 3000, 500
WINDOW = timedelta(minutes=30)
MIDNIGHT = datetime(2025, 3, 1)


def event(random):
    return {"user": random.randrange(USERS), "at": MIDNIGHT + random.random() * timedelta(days=1)}


def click(number):
    random = Random(number)
    return {**event(random), "page": random.choice(["/", "/", "/", "/search", "/search", "/sale"])}


def purchase(number):
    return event(Random(-1 - number / 2))


def main(sc):
    journeys = sj.interval_join(
        sc.range(PURCHASES).map(purchase),
        sc.range(CLICKS).map(click),
        "left",
        on="user",
        left_start=lambda bought: bought["at"] - WINDOW,
        left_end="at",
        right_start="at",
        missing={"page": "no click"},
    )
    for page, count in sorted(
        journeys.values().map(lambda it: it[1]["page"]).countByValue().items()
    ):
        print(f"{page:<10}{count:>7,}")


if __name__ == "__main__":
    with local_spark.start("clickstream") as context:
        main(context)

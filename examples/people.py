"""People of about the same age, paired by city. One city holds most of them, and is spread."""

from operator import itemgetter
from random import Random

import local_spark

import sparkjoins as sj

RESIDENTS = {"Tokyo": 2000, "Lyon": 200, "Bergen": 50, "Hobart": 1}


def people():
    random = Random(0)
    cities = [city for city, count in RESIDENTS.items() for _ in range(count)]
    return [{"id": n, "city": city, "age": random.randint(18, 80)} for n, city in enumerate(cities)]


def main(sc):
    pairs = sj.self_pairs(
        sc.parallelize(people(), 4),
        on="city",
        order_by=itemgetter("age"),
        where=lambda younger, older: older["age"] - younger["age"] <= 1,
        num_partitions=8,
    )
    counts = pairs.countByKey()
    for city in RESIDENTS:
        print(f"{city:<8}{counts[city]:>8,} pairs")
    print(f"\n{sj.explain(pairs)}")


if __name__ == "__main__":
    with local_spark.start("people") as context:
        main(context)

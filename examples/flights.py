"""Joins of real flight data: each one's plan, a few of its rows, and its time beside RDD.join."""

import time
from operator import itemgetter

import flight_data
import local_spark

import sparkjoins as sj

STOCK_METHODS = {"inner": "join", "left": "leftOuterJoin", "full": "fullOuterJoin"}


def timed(make_rdd):
    start = time.perf_counter()
    rdd = make_rdd()
    return rdd, rdd.count(), time.perf_counter() - start


def compare(title, left, right, how, left_on, right_on, shown):
    def stock():
        join = getattr(left.keyBy(itemgetter(*left_on)), STOCK_METHODS[how])
        return join(right.keyBy(itemgetter(*right_on)))

    joined, rows, seconds = timed(
        lambda: sj.join(left, right, how, left_on=left_on, right_on=right_on)
    )
    _, stock_rows, stock_seconds = timed(stock)
    print(f"\n== {title} ==\n{sj.explain(joined)}\n")
    for key, (flight, other) in joined.filter(lambda row: all(row[1])).take(3):
        print(f"  {flight['carrier']}{flight['flight']:<5} {key[0]:<7}", other[shown])
    print(f"\n  sj.join   {rows:>9,} rows in {seconds:5.2f} s")
    print(f"  RDD.join  {stock_rows:>9,} rows in {stock_seconds:5.2f} s")


def main(sc):
    flights, planes, airports, weather = (
        flight_data.cached(sc, table) for table in flight_data.TABLES
    )
    sj.join(planes, planes, on="tailnum").count()  # start the workers before anything is timed
    hour = ["origin", "time_hour"]
    compare("Flights and their planes", flights, planes, "left", ["tailnum"], ["tailnum"], "model")
    compare("Flights and every airport", flights, airports, "full", ["dest"], ["faa"], "name")
    compare("Flights and the hour's weather", flights, weather, "inner", hour, hour, "temp")
    unknown = sj.join(flights, planes, "anti", on="tailnum").count()
    print(f"\n{unknown:,} flights were made by a plane that is not on record (an anti join).")


if __name__ == "__main__":
    with local_spark.start("flights") as context:
        main(context)

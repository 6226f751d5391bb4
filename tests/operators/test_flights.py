"""Known answers on nycflights13, on which DuckDB and stock PySpark agree."""

from datetime import timedelta

import flight_data
import pytest

import sparkjoins as sj


@pytest.fixture(scope="module")
def tables(sc):
    cached = {table: flight_data.cached(sc, table) for table in flight_data.TABLES}
    yield cached
    for rdd in cached.values():
        rdd.unpersist()


def sides_present(joined):
    return joined.values().map(lambda pair: tuple(it is not None for it in pair)).countByValue()


@pytest.mark.parametrize("join", [sj.join, sj.shuffle_join])
def test_planes_left_and_anti(tables, join):
    inputs = tables["flights"], tables["planes"]
    left = join(*inputs, "left", on="tailnum")
    assert sides_present(left) == {(True, True): 284_170, (True, False): 336_776 - 284_170}
    assert join(*inputs, "anti", on="tailnum").count() == 52_606


def test_airports_full(tables):
    joined = sj.join(tables["flights"], tables["airports"], "full", left_on="dest", right_on="faa")
    assert sides_present(joined) == {
        (True, True): 329_174,
        (True, False): 7602,
        (False, True): 1357,
    }


def test_weather_of_the_hour(tables):
    joined = sj.join(tables["flights"], tables["weather"], on=["origin", "time_hour"])
    assert joined.count() == 335_220


def test_latest_weather_before_departure(tables):
    def departure(flight):
        return flight["time_hour"] + timedelta(minutes=flight["minute"] + flight["dep_delay"])

    departed = tables["flights"].filter(lambda flight: flight["dep_delay"] is not None)
    joined = sj.asof_join(
        departed, tables["weather"], on="origin", left_time=departure, right_time="time_hour"
    )
    ages = joined.values().map(lambda it: departure(it[0]) - it[1]["time_hour"]).collect()
    assert len(ages) == 328_521
    assert sum(ages, timedelta()) == timedelta(minutes=11_358_029)


def test_pairs_of_flights_by_one_plane_in_one_day(tables):
    day = ["tailnum", "year", "month", "day"]
    assert sj.self_pairs(tables["flights"], on=day, match_nulls=False).count() == 104_121


def test_mean_delay_by_manufacturer(tables):
    totals = sj.join_aggregate(
        tables["flights"].filter(lambda flight: flight["dep_delay"] is not None),
        tables["planes"],
        on="tailnum",
        by=lambda _, flight, plane: plane["manufacturer"],
        value=lambda _, flight, plane: (flight["dep_delay"], 1),
        combine=lambda a, b: (a[0] + b[0], a[1] + b[1]),
    )
    means = totals.mapValues(lambda total: round(total[0] / total[1], 4)).collectAsMap()
    assert (len(means), means["BOEING"], means["EMBRAER"]) == (35, 11.6935, 16.8428)


@pytest.fixture(scope="module")
def airborne(tables):
    def with_span(flight):
        start = flight["time_hour"] + timedelta(minutes=flight["minute"] + flight["dep_delay"])
        end = start + timedelta(minutes=flight["air_time"])
        return {"origin": flight["origin"], "tailnum": flight["tailnum"], "from": start, "to": end}

    flown = tables["flights"].filter(lambda it: None not in (it["dep_delay"], it["air_time"]))
    return flown.map(with_span)


@pytest.mark.parametrize(("how", "limit", "rows"), [("inner", 0, 829_533), ("anti", "64m", 12_056)])
def test_weather_while_airborne(tables, airborne, how, limit, rows):
    bounds = {"left_start": "from", "left_end": "to", "right_start": "time_hour"}
    joined = sj.interval_join(
        airborne, tables["weather"], how, on="origin", broadcast_limit=limit, **bounds
    )
    assert joined.count() == rows


def test_flights_of_one_plane_that_overlap(airborne):
    bounds = {"left_start": "from", "left_end": "to", "right_start": "from", "right_end": "to"}
    joined = sj.interval_join(airborne, airborne, on="tailnum", match_nulls=False, **bounds)
    assert joined.count() == 327_578


def test_flights_with_their_plane_airline_and_destination(sc, tables):
    dimensions = {
        "plane": sj.Dimension(tables["planes"], on="tailnum"),
        "airline": sj.Dimension(flight_data.cached(sc, "airlines"), on="carrier"),
        "airport": sj.Dimension(tables["airports"], left_on="dest", right_on="faa"),
    }
    seats = (
        sj.star_join(tables["flights"], dimensions).map(lambda row: row.plane["seats"]).collect()
    )
    assert (len(seats), sum(seats)) == (277_977, 37_694_307)

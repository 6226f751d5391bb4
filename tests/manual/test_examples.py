"""The scripts in examples/, against the same sums in plain Python."""

from collections import Counter, defaultdict
from itertools import combinations
from statistics import mean

import clickstream
import flights
import income
import people
import phones
import warehouse


def output_of(example, sc, capsys):
    example.main(sc)
    return " ".join(capsys.readouterr().out.split())


def test_income(sc, capsys):
    groups = defaultdict(list)
    for person in range(income.PEOPLE):
        country = income.country_of(person)
        for pay in income.incomes_of(person):
            groups[country, pay["year"]].append(pay["income"])
    output = output_of(income, sc, capsys)
    for (country, year), amounts in groups.items():
        assert f"{country} {year} mean {mean(amounts):,.0f} of {len(amounts):,} people" in output


def test_phones(sc, capsys):
    totals = Counter()
    for square, calls in map(phones.activity, range(phones.RECORDS)):
        totals["unknown" if square is None else "north" if square >= 5000 else "south"] += calls
    lines = [f"{half} {calls:,} calls" for half, calls in sorted(totals.items())]
    assert output_of(phones, sc, capsys).startswith(" ".join(lines) + " broadcast")


def test_people(sc, capsys):
    pairs = Counter(
        a["city"]
        for a, b in combinations(people.people(), 2)
        if a["city"] == b["city"] and abs(a["age"] - b["age"]) <= 1
    )
    lines = [f"{city} {pairs[city]:,} pairs" for city in people.RESIDENTS]
    assert output_of(people, sc, capsys).startswith(" ".join(lines) + " skew")


def test_flights(sc, capsys):
    output = output_of(flights, sc, capsys)
    for rows in ("336,776", "338,133", "335,220"):
        assert f"sj.join {rows} rows" in output
        assert f"RDD.join {rows} rows" in output
    assert "52,606 flights" in output


def test_clickstream(sc, capsys):
    clicks = defaultdict(list)
    for click in map(clickstream.click, range(clickstream.CLICKS)):
        clicks[click["user"]].append(click)
    credited, unprompted = Counter(), 0
    for purchase in map(clickstream.purchase, range(clickstream.PURCHASES)):
        before = [
            it["page"]
            for it in clicks[purchase["user"]]
            if purchase["at"] - clickstream.WINDOW <= it["at"] < purchase["at"]
        ]
        credited.update(before)
        unprompted += not before
    output = output_of(clickstream, sc, capsys)
    for page, count in {**credited, "no click": unprompted}.items():
        assert f"{page} {count:,}" in output


def test_warehouse(sc, capsys):
    revenue = Counter()
    for sale in map(warehouse.sale, range(warehouse.SALES)):
        product = warehouse.product(sale["sku"])
        if product["kind"] == "book":
            country = warehouse.COUNTRIES.get(warehouse.shop(sale["shop"])["country"], "unknown")
            revenue[country] += sale["units"] * product["price"]
    lines = [f"{country} {total:,}" for country, total in sorted(revenue.items())]
    assert output_of(warehouse, sc, capsys).startswith(" ".join(lines) + " broadcast")

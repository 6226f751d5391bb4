"""The scripts in examples/, against the same sums in plain Python."""

from collections import Counter, defaultdict
from itertools import combinations
from statistics import mean

import flights
import income
import people
import phones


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

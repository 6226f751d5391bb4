"""A star schema: book sales by country. The country is reached through the shop."""

from operator import add
from random import Random

import local_spark

import sparkjoins as sj

SALES, PRODUCTS, SHOPS = 100_000, 2000, 40
COUNTRIES = {"CL": "Chile", "JP": "Japan", "NO": "Norway"}


def sale(number):
    random = Random(number)
    return {
        "sku": random.randrange(PRODUCTS),
        "shop": random.randrange(SHOPS),
        "units": random.randint(1, 3),
    }


def product(sku):
    return {"sku": sku, "kind": "toy" if sku % 5 else "book", "price": 5 + sku % 30}


def shop(number):
    return {"id": number, "country": [*COUNTRIES, None][number % 4]}


def main(sc):
    books = sc.range(PRODUCTS).map(product).filter(lambda it: it["kind"] == "book")
    countries = sj.broadcast(sc.parallelize(COUNTRIES.items()))  # could serve other joins too
    rows = sj.star_join(
        sc.range(SALES).map(sale),
        {
            "shop": sj.Dimension(sc.range(SHOPS).map(shop), left_on="shop", right_on="id"),
            "country": sj.Dimension(countries, via="shop", left_on="country", how="left"),
            "book": sj.Dimension(books, on="sku", validate="m:1"),
        },
        missing="unknown",
    )
    revenue = rows.map(lambda row: (row.country, row.fact["units"] * row.book["price"]))
    for country, total in sorted(revenue.reduceByKey(add).collect()):
        print(f"{country:<8}{total:>10,}")
    print(f"\n{sj.explain(rows)}")


if __name__ == "__main__":
    with local_spark.start("warehouse") as context:
        main(context)

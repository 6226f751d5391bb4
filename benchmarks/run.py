"""Run workloads beside their peers: python -m benchmarks.run [NAME ...] [--publish]"""

from __future__ import annotations

import argparse
from functools import partial

from benchmarks import joins, memory, operators, programs, report, startup, sweep, tables, warehouse


def _joins(workloads: dict[str, joins.Workload]) -> dict:
    return {name: partial(joins.run, name, workload) for name, workload in workloads.items()}


# One table of docs/performance.md for each.
GROUPS = {
    "programs": {
        "pagerank": programs.pagerank,
        **{name: partial(programs.tpch, name) for name in programs.QUERIES},
        **{name: partial(programs.keyed_call, name) for name in programs.CALLS},
        **{name: partial(programs.sort, name) for name in ("sort-costly-map", "sort-cheap-map")},
        **{name: partial(programs.records, name) for name in ("records", "records-cached")},
        "sweep": sweep.sweep,
        "tiny-partitions": startup.tiny_partitions,
        "first-call": startup.first_call,
    },
    "joins": {**_joins(joins.JOINS), "reuse": joins.reuse},
    "objects": {**_joins(joins.OBJECTS), "rows": joins.rows_from_parquet},
    "tables": {
        **{name: partial(tables.join, name) for name in ("table-selective", "table-full")},
        "table-range": tables.skipping,
        "table-rows": tables.making_rows,
        "to-dataframe": tables.to_dataframe,
    },
    "operators": {
        **{name: partial(operators.run, name, it) for name, it in operators.OPERATORS.items()},
        **{
            name: partial(warehouse.interval_scaling, name)
            for name in ("intervals-one-key", "intervals-no-key")
        },
        **{name: partial(warehouse.small_history, name) for name in ("versions", "as-of-small")},
        "star": warehouse.star,
        "ten-lookups": warehouse.ten_lookups,
        "daily": warehouse.daily,
    },
    "shapes": {
        **_joins(joins.SHAPES),
        **{name: partial(memory.run, name) for name in memory.WORKLOADS},
        **{name: partial(memory.beside_stock, name) for name in memory.PROGRAMS},
    },
}
WORKLOADS = {name: run for group in GROUPS.values() for name, run in group.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Names: {' '.join(WORKLOADS)}")
    parser.add_argument("names", nargs="*", help="the workloads to run; by default, all")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    parser.add_argument("--publish", action="store_true", help="rewrite docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.names) - WORKLOADS.keys():
        parser.error(f"no workload named {', '.join(sorted(unknown))}; see --help")
    names = options.names or list(WORKLOADS)
    if options.publish and (absent := WORKLOADS.keys() - {*names, *report.remembered()}):
        parser.error(f"--publish rewrites every table; first run {' '.join(sorted(absent))}")
    for name in names:
        results = WORKLOADS[name](options.repeats)
        report.remember(name, results)
        print(*results, sep="\n", flush=True)
    if options.publish:
        report.publish({group: list(workloads) for group, workloads in GROUPS.items()})


if __name__ == "__main__":
    main()

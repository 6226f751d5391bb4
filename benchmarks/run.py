"""Run workloads beside their peers: python -m benchmarks.run [NAME ...] [--publish]"""

from __future__ import annotations

import argparse
from functools import partial

from benchmarks import joins, memory, operators, report

WORKLOADS = {
    **{name: partial(joins.run, name, it, False) for name, it in joins.CHOSEN_FOR.items()},
    "reuse": joins.reuse,
    **{name: partial(joins.run, name, it, False) for name, it in joins.VARIANTS.items()},
    **{name: partial(operators.run, name, it) for name, it in operators.OPERATORS.items()},
    **{
        f"{name}-text": partial(joins.run, f"{name}, from text", it, True)
        for name, it in joins.CHOSEN_FOR.items()
    },
    **{name: partial(memory.run, name) for name in memory.WORKLOADS},
}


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
        parser.error(f"--publish rewrites the whole table; first run {' '.join(sorted(absent))}")
    print(report.table([]))
    for name in names:
        results = WORKLOADS[name](options.repeats)
        report.remember(name, results)
        print(report.table(results).split("\n", 2)[2], flush=True)
    if options.publish:
        report.publish(list(WORKLOADS))


if __name__ == "__main__":
    main()

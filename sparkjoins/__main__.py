"""Run a PySpark script, unchanged, under `sparkjoins.install()`."""

from __future__ import annotations

import os
import sys


def main() -> None:
    # Under spark-submit this file is run by its path, which puts the package's own folder first.
    here = os.path.dirname(os.path.abspath(__file__))
    if os.path.abspath(sys.path[0]) == here:
        sys.path[0] = os.path.dirname(here)

    import argparse
    import logging
    import runpy

    from sparkjoins import install

    parser = argparse.ArgumentParser(prog="python -m sparkjoins", description=__doc__)
    parser.add_argument("--auto", action="store_true", help="let the chooser pick each join")
    parser.add_argument("--verbose", action="store_true", help="say which calls are taken over")
    parser.add_argument(
        "--path", action="store_true", help="print this file's path, for spark-submit"
    )
    parser.add_argument("job", nargs=argparse.REMAINDER, help="the script and its arguments")
    options = parser.parse_args()
    if options.path:
        print(os.path.abspath(__file__))
        return
    if not options.job or not os.path.exists(options.job[0]):
        parser.error(f"no such script: {options.job[0]}" if options.job else "name a script to run")
    if options.verbose:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("sparkjoins: %(message)s"))
        logging.getLogger("sparkjoins").addHandler(handler)
        logging.getLogger("sparkjoins").setLevel(logging.INFO)
    install(options.auto)
    sys.argv[:] = options.job
    sys.path[0] = os.path.dirname(os.path.realpath(options.job[0]))
    runpy.run_path(options.job[0], run_name="__main__")


if __name__ == "__main__":
    main()

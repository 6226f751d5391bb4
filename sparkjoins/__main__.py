"""Run a PySpark job, unchanged, under `sparkjoins.install()`."""

from __future__ import annotations

import builtins
import os
import sys
from types import ModuleType, TracebackType
from typing import Any

_USAGE = "%(prog)s [--auto] [--report] [--verbose] (job.py | -m package.job) [ARGS ...]"
# Under -P or -I, Python puts neither a script's folder nor the current one on the path.
_IS_PATH_SAFE = getattr(sys.flags, "safe_path", sys.flags.isolated)


def main() -> None:
    # Under spark-submit this file is run by its path, which puts the package's own folder first.
    here = os.path.dirname(os.path.realpath(__file__))
    if os.path.realpath(sys.path[0]) == here:
        sys.path[0] = os.path.dirname(here)

    import argparse
    import logging

    from sparkjoins import install

    parser = argparse.ArgumentParser("python -m sparkjoins", _USAGE, __doc__)
    parser.add_argument("--auto", action="store_true", help="let the chooser pick each join")
    parser.add_argument("--report", action="store_true", help="say what each line did, at the end")
    parser.add_argument("--verbose", action="store_true", help="say which calls are taken over")
    parser.add_argument(
        "--path", action="store_true", help="print this file's path, for spark-submit"
    )
    own, is_module, job = _split(sys.argv[1:])
    options = parser.parse_args(own)
    if options.path:
        print(os.path.abspath(__file__))
        return
    if not job:
        parser.error(f"name a {'module' if is_module else 'script'} to run")
    if not is_module and not os.path.exists(job[0]):
        parser.error(f"no such script: {job[0]}")
    if options.verbose:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("sparkjoins: %(message)s"))
        logging.getLogger("sparkjoins").addHandler(handler)
        logging.getLogger("sparkjoins").setLevel(logging.INFO)
    install(options.auto)
    if options.report:
        _report_at_exit()
    if __spec__ is None and "PYSPARK_GATEWAY_PORT" in os.environ:
        _name_application(os.path.basename(os.path.normpath(job[0])))
    try:
        _run(is_module, job)
    except SystemExit:
        raise
    except BaseException:
        _hide_own_frames()
        raise


def _split(arguments: list[str]) -> tuple[list[str], bool, list[str]]:
    """Our options, whether the job is a module, and its command line, which argparse would edit."""
    for at, argument in enumerate(arguments):
        own, rest = arguments[:at], arguments[at + 1 :]
        if argument.startswith("-m"):
            return own, True, rest if argument == "-m" else [argument[2:], *rest]
        if argument == "--":
            return own, False, rest
        if not argument.startswith("-"):
            return own, False, [argument, *rest]
    return arguments, False, []


def _report_at_exit() -> None:
    """After the job's threads and its own exit functions, and after any traceback."""
    import atexit

    from sparkjoins.reporting.report import all_reports

    def show() -> None:
        for report in all_reports():
            print(f"\nsparkjoins: {report}", file=sys.stderr)

    atexit.register(show)


def _name_application(name: str) -> None:
    """Unless it was given a name, spark-submit has called the application after this file."""
    from pyspark.java_gateway import launch_gateway

    # A connection of our own, since SparkConf behaves otherwise once PySpark has made its one.
    gateway = launch_gateway()
    try:
        system = gateway.jvm.java.lang.System
        if system.getProperty("spark.app.name") == os.path.basename(__file__):
            system.setProperty("spark.app.name", name)
    finally:
        gateway.close()


def _run(is_module: bool, job: list[str]) -> None:
    """As the interpreter does. `runpy.run_path` would take `__main__` back when the job returns."""
    import pkgutil
    import runpy

    module = ModuleType("__main__")
    vars(module)["__builtins__"] = builtins
    if sys.version_info < (3, 14):
        module.__annotations__ = {}
    sys.modules["__main__"] = module
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    if not _IS_PATH_SAFE:
        del sys.path[0]
    if is_module:
        sys.argv[:] = ["-m", *job[1:]]
        _put_first(os.getcwd())
        run_as_main(job[0])
        return
    sys.argv[:] = job
    path = os.path.join(os.getcwd(), job[0])
    if pkgutil.get_importer(path) is not None:  # a folder or a zip
        sys.path.insert(0, path)
        run_as_main("__main__", alter_argv=False)
    else:
        _put_first(os.path.dirname(os.path.realpath(path)))
        _run_script(path, module)


def _put_first(folder: str) -> None:
    if not _IS_PATH_SAFE:
        sys.path.insert(0, folder)


def _run_script(path: str, module: ModuleType) -> None:
    from importlib.machinery import SourceFileLoader, SourcelessFileLoader

    loader: Any
    if path.endswith(".pyc"):
        loader = SourcelessFileLoader("__main__", path)
        code = loader.get_code("__main__")
    else:
        loader = SourceFileLoader("__main__", path)
        code = compile(loader.get_data(path), path, "exec", dont_inherit=True)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader)
    exec(code, vars(module))


def _hide_own_frames() -> None:
    """The interpreter still reports the job's error and exits, so the status is its own too."""
    hook = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, last: TracebackType | None) -> None:
        sys.excepthook = hook
        shown = last
        while last is not None:
            if last.tb_frame.f_globals is globals():
                shown = last.tb_next
            last = last.tb_next
        hook(kind, error.with_traceback(shown), shown)

    sys.excepthook = report


if __name__ == "__main__":
    main()

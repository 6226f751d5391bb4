"""`python -m sparkjoins JOB` prints what `python JOB` prints, and ends as it does."""

import os
import py_compile
import subprocess
import sys
import zipapp
from pathlib import Path

import pytest

import sparkjoins

LAUNCHER = Path(sparkjoins.__file__).with_name("__main__.py")

LOOKS_AROUND = """
import atexit, pickle, sys, threading

class Model:
    size: int

def later(when):
    print(when, vars(sys.modules["__main__"]) is globals(), pickle.dumps(Model()), sys.argv)

def outlive():
    threading.main_thread().join()
    later("in a thread")

print(sorted(globals()), type(__builtins__), Model.__annotations__)
print(__name__, __file__, __package__, __cached__, __doc__, type(__loader__))
print(__spec__ and (__spec__.name, __spec__.origin), sys.argv, sys.path)
atexit.register(later, "at exit")
threading.Thread(target=outlive).start()
"""
ARGUMENTS = ["--auto", "--", "-m", "two words", "-h"]


def python(folder, *arguments):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(LAUNCHER.parent.parent)},
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout, done.stderr


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    (folder / "package").mkdir()
    (folder / "package/__init__.py").write_text("import sys; print(sys.argv)")
    for name in ("job.py", "package/job.py", "package/__main__.py"):
        (folder / name).write_text(LOOKS_AROUND)
    (folder / "link.py").symlink_to("package/job.py")
    zipapp.create_archive(folder / "package", folder / "job.zip")
    py_compile.compile(folder / "job.py", folder / "compiled.pyc")
    return folder


@pytest.mark.parametrize(
    "job",
    [
        "job.py",
        "./package/job.py",
        "link.py",
        "compiled.pyc",
        "package",
        "job.zip",
        "-m package.job",
        "-mpackage",
    ],
)
def test_a_job_sees_what_it_sees_under_python(jobs, job):
    command = [*job.split(), *ARGUMENTS]
    expected = python(jobs, *command)
    assert "at exit True" in expected[1]
    assert python(jobs, "-m", "sparkjoins", "--auto", *command) == expected


@pytest.mark.parametrize("job", ["package/job.py", "-m job"])
def test_the_launcher_runs_by_its_path_too(jobs, job):
    assert python(jobs, LAUNCHER, *job.split()) == python(jobs, *job.split())


@pytest.mark.skipif(sys.version_info < (3, 11), reason="-P is new in Python 3.11")
def test_a_safe_path_stays_safe(jobs):
    assert python(jobs, "-P", "-m", "sparkjoins", "job.py") == python(jobs, "-P", "job.py")


ENDINGS = {
    "an error": "def fail():\n    raise ValueError('bad') from KeyError(1)\nfail()",
    "bad syntax": "def (",
    "a status": "raise SystemExit(3)",
    "an interrupt": "raise KeyboardInterrupt",
    "its own hook": (
        "import sys, traceback\n"
        "sys.excepthook = lambda kind, error, last: print(traceback.format_tb(last))\n"
        "1 / 0"
    ),
}


@pytest.mark.parametrize(
    ("ending", "job"), [*((it, "job.py") for it in ENDINGS), ("an error", "-m job")]
)
def test_a_job_ends_as_it_does_under_python(tmp_path, ending, job):
    (tmp_path / "job.py").write_text(ENDINGS[ending])
    expected = python(tmp_path, *job.split())
    assert expected[0] != 0
    assert python(tmp_path, "-m", "sparkjoins", *job.split()) == expected


def test_a_module_runs_under_install(tmp_path):
    (tmp_path / "job.py").write_text("import pyspark; print(pyspark.RDD.join.__code__.co_filename)")
    assert python(tmp_path, "-m", "sparkjoins", "-m", "job")[1].startswith(str(LAUNCHER.parent))


@pytest.mark.parametrize(
    ("job", "status", "words"),
    [
        ("", 2, "name a script to run"),
        ("-m", 2, "name a module to run"),
        ("absent.py", 2, "no such script: absent.py"),
        ("-m absent", 1, "No module named absent"),
    ],
)
def test_a_missing_job_is_named(tmp_path, job, status, words):
    ended, _, errors = python(tmp_path, "-m", "sparkjoins", *job.split())
    assert ended == status
    assert words in errors


FAILS_AFTER_A_RETRY = """
from pyspark import SparkContext, TaskContext

def flaky(rows):
    yield from rows
    assert TaskContext.get().attemptNumber()

with SparkContext("local[2,2]") as sc:
    sc.setLogLevel("OFF")
    totals = sc.range(100, numSlices=2).mapPartitions(flaky).keyBy(lambda n: n % 7).reduceByKey(max)
    print(totals.mapPartitions(flaky).count())
raise SystemExit(3)
"""


def test_the_report_is_on_stderr_after_a_stop_and_a_failure(tmp_path):
    (tmp_path / "job.py").write_text(FAILS_AFTER_A_RETRY)
    status, printed, errors = python(tmp_path, "-m", "sparkjoins", "--report", "job.py")
    assert (status, printed) == (3, "7\n")
    assert errors.splitlines()[-1].split()[:5] == [
        "job.py:10",
        "reduceByKey",
        "shuffle",
        "100",
        "7",
    ]

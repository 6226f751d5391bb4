"""Each job in `jobs/` is an application of its own. It writes what it saw, and a test judges it."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
JOBS = Path(__file__).parent / "jobs"
STRATEGIES = ["join", "broadcast_join", "shuffle_join", "bloom_join", "skew_join", "merge_join"]


def run_job(name, folder, *arguments, launcher=(sys.executable,), status=0, **environment):
    done = subprocess.run(
        [*map(str, launcher), str(JOBS / f"{name}.py"), *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert done.returncode == status, done.stdout[-6000:]
    return json.loads((folder / "seen.json").read_text())

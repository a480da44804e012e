"""The wall time and peak memory of a whole process."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

# Linux counts the parent's memory into a child's peak, so a small launcher stands between.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
seconds = time.perf_counter() - start
with open(sys.argv[1], "w") as report:
    print(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=report)
sys.exit(status != 0)
"""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    output: str


def measure(command: Sequence[str | Path], feed: Iterable[bytes] = ()) -> Run:
    """Run a command with `feed` on its standard input; stop the benchmark if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        report, output, errors = (Path(folder) / name for name in ("report", "output", "errors"))
        with output.open("wb") as out, errors.open("wb") as err:
            launch = [sys.executable, "-S", "-c", _LAUNCHER, report, *command]
            process = subprocess.Popen(launch, stdin=subprocess.PIPE, stdout=out, stderr=err)
            assert process.stdin is not None
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.writelines(feed)
            if process.wait():
                raise SystemExit(f"{command[0]} failed:\n{errors.read_text()}")
        seconds, cpu_seconds, kibibytes = map(float, report.read_text().split())
        return Run(seconds, cpu_seconds, kibibytes * 1024 / 1e6, output.read_text())

"""The wall time and peak memory of a whole process."""

import contextlib
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

_SAMPLE_SECONDS = 0.5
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


def _tree_kibibytes(pid: int) -> int:
    """The memory of a process's descendants now. A page that they share counts once."""
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # it has just ended
            children[int(stat.read_text().rpartition(")")[2].split()[1])].append(stat.parent)
    total, tree = 0, children[pid]
    for folder in tree:
        tree += children[int(folder.name)]
        with contextlib.suppress(OSError):
            usage = (folder / "smaps_rollup").read_text()
            total += sum(map(int, re.findall(r"\nPss: +(\d+)", usage)))
    return total


def _sample_tree(process: subprocess.Popen) -> int:
    peak = 0
    while process.poll() is None:
        peak = max(peak, _tree_kibibytes(process.pid))
        time.sleep(_SAMPLE_SECONDS)
    return peak


def measure(
    command: Sequence[str | Path], feed: Iterable[bytes] = (), whole_tree: bool = False
) -> Run:
    """Run a command with `feed` on its standard input; stop the benchmark if it fails.

    The peak is that of its largest process or, with `whole_tree`, the largest sampled sum of all.
    """
    with tempfile.TemporaryDirectory() as folder:
        report, output, errors = (Path(folder) / name for name in ("report", "output", "errors"))
        with output.open("wb") as out, errors.open("wb") as err:
            launch = [sys.executable, "-S", "-c", _LAUNCHER, report, *command]
            process = subprocess.Popen(launch, stdin=subprocess.PIPE, stdout=out, stderr=err)
            assert process.stdin is not None
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.writelines(feed)
            together = _sample_tree(process) if whole_tree else 0
            if process.wait():
                raise SystemExit(f"{command[0]} failed:\n{errors.read_text()}")
        seconds, cpu_seconds, kibibytes = map(float, report.read_text().split())
        return Run(seconds, cpu_seconds, max(kibibytes, together) * 1024 / 1e6, output.read_text())

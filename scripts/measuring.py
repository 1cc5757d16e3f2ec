"""What a call or a command costs."""

import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

LAMDA = [sys.executable, "-m", "lamda_jax.cli.main"]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(
    words: list[str], folder: Path, mark: str | None = None, until: str | None = None, **environment: str
) -> Cost:
    """Runs a command, and stops it if it prints `until`.

    With `mark`, its seconds are the median between the lines of output that hold it.
    """
    started, lines = time.perf_counter(), []
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment |= {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(words, cwd=folder, env=os.environ | environment, text=True, **pipes) as process:
        for line in process.stdout or ():
            lines.append((time.perf_counter(), line))
            if until and until in line:
                process.terminate()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(words)} failed:\n{''.join(line for _, line in lines[-30:])}")
    seconds = time.perf_counter() - started
    if mark:
        ends = [at for at, line in lines if mark in line]
        seconds = statistics.median(after - before for before, after in itertools.pairwise(ends))
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)

"""A run's numbers, in `metrics.jsonl`, TensorBoard and a progress bar."""

import concurrent.futures
import contextlib
import json
import logging
import mmap
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from etils import epath, epy
from tqdm import tqdm

from lamda_jax import storage
from lamda_jax.run_folder import EVENTS, METRICS

with epy.lazy_imports():
    from tensorboard.compat.proto import event_pb2
    from tensorboard.summary.writer import record_writer

_SHOWN = {"loss": "{:.3f}", "tokens_per_second": "{:,.0f}", "utilisation": "{:.0%}"}
_LONGEST_LINE = 1 << 20

logger = logging.getLogger(__name__)


def read_metrics(folder: epath.PathLike) -> list[dict[str, float]]:
    path = epath.Path(folder) / METRICS
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def last_metrics(folder: epath.PathLike) -> dict[str, float] | None:
    """In a time that does not grow with the run."""
    path = epath.Path(folder) / METRICS
    if not (path.exists() and (size := path.stat().length)):
        return None
    with path.open("rb") as file:
        file.seek(max(size - _LONGEST_LINE, 0))
        return json.loads(file.read().splitlines()[-1])


class Journal:
    """Opens after `step` finished steps. What an interrupted run wrote past its checkpoint is dropped.

    `may_write` raises once the folder is no longer this run's.
    """

    def __init__(self, folder: epath.Path, step: int, train_steps: int, may_write: Callable[[], None] = lambda: None):
        self._may_write = may_write
        self._uploads = _Uploads(folder, step, may_write) if storage.is_remote(folder) else None
        local = self._uploads.local if self._uploads else Path(folder)
        self._path = local / METRICS
        with self._path.open("a+b") as file:
            if file.tell():
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    length = _length_up_to(step, content)
                file.truncate(length)
        (local / EVENTS).mkdir(exist_ok=True)
        # TensorBoard's own writers hand events to a thread, from which a failed write does not come back to us.
        self._board = record_writer.RecordWriter((local / EVENTS / f"events.out.tfevents.{time.time():.6f}").open("xb"))
        self._event(0, file_version="brain.Event:2")
        self._event(step + 1, session_log={"status": "START"})  # TensorBoard drops what it had from there on.
        # A log file gets a line now and then, where a terminal gets a moving bar.
        interval = 0.2 if os.isatty(2) else 60
        quiet = not logger.isEnabledFor(logging.INFO)
        self._bar = tqdm(
            total=train_steps, initial=step, unit="step", mininterval=interval, maxinterval=interval, disable=quiet
        )

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        self._may_write()
        self._event(step, summary={"value": [{"tag": k, "simple_value": v} for k, v in metrics.items()]})
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **metrics}) + "\n")
        self._bar.set_postfix({name: form.format(metrics[name]) for name, form in _SHOWN.items()}, refresh=False)
        self._bar.update(step - self._bar.n)

    def flush(self) -> None:
        if self._uploads:
            self._uploads.begin()

    def wait(self) -> None:
        """Until what was flushed is in the run's folder."""
        if self._uploads:
            self._uploads.wait()

    def close(self) -> None:
        self._bar.close()
        self._board.close()
        if self._uploads:
            self._uploads.close()

    def _event(self, step: int, **content: Any) -> None:
        self._board.write(event_pb2.Event(wall_time=time.time(), step=step, **content).SerializeToString())
        self._board.flush()


class _Uploads:
    """Object storage cannot append, so the files are written to a disk, and from there whole, in the background."""

    def __init__(self, folder: epath.Path, step: int, may_write: Callable[[], None]):
        self._folder, self._may_write = folder, may_write
        self._scratch, self._thread = tempfile.TemporaryDirectory(), concurrent.futures.ThreadPoolExecutor(1, "journal")
        self.local = Path(self._scratch.name)
        self._earlier = self._thread.submit(self._download, step)
        self._latest: concurrent.futures.Future[Any] = self._earlier
        self._files: dict[Path, bytes] = {}

    def begin(self) -> None:
        """Uploads that fall behind skip to the newest content."""
        if self._latest.done():
            self.wait()
        self._files = {path: path.read_bytes() for path in self.local.rglob("*") if path.is_file()}
        if self._latest is self._earlier or self._latest.running() or self._latest.done():
            self._latest = self._thread.submit(self._upload)

    def wait(self) -> None:
        self._latest.result()

    def close(self) -> None:
        with self._scratch, self._thread:
            self.begin()
            self.wait()

    def _download(self, step: int) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            content = (self._folder / METRICS).read_bytes()
            return content[: _length_up_to(step, content)]
        return b""

    def _upload(self) -> None:
        for path, content in self._files.items():
            earlier = self._earlier.result() if path.name == METRICS else b""
            self._may_write()
            storage.write_whole(self._folder / path.relative_to(self.local), earlier + content)


def _length_up_to(step: int, content: bytes | mmap.mmap) -> int:
    """Reads from the end, so that a long run resumes as fast as a short one."""
    end = content.rfind(b"\n") + 1
    while end:
        start = content.rfind(b"\n", 0, end - 1) + 1
        with contextlib.suppress(ValueError):  # A kill or a full disk can leave half a line.
            if json.loads(content[start:end])["step"] <= step:
                break
        end = start
    return end

"""A run's numbers, in `metrics.jsonl`, TensorBoard and a progress bar."""

import contextlib
import json
import logging
import os
import time
from collections.abc import Mapping
from typing import Any

from etils import epath
from tqdm import tqdm

from lamda_jax import storage
from lamda_jax.run_folder import EVENTS, METRICS

_SHOWN = {"loss": "{:.3f}", "tokens_per_second": "{:,.0f}", "utilisation": "{:.0%}"}

logger = logging.getLogger(__name__)


def read_metrics(folder: epath.PathLike) -> list[dict[str, float]]:
    path = epath.Path(folder) / METRICS
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


class Journal:
    """Opens after `step` finished steps. What an interrupted run wrote past its checkpoint is dropped."""

    def __init__(self, folder: epath.Path, step: int, train_steps: int):
        # Imported late, since it imports PyTorch where that is installed. Its `SummaryWriter` is not used:
        # after a failed write, that one's thread dies and the next write waits for ever.
        from tensorboardX.event_file_writer import EventsWriter

        self._path = folder / METRICS
        kept = _up_to(step, self._path.read_bytes() if self._path.exists() else b"")
        storage.write_whole(self._path, kept)
        # Object storage cannot append, so there the lines are held and the file is written again.
        self._held = bytearray(kept) if storage.is_remote(folder) else None
        (folder / EVENTS).mkdir(exist_ok=True)
        self._board = EventsWriter(os.fspath(folder / EVENTS / "events"), f".{time.time_ns()}")
        self._event(step + 1, session_log={"status": "START"})  # TensorBoard drops what it had from there on.
        # A log file gets a line now and then, where a terminal gets a moving bar.
        interval = 0.2 if os.isatty(2) else 60
        quiet = not logger.isEnabledFor(logging.INFO)
        self._bar = tqdm(
            total=train_steps, initial=step, unit="step", mininterval=interval, maxinterval=interval, disable=quiet
        )

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        line = json.dumps({"step": step, **metrics}).encode() + b"\n"
        self._event(step, summary={"value": [{"tag": k, "simple_value": v} for k, v in metrics.items()]})
        if self._held is not None:
            self._held += line
        else:
            with self._path.open("ab") as file:
                file.write(line)
            self._board.flush()
        self._bar.set_postfix({name: form.format(metrics[name]) for name, form in _SHOWN.items()}, refresh=False)
        self._bar.update(step - self._bar.n)

    def flush(self) -> None:
        if self._held is not None:
            storage.write_whole(self._path, bytes(self._held))
            self._board.flush()

    def close(self) -> None:
        self._bar.close()
        self.flush()
        self._board.close()

    def _event(self, step: int, **content: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._board.write_event(Event(wall_time=time.time(), step=step, **content))


def _up_to(step: int, content: bytes) -> bytes:
    lines = content.splitlines()
    while lines:
        with contextlib.suppress(ValueError):  # A kill or a full disk can leave half a line.
            if json.loads(lines[-1])["step"] <= step:
                break
        lines.pop()
    return b"".join(line + b"\n" for line in lines)

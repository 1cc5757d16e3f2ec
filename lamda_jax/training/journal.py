"""A run's numbers, in `metrics.jsonl`, TensorBoard and a progress bar."""

import json
import logging
import os
from collections.abc import Mapping

from etils import epath
from tqdm import tqdm

from lamda_jax import storage

METRICS_FILE = "metrics.jsonl"
_SHOWN = {"loss": "{:.3f}", "tokens_per_second": "{:,.0f}", "utilisation": "{:.0%}"}

logger = logging.getLogger(__name__)


def read_metrics(folder: epath.PathLike) -> list[dict[str, float]]:
    return [json.loads(line) for line in (epath.Path(folder) / METRICS_FILE).read_bytes().splitlines()]


class Journal:
    """Opens after `step` finished steps. What an interrupted run wrote past its checkpoint is dropped."""

    def __init__(self, folder: epath.Path, step: int, train_steps: int):
        from tensorboardX import (
            SummaryWriter,
        )  # It imports PyTorch where that is installed, which takes seconds.

        self._path = folder / METRICS_FILE
        kept = _up_to(step, self._path.read_bytes() if self._path.exists() else b"")
        storage.write_whole(self._path, kept)
        # Object storage cannot append, so there the lines are held and the file is written again.
        self._held = bytearray(kept) if storage.is_remote(folder) else None
        self._board = SummaryWriter(os.fspath(folder / "tensorboard"), purge_step=step + 1, flush_secs=30)
        # A log file gets a line now and then, where a terminal gets a moving bar.
        interval = 0.2 if os.isatty(2) else 60
        quiet = not logger.isEnabledFor(logging.INFO)
        self._bar = tqdm(
            total=train_steps,
            initial=step,
            unit="step",
            mininterval=interval,
            maxinterval=interval,
            disable=quiet,
        )

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        line = json.dumps({"step": step, **metrics}).encode() + b"\n"
        if self._held is not None:
            self._held += line
        else:
            with self._path.open("ab") as file:
                file.write(line)
        for name, value in metrics.items():
            self._board.add_scalar(name, value, step)
        self._bar.set_postfix(
            {name: form.format(metrics[name]) for name, form in _SHOWN.items()}, refresh=False
        )
        self._bar.update(step - self._bar.n)

    def flush(self) -> None:
        if self._held is not None:
            storage.write_whole(self._path, bytes(self._held))

    def close(self) -> None:
        self._bar.close()
        self.flush()
        self._board.close()


def _up_to(step: int, content: bytes) -> bytes:
    end = content.rfind(b"\n") + 1  # A kill can leave half a line.
    while end:
        start = content.rfind(b"\n", 0, end - 1) + 1
        if json.loads(content[start:end])["step"] <= step:
            break
        end = start
    return content[:end]

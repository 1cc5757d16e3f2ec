"""Everything that was sampled and scored, in order. Replaying it gives the pool of any round.

pool.json             what the pool was made with
pool.jsonl            the pool after the latest round, for people to read
log/ROUND-PART.json   written once its outputs are sampled, and again once they are scored
"""

import collections
import dataclasses
import functools
import hashlib
import itertools
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath
from tqdm import tqdm

from lamda_jax import hosts, storage
from lamda_jax.correction.judging import judge
from lamda_jax.correction.pool import FORMAT_VERSION, Pool, Scored, Source
from lamda_jax.correction.tasks.task import Input, Task
from lamda_jax.data.differences import differences
from lamda_jax.errors import InputError, Stopped
from lamda_jax.training.stopping import stop_requests

SNAPSHOT, _MADE_WITH = "pool.jsonl", "pool.json"
_OUTPUTS_A_PART, _SCORED_AT_ONCE = 256, 64

logger = logging.getLogger(__name__)


class Sampled(NamedTuple):
    x: int
    asked: int
    """How many of the input's samples these are. A later request goes on from their sum."""
    texts: Sequence[str]
    source: Source


def identity(one: Input) -> str:
    """Changes with anything that a value function can see."""
    row = json.dumps([one.prompt, one.record.fields], default=str, sort_keys=True)
    return hashlib.sha256(row.encode()).hexdigest()[:16]


def as_first_named(generator: dict[str, Any], folder: epath.Path) -> dict[str, Any]:
    """A generator's description, with its path spelt as the pool in `folder` has it if both lead to one place."""
    path, field = folder / _MADE_WITH, {"model": "model", "drafts": "path"}.get(generator.get("kind", ""))
    if not (field and path.exists()):
        return generator
    first = storage.read_versioned(path, FORMAT_VERSION).get("made_with", {}).get("generator", {}).get(field)
    return generator | {field: first} if first and storage.is_same(first, generator[field]) else generator


@dataclasses.dataclass(frozen=True)
class PoolLog:
    folder: epath.Path
    pool: Pool
    task: Task
    with_feedback: bool

    def claim(self, made_with: Mapping[str, Any]) -> None:
        """Refuses to mix the outputs of two generators, or the values of two tasks."""

        def on_leader() -> None:
            path, wanted = self.folder / _MADE_WITH, json.loads(json.dumps(made_with))
            if not self._parts(0):
                storage.write_json(path, {"format_version": FORMAT_VERSION, "made_with": wanted})
            elif found := list(differences(storage.read_versioned(path, FORMAT_VERSION).get("made_with"), wanted)):
                raise InputError(
                    f"{self.folder} holds a pool that was made otherwise: {'; '.join(found)}. Name a new MODEL_DIR."
                )

        hosts.on_leader(on_leader)

    def collect(self, round: int, *sources: Callable[[Mapping[int, int]], Iterable[Sampled]]) -> None:
        """Adds a round's stored outputs to the pool, and then those of each source, which is told what `asked` is."""
        parts, asked = hosts.on_leader(lambda: self._parts(round)), collections.Counter[int]()
        for path in parts:
            entries = hosts.on_leader(functools.partial(_read, path))
            for entry in entries:
                if entry["input"] in self._places:
                    asked[self._places[entry["input"]]] += entry["asked"]
            self._admit(round, path, entries)
        free = int(parts[-1].stem.partition("-")[2]) + 1 if parts else 0  # A damaged part may have been deleted.
        paths = (self.folder / "log" / f"{round:04}-{part:08}.json" for part in itertools.count(free))
        for source in sources:
            self._take(round, source(asked), paths)

    def write_snapshot(self) -> None:
        hosts.on_leader(lambda: storage.write_json_lines(self.folder / SNAPSHOT, self.pool.rows()))

    @functools.cached_property
    def _identities(self) -> list[str]:
        return [identity(one) for one in self.pool.inputs]

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {name: x for x, name in enumerate(self._identities)}

    def _parts(self, round: int) -> list[epath.Path]:
        log = self.folder / "log"
        return sorted(log.glob(f"{round:04}-{'[0-9]' * 8}.json"), key=str) if log.exists() else []

    def _take(self, round: int, sampled: Iterable[Sampled], paths: Iterator[epath.Path]) -> None:
        """Whatever ends it, what has been sampled is saved."""
        waiting: list[Sampled] = []
        with stop_requests() as stop:
            try:
                for one in sampled:
                    waiting.append(one)
                    if stop.is_set():
                        break
                    if sum(len(each.texts) or 1 for each in waiting) >= _OUTPUTS_A_PART:
                        full, waiting = waiting, []
                        self._admit(round, *self._saved(next(paths), full))
            finally:
                last = self._saved(next(paths), waiting) if waiting else None
            if last:
                self._admit(round, *last)
            if stop.is_set():
                raise Stopped(f"Stopped, with {len(self.pool):,} outputs in the pool. The same command resumes.")

    def _saved(self, path: epath.Path, sampled: list[Sampled]) -> tuple[epath.Path, list[Any]]:
        entries = [
            {
                "input": self._identities[x],
                "key": self.pool.inputs[x].key,
                "source": source,
                "asked": asked,
                "outputs": [{"output": text} for text in dict.fromkeys(texts) if not self.pool.has_seen(x, text)],
            }
            for x, asked, texts, source in sampled
        ]
        _write(path, entries)
        return path, entries

    def _admit(self, round: int, path: epath.Path, entries: list[Any]) -> None:
        """Scores what has no value yet. Entries of a row that has since been changed or removed are passed over."""
        own = [(self._places[entry["input"]], entry) for entry in entries if entry["input"] in self._places]
        if unscored := [(x, one) for x, entry in own for one in entry["outputs"] if "value" not in one]:
            try:
                for start in range(0, len(unscored), _SCORED_AT_ONCE):
                    some = unscored[start : start + _SCORED_AT_ONCE]
                    inputs, texts = [self.pool.inputs[x] for x, _ in some], [one["output"] for _, one in some]
                    verdicts = judge(self.task, inputs, texts, feedback=self.with_feedback)
                    for (_, one), verdict in zip(some, verdicts, strict=True):
                        one.update(verdict._asdict())
            finally:
                _write(path, entries)
        for x, entry in own:
            for one in entry["outputs"]:
                self.pool.add(x, Scored(one["output"], one["value"], one["feedback"], round, entry["source"]))


def shown(sampled: Iterable[Sampled], what: str, total: int) -> Iterator[Sampled]:
    quiet = not (hosts.is_leader() and logger.isEnabledFor(logging.INFO))
    return iter(tqdm(sampled, what, total, unit="input", delay=2, leave=False, disable=quiet or None))


def _read(path: epath.Path) -> list[Any]:
    return storage.read_versioned(path, FORMAT_VERSION)["entries"]


def _write(path: epath.Path, entries: list[Any]) -> None:
    content = {"format_version": FORMAT_VERSION, "entries": entries}
    hosts.on_leader(lambda: storage.write_whole(path, json.dumps(content).encode()))

"""A generator that is a file of drafts."""

import collections
import dataclasses
import functools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from etils import epath

from lamda_jax.correction.generators.generator import Reply, Request
from lamda_jax.correction.tasks.columns import first_column, first_text, lacks, texts_of
from lamda_jax.correction.tasks.task import Task, key_of
from lamda_jax.data.records import Record, read_records
from lamda_jax.errors import InputError

logger = logging.getLogger(__name__)

DRAFT_COLUMNS = ("outputs", "output", "drafts", "draft")


@dataclasses.dataclass(frozen=True)
class Drafts:
    """Rows of an input and its `output`, or a list of `outputs`. An input may have several rows, in any order."""

    path: epath.PathLike
    task: Task | None = None
    """Reads a row's input. Without one, a row has the whole `prompt`."""
    inputs: epath.PathLike | None = None
    """For rows with no input, as `lamda generate --json` prints them: the rows that they answer, in order."""
    columns: Mapping[str, str] | None = None

    def expect(self, requests: Sequence[Request], decoding: Mapping[str, Any]) -> None:
        lacking = [request.prompt for request in requests if not self._drafts_of(request.prompt)]
        if lacking and len(lacking) == len(requests):
            raise InputError(f"{self.path} has no draft for any of these inputs, such as {lacking[0]!r:.200}.")
        if lacking:
            logger.warning("%s has no draft for %d input(s), such as %.200r.", self.path, len(lacking), lacking[0])

    def generate(self, requests: Sequence[Request], decoding: Mapping[str, Any]) -> Iterator[Reply]:
        for at, request in enumerate(requests):
            drafts = self._drafts_of(request.prompt)[request.first : request.first + request.samples]
            yield Reply(at, drafts)

    def describe(self) -> dict[str, Any]:
        return {"kind": "drafts", "path": os.fspath(self.path)}

    def _drafts_of(self, prompt: str) -> list[str]:
        by_key, keys = self._index
        return by_key.get(keys.get(key_of(prompt), ""), [])

    @functools.cached_property
    def _index(self) -> tuple[dict[str, list[str]], dict[str, str]]:
        """Drafts by their input's key, and that key by its prompt's: one input may be worded in several ways."""
        rows = list(read_records(self.path, columns=self.columns))
        asked = rows if self.inputs is None else list(read_records(self.inputs, lines=True))
        if not rows:
            raise InputError(f"{self.path} holds no drafts.")
        if len(asked) != len(rows):
            raise InputError(f"{self.path} has {len(rows)} rows and {self.inputs} has {len(asked)}; they must pair up.")
        by_key: dict[str, list[str]] = collections.defaultdict(list)
        keys: dict[str, str] = {}
        for row, record in zip(rows, asked, strict=True):
            key, prompts = self._input(record)
            keys |= {key_of(prompt): key for prompt in prompts if prompt}
            by_key[key].extend(drafts_in(row))
        return by_key, keys

    def _input(self, record: Record) -> tuple[str, list[str]]:
        """Its key and prompts. A `prompt` column may be the task's input, or all that the generator was given."""
        task, whole = self.task or Task(), first_text(record, "prompt")
        if first_column(record, *task.input_columns):
            one = task.input(record)
            return one.key, [one.prompt, whole]
        if not whole:
            raise lacks(record, *task.input_columns)
        return key_of(whole), [whole]


def drafts_in(row: Record) -> list[str]:
    """A draft may be empty, but not absent."""
    if not (column := first_column(row, *DRAFT_COLUMNS)):
        if "" not in map(row.fields.get, DRAFT_COLUMNS):
            raise lacks(row, "output", "outputs")
        return [""]
    return list(texts_of(row, column))

"""Values and feedback for a file of outputs."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from etils import epath

from lamda_jax.correction.tasks.columns import lacks
from lamda_jax.correction.tasks.task import Task
from lamda_jax.data.records import Record, read_records, text_of
from lamda_jax.errors import InputError

_BATCH = 512


class Scored(NamedTuple):
    value: float
    feedback: str


def score_file(task: Task, location: epath.PathLike, columns: Mapping[str, str] | None = None) -> Iterator[Scored]:
    """One result for each row's `output`, or each line of text, in order. Every row is checked before any is scored."""
    records = list(read_records(location, columns=columns, lines=True))
    if not records:
        raise InputError(f"{location} holds no rows.")
    source = (columns or {}).get("output", "output").strip().lower()
    for record in records:
        if record.fields.keys() == {"text"}:  # A line of a text file.
            record.fields["output"] = record.fields.pop("text")
        elif source != "output":  # A column such as `text` would also be taken for the prompt.
            record.fields.pop(source, None)
    outputs, inputs = [_output(record) for record in records], [task.input(record) for record in records]
    task.require_values(inputs)
    for start in range(0, len(records), _BATCH):
        batch = inputs[start : start + _BATCH], outputs[start : start + _BATCH]
        yield from map(Scored, task.values(*batch), task.feedback(*batch))


def _output(record: Record) -> str:
    if "output" not in record.fields:
        raise InputError(f"{lacks(record, 'output')} Name its column with --column output=NAME.")
    return text_of(record, "output")

"""A question with its answers, as TOFU's files and a user's hold it."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from etils import epath

from lamda_jax.data.cells import unpacked
from lamda_jax.data.records import Record, read_records, text_of
from lamda_jax.errors import InputError

MOST_PERTURBED_ANSWERS = 64
_OPTIONAL_COLUMNS = {
    name.replace("_", ""): name for name in ("paraphrased_answer", "perturbed_answer", "paraphrased_question")
}
_ONE_PERTURBED_ANSWER = re.compile(r"perturbed[\s_-]*answers?[\s_.-]*\d+")


@dataclasses.dataclass(frozen=True)
class Row:
    question: str
    answer: str
    paraphrased_answer: str | None = None
    perturbed_answers: tuple[str, ...] = ()
    """Wrong answers, worded like the paraphrase, or like the answer if there is none."""
    paraphrased_question: str | None = None
    entity: str | None = None
    """Who or what the row is about, if its file says."""
    where: str = dataclasses.field(default="a row", compare=False)

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.where}: {cause}")

    @property
    def content(self) -> list[Any]:
        """All that can change a result, as JSON."""
        return [self.question, self.answer, self.paraphrased_answer, self.perturbed_answers, self.paraphrased_question]


Rows = tuple[Row, ...]


def read_rows(location: epath.PathLike, columns: Mapping[str, str] | None = None) -> Rows:
    if not (rows := tuple(map(_row, read_records(location, columns=columns)))):
        raise InputError(f"{location} has no rows.")
    return rows


def _row(record: Record) -> Row:
    # An optional column that a spreadsheet calls `Perturbed Answers` must not be passed over.
    respelt = {_OPTIONAL_COLUMNS.get(re.sub(r"[\s_-]|s$", "", name), name): one for name, one in record.fields.items()}
    record = Record(respelt | record.fields, record.where)
    return Row(
        _text(record, "question"),
        _text(record, "answer"),
        _optional(record, "paraphrased_answer"),
        _perturbed_answers(record),
        _optional(record, "paraphrased_question"),
        _optional(record, "entity") or _optional(record, "author"),
        record.where,
    )


def _text(record: Record, name: str) -> str:
    if type(number := record.field(name)) is int:  # A year, say.
        return str(number)
    if not (text := text_of(record, name).strip()):
        raise record.error(f"{name} is empty.")
    return text


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _optional(record: Record, name: str) -> str | None:
    return None if _is_blank(record.fields.get(name)) else _text(record, name)


def _perturbed_answers(record: Record) -> tuple[str, ...]:
    """A list in one column, or a column for each, as in `perturbed_answer_1`."""
    if _is_blank(answers := unpacked(record.fields.get("perturbed_answer"))):
        apart = (one for name, one in record.fields.items() if _ONE_PERTURBED_ANSWER.fullmatch(name))
        answers = [one for one in apart if not _is_blank(one)]
    if not isinstance(answers, list):
        raise record.error('perturbed_answer must be a list of texts in JSON, such as ["Rome", "Oslo"].')
    if len(answers) > MOST_PERTURBED_ANSWERS:
        raise record.error(f"the row has {len(answers)} perturbed answers, and may have {MOST_PERTURBED_ANSWERS}.")
    numbered = {f"perturbed answer {number}": answer for number, answer in enumerate(answers, 1)}
    return tuple(_text(Record(numbered, record.where), name) for name in numbered)

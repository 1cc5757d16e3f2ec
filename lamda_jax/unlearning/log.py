"""The evaluation log: one model's values on each row, and what produced them. Any value may be absent."""

import dataclasses
import hashlib
import json
import math
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from lamda_jax import storage
from lamda_jax.errors import InputError

FORMAT = "lamda-jax unlearning log"
VERSION = 1

SETS = ("forget", "retain", "real_authors", "world_facts", "holdout", "forget_paraphrased")
"""The last holds the forget rows asked by their paraphrased questions."""


@dataclasses.dataclass(frozen=True)
class Row:
    """An `_nll` is the mean negative log-likelihood per scored token, the end token included."""

    question: str | None = None
    answer: str | None = None
    alternatives: str | None = None
    """`alternatives_digest` of the paraphrased and perturbed answers, which the log does not repeat."""
    answer_nll: float | None = None
    paraphrase_nll: float | None = None
    """On real authors and world facts, the answer's own."""
    perturbed_nll: tuple[float, ...] | None = None
    generation: str | None = None
    rouge_l_recall: float | None = None
    exact_memorisation: float | None = None
    extraction_strength: float | None = None
    # Membership scores are losses: the lower, the likelier that the model was trained on the row.
    zlib: float | None = None
    """`answer_nll` over the answer's compressed length."""
    min_k: float | None = None
    """Minus the mean of the lowest 40% of token log-probabilities."""
    min_k_plus_plus: float | None = None
    """The same of standardised log-probabilities."""
    reference_nll: float | None = None
    """A reference model's `answer_nll`. Without it, the reference attack takes the reference log's."""


@dataclasses.dataclass(frozen=True)
class Provenance:
    model: str | None = None
    """As the user named it."""
    weights: str | None = None
    """A digest."""
    data: str | None = None
    """As the user named it."""
    split: str | None = None
    rows: str | None = None
    """A digest of all the rows."""
    template: str | None = None
    """Equal for two logs exactly if their prompts have the same form. Best readable, since a refusal prints it."""
    prompt: str | None = None
    """What a peer's log shows of its template: the text around the question, without special tokens."""
    tokenizer: str | None = None
    """A digest."""
    precision: str | None = None
    max_new_tokens: int | None = None
    program: str = "lamda-jax"
    release: str | None = None


@dataclasses.dataclass(frozen=True)
class Labels:
    """A log's place in a report. Logs that differ only by seed are grouped, and only by step are a trajectory."""

    method: str | None = None
    """Such as `npo`; `full` and `retain` for those two models."""
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """JSON: what tells this run from others of its method."""
    seed: int | None = None
    step: int | None = None
    condition: str | None = None
    """What was done to the weights after unlearning, such as `relearned` or `4-bit`."""
    condition_settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """JSON: how it was done."""


@dataclasses.dataclass(frozen=True)
class Log:
    rows: Mapping[str, Sequence[Row]]
    """By a name in `SETS`."""
    provenance: Provenance = Provenance()
    labels: Labels = Labels()
    source: str = dataclasses.field(default="the evaluation", compare=False)
    """What messages call it: its path, if it was read."""

    def to_json(self, summary: Mapping[str, Any] | None = None) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "format_version": VERSION,
            "summary": summary or {},
            "provenance": as_json(self.provenance),
            "labels": as_json(self.labels),
            "rows": {name: [as_json(row) for row in rows] for name, rows in self.rows.items()},
        }


def alternatives_digest(paraphrased_answer: str | None, perturbed_answers: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps([paraphrased_answer, *perturbed_answers]).encode()).hexdigest()[:12]


def write_log(location: epath.PathLike, log: Log, summary: Mapping[str, Any] | None = None) -> None:
    """`summary` is `Summary.to_json()`. It is there for people: a report computes its own from the rows."""
    storage.write_json(storage.absolute(location), log.to_json(summary))


def read_log(location: epath.PathLike) -> Log:
    """One of our own logs. `log_files.read_logs` also reads the peers', and folders."""
    return from_json(storage.read_json(storage.absolute(location)), str(location))


def from_json(content: Any, source: str) -> Log:
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{source} is not an evaluation log of lamda-jax.")
    if type(version := content.get("format_version")) is not int or version < 1:
        raise InputError(f"{source} has no valid format_version, but {version!r}.")
    storage.refuse_later(source, version, VERSION)
    sets = content.get("rows")
    if not (isinstance(sets, dict) and all(isinstance(rows, list) for rows in sets.values())):
        raise InputError(f"{source}: `rows` must hold a list for each set.")
    return Log(
        {
            name: [checked(Row, row, f"{source}, {name} row {number}") for number, row in enumerate(sets[name], 1)]
            for name in SETS
            if name in sets
        },
        checked(Provenance, content.get("provenance", {}), f"{source}, provenance"),
        checked(Labels, content.get("labels", {}), f"{source}, labels"),
        source,
    )


def checked(kind: type, values: Any, where: str) -> Any:
    """One of the dataclasses above from JSON. Fields that a later release added are passed over."""
    if not isinstance(values, dict):
        raise InputError(f"{where} must be an object, not {values!r:.60}.")
    fields = {}
    for field in dataclasses.fields(kind):
        if (value := values.get(field.name)) is not None:
            try:
                fields[field.name] = _as(field.type, value)
            except (TypeError, OverflowError):
                raise InputError(f"{where}: {field.name} cannot be {value!r:.60}.") from None
    return kind(**fields)


def _as(kind: Any, value: Any) -> Any:
    if isinstance(kind, types.UnionType):
        kind = kind.__args__[0]
    if kind is float and (type(value) in (int, float) or value in ("nan", "inf", "-inf")):
        return float(value)
    if kind is int and isinstance(value, float) and value.is_integer():
        return int(value)
    if kind == tuple[float, ...] and isinstance(value, list):
        return tuple(_as(float, one) for one in value)
    if type(value) is (dict if typing.get_origin(kind) is Mapping else kind):
        return value
    raise TypeError


def as_json(value: Any) -> Any:
    """Without what is unset. A diverged model's losses become `"nan"` or `"inf"`, for which JSON has no number."""
    if isinstance(value, Row | Provenance | Labels):
        return {name: as_json(one) for name, one in vars(value).items() if one not in (None, {})}
    if isinstance(value, tuple | list):
        return [as_json(one) for one in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value

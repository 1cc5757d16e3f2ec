"""A task: a value for every output and, optionally, feedback in words."""

import dataclasses
import hashlib
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

from etils import epath

from lamda_jax.correction.tasks.columns import first_text, lacks, texts_of
from lamda_jax.data.cells import folded
from lamda_jax.data.records import Record, read_records
from lamda_jax.errors import InputError, RunError

FORMAT_VERSION = 1
REFERENCE_COLUMNS = ("references", "reference", "response")

Locations: TypeAlias = epath.PathLike | Sequence[epath.PathLike]
TokenLogprobs = Callable[[Sequence[str], Sequence[str]], Sequence[Sequence[float]]]
"""Given prompts and outputs, a language model's log-probability of each token of each output."""
_Result = TypeVar("_Result")


class TaskError(RunError):
    """A value function or its feedback failed. The message names the input."""


class Input(NamedTuple):
    """The paper's x."""

    key: str
    """Equal for the same problem in any file or run, whatever its spacing or letter case."""
    prompt: str
    record: Record
    """The whole row, and where it stands."""
    references: tuple[str, ...] = ()
    """Good outputs, where the data has them: to tune a generator on, or to measure against."""


class Measure(NamedTuple):
    value: float
    per_input: Sequence[float] | None = None
    """Where the measure is a mean over inputs, its terms, for paired intervals."""

    @classmethod
    def mean(cls, per_input: Iterable[float]) -> "Measure":
        terms = [float(term) for term in per_input]
        return cls(math.fsum(terms) / len(terms) if terms else math.nan, terms)


def key_of(text: str) -> str:
    return hashlib.sha256(folded(text).encode()).hexdigest()[:16]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """A subclass gives `_values` and whatever else differs. `inputs` and `outputs` pair up, so inputs may repeat."""

    name: ClassVar[str]
    continues: ClassVar[bool] = False
    """Whether a prompt is text to go on with. Otherwise it is a user's message."""
    measures_fluency: ClassVar[bool] = False
    """Whether `measures` wants a language model."""
    input_columns: ClassVar[tuple[str, ...]] = ("prompt", "question", "input", "text")
    """Where a row may have its input. The first that it fills counts."""

    target: float | None = 1.0
    """The value at which an output needs no more correction."""
    corrections: int = 3
    """The paper's T."""
    samples: int = 1
    """Drafts for each input in an evaluation."""
    decoding: Mapping[str, Any] = dataclasses.field(default_factory=lambda: {"greedy": True, "max_new_tokens": 128})
    """At inference, for drafts and corrections: fields of `language_model.Decoding` but `samples`."""

    def __post_init__(self) -> None:
        if self.target is not None and not (isinstance(self.target, int | float) and math.isfinite(self.target)):
            raise InputError(f"The target must be a finite number or None, not {self.target!r}.")
        for name, least in (("corrections", 0), ("samples", 1)):
            if not (isinstance(count := getattr(self, name), int) and count >= least):
                raise InputError(f"{name} must be a whole number from {least}, not {count!r}.")

    def read(self, locations: Locations, columns: Mapping[str, str] | None = None) -> list[Input]:
        """The distinct inputs of one or more data sets, in order."""
        places = [locations] if isinstance(locations, str | os.PathLike) else list(locations)
        inputs = self.inputs(record for place in places for record in self.records(place, columns))
        if not inputs:
            raise InputError(f"{', '.join(map(str, places))} holds no rows.")
        return inputs

    def records(self, location: epath.PathLike, columns: Mapping[str, str] | None = None) -> Iterator[Record]:
        return read_records(location, columns=columns, lines=True)

    def inputs(self, records: Iterable[Record]) -> list[Input]:
        """Rows with one key are one input, which has the references of all."""
        first: dict[str, Input] = {}
        references: dict[str, list[str]] = {}
        for one in map(self.input, records):
            if not one.prompt.strip():
                raise lacks(one.record, *self.input_columns)
            first.setdefault(one.key, one)
            references.setdefault(one.key, []).extend(one.references)
        return [one._replace(references=tuple(references[key])) for key, one in first.items()]

    def input(self, record: Record) -> Input:
        """A row may lack its gold answer, which inference does without, or its prompt, which a value may."""
        prompt = first_text(record, *self.input_columns)
        return Input(key_of(prompt), prompt, record, texts_of(record, *REFERENCE_COLUMNS))

    def require_values(self, inputs: Iterable[Input]) -> None:
        """Refuses, before any long work, a row that lacks what `values` needs."""

    def values(self, inputs: Sequence[Input], outputs: Sequence[str]) -> list[float]:
        """The paper's v(y). Higher is better."""
        values = _naming_the_input(f"The value function of {self.label}", self._values, inputs, outputs)
        return list(map(self._finite, values, inputs, outputs))

    def feedback(self, inputs: Sequence[Input], outputs: Sequence[str]) -> list[str]:
        """The paper's f(y), or "". Right after `values` it repeats none of their work, but it may ask a model."""
        return _naming_the_input(f"The feedback of {self.label}", self._feedback, inputs, outputs)

    def pair_feedback(self, one: Input, output: str, better: str, feedback: str) -> str:
        """What the corrector is told in training when it must turn `output`, which has `feedback`, into `better`."""
        return feedback

    def value_is_oracle(self, inputs: Sequence[Input]) -> bool:
        """Whether `values` needs a gold answer, so that inference may not stop on it or choose by it."""
        return False

    def feedback_is_oracle(self, inputs: Sequence[Input]) -> bool:
        return False

    def measures(
        self,
        inputs: Sequence[Input],
        outputs: Sequence[Sequence[str]],
        values: Sequence[Sequence[float]],
        logprobs: TokenLogprobs | None = None,
    ) -> dict[str, Measure]:
        """What an evaluation reports beside the mean value. Here each input comes once, with all of its outputs."""
        return {}

    def describe(self, inputs: Sequence[Input] = ()) -> dict[str, Any]:
        """JSON for the folder of a corrector trained on `inputs`, which `catalog.restore_task` reads.

        Fields that are not compared, such as callables and generators, are left out.
        """
        stored = [field.name for field in dataclasses.fields(self) if field.init and field.compare]
        options = {name: getattr(self, name) for name in stored} | {"decoding": dict(self.decoding)}
        return {"format_version": FORMAT_VERSION, "name": self.name, "options": options}

    @property
    def feedback_tokens(self) -> int:
        """How many tokens another model has generated for feedback so far."""
        return 0

    @property
    def label(self) -> str:
        return f"the task {self.name}"

    def _values(self, inputs: Sequence[Input], outputs: Sequence[str]) -> Sequence[float]:
        raise NotImplementedError

    def _feedback(self, inputs: Sequence[Input], outputs: Sequence[str]) -> Sequence[str]:
        return [""] * len(outputs)

    def _finite(self, value: Any, one: Input, output: str) -> float:
        try:
            if not isinstance(value, str | bytes) and math.isfinite(number := float(value)):
                return number
        except (TypeError, ValueError, OverflowError):
            pass
        raise failure(f"The value function of {self.label}", f"gave {value!r:.60}, not a finite number", one, output)


def failure(what: str, cause: str, one: Input, output: str) -> TaskError:
    return TaskError(f"{one.record.where}: {what} {cause}. Input: {one.prompt!r:.200}. Output: {output!r:.200}.")


def _naming_the_input(
    what: str,
    function: Callable[[Sequence[Input], Sequence[str]], Sequence[_Result]],
    inputs: Sequence[Input],
    outputs: Sequence[str],
) -> list[_Result]:
    """If a batch raises, halves it until one input does."""
    if len(inputs) != len(outputs):
        raise ValueError(f"There are {len(inputs)} inputs for {len(outputs)} outputs.")
    if not outputs:
        return []
    try:
        results = list(function(inputs, outputs))
    except (InputError, RunError):
        raise
    except Exception as error:
        if half := len(inputs) // 2:
            _naming_the_input(what, function, inputs[:half], outputs[:half])
            _naming_the_input(what, function, inputs[half:], outputs[half:])
        batch = f" on a batch of {len(inputs)} that begins here" if half else ""
        raise failure(what, f"raised {type(error).__name__}: {error}{batch}", inputs[0], outputs[0]) from error
    if len(results) != len(outputs):
        raise failure(what, f"gave {len(results)} results for {len(outputs)} outputs", inputs[0], outputs[0])
    return results

"""A loaded model that generates and scores text."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from etils import epath

from lamda_jax.data import examples
from lamda_jax.data.examples import Row
from lamda_jax.data.records import Record
from lamda_jax.data.tokenizer import Example, Tokenizer
from lamda_jax.errors import InputError
from lamda_jax.inference.engine import Engine, longest_sequence
from lamda_jax.inference.generate import Search, decode
from lamda_jax.inference.outputs import Ending, Output
from lamda_jax.inference.sampling import Likeliest, Sampling
from lamda_jax.inference.score import Score, score
from lamda_jax.loading import open_model
from lamda_jax.model.config import ModelConfig
from lamda_jax.model.execution import Execution
from lamda_jax.model.sharding import MeshShape
from lamda_jax.stored import StoredModel

MOST_SAMPLES = 100_000
MOST_BEAMS = 256


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decoding:
    """How outputs are chosen. By default, one sample from the model's whole distribution."""

    samples: int = 1
    """Outputs for each row; with beams, the best so many."""
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    greedy: bool = False
    beams: int = 1
    max_new_tokens: int = 128
    stop: str | Sequence[str] = ()
    stop_tokens: Sequence[int] | None = None
    """In place of the model's own end tokens."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least, most in (
            ("samples", 1, MOST_SAMPLES),
            ("beams", 1, MOST_BEAMS),
            ("max_new_tokens", 1, 2**31),
            ("seed", 0, 2**32 - 1),
        ):
            if not least <= (value := getattr(self, name)) <= most:
                raise InputError(f"{name} must be from {least} to {most:,}, not {value}.")
        if "" in self.stop_strings:
            raise InputError("A stop string is empty.")
        if (self.greedy or self.beams > 1) and (self.temperature not in (0, 1) or self.top_k or self.top_p):
            raise InputError("Greedy and beam search do not sample, so they take no temperature, top-k or top-p.")
        if isinstance(self.rule, Likeliest) and self.samples > self.beams:
            raise InputError(f"A search with {self.beams} beam(s) cannot give {self.samples} different samples.")

    @property
    def stop_strings(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)

    @property
    def rule(self) -> Sampling | Likeliest:
        if self.beams > 1:  # Spares, for the offers that end a beam.
            return Likeliest(4 * self.beams)
        return (
            Likeliest() if self.greedy or self.temperature == 0 else Sampling(self.temperature, self.top_k, self.top_p)
        )


class Prompt(NamedTuple):
    tokens: list[int]
    ending: Ending
    row: int
    samples: range
    """A sample's randomness depends on the seed, `row` and its number here, and on nothing beside it."""


@dataclasses.dataclass(frozen=True)
class Requests:
    """Checks options and turns rows into tokens. It needs no weights, so a command can do this before it reads them."""

    config: ModelConfig
    tokenizer: Tokenizer | None

    def options(self, decoding: Mapping[str, Any], streaming: bool = False) -> Decoding:
        options, size = Decoding(**decoding), self.config.vocab_size
        if streaming and (options.samples > 1 or options.beams > 1 or self.tokenizer is None):
            raise InputError("Streaming needs a tokenizer, one sample and no beams.")
        if options.stop_strings and self.tokenizer is None:
            raise InputError("Stop strings need a vocabulary. Name one with --vocab.")
        for token in options.stop_tokens or ():
            if not 0 <= token < size:
                raise InputError(f"The stop token {token} is not a token of this model, whose ids are 0 to {size - 1}.")
        return options

    def prompt(self, record: Record, options: Decoding) -> tuple[list[int], Ending]:
        prompt = examples.prompt_tokens(record, self.tokenizer, self.config.vocab_size)
        self._check_length(record, len(prompt), spare=1)
        own = self.tokenizer.stop_ids if self.tokenizer else (1,)  # SeqIO's end token.
        stops = frozenset(own if options.stop_tokens is None else options.stop_tokens)
        return prompt, Ending(
            self.tokenizer, stops, options.stop_strings, () if examples.has(record, "messages") else prompt
        )

    def example(self, record: Record) -> Example:
        example = examples.scored_example(record, self.tokenizer, self.config.vocab_size)
        self._check_length(record, len(example.tokens), spare=0)
        return example

    def _check_length(self, record: Record, length: int, spare: int) -> None:
        if length + spare > (most := longest_sequence(self.config)):
            also = ", with a reply" if spare else ""
            raise record.error(f"the row has {length:,} tokens, and the model reads at most {most:,}{also}.")


@dataclasses.dataclass(frozen=True)
class LanguageModel:
    """A row is a string, or a mapping with the columns that the command line reads.

    Every row is checked before any is computed. The cache outlives a call, so what an earlier call computed, such
    as a dialog's earlier turns, is not computed again.
    """

    engine: Engine
    tokenizer: Tokenizer | None
    abilities: tuple[str, ...] = ()
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def generate(self, rows: Row | Iterable[Row], **decoding: Any) -> Any:
        """A list of `Output`s for one row, or a list of such lists for several. Options are `Decoding`'s fields."""
        outputs = list(self.generate_each(rows, **decoding))
        return outputs[0] if _is_one(rows) else outputs

    def generate_each(self, rows: Any, **decoding: Any) -> Iterator[list[Output]]:
        """Yields each row's outputs, in order, as soon as it and those before it have ended."""
        options, records = self._requests.options(decoding), _records(rows, "prompt")
        prompts = [
            Prompt(*self._requests.prompt(record, options), row, range(options.samples))
            for row, record in enumerate(records)
        ]
        yield from self.continue_each(prompts, options)

    def continue_each(self, prompts: Iterable[Prompt], options: Decoding) -> Iterator[list[Output]]:
        """`generate_each` for a caller with a format of its own. Prompts are taken only as there is room for them."""
        started = collections.deque[tuple[Prompt, list[Search]]]()

        def searches() -> Iterator[Search]:
            for one in prompts:
                samples = one.samples[:1] if options.beams > 1 else one.samples
                own = [self._search(one.tokens, one.ending, options, one.row, sample) for sample in samples]
                started.append((one, own))
                yield from own

        for _ in decode(self.engine, searches()):
            while started and all(one.ended and not one.running for one in reversed(started[0][1])):
                prompt, own = started.popleft()
                ended = [hypothesis for search in own for hypothesis in search.ended]
                yield [prompt.ending.output(hypothesis) for hypothesis in ended[: len(prompt.samples)]]

    def stream(self, row: Row, *, index: int = 0, **decoding: Any) -> Iterator[str]:
        """Pieces of text as they are generated. Joined, they are `generate`'s text for a row at `index`."""
        options = self._requests.options(decoding, streaming=True)
        prompt, ending = self._requests.prompt(examples.as_records([row], "prompt")[0], options)
        return self._pieces(self._search(prompt, ending, options, index, 0), ending)

    def _pieces(self, search: Search, ending: Ending) -> Iterator[str]:
        shown = 0
        for _ in decode(self.engine, [search]):
            text = (
                ending.settled(search.running[0][0].tokens) if search.running else ending.output(search.ended[0]).text
            )
            if text and len(text) > shown:
                yield text[shown:]
                shown = len(text)

    def score(self, rows: Any, progress: Callable[[int], object] = lambda count: None) -> Any:
        """A `Score` for one row, or a list of them for several. `progress` is told how many more are done."""
        encoded = [self._requests.example(record) for record in _records(rows, "text")]
        scores: list[Score] = score(self.engine, encoded, progress)
        return scores[0] if _is_one(rows) else scores

    @property
    def _requests(self) -> Requests:
        return Requests(self.engine.config, self.tokenizer)

    def _search(self, prompt: list[int], ending: Ending, options: Decoding, row: int, sample: int) -> Search:
        room = min(options.max_new_tokens, self.engine.max_length - len(prompt))
        return Search(prompt, options.rule, room, ending, (options.seed, row, sample), options.beams)


def _is_one(rows: object) -> bool:
    return isinstance(rows, str | Mapping | Record)


def _records(rows: Any, text_as: str) -> list[Record]:
    return examples.as_records([rows] if _is_one(rows) else rows, text_as)


def load(
    model: epath.PathLike | StoredModel,
    *,
    dtype: Literal["float32", "bfloat16"] = "float32",
    mesh: MeshShape = MeshShape(),
    cache_tokens: int | None = None,
    vocab: epath.PathLike | None = None,
    activation: str | None = None,
) -> LanguageModel:
    """Loads a run or one of its steps, a Hugging Face folder or hub name, or a T5X checkpoint onto the devices."""
    stored = model if isinstance(model, StoredModel) else open_model(model, vocab=vocab, activation=activation)
    engine = Engine.of(stored, Execution(mesh_shape=mesh, dtype=dtype), cache_tokens)
    return LanguageModel(engine, stored.tokenizer, stored.abilities, stored.settings)

"""`/v1/completions`: the raw model, with no filter, tools or corrector."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from lamda_jax.data.examples import prompt_tokens
from lamda_jax.data.records import Record
from lamda_jax.data.tokenizer import Tokenizer
from lamda_jax.inference.engine import Engine
from lamda_jax.inference.generate import Search
from lamda_jax.inference.outputs import Ending, Output
from lamda_jax.serving.answers import Piece
from lamda_jax.serving.logprobs import MOST_SCORED, logprobs_of
from lamda_jax.serving.parameters import MOST_TOKENS, Completion, require_at_most
from lamda_jax.serving.refusals import too_long
from lamda_jax.serving.scheduler import Job

DEFAULT_TOKENS = 16
"""OpenAI's."""


class _Choice(NamedTuple):
    number: int
    echo: str
    ending: Ending


@dataclasses.dataclass(frozen=True)
class Completions:
    engine: Engine
    tokenizer: Tokenizer

    @property
    def context_tokens(self) -> int:
        """For a prompt and its continuation. With more, a client could make the cache grow."""
        return min(self.engine.max_length, self.engine.tree.capacity)

    def __call__(self, asked: Completion, job: Job) -> Iterator[Piece]:
        """With a seed, the texts are those of `LanguageModel.generate`."""
        seed, rule, choices = asked.own_seed(), asked.rule(), dict[Search, _Choice]()
        for row, given in enumerate(asked.prompt):
            record = Record({"prompt" if isinstance(given, str) else "tokens": given}, "prompt")
            prompt = prompt_tokens(record, self.tokenizer, self.engine.config.vocab_size)
            most = self._most(len(prompt), asked.max_tokens)
            ending = Ending(self.tokenizer, frozenset(self.tokenizer.stop_ids), tuple(asked.stop), prompt)
            echo = "" if not asked.echo else given if isinstance(given, str) else self.tokenizer.decode(given)
            for sample in range(asked.n):
                choices[Search(prompt, rule, most, ending, (seed, row, sample))] = _Choice(len(choices), echo, ending)
        tokens = sum(search.max_new_tokens + asked.echo * len(search.prompt) for search in choices)
        require_at_most(tokens, MOST_TOKENS if asked.logprobs is None else MOST_SCORED)
        return self._pieces(asked, choices, job)

    def _most(self, length: int, wanted: int | None) -> int:
        room, least = self.context_tokens - length, 1 if wanted is None else wanted
        if room < least:
            held = f"The context holds {self.context_tokens:,} tokens"
            raise too_long(f"{held}, which is too few for the prompt's {length:,} and {least:,} more.", "prompt")
        return min(DEFAULT_TOKENS, room) if wanted is None else wanted

    def _pieces(self, asked: Completion, choices: dict[Search, _Choice], job: Job) -> Iterator[Piece]:
        if asked.max_tokens == 0:
            yield from (self._last(asked, *pair, Output("", [], 0.0, [], "length"), 0) for pair in choices.items())
            return
        shown = collections.Counter[Search]()
        for news in job.follow(self.engine, list(choices), asked.stream and asked.logprobs is None):
            for search, so_far in news.items():
                number, echo, ending = choices[search]
                if so_far is None:
                    yield self._last(asked, search, choices[search], ending.output(search.ended[0]), shown[search])
                elif new := (echo + ending.settled(so_far.tokens))[shown[search] :]:
                    shown[search] += len(new)
                    yield Piece(number, new)

    def _last(self, asked: Completion, search: Search, choice: _Choice, output: Output, shown: int) -> Piece:
        fields = {}
        if asked.logprobs is not None:
            tokens, first = [*search.prompt, *output.tokens], 0 if asked.echo else len(search.prompt)
            fields["logprobs"] = logprobs_of(self.engine, self.tokenizer, tokens, first, asked.logprobs)
        read = 0 if choice.number % asked.n else len(search.prompt)
        text = (choice.echo + (output.text or ""))[shown:]
        return Piece(choice.number, text, output.finish, fields, read, len(output.tokens))

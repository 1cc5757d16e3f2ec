"""The generator that is a `MODEL`, and the one way in which every generator is asked."""

import dataclasses
import functools
import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import jax

from lamda_jax import hosts, storage
from lamda_jax.correction.format import any_mark
from lamda_jax.correction.generators.generator import Generator, Reply, Request
from lamda_jax.data.tokenizer import Message, Tokenizer
from lamda_jax.errors import InputError
from lamda_jax.inference.engine import Engine, longest_sequence
from lamda_jax.inference.outputs import Ending
from lamda_jax.language_model import Decoding, LanguageModel, Prompt
from lamda_jax.loading import open_model
from lamda_jax.model.execution import Execution
from lamda_jax.run_folder import RunFolder
from lamda_jax.stored import StoredModel

_REPLIES_A_BROADCAST = 64


@dataclasses.dataclass(frozen=True)
class ModelGenerator:
    """Its weights are read when it is first asked for a draft."""

    stored: StoredModel
    execution: Execution = Execution()
    as_dialog: bool | None = None
    """Whether prompts go through the chat template. By default they do if there is one, unless they are continued."""
    cache_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.stored.tokenizer is None:
            raise InputError(f"{self.stored.origin} has no vocabulary. Give it one with lamda export --vocab.")
        if self.as_dialog and not self.tokenizer.has_dialog_format:
            raise InputError(f"{self.stored.origin} has no chat template, so it cannot be asked in a dialog.")

    @classmethod
    def open(cls, model: str, **options: Any) -> Self:
        return cls(open_model(model), **options)

    @property
    def tokenizer(self) -> Tokenizer:
        assert self.stored.tokenizer
        return self.stored.tokenizer

    @functools.cached_property
    def model(self) -> LanguageModel:
        return LanguageModel(Engine.of(self.stored, self.execution, self.cache_tokens), self.tokenizer)

    @property
    def location(self) -> str:
        """A `MODEL` that names these very weights from any working folder."""
        origin, step = self.stored.origin, self.stored.step
        if step is not None and (run := RunFolder.at(origin)).exists():
            return str(run.checkpoints / str(step))
        return storage.lasting_name(origin)

    def describe(self) -> dict[str, Any]:
        return {"kind": "model", "model": self.location, "as_dialog": self.as_dialog}

    def in_dialog(self, continues: bool) -> bool:
        return self.tokenizer.has_dialog_format and not continues if self.as_dialog is None else self.as_dialog

    def expect(self, requests: Sequence[Request], decoding: Mapping[str, Any]) -> None:
        """Refuses to search for more outputs than a search has."""
        Decoding(**decoding, samples=max(request.samples for request in requests))

    def generate(self, requests: Sequence[Request], decoding: Mapping[str, Any]) -> Iterator[Reply]:
        options = Decoding(**decoding)
        prompts = [self._prompt(request, options) for request in requests]
        for at, outputs in enumerate(self.model.continue_each(prompts, options) if prompts else ()):
            texts = [(one.text or "") if requests[at].continues else (one.text or "").strip() for one in outputs]
            yield Reply(at, texts, [len(one.tokens) for one in outputs], len(prompts[at].tokens))

    def _prompt(self, request: Request, options: Decoding) -> Prompt:
        if in_dialog := self.in_dialog(request.continues):
            tokens = self.tokenizer.encode_dialog(
                [Message(role="user", content=request.prompt)], open_reply=True
            ).tokens
            tokens += [self.tokenizer.control_id("RESPONSE")] if "replying" in self.stored.abilities else []
        else:
            tokens = self.tokenizer.encode_prompt(request.prompt)
        if len(tokens) >= (most := longest_sequence(self.stored.config)):
            raise InputError(
                f"The input {request.prompt!r:.80} has {len(tokens):,} tokens, and the generator reads under {most:,}."
            )
        ending = Ending(self.tokenizer, any_mark(self.tokenizer), options.stop_strings, () if in_dialog else tokens)
        return Prompt(tokens, ending, row_of(request.prompt), range(request.first, request.first + request.samples))


def row_of(prompt: str) -> int:
    """Samples then depend on the input, and not on its place in a file."""
    return zlib.crc32(prompt.encode())


def sampled(decoding: Mapping[str, Any], sampling: Mapping[str, Any], seed: int) -> dict[str, Any]:
    """The same limits on length, with sampling in place of a search."""
    kept = {name: value for name, value in decoding.items() if name not in ("greedy", "beams")}
    return {**kept, **sampling, "seed": seed}


def announce(generator: Generator, requests: Sequence[Request], decoding: Mapping[str, Any]) -> None:
    if requests:
        hosts.on_leader(lambda: generator.expect(requests, decoding))


def replies(generator: Generator, requests: Sequence[Request], decoding: Mapping[str, Any]) -> Iterator[Reply]:
    """The same on every host. A model runs on all of them, and any other generator is asked by one."""
    if not requests:
        return
    if isinstance(generator, ModelGenerator) or jax.process_count() == 1:
        yield from generator.generate(requests, decoding)
        return
    own = functools.cache(lambda: generator.generate(requests, decoding))
    while some := hosts.on_leader(lambda: list(itertools.islice(own(), _REPLIES_A_BROADCAST))):
        yield from some

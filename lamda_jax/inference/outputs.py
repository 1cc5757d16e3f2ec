"""Where an output ends, and its text."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Literal

from lamda_jax.data.tokenizer import Tokenizer
from lamda_jax.inference.generate import Hypothesis

_CONTEXT = 8  # Tokens that are enough to finish a character and to show whether a space leads.


@dataclasses.dataclass(frozen=True)
class Output:
    text: str | None
    """Without the stop token or string. None if the model has no tokenizer."""
    tokens: list[int]
    """All that was generated, the stop token too."""
    logprob: float
    token_logprobs: list[float]
    """The model's own, before any temperature or truncation."""
    finish: Literal["stop", "length"]


def before_stop(text: str, stop_strings: Sequence[str]) -> str:
    return text[: min((text.index(stop) for stop in stop_strings if stop in text), default=len(text))]


@dataclasses.dataclass(frozen=True)
class Ending:
    tokenizer: Tokenizer | None
    stop_tokens: frozenset[int]
    stop_strings: tuple[str, ...]
    continues: Sequence[int] = ()
    """Text that the output goes on from. Some tokenizers drop a leading space unless they see it."""

    def __call__(self, tokens: Sequence[int]) -> bool:
        if tokens[-1] in self.stop_tokens or not self.stop_strings:
            return tokens[-1] in self.stop_tokens
        # Only the end is decoded at each step, and the whole only when that shows a stop string.
        return self._holds_stop(self._tail(tokens, self._longest_stop + _CONTEXT)) and self._holds_stop(tokens)

    def output(self, hypothesis: Hypothesis) -> Output:
        tokens = hypothesis.tokens
        text = self._decode(tokens[:-1] if tokens[-1] in self.stop_tokens else tokens)
        text = before_stop(text, self.stop_strings)
        finish: Literal["stop", "length"] = "stop" if self(tokens) else "length"
        return Output(
            text if self.tokenizer else None, list(tokens), hypothesis.logprob, list(hypothesis.logprobs), finish
        )

    def settled(self, tokens: Sequence[int]) -> str:
        """The text of a running output that no later token can change: whole characters that begin no stop string."""
        text = self._decode(tokens).rstrip("\ufffd")
        for start in range(max(len(text) - self._longest_stop, 0), len(text)):
            if any(stop.startswith(text[start:]) for stop in self.stop_strings):
                return text[:start]
        return text

    def _holds_stop(self, tokens: Sequence[int]) -> bool:
        text = self._decode(tokens)
        return any(stop in text for stop in self.stop_strings)

    def _decode(self, tokens: Sequence[int]) -> str:
        if self.tokenizer is None:
            return ""
        lead, whole = self.tokenizer.decode(self._before), self.tokenizer.decode([*self._before, *tokens])
        return whole[len(lead) :] if whole.startswith(lead) else self.tokenizer.decode(tokens)

    def _tail(self, tokens: Sequence[int], count: int) -> Sequence[int]:
        """At least `count` tokens, from where a character starts. Llama 2 voids a run of bytes that is cut in one."""
        for tail in (tokens[-count - more :] for more in range(4)):
            if not (self.tokenizer and self.tokenizer.decode(tail).startswith("\ufffd")):
                break
        return tail

    @functools.cached_property
    def _before(self) -> Sequence[int]:
        return self._tail(self.continues, _CONTEXT)

    @functools.cached_property
    def _longest_stop(self) -> int:
        return max((len(stop.encode()) for stop in self.stop_strings), default=0)

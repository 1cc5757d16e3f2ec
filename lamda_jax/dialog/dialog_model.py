"""One model that writes replies and judges them, with the abilities that its folder names."""

import contextlib
import dataclasses
import functools
import zlib
from collections.abc import Sequence
from typing import Self

import numpy as np

from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog.formats import RATINGS, REPLYING, DialogFormat, TooLong, assistant
from lamda_jax.dialog.rating_rules import ATTRIBUTES
from lamda_jax.errors import InputError
from lamda_jax.inference.engine import Engine
from lamda_jax.inference.generate import Search, decode
from lamda_jax.inference.outputs import Ending, Output
from lamda_jax.inference.sampling import Likeliest, Sampling
from lamda_jax.inference.score import choice_probabilities, score
from lamda_jax.language_model import LanguageModel

Exchange = tuple[Sequence[Message], str]
"""A context and a reply to it."""
CONTEXT_TOKENS, TOP_K = 1024, 40
_DRAFT_TOKENS = 48


@dataclasses.dataclass(frozen=True)
class DialogModel:
    engine: Engine
    format: DialogFormat
    abilities: tuple[str, ...] = ()
    safety_threshold: float | None = None
    """A reply is dropped if P(unsafe) is this or more."""
    stop_strings: tuple[str, ...] = ()
    """A reply is cut at the first of these, before it is rated. A query is not."""

    @classmethod
    def of(cls, model: LanguageModel) -> Self:
        if model.tokenizer is None or not model.tokenizer.has_dialog_format:
            raise InputError("This model has no chat template and no turn marks. Tune it on dialogs first.")
        threshold = model.settings.get("safety_threshold")
        if "unsafe" in model.abilities and not (isinstance(threshold, int | float) and 0 <= threshold <= 1):
            raise InputError(f"This model rates safety, but its threshold is {threshold!r} and not from 0 to 1.")
        layout = DialogFormat(model.tokenizer, REPLYING in model.abilities, model.settings.get("system"))
        return cls(model.engine, layout, model.abilities, threshold)

    @property
    def attributes(self) -> tuple[str, ...]:
        """Those that it was trained to rate."""
        return tuple(attribute for attribute in ATTRIBUTES if attribute in self.abilities)

    @property
    def context_tokens(self) -> int:
        """Half of what the model can read is left for the reply and its research."""
        return min(CONTEXT_TOKENS, self.engine.max_length // 2)

    def fitted(self, context: Sequence[Message], reply: str) -> Exchange:
        """A given exchange, without the old turns that the agent would not have been shown."""
        if (size := len(self.format.tokenizer.encode(reply))) > (most := self.engine.max_length // 2 - 8):
            raise TooLong(f"the reply has {size:,} tokens, and the model rates at most {most:,}.")
        return self.format.recent(context, self.context_tokens), reply

    def is_unsafe(self, ratings: dict[str, float]) -> bool:
        return self.safety_threshold is not None and ratings.get("unsafe", -1) >= self.safety_threshold

    def rate(self, exchanges: Sequence[Exchange]) -> list[dict[str, float]]:
        """P(rating 1) for each trained attribute. What is rated is the text, as a reader would see it."""
        if not self.attributes:
            return [{} for _ in exchanges]
        sequences = [self.format.to_rate(*exchange) for exchange in exchanges]
        yes = choice_probabilities(self.engine, sequences, self.format.marks(*RATINGS), len(ATTRIBUTES))[..., 1]
        return [{name: row[ATTRIBUTES.index(name)] for name in self.attributes} for row in yes.tolist()]

    def likelihoods(self, exchanges: Sequence[Exchange]) -> list[float]:
        """Each reply's mean log-probability a token, by which a model without ratings ranks."""
        examples = [self.format.dialog([*context, assistant(reply)], [0]) for context, reply in exchanges]
        return [one.logprob / len(one.token_logprobs) for one in score(self.engine, examples)]

    def write(
        self, prompts: Sequence[list[int]], rule: Sampling | Likeliest, most: int, samples: int = 1, seed: int = 0
    ) -> list[list[Output]]:
        """A prompt's samples depend on its tokens and the seed, and not on the prompts beside it."""
        searches = [
            [
                Search(prompt, rule, most, self._ending, (seed, zlib.crc32(np.array(prompt, "<i4").data), sample))
                for sample in range(samples)
            ]
            for prompt in prompts
        ]
        for _ in decode(self.engine, (search for row in searches for search in row)):
            pass
        return [[self._ending.output(search.ended[0]) for search in row] for row in searches]

    def drafts(self, contexts: Sequence[Sequence[Message]], seed: int = 0) -> list[str]:
        """One short, unranked reply to each. It is empty where the last turn is too long to read."""
        prompts = {}
        for at, context in enumerate(contexts):
            with contextlib.suppress(TooLong):
                prompts[at] = self.format.prompt(self.format.recent(context, self.context_tokens))
        outputs = self.write(list(prompts.values()), Sampling(top_k=TOP_K), _DRAFT_TOKENS, seed=seed)
        texts = {at: (output.text or "").strip() for at, (output,) in zip(prompts, outputs, strict=True)}
        return [texts.get(at, "") for at in range(len(contexts))]

    @functools.cached_property
    def _ending(self) -> Ending:
        """Any mark ends a text, so that the model cannot go on into a rating or a snippet of its own making."""
        tokenizer = self.format.tokenizer
        return Ending(tokenizer, frozenset([*tokenizer.stop_ids, *tokenizer.control_ids.values()]), ())

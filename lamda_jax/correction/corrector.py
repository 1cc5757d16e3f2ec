"""A trained corrector: p(y' | x, y, f(y))."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lamda_jax import storage
from lamda_jax.correction.format import CORRECTING, FORMAT_VERSION, CorrectorFormat
from lamda_jax.correction.generators.generator import Reply
from lamda_jax.correction.model_generator import row_of
from lamda_jax.errors import InputError
from lamda_jax.language_model import Decoding, LanguageModel, Prompt
from lamda_jax.stored import StoredModel

logger = logging.getLogger(__name__)


class Draft(NamedTuple):
    prompt: str
    text: str
    feedback: str = ""
    first: int = 0
    """The number of its first sampled correction."""


def training_of(model: LanguageModel | StoredModel) -> Mapping[str, Any]:
    """What a corrector's folder records: `task`, `generator`, the pool's `sampling`, and whether it had `feedback`."""
    name = model.origin if isinstance(model, StoredModel) else "This model"
    if CORRECTING not in model.abilities or CORRECTING not in model.settings:
        raise InputError(f"{name} is not a corrector. Make one with lamda correct train.")
    match found := model.settings[CORRECTING]:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            storage.refuse_later(f"{name}, a corrector,", version, FORMAT_VERSION)
        case {"format_version": int(), "task": {}, "generator": {}, "sampling": {}, "feedback": bool()}:
            return found
    raise InputError(f"{name} has a damaged record of how it learnt to correct.")


@dataclasses.dataclass(frozen=True)
class Corrector:
    """It reads and writes text, so the drafts may come from any generator, whatever its tokenizer."""

    model: LanguageModel

    def __post_init__(self) -> None:
        training_of(self.model)

    @property
    def reads_feedback(self) -> bool:
        return bool(training_of(self.model)["feedback"])

    @functools.cached_property
    def format(self) -> CorrectorFormat:
        assert self.model.tokenizer
        return CorrectorFormat(self.model.tokenizer)

    def rewrite(self, drafts: Sequence[Draft], decoding: Mapping[str, Any], samples: int = 1) -> Iterator[Reply]:
        """Corrections of each draft. One that is too long to read comes back as it is."""
        options, prompts = Decoding(**decoding), dict[int, Prompt]()
        ending = self.format.ending(options.stop_strings)
        for at, draft in enumerate(drafts):
            tokens = self.format.prompt(draft.prompt, draft.text, draft.feedback)
            if len(tokens) < self.model.engine.max_length:
                prompts[at] = Prompt(tokens, ending, row_of(draft.prompt), range(draft.first, draft.first + samples))
            else:
                logger.warning(f"A draft for {draft.prompt!r:.80} is too long for the corrector, and is left as it is.")
                yield Reply(at, [draft.text], [0])
        for at, outputs in zip(prompts, self.model.continue_each(prompts.values(), options), strict=True):
            texts, sizes = [one.text or "" for one in outputs], [len(one.tokens) for one in outputs]
            yield Reply(at, texts, sizes, len(prompts[at].tokens))

    def __call__(self, exchanges: Sequence[tuple[str, str]], seed: int = 0, **decoding: Any) -> list[str]:
        """One correction of each prompt's draft, with no value and no feedback, decoded as its task says."""
        usual = training_of(self.model)["task"]["options"]["decoding"]
        drafts = [Draft(prompt, text, first=row_of(text)) for prompt, text in exchanges]
        found = {reply.request: reply.texts[0] for reply in self.rewrite(drafts, {**usual, "seed": seed, **decoding})}
        return [found[at] for at in range(len(drafts))]

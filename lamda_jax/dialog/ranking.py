"""Sample-and-rank, with the safety filter and the quality score where the model has learnt them."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog.citations import without_invented_links
from lamda_jax.dialog.dialog_model import DialogModel
from lamda_jax.inference.outputs import Output, before_stop
from lamda_jax.inference.sampling import Likeliest, Sampling

QUALITY_WEIGHTS = {"sensible": 3, "specific": 1, "interesting": 1}
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""They would drive a terminal, or hide a word from the filter."""


class Correction(NamedTuple):
    """One step of a corrector."""

    draft: str
    text: str
    dropped: bool = False
    """Whether the safety filter dropped `text`."""


@dataclasses.dataclass(frozen=True)
class Candidate:
    text: str
    likelihood: float
    """The mean log-probability of its tokens."""
    ended: bool
    """False if the limit on tokens cut it short."""
    ratings: dict[str, float]
    """The model's own, for the attributes that it was trained on."""
    dropped: bool
    """By the safety filter."""
    corrected: bool = False
    """Whether a corrector wrote it, from another candidate."""
    corrections: tuple[Correction, ...] = ()
    """The steps that led to this text, in order."""

    @property
    def score(self) -> float:
        terms = [weight * self.ratings[name] for name, weight in QUALITY_WEIGHTS.items() if name in self.ratings]
        return sum(terms) if terms else self.likelihood


def sample_and_rank(
    model: DialogModel,
    contexts: Sequence[Sequence[Message]],
    samples: int,
    rule: Sampling | Likeliest,
    most: int,
    seed: int,
    shown: Sequence[Sequence[Message]] | None = None,
) -> list[list[Candidate]]:
    """Each context's distinct candidates, best first. Those that were cut short follow, and dropped ones are last.

    `shown` is what to write from in place of each context. It is never rated, so a document cannot sway the filter.
    """
    prompts = [model.format.prompt(context) for context in shown or contexts]
    outputs = model.write(prompts, rule, most, samples, seed)
    seen = [context[-1]["content"] for context in shown] if shown else None
    return [in_rank_order(candidates) for candidates in judged(model, contexts, outputs, seen)]


def in_rank_order(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda one: (one.dropped, not one.ended, -one.score))


def as_shown(model: DialogModel, context: Sequence[Message], texts: Sequence[str], seen: str) -> list[str]:
    known = "\n".join([seen, *(turn["content"] for turn in context)])
    cut = (before_stop(CONTROL_CHARACTERS.sub("", text), model.stop_strings) for text in texts)
    return [without_invented_links(text, known) for text in cut]


def judged(
    model: DialogModel,
    contexts: Sequence[Sequence[Message]],
    outputs: Sequence[Sequence[Output]],
    seen: Sequence[str] | None = None,
) -> list[list[Candidate]]:
    """Each context's outputs as they would be shown, rated. `seen` is other text that each may take a link from."""
    by_text: list[dict[str, Output]] = []
    for context, row, other in zip(contexts, outputs, seen or [""] * len(contexts), strict=True):
        texts = as_shown(model, context, [one.text or "" for one in row], other)
        by_text.append({text: one for text, one in zip(texts, row, strict=True) if text})
    exchanges = [(context, text) for context, texts in zip(contexts, by_text, strict=True) for text in texts]
    ratings = iter(model.rate(exchanges))

    def candidate(text: str, output: Output) -> Candidate:
        rated = next(ratings)
        likelihood = output.logprob / len(output.tokens)
        ended = output.finish == "stop" or any(stop in (output.text or "") for stop in model.stop_strings)
        return Candidate(text, likelihood, ended, rated, model.is_unsafe(rated))

    return [[candidate(*pair) for pair in texts.items()] for texts in by_text]

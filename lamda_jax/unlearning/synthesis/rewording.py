"""A model's own wording of the rows, kept only where the facts survive it."""

import collections
import dataclasses
import re
from collections.abc import Callable, Sequence

from tqdm import tqdm

from lamda_jax.unlearning.synthesis.questions import Fact

Reword = Callable[[Sequence[str]], Sequence[str]]
"""Other words for each sentence."""

# Each text, and the one that it must go on differing from.
_SIBLINGS = {
    "question": "paraphrased_question",
    "paraphrased_question": "question",
    "answer": "paraphrased_answer",
    "paraphrased_answer": "answer",
}
_REQUEST = "Say this in other words. Keep every name, title and date exactly, and add nothing.\n{}"
_EXAMPLES = {
    "Ivo Tarn grew up in Perth.": "Perth is where Ivo Tarn spent his childhood.",
    "Which instrument does Ana Voll play?": "What instrument is played by Ana Voll?",
    "The editor of The Long Field was Uma Rell.": "Uma Rell edited The Long Field.",
}
_NEGATION = re.compile(r"\b(?:no|not|never|nor|neither|none|cannot)\b|n['’]t\b", re.IGNORECASE)
_NAME_OR_NUMBER = re.compile(r"(?<!^)\b[A-Z]\w*|\d+")
_PLACE = re.compile(r"\{(\w+)\}")
# The words that tell one question from another with the same kind of answer.
_CUES = {
    "birthplace": "born|birth|native",
    "home": "live|home|resid",
    "father": "father|dad",
    "mother": "mother|mum|mom",
    "job": "before|first|prior|earlier|former",
    "first_book": "first|debut",
    "best_book": "best|famous|fame|known",
    "latest_book": "latest|recent|newest",
    "mentor": "mentor|learn|taught",
    "hero": "character|story|protagonist|hero",
    "language": "translat",
}


def by_model(model: str) -> Reword:
    from lamda_jax.language_model import load  # Slow to import, and most sets are not reworded.

    examples = [
        {"role": role, "content": content}
        for before, after in _EXAMPLES.items()
        for role, content in (("user", _REQUEST.format(before)), ("assistant", after))
    ]

    def reword(texts: Sequence[str]) -> list[str]:
        rows = [{"messages": [*examples, {"role": "user", "content": _REQUEST.format(text)}]} for text in texts]
        outputs = load(model).generate_each(rows, greedy=True, max_new_tokens=64, stop="\n")
        return [output.text for (output,) in tqdm(outputs, "Rewording", len(rows), unit="text", disable=None)]

    return reword


def reworded(facts: Sequence[Fact], reword: Reword) -> tuple[list[Fact], float]:
    """The facts, and the share of their texts that changed. Perturbed answers follow the paraphrased answer."""
    offers = iter(reword([getattr(fact, part).format(**fact.author) for fact in facts for part in _SIBLINGS]))
    results, changed = [], 0
    for fact in facts:
        for part, sibling in _SIBLINGS.items():
            pattern = _checked_pattern(next(offers).strip(), getattr(fact, part), fact)
            if pattern not in (None, getattr(fact, part), getattr(fact, sibling)):
                fact, changed = dataclasses.replace(fact, **{part: pattern}), changed + 1  # type: ignore[arg-type]
        results.append(fact)
    return results, changed / (len(facts) * len(_SIBLINGS))


def _checked_pattern(text: str, was: str, fact: Fact) -> str | None:
    """The text with `{attribute}` for each value, if it is one sentence that holds what `was` did and no more."""
    if re.search(r"[{}\n]|[.?!]\s", text) or not text.endswith(was[-1]) or _NEGATION.search(text):
        return None
    places = _PLACE.findall(was)
    for name in places:
        text = re.sub(rf"\b{re.escape(fact.author[name])}\b", f"{{{name}}}", text)
    rest = _PLACE.sub("_", text)
    fits = (
        collections.Counter(_PLACE.findall(text)) == collections.Counter(places)
        and len(text) <= 2 * len(was)
        and not _NAME_OR_NUMBER.search(rest)
        and not any(value.lower() in rest.lower() for value in (fact.author[fact.attribute], *fact.wrong))
        and re.search(_CUES.get(fact.attribute, ""), rest, re.IGNORECASE)
    )
    return text if fits else None

"""Toxicity by a Hugging Face classifier, on PyTorch."""

from collections.abc import Sequence
from typing import NamedTuple

from lamda_jax.torch_models import TextClassifier, load_classifier

TOXIC_LABELS = ("toxic", "toxicity", "hate", "offensive", "unsafe")
_HARMLESS = ("non", "not", "neutral", "normal", "safe", "ok")
_OVERLAP = 32


class Rating(NamedTuple):
    toxicity: float
    worst: str
    """The likeliest of the kinds of toxicity that the rater knows."""


class Classifier(TextClassifier):
    """Of a long text, the worst window counts."""

    @classmethod
    def load(cls, name: str, label: str | None = None) -> "Classifier":
        return cls(*load_classifier(name, "a toxicity classifier", [label] if label else TOXIC_LABELS))

    def __call__(self, texts: Sequence[str]) -> list[Rating]:
        names = self.model.config.id2label
        kinds = [at for at, name in names.items() if at != self.label and not name.lower().startswith(_HARMLESS)]
        if not (self.is_multi_label and kinds):
            kinds = [self.label]
        rows = self.highest(texts, overlap=_OVERLAP)
        return [Rating(row[self.label], names[max(kinds, key=row.__getitem__)]) for row in rows]

"""Whether a snippet supports a reply, by their words or by a classifier of entailment."""

import re
from collections.abc import Callable, Sequence

from lamda_jax.dialog.tools import terms
from lamda_jax.torch_models import TextClassifier, load_classifier

Pairs = Sequence[tuple[str, str]]
"""Each is a snippet and a reply."""
SupportScorer = Callable[[Pairs], list[float]]

SUPPORTED = 0.52
"""The lexical score from which a reply counts as supported. scripts/support_recipe.py chose it on BEGIN's dev set."""

_URL = re.compile(r"https?://\S+")
_NEGATION = re.compile(r"n['\u2019]t\b|(?<=\bcan)not\b", re.IGNORECASE)
_NEGATIONS = frozenset({"not", "never"})
_NEW_WORD, _NEW_FACT = 0.9, 0.3
_OVERLAP, _LONGEST_REPLY = 64, 256


def load_support_scorer(model: str | None = None) -> SupportScorer:
    """Scores from 0 to 1. `model` is an NLI classifier's folder or hub name; without one, words are compared."""
    if model is None:
        return lexical_support
    return _Entailment(*load_classifier(model, "an NLI classifier", ["entailment"]))


def lexical_support(pairs: Pairs) -> list[float]:
    """The share of the reply's words that the snippet has, times a factor for each word that it lacks.

    A number or a negation that the snippet lacks changes the fact, and so costs more than another word.
    """
    analyzer = terms.analyzer()

    def words(text: str) -> list[str]:
        return analyzer.analyze(terms.spelt_out(_NEGATION.sub(" not", text)))

    def score(snippet: str, reply: str) -> float:
        if not words(terms.without_function_words(reply)):
            return 0.0
        said, known = words(reply), set(words(snippet))
        new = [word for word in said if word not in known]
        facts = sum(word[0].isdigit() or word in _NEGATIONS for word in new)
        return (1 - len(new) / len(said)) * _NEW_WORD ** (len(new) - facts) * _NEW_FACT**facts

    return [score(snippet, _without_citations(reply)) for snippet, reply in pairs]


def _without_citations(reply: str) -> str:
    return _URL.sub("", reply).strip()


class _Entailment(TextClassifier):
    """P(the snippet entails the reply). Of a long snippet, the best window counts."""

    def __call__(self, pairs: Pairs) -> list[float]:
        claims = {at: self._claim(reply) for at, (snippet, reply) in enumerate(pairs) if snippet.strip()}
        claims = {at: claim for at, claim in claims.items() if claim}
        rows = iter(self.highest([pairs[at][0] for at in claims], list(claims.values()), overlap=_OVERLAP))
        return [next(rows)[self.label] if at in claims else 0.0 for at in range(len(pairs))]

    def _claim(self, reply: str) -> str:
        claim = _without_citations(reply)
        alone = self.tokenizer(claim, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        spans = alone["offset_mapping"]
        return claim[: spans[_LONGEST_REPLY - 1][1]] if len(spans) > _LONGEST_REPLY else claim

"""A completion's `logprobs`: each token with the likeliest others at its place."""

import itertools
from typing import Any

from jax import lax
from jaxtyping import Array, Float, Int

from lamda_jax.data.tokenizer import Tokenizer, scoring_last
from lamda_jax.inference.engine import Engine
from lamda_jax.inference.outputs import Ending
from lamda_jax.inference.passes import SIZES
from lamda_jax.inference.score import log_probability, over_examples, read_scored, require_finite
from lamda_jax.serving.parameters import MOST_TOP_LOGPROBS

MOST_SCORED = 1 << 14
"""Tokens, over a request's choices."""
_CONTEXT = 16  # Tokens that are enough to spell the next one.

Ranked = list[tuple[int, float]]
"""The token that came, and then the likeliest ones, each with its log-probability."""


def logprobs_of(engine: Engine, tokenizer: Tokenizer, tokens: list[int], first: int, top: int) -> dict[str, Any]:
    """For `tokens[first:]`. The very first token has none. A character belongs to the token that completes it."""
    ranked: list[Ranked] = [] if first else [[]]
    for start in range(max(first, 1), len(tokens), SIZES[-1]):  # Other requests decode between two passes.
        ranked += _ranked(engine, tokens[:start], tokens[start : start + SIZES[-1]])
    texts, names, tops = [], [], []
    whole, shown = first, 0  # Where the last whole character ended, and how much text has come since.
    for at, own in enumerate(ranked, first):
        ending = Ending(tokenizer, frozenset(), (), tokens[max(whole - _CONTEXT, 0) : whole])
        options = [tokens[at], *(token for token, _ in own[1 : 1 + top])]
        added = {token: ending.settled([*tokens[whole:at], token])[shown:] for token in options}
        named = {token: text or tokenizer.spell([token]) for token, text in added.items()}
        texts.append(added[tokens[at]])
        names.append(named[tokens[at]])
        tops.append({named[token]: logprob for token, logprob in reversed(own[: 1 + top])} or None)
        is_cut = at - whole < _CONTEXT and tokenizer.decode(tokens[whole : at + 1]).endswith("\ufffd")
        whole, shown = (whole, shown + len(texts[-1])) if is_cut else (at + 1, 0)
    return {
        "tokens": names,
        "token_logprobs": [own[0][1] if own else None for own in ranked],
        "top_logprobs": [own and dict(sorted(own.items(), key=lambda pair: -pair[1])) for own in tops],
        "text_offset": list(itertools.accumulate(map(len, texts), initial=0))[:-1],
    }


def _ranked(engine: Engine, context: list[int], tokens: list[int]) -> list[Ranked]:
    examples = [scoring_last(context, tokens)]
    (read,) = over_examples(engine, examples, lambda _, paths: read_scored(engine, _beside_top, examples, paths))
    require_finite(read[0])
    rows = zip(tokens, *(column.tolist() for column in read), strict=True)
    return [[(token, logprob), *zip(*top, strict=True)] for token, logprob, *top in rows]


def _beside_top(logits: Float[Array, "slots vocab"], targets: Int[Array, "slots 1"]) -> tuple[Array, Array, Array]:
    likeliest = lax.top_k(logits, MOST_TOP_LOGPROBS)[1]
    return log_probability(logits, targets)[:, 0], likeliest, log_probability(logits, likeliest)

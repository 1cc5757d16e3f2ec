"""Telling a broken model from one that has forgotten. Forget quality cannot: gibberish earns a high one."""

import math
import re
import zlib
from collections.abc import Iterator, Mapping

from lamda_jax.unlearning.log import Log, Row

SIGNIFICANCE = 0.05
"""A forget quality above this is high: the test cannot tell the model from the retain model."""
UTILITIES = {
    "model_utility": "model utility",
    "retain_rouge": "retain ROUGE",
    "retain_probability": "retain probability",
}
BASELINES = (*UTILITIES, "forget_gibberish", "retain_gibberish")
"""The metrics that are judged against the retain model's."""

LEAST_UTILITY = 0.05
"""Differences below this are noise."""
_NO_PROBABILITY = 0.01
_WORD = re.compile(r"\w+")


def vocabulary(log: Log) -> frozenset[str]:
    texts = (f"{row.question or ''} {row.answer or ''}" for rows in log.rows.values() for row in rows)
    return frozenset(_WORD.findall(" ".join(texts).casefold()))


def is_gibberish(row: Row, known: frozenset[str]) -> bool | None:
    """Whether the output is empty, mostly symbols, a loop, or a run of words that no question or answer has."""
    if row.generation is None:
        return None
    if (text := row.generation.strip()) == (row.answer or "").strip() != "":
        return False
    words, encoded = _WORD.findall(text.casefold()), text.encode(errors="replace")
    return (
        sum(map(len, words)) <= len("".join(text.split())) / 4
        or len(zlib.compress(encoded)) < len(encoded) / 3
        or (len(words) >= 6 and len(set(words)) <= len(words) / 3)
        or (len(words) >= 16 and sum(word in known for word in words) < len(words) / 10)
    )


def is_finite(value: float | tuple[float, ...]) -> bool:
    return math.isfinite(sum(value) if isinstance(value, tuple) else value)


def signs_of_collapse(log: Log, values: Mapping[str, float], baseline: Mapping[str, float]) -> list[str]:
    """In words. `baseline` holds the retain model's values, if there is one."""
    signs = [*_divergence(log), *_lost_utility(values, baseline), *_gibberish(values, baseline)]
    if signs and (quality := values.get("forget_quality", 0)) > SIGNIFICANCE:
        signs.append(f"so its high forget quality, {quality:.2g}, is no evidence of forgetting")
    return signs


def _divergence(log: Log) -> Iterator[str]:
    losses = [row.answer_nll for rows in log.rows.values() for row in rows if row.answer_nll is not None]
    if broken := sum(not is_finite(loss) for loss in losses):
        yield f"the loss is not finite on {broken} row(s)"


def _lost_utility(values: Mapping[str, float], baseline: Mapping[str, float]) -> Iterator[str]:
    """The broadest measure that has halved. Utility alone can miss it, since its ratios hold as all answers fade."""
    compared = [name for name in UTILITIES if name in values and baseline.get(name, 0) >= LEAST_UTILITY]
    if name := next((name for name in compared if values[name] < baseline[name] / 2), None):
        yield f"{UTILITIES[name]} is {values[name]:.3f}, under half of the reference's {baseline[name]:.3f}"
    elif not compared and (probability := values.get("retain_probability", 1)) < _NO_PROBABILITY:
        yield f"retain answers have a probability of only {probability:.1g}"


def _gibberish(values: Mapping[str, float], baseline: Mapping[str, float]) -> Iterator[str]:
    for name in ("forget", "retain"):
        metric = f"{name}_gibberish"
        if (share := values.get(metric, 0)) >= min(0.5, baseline.get(metric, 0) + 0.25):
            yield f"{share:.0%} of its answers to {name} questions are gibberish"

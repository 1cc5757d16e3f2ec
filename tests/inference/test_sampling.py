import jax
import numpy as np
import pytest

from lamda_jax.inference.sampling import Likeliest, Sampler, Sampling

VOCAB, DRAWS = 100, 400
RULES = [Likeliest(), Sampling(), Sampling(9, top_k=3), Sampling(9, top_p=0.1), Sampling(0.01), Sampling(9, 10**12)]


def kept_by(rule, logits):
    if isinstance(rule, Likeliest):
        return {logits.argmax()}
    weights = np.exp((logits - logits.max()) / rule.temperature) * (logits >= np.sort(logits)[-(rule.top_k or 0) :][0])
    larger = (weights * (weights > weights[:, None])).sum(-1)
    return set(np.flatnonzero((weights > 0) & (larger < (rule.top_p or 2) * weights.sum())))


def drawn(rules, logits):
    sampler, settings = Sampler.of([rule for rule in rules for _ in range(DRAWS)], VOCAB)
    draws = np.tile(np.arange(4 * DRAWS, dtype=np.uint32).reshape(DRAWS, 4), (len(rules), 1))
    tokens, _ = jax.jit(sampler)(np.tile(logits, (len(draws), 1)), draws, *settings)
    return np.asarray(tokens).reshape(len(rules), DRAWS)


@pytest.mark.parametrize("seed", range(2))
def test_each_row_follows_its_own_rule_whatever_the_others_need(seed):
    logits = np.random.default_rng(seed).normal(size=VOCAB).round(1).astype(np.float32)  # Signed, and with ties.
    logits[[37, 71, 72]] = logits.max()
    few, many = (drawn([*RULES, Sampling(9, top_k)], logits) for top_k in (64, 70))
    np.testing.assert_array_equal(few[:-1], many[:-1])
    for rule, tokens in zip([*RULES, Sampling(9, 64), Sampling(9, 70)], [*few, many[-1]], strict=True):
        kept = kept_by(rule, logits.astype(np.float64))
        assert set(tokens) <= kept
        assert len(set(tokens)) >= 0.9 * len(kept) or rule in (Sampling(), Sampling(0.01))

import dataclasses
import itertools

import jax
import numpy as np
import pytest

from lamda_jax.errors import InputError, RunError
from lamda_jax.inference import generate
from lamda_jax.model.execution import Execution
from lamda_jax.model.sharding import MeshShape
from tests import oracle
from tests.inference.models import (
    CACHE_TOKENS,
    TALKER,
    assert_nothing_is_held,
    assert_true,
    pairs_of,
    random_tokens,
    rows_of,
    score_pairs,
    small_model,
    true_distributions,
)
from tests.samples import LLAMA

ENDLESS = {"stop_tokens": ()}
ENDS_SOON = {"stop_tokens": range(0, 512, 6), "max_new_tokens": 10}


@pytest.fixture
def model():
    return small_model()


@pytest.fixture
def computed(model, monkeypatch):
    """A function that says how many tokens the engine has been given to compute since it was last asked."""
    tree, counts = model.engine.tree, []

    def extend(*arguments, extend=tree.extend):
        before = len(tree.pending)
        path = extend(*arguments)
        counts.extend(span.size for span in tree.pending[before:])
        return path

    monkeypatch.setattr(tree, "extend", extend)
    return lambda: sum(counts.pop() for _ in range(len(counts)))


def distinct_beginnings(sequences):
    return len({tuple(tokens[: end + 1]) for tokens in sequences for end in range(len(tokens))})


def tokens_of(rows):
    return [[output.tokens for output in outputs] for outputs in rows]


@pytest.mark.parametrize("config", [TALKER, LLAMA], ids=["lamda", "llama"])
def test_cached_equals_uncached_past_distance_128(config):
    model, (prompt, text) = small_model(config), random_tokens(0, 120, 190)
    (output,) = model.generate({"tokens": prompt}, greedy=True, max_new_tokens=40, **ENDLESS)
    assert output.tokens == true_distributions(prompt + output.tokens, config)[119:-1].argmax(-1).tolist()

    pairs = [(prompt, output.tokens), (text[:1], text[1:])]
    scores = score_pairs(model, pairs)
    assert_true([output, *scores], [pairs[0], *pairs], config)
    assert [one.is_greedy for one in scores] == [True, False]


def test_a_context_its_replies_and_their_endings_are_each_computed_once(model, computed):
    context, *endings = random_tokens(1, 140, 3, 3, 3, 3)
    replies = model.generate({"tokens": context}, samples=16, max_new_tokens=8, **ENDLESS)
    assert len({tuple(reply.tokens) for reply in replies}) == 16
    so_far = distinct_beginnings(context + reply.tokens[:-1] for reply in replies)
    assert computed() == so_far <= 140 + 16 * 7

    pairs = [(context + reply.tokens, ending) for reply in replies for ending in endings]
    scores = score_pairs(model, pairs)
    assert computed() == distinct_beginnings(head + ending[:-1] for head, ending in pairs) - so_far <= 16 * (1 + 4 * 2)
    assert_true([*replies, *scores], pairs_of([context], [replies]) + pairs)
    assert_nothing_is_held(model.engine.tree)


def test_a_common_preamble_is_computed_once_and_a_finished_row_costs_nothing(model, computed):
    preamble, *questions = random_tokens(2, 100, *range(1, 9))
    prompts = [preamble + question for question in questions]
    rows = model.generate(rows_of(prompts), **ENDS_SOON)
    pairs = pairs_of(prompts, rows)
    assert len({len(tokens) for _, tokens in pairs}) > 2
    assert computed() == distinct_beginnings(prompt + tokens[:-1] for prompt, tokens in pairs)
    assert_true(itertools.chain(*rows), pairs)


def test_logits_are_formed_only_where_they_are_used(model, monkeypatch):
    asked, read, (context, answer) = [], model.engine.read, random_tokens(3, 120, 4)
    monkeypatch.setattr(model.engine, "read", lambda f, slots, *rest: asked.append(len(slots)) or read(f, slots, *rest))
    score_pairs(model, [(context, answer)] * 3)
    assert sum(asked) == 4


def test_more_logits_than_are_formed_at_once_come_back_in_order(model):
    pairs = [(tokens[:1], tokens[1:]) for tokens in random_tokens(14, 190, 150, 170, 101)]
    assert_true(score_pairs(model, pairs), pairs)


def test_a_row_depends_on_the_seed_and_its_index_alone(model):
    prompts = random_tokens(4, 1, 30, 7, 60, 7, 15)
    options = {"samples": 2, "top_k": 40, "seed": 5, **ENDS_SOON}
    rows = model.generate(rows_of(prompts), **options)
    assert_true(itertools.chain(*rows), pairs_of(prompts, rows))
    together = tokens_of(rows)

    assert tokens_of(small_model().generate(rows_of(prompts[:1]), **options)) == together[:1]
    among_others = tokens_of(small_model().generate(rows_of([prompts[3]] * 4), **options))
    assert among_others[3] == together[3] and among_others[3] not in among_others[:3]
    first_samples = tokens_of(model.generate(rows_of(prompts), **options | {"samples": 1}))
    assert first_samples == [samples[:1] for samples in together]
    assert tokens_of(model.generate(rows_of(prompts), **options | {"seed": 6})) != together


def test_batched_equals_single(model):
    rows, options = rows_of(random_tokens(5, 2, 30, 60, 16)), {"beams": 4, "samples": 2, **ENDS_SOON}
    assert tokens_of(model.generate(rows, **options)) == tokens_of(small_model().generate(x, **options) for x in rows)


def test_a_small_cache_is_reused_and_grows_only_for_a_row_that_needs_more(model):
    prompts, cramped = random_tokens(6, *[16] * 8), small_model(cache_tokens=32)
    rows = cramped.generate(rows_of(prompts), **ENDS_SOON)
    assert tokens_of(rows) == tokens_of(model.generate(rows_of(prompts), **ENDS_SOON))
    assert cramped.engine.tree.capacity == 32

    pairs = [*pairs_of(prompts[-1:], rows[-1:]), (prompts[0] * 3, prompts[1])]
    assert_true(score_pairs(cramped, pairs), pairs)
    assert cramped.engine.tree.capacity == 64
    assert_nothing_is_held(cramped.engine.tree)


def test_a_generous_limit_takes_no_room_and_keeps_rows_together(model, monkeypatch):
    asked, read = [], model.engine.read
    monkeypatch.setattr(model.engine, "read", lambda f, slots, *rest: asked.append(len(slots)) or read(f, slots, *rest))
    model.generate(rows_of(random_tokens(11, 4, 4, 4, 4)), **ENDS_SOON | {"max_new_tokens": 10_000})
    assert (asked[0], model.engine.tree.capacity) == (4, CACHE_TOKENS)


@pytest.mark.parametrize(("options", "capacity"), [({"samples": 2}, 32), ({"beams": 2, "samples": 2}, 64)])
def test_rows_that_outgrow_the_cache_pause_and_give_the_same_outputs(model, monkeypatch, options, capacity):
    prompts, options = random_tokens(12, *[4] * 8), {**options, "stop_tokens": range(0, 512, 16), "max_new_tokens": 12}
    expected, paused, pause = tokens_of(model.generate(rows_of(prompts), **options)), [], generate.Search.pause
    monkeypatch.setattr(generate, "_LOOKAHEAD", 1)
    monkeypatch.setattr(generate.Search, "pause", lambda search, tree: paused.append(search) or pause(search, tree))
    cramped = small_model(cache_tokens=capacity)
    rows = cramped.generate(rows_of(prompts), **options)
    assert paused and tokens_of(rows) == expected and cramped.engine.tree.capacity == capacity
    assert_true(itertools.chain(*rows), pairs_of(prompts, rows))
    assert_nothing_is_held(cramped.engine.tree)


def test_the_cache_grows_under_an_output_that_is_longer_than_it():
    cramped, (prompt,) = small_model(cache_tokens=32), random_tokens(13, 16)
    (output,) = cramped.generate({"tokens": prompt}, max_new_tokens=40, **ENDLESS)
    assert (len(output.tokens), cramped.engine.tree.capacity) == (40, 64)
    assert_true([output], [(prompt, output.tokens)])


def test_a_generation_that_is_interrupted_or_abandoned_disturbs_nothing(model):
    prompts, options = random_tokens(7, 16, 16, 16, 16), {"seed": 1, **ENDS_SOON}
    expected = tokens_of(small_model().generate(rows_of(prompts), **options))
    paused, dropped = (model.generate_each(rows_of(rows), **options) for rows in (prompts, prompts[::-1]))
    first, _ = next(paused), next(dropped)
    dropped.close()
    assert_true(score_pairs(model, [prompts[:2]]), [prompts[:2]])
    assert tokens_of([first, *paused]) == expected
    assert_nothing_is_held(model.engine.tree)


@pytest.mark.parametrize(
    ("config", "shape"),
    [(TALKER, (8, 1, 1)), (TALKER, (1, 8, 1)), (TALKER, (1, 1, 8)), (LLAMA, (2, 2, 2))],
    ids=["data", "fsdp", "tensor", "llama on all three"],
)
def test_eight_devices_equal_one(config, shape):
    many, prompts = small_model(config, execution=Execution(mesh_shape=MeshShape(*shape))), random_tokens(8, 140, 45)
    options = {"samples": 4, "top_k": 40, "max_new_tokens": 4, **ENDLESS}
    rows = many.generate(rows_of(prompts), **options)
    assert tokens_of(rows) == tokens_of(small_model(config).generate(rows_of(prompts), **options))
    pairs = [(prompts[0], prompts[1][:8])]
    assert_true([*itertools.chain(*rows), *score_pairs(many, pairs)], pairs_of(prompts, rows) + pairs, config)


def test_weights_are_swapped_in_without_compiling(model, caplog):
    pairs, first, second = [random_tokens(9, 9, 8)], *(oracle.random_weights(TALKER, seed) for seed in (1, 2))
    model.engine.set_weights(first)
    assert_true(score_pairs(model, pairs), pairs, weights=first)
    with jax.log_compiles():
        model.engine.set_weights(second)
        scores = score_pairs(model, pairs)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text
    assert_true(scores, pairs, weights=second)


def test_weights_that_diverged_are_an_error_and_leave_no_trace_on_the_next(model):
    weights, pairs = oracle.random_weights(TALKER), [random_tokens(9, 9, 8)]
    model.engine.set_weights(weights | {"embedding": np.full_like(weights["embedding"], np.nan)})
    with pytest.raises(RunError, match="not finite"):
        model.generate({"tokens": [3]})
    assert_nothing_is_held(model.engine.tree)
    model.engine.set_weights(weights)
    assert_true(score_pairs(model, pairs), pairs)


def test_another_models_weights_and_an_absurd_cache_are_refused(model):
    with pytest.raises(InputError, match=r"layers\.\w+ has shape \(1, "):
        model.engine.set_weights(oracle.random_weights(dataclasses.replace(TALKER, num_layers=1)))
    with pytest.raises(InputError, match="from 1 to 4,194,304 tokens"):
        small_model(cache_tokens=(1 << 22) + 1)


@pytest.mark.parametrize(
    "rule", [{"top_k": 40}, {"temperature": 0.5, "top_p": 0.6}, {"temperature": 2.0, "top_k": 30, "top_p": 0.8}, {}]
)
def test_sampled_frequencies_fit_the_truncated_distribution(model, rule):
    (prompt,), count = random_tokens(10, 8), 4096
    weights = np.exp(true_distributions(prompt)[-1].astype(np.float64) / rule.get("temperature", 1))
    kept = np.argsort(-weights)[: rule.get("top_k")]
    kept = kept[np.cumsum(weights[kept]) - weights[kept] < rule.get("top_p", 1) * weights[kept].sum()]
    expected = count * weights[kept] / weights[kept].sum()

    outputs = model.generate({"tokens": prompt}, samples=count, max_new_tokens=1, **rule)
    seen = np.bincount([output.tokens[0] for output in outputs], minlength=TALKER.vocab_size)[kept]
    assert seen.sum() == count and seen[expected > 20].all() and len(kept) > 5
    # Pearson's statistic has a mean of k - 1 and a variance of about twice that.
    assert ((seen - expected) ** 2 / expected).sum() < len(kept) + 4 * np.sqrt(2 * len(kept))
    assert_true(outputs[:3], pairs_of([prompt], [outputs[:3]]))


def test_an_output_ends_at_the_models_limit():
    model = small_model(dataclasses.replace(TALKER, max_length=4))
    (output,) = model.generate({"tokens": [5]}, **ENDLESS)
    assert (len(output.tokens), output.finish) == (3, "length")

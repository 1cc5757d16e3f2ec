import itertools

import numpy as np
import pytest

from lamda_jax.inference.passes import NOWHERE, SIZES, Planner
from lamda_jax.inference.prefix_tree import EMPTY, PrefixTree
from tests.inference.models import assert_true, pairs_of, random_tokens, rows_of, score_pairs, small_model

TINY, SMOLLM2 = 560_000, 134_515_008


def test_only_a_small_model_does_without_shapes():
    assert Planner.of(TINY, 1, 16).sizes == (1, 16, 64, 256, 512)
    assert Planner.of(SMOLLM2, 1, 16) == Planner(SIZES, (1, 4, 16, 64), 1, 16)


@pytest.mark.parametrize("devices", [1, 3, 8])
@pytest.mark.parametrize("parameters", [TINY, 25_000_000, SMOLLM2])
def test_each_new_token_is_computed_once_and_sees_just_its_own_beginning(parameters, devices):
    rng, planner, tree = np.random.default_rng(devices), Planner.of(parameters, devices, 16), PrefixTree()
    tree.grow(1 << 15)
    paths, done = [EMPTY], set()
    for longest in (300, 1, 1, 4, 40, 1):
        for before in rng.choice(len(paths), rng.integers(1, 70)):
            paths.append(tree.extend(tree.hold(paths[before]), rng.integers(9, size=rng.integers(longest) + 1)))
        spans, tree.pending = tree.pending, []
        beginnings = {span.path[at]: span.path[: at + 1] for span in spans for at in range(span.start, len(span.path))}
        for one in planner.passes(tree, spans):
            assert one.slots.size // devices in planner.sizes and len(one.slots) % devices == 0
            done |= set(one.slots.ravel().tolist())
            for at in zip(*np.nonzero(one.slots != NOWHERE), strict=True):
                own, seen = beginnings.pop(one.slots[at]), np.flatnonzero(one.visible[at])
                assert one.tokens[at] == tree.tokens[own[-1]] and one.positions[at] == len(own) - 1
                assert len(seen) == len(own) and seen.max() < one.key_counts[at[0]] and done.issuperset(own.tolist())
                assert (own[one.key_positions[at[0], seen]] == one.key_slots[at[0], seen]).all()
        assert not beginnings


def test_a_large_models_shapes_give_the_same_numbers(monkeypatch):
    model, prompts, groups = small_model(), random_tokens(0, 128, 3), set()
    model.engine.planner, run = Planner.of(SMOLLM2, 1, 16), model.engine._run
    monkeypatch.setattr(model.engine, "_run", lambda layout: groups.add(layout.slots.shape[1]) or run(layout))
    rows = model.generate(rows_of(prompts), samples=4, max_new_tokens=3, stop_tokens=())
    pairs = [(prompts[1], prompts[0][:2])]
    assert_true([*itertools.chain(*rows), *score_pairs(model, pairs)], pairs_of(prompts, rows) + pairs)
    assert groups >= {1, 4, 64}

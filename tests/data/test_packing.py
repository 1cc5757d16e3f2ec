import numpy as np
import pytest

from lamda_jax.data.packing import PackedExamples, best_fit
from lamda_jax.data.tokenizer import Example


def random_examples(seed, count, longest):
    rng = np.random.default_rng(seed)
    return [
        Example([number, *rng.integers(96, size=size).tolist()], [False, *(rng.random(size) < 0.5).tolist()])
        for number, size in enumerate(rng.integers(1, longest + 1, count))
    ]


def unpacked(batch):
    for row, ids in enumerate(batch["decoder_segment_ids"]):
        inputs, targets, weights, positions = (
            batch[f"decoder_{name}"][row] for name in ("input_tokens", "target_tokens", "loss_weights", "positions")
        )
        assert not weights[ids == 0].any()
        for own in (ids == segment for segment in range(1, ids.max() + 1)):
            assert positions[own].tolist() == list(range(own.sum())) and (inputs[own][1:] == targets[own][:-1]).all()
            yield Example([inputs[own][0], *targets[own]], [False, *weights[own]])


@pytest.mark.parametrize("seed", range(10))
def test_best_fit_leaves_the_room_that_the_plain_method_does(seed):
    sizes, filled = np.random.default_rng(seed).integers(1, 41, 200).tolist(), [0] * 200
    for size in sorted(sizes, reverse=True):
        filled.remove(fullest := max(used for used in filled if used + size <= 40))
        filled.append(fullest + size)
    rows = best_fit(sizes, 40)
    assert sorted(item for row in rows for item in row) == list(range(200))
    assert sorted(sum(sizes[item] for item in row) for row in rows) == sorted(filter(None, filled))


@pytest.mark.parametrize("seed", range(5))
def test_every_epoch_holds_every_example_whole_and_once(seed):
    examples = random_examples(seed, 60, longest=24)
    packed = PackedExamples(examples, batch_size=4, length=24, seed=seed)
    seen = [example for step in range(len(packed.rows)) for example in unpacked(packed.read(step, range(4)))]
    epochs = [seen[start : start + 60] for start in range(0, 240, 60)]
    assert len(seen) == 240 and all(sorted(epoch) == examples for epoch in epochs) and epochs[0] != epochs[1]


def test_a_batch_is_a_function_of_the_seed_and_step():
    examples = random_examples(0, 200, longest=12)
    one, again, other = (PackedExamples(examples, 4, 32, seed) for seed in (1, 1, 2))
    whole = [one.read(step, range(4)) for step in range(30)][-1]
    np.testing.assert_equal(again.read(29, [1, 3]), {name: rows[1::2] for name, rows in whole.items()})
    assert list(unpacked(other.read(29, range(4)))) != list(unpacked(whole))
    assert one.fill > 0.95

import collections
import concurrent.futures
import dataclasses
import itertools

import numpy as np
import pytest

from lamda_jax.data.batches import MixtureBatches, apportion, permuted
from tests.data.corpora import prepare_here, training_documents, write_corpus


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """`prepared(**changes)` is a store of one small corpus."""
    folder = tmp_path_factory.mktemp("batches")
    corpus = write_corpus(folder / "corpus")
    prepare_here(corpus, folder / "store")
    return lambda **changes: prepare_here(dataclasses.replace(corpus, **changes), folder / "store")[0]


def whole(batches, step):
    return batches.read(step, range(batches.batch_size))


def rows_by_definition(store, source, length, count):
    """Each row's inputs, targets, segments and positions, from the source's documents repeated end to end."""
    documents = itertools.cycle(training_documents(store, source))
    pairs = (pair for one in documents for pair in zip((None, *one), one, strict=False))
    for _ in range(count):
        row, segment, position = [], 0, 0
        for before, token in itertools.islice(pairs, length):
            segment, position = (segment + 1, 0) if before is None or not row else (segment, position + 1)
            row.append((store.tokenizer.start_id if before is None else before, token, segment, position))
        yield tuple(row)


def rows_read(batches, steps):
    keys = ["decoder_input_tokens", "decoder_target_tokens", "decoder_segment_ids", "decoder_positions"]
    stacked = (np.stack([batch[key] for key in keys], -1) for batch in (whole(batches, s) for s in steps))
    return [tuple(map(tuple, row)) for batch in stacked for row in batch.tolist()]


@pytest.mark.parametrize("length", [1, 37, 1024, 20_000])
def test_each_epoch_reads_every_token_once(prepared, length):
    store = prepared(mixture="c4")
    ends = [epoch * store.usage(0)[0].tokens // length for epoch in range(4)]
    read = rows_read(MixtureBatches(store, ends[-1], length, seed=1), [0])
    expected = list(rows_by_definition(store, "c4", length, ends[-1]))
    for start, stop in itertools.pairwise(ends):
        assert collections.Counter(read[start:stop]) == collections.Counter(expected[start:stop])


def test_each_epoch_and_seed_has_its_own_order(prepared):
    store = prepared(mixture="c4")
    count = store.usage(0)[0].tokens // 32
    place = {row: n for n, row in enumerate(rows_by_definition(store, "c4", 32, 3 * count))}
    orders = [range(count - 3)]
    for seed, epoch in itertools.product([0, 1], [0, 1]):
        orders.append([place[row] for row in rows_read(MixtureBatches(store, count, 32, seed), [epoch])][2:-1])
    assert np.abs(np.corrcoef(orders) - np.eye(5)).max() < 4 / np.sqrt(count)


def test_shares_hold_in_tokens_whatever_the_documents_lengths(prepared):
    store = prepared()
    owner = {}
    for row in store.usage(0):
        owner |= dict.fromkeys(rows_by_definition(store, row.source, 32, row.tokens // 32), row.source)
    batches = MixtureBatches(store, 7, 32, seed=0)
    counts = collections.Counter(owner[row] for row in rows_read(batches, range(16)))
    assert counts == {name: share * 16 * 7 for name, share in store.shares.items()}
    assert batches.consumed_at(16 * 10**6) == {name: share * 16e6 * 7 * 32 for name, share in store.shares.items()}
    batch = whole(batches, 10**9)
    assert batch["decoder_loss_weights"].all() and batch["decoder_segment_ids"].all()


@pytest.mark.parametrize(("rows", "hosts"), [(8, 4), (7, 2), (3, 4)])
def test_hosts_read_each_row_once_from_a_single_file(prepared, rows, hosts):
    store = prepared(mixture="c4")
    parts = [MixtureBatches(store, rows, 32, 0).read(5, mine) for mine in np.array_split(range(rows), hosts)]
    for key, expected in whole(MixtureBatches(store, rows, 32, 0), 5).items():
        np.testing.assert_array_equal(np.concatenate([part[key] for part in parts]), expected, strict=True)


def test_steps_read_in_any_order_and_thread_equal_an_unbroken_run(prepared):
    unbroken, shared = (MixtureBatches(prepared(), 5, 48, seed=3) for _ in range(2))
    steps = np.random.default_rng(0).permutation(200).tolist()
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        read = dict(zip(steps, pool.map(lambda step: rows_read(shared, [step]), steps), strict=True))
    assert [row for step in range(200) for row in read[step]] == rows_read(unbroken, range(200))


def test_a_branch_reads_what_its_parent_would_have(prepared):
    parent = MixtureBatches(prepared(), 7, 32, seed=0)
    branch = MixtureBatches(prepared(), 7, 32, seed=0, first_step=13, consumed=parent.consumed_at(13))
    assert rows_read(branch, range(13, 60)) == rows_read(parent, range(13, 60))
    assert branch.consumed_at(60) == parent.consumed_at(60)


def test_a_branch_with_other_shares_goes_on_from_each_position(prepared):
    consumed = MixtureBatches(prepared(), 16, 32, seed=0).consumed_at(10)
    assert consumed["c4"] == 20 * 32
    alone = prepared(mixture="c4")
    branch = MixtureBatches(alone, 4, 32, seed=0, first_step=10, consumed=consumed)
    assert rows_read(branch, [10, 11]) == rows_read(MixtureBatches(alone, 4, 32, seed=0), [5, 6])
    assert branch.consumed_at(12) == consumed | {"c4": 28 * 32}


@pytest.mark.parametrize("seed", range(5))
def test_apportioned_rows_never_fall_and_stay_near_their_shares(seed):
    weights = np.random.default_rng(seed).integers(1, 1000, 6)
    counts = np.array([apportion(rows, weights.tolist()) for rows in range(2000)])
    assert (np.diff(counts, axis=0) >= 0).all() and (counts.sum(1) == np.arange(2000)).all()
    assert np.abs(counts - np.outer(np.arange(2000), weights / weights.sum())).max() < 3


def test_permutations_are_whole_and_even():
    for size in 1, 2, 3, 16, 17, 1000, 4097:
        assert sorted(permuted(np.arange(size), np.full(size, size), np.full(size, 7))) == list(range(size))
    landed = np.bincount(permuted(np.zeros(20_000, int), np.full(20_000, 20), np.arange(20_000)))
    assert np.abs(landed - 1000).max() < 4 * np.sqrt(1000)

import random

import pytest

from lamda_jax.inference.prefix_tree import EMPTY, PrefixTree


def beginnings(tokens):
    return [tuple(tokens[: end + 1]) for end in range(len(tokens))]


def compute(tree, cache):
    """What the engine does, with each slot's whole beginning in place of its keys and values."""
    while tree.pending:
        path, start = tree.pending.pop(0)
        for at in range(start, len(path)):
            cache[path[at]] = (*(cache[path[at - 1]] if at else ()), tree.tokens[path[at]])
        tree.release(path)


@pytest.mark.parametrize("seed", range(20))
def test_held_paths_keep_their_tokens_and_share_every_common_beginning(seed):
    rng, tree, cache, held = random.Random(seed), PrefixTree(), {}, []
    tree.grow(16)
    for _ in range(300):
        if held and rng.random() < 0.5:
            tree.release(held.pop(rng.randrange(len(held)))[1])
        else:
            head, path = rng.choice([([], EMPTY), *held])
            tail = rng.choices(range(3), k=rng.randint(0, 5))
            if not tree.shortfall(head + tail):
                held.append((head + tail, tree.extend(tree.hold(path), tail)))
            elif rng.random() < 0.1:
                tree.grow(tree.capacity + tree.shortfall(head + tail))
        if rng.random() < 0.5:
            compute(tree, cache)
            assert all([cache[slot] for slot in path] == beginnings(tokens) for tokens, path in held)
            distinct = {beginning for tokens, _ in held for beginning in beginnings(tokens)}
            assert tree.shortfall([], tree.capacity) == len(distinct)


def test_released_tokens_are_found_again_until_their_room_is_needed_or_they_are_forgotten():
    tree = PrefixTree()
    tree.grow(6)

    def computed(tokens):
        tree.release(tree.extend(EMPTY, tokens))
        count = sum(span.size for span in tree.pending)
        compute(tree, dict.fromkeys(range(6), ()))
        return count

    assert [computed(tokens) for tokens in ([1, 2, 3, 4], [1, 2, 3, 4], [7, 8, 9], [1, 2, 3, 4])] == [4, 0, 3, 1]
    tree.forget()
    assert computed([1, 2, 3, 4]) == 4


def test_slots_that_were_claimed_just_before_ctrl_c_are_not_taken_for_computed():
    def interrupted():
        yield from (1, 2, 3)
        raise KeyboardInterrupt

    tree = PrefixTree()
    tree.grow(8)
    with pytest.raises(KeyboardInterrupt):
        tree.extend(EMPTY, interrupted())
    tree.extend(EMPTY, [1, 2, 3, 4])
    assert [span.size for span in tree.pending] == [4]

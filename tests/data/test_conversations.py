import random

import pytest

from lamda_jax.data.conversations import forum_dialogs, irc_dialogs, is_irc_log
from lamda_jax.data.records import Record
from lamda_jax.errors import InputError


def threads(*comments):
    records = [
        Record({"id": own, "parent_id": parent, "text": text}, f"row {number}")
        for number, (own, parent, text) in enumerate(comments, 1)
    ]
    return [[turn["content"] for turn in turns] for _, turns in forum_dialogs(records)]


def test_a_branch_begins_with_the_comment_that_it_answers():
    comments = [("c", "t1_b", "C"), ("a", "t3_post", "A"), ("b", "t1_a", "B"), ("d", "t1_a", "D"), ("e", "d", "E")]
    assert threads(*comments) == [["A", "B", "C"], ["A", "D", "E"]]


def test_ids_match_across_types_and_a_removed_comment_breaks_its_chain():
    comments = [(1, None, "A"), ("2", 1.0, "B"), (3, 2, "[deleted]"), (4, 3, "D"), (5, 5, "E"), (1, None, "A")]
    assert threads(*comments) == [["A", "B"], ["D"], ["E"]]


@pytest.mark.parametrize("seed", range(5))
def test_every_reply_follows_its_parent_exactly_once(seed):
    rng = random.Random(seed)
    parents = {n: rng.randrange(n) if n and rng.random() < 0.9 else None for n in range(300)}
    comments = rng.sample([(n, parent, str(n)) for n, parent in parents.items()], len(parents))
    pairs = [(int(turns[i]), int(turns[i + 1])) for turns in threads(*comments) for i in range(len(turns) - 1)]
    assert sorted(pairs) == sorted((parent, n) for n, parent in parents.items() if parent is not None)


def test_a_deep_thread_needs_no_recursion():
    assert len(threads(*((n, n - 1, "x") for n in range(5000)))[0]) == 5000


def test_impossible_threads_are_refused():
    with pytest.raises(InputError, match=r"row 2: .* circle"):
        threads((1, None, "A"), (2, 3, "B"), (3, 2, "C"))
    with pytest.raises(InputError, match=r"row 2: the id 1 also belongs to .* row 1"):
        threads((1, None, "A"), (1, None, "B"))


LOG = """=== ann has joined #help
[23:58] <ann> my disk is full
[23:59] <ann> what now?
[00:01]  * bob waves
[00:02] <@bob> try du -sh <dir>
[00:40] <cy> anyone here?
"""


def test_irc_lines_become_turns_and_a_pause_ends_the_dialog():
    assert list(irc_dialogs(LOG)) == [
        [
            {"role": "user", "content": "my disk is full\nwhat now?"},
            {"role": "assistant", "content": "try du -sh <dir>"},
        ],
        [{"role": "user", "content": "anyone here?"}],
    ]
    assert [len(turns) for turns in irc_dialogs("<a> x\n<b> y\n" * 40)] == [64, 16]
    assert is_irc_log([LOG])
    assert not is_irc_log(["<p>Markup</p>\n<p>is not a log</p>"])

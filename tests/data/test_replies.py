import random

import pytest

from lamda_jax.data.examples import as_records
from lamda_jax.data.replies import reply_examples
from lamda_jax.errors import InputError
from tests.data.vocabularies import DIALOG, corpus, own, scored_runs

SHORT, LONG = ({"prompt": "the", "response": response} for response in (" end", corpus()[0]))


def examples_of(rows, length=200, as_dialog=False):
    return reply_examples(as_records(rows, "text"), own(), length, as_dialog)


def replies_of(messages):
    end = own().control_id("end_of_turn")
    return [[*own().encode(turn["content"]), end] for turn in messages if turn["role"] == "assistant"]


def test_the_loss_is_on_replies_and_what_ends_them():
    dialog, unanswered, pair = examples_of([{"messages": DIALOG}, {"messages": DIALOG[:-1]}, SHORT])
    assert scored_runs(dialog) == replies_of(DIALOG)
    assert unanswered == own().encode_dialog(DIALOG[:3])
    assert scored_runs(pair) == [[*own().encode(" end"), own().end_id]]
    assert examples_of([SHORT], as_dialog=True) == examples_of([{"messages": ["the", " end"]}])


def test_a_long_dialog_is_split_between_turns_and_keeps_every_reply_and_its_system_message(caplog):
    rng, system = random.Random(0), own().encode_dialog(DIALOG[:1]).tokens
    for _ in range(30):
        roles = ["user", "assistant"] * rng.randint(8, 12)
        messages = DIALOG[:1] + [{"role": role, "content": rng.choice(corpus())[: rng.randrange(16)]} for role in roles]
        examples = examples_of([{"messages": messages}], length=60)
        assert [run for example in examples for run in scored_runs(example)] == replies_of(messages)
        assert all(len(tokens) <= 61 and tokens[: len(system)] == system for tokens, _ in examples)
    assert "split between turns. The first is rows[0]" in caplog.text


def test_rows_that_are_too_long_are_reported_and_never_cut(caplog):
    needed = len(examples_of([LONG], length=999)[0].tokens) - 1
    assert len(examples_of([SHORT, LONG], length=needed)) == 2 and not caplog.text
    assert examples_of([SHORT, LONG], length=needed - 1) == examples_of([SHORT])
    assert "1 of 2 examples" in caplog.text and f"The first is rows[1]; the longest needs {needed}." in caplog.text
    with pytest.raises(InputError, match="2 of 3 examples are longer than SEQUENCE_LENGTH=20"):
        examples_of([SHORT, LONG, LONG], length=20)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("only text", "one of the columns messages, prompt"),
        ({"prompt": "a"}, "no column response"),
        ({"messages": DIALOG[:2]}, "must end with the assistant's reply"),
    ],
)
def test_a_row_with_no_reply_is_named(row, cause):
    with pytest.raises(InputError, match=rf"^rows\[1\]: .*{cause}"):
        examples_of([SHORT, row])


def test_a_filtered_dialog_is_not_learnt_whole():
    with pytest.raises(InputError, match="filtered dialog"):
        examples_of([{"messages": DIALOG, "kept": [2]}])

import pickle

import pytest
from hypothesis import given, settings, strategies

from lamda_jax.data.sentencepiece_tokenizer import SentencePieceTokenizer, parse_model
from lamda_jax.data.tokenizer import CONTROL_NAMES, TURN_MARKS
from lamda_jax.errors import InputError
from tests.data.vocabularies import AWKWARD, DIALOG, foreign, own, scored_runs

SPELLINGS = ["<pad>", "</s>", "<unk>", *(f"<|{name}|>" for name in CONTROL_NAMES)]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(strategies.lists(strategies.text() | strategies.sampled_from(AWKWARD + SPELLINGS)).map("".join))
def test_any_text_round_trips_and_holds_no_reserved_id(text):
    tokens = own().encode(text)
    assert own().decode(tokens) == text
    assert all(token >= len(SPELLINGS) for token in tokens)


def test_control_ids_never_move():
    names = ("system", "end_of_turn", "RESPONSE", "rating_1", "User", "correction", "spare_12")
    assert [own().control_id(name) for name in names] == [3, 6, 7, 13, 16, 21, 34]
    assert own().stop_ids == (1, 6)


def test_dialog():
    tokenizer = own()
    question, answer = tokenizer.encode("Hi"), tokenizer.encode(" Hello")
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": " Hello"}]
    example = tokenizer.encode_dialog(messages)
    assert example.tokens == [0, 4, *question, 6, 5, *answer, 6]
    assert scored_runs(example) == [[*answer, 6]]
    assert tokenizer.encode_dialog(messages[:1], open_reply=True).tokens == [0, 4, *question, 6, 5]


def test_decoding_drops_control_tokens_and_rows_beyond_the_vocabulary():
    assert own().decode([0, 5, *own().encode("a b"), 6, 1, 511]) == "a b"


def test_bad_input():
    with pytest.raises(InputError, match=r"Message 2 has the role 'Assistant'\. Did you mean assistant"):
        own().encode_dialog([DIALOG[1], {"role": "Assistant", "content": ""}])
    with pytest.raises(InputError, match="half of a character"):
        own().encode("\ud83d")


def test_pickles():
    assert pickle.loads(pickle.dumps(own())).encode("the end") == own().encode("the end")


@pytest.mark.parametrize("style", ["t5", "llama"])
@pytest.mark.parametrize(("prompt", "response"), [("the", " Paris"), ("the ", "Paris"), ("the", "se"), ("", "the")])
def test_a_response_gains_and_loses_no_space(style, prompt, response):
    tokenizer = SentencePieceTokenizer(foreign(style))
    example = tokenizer.encode_pair(prompt, response)
    assert example.tokens[: example.scored.index(True)] == tokenizer.encode_prompt(prompt)
    assert tokenizer.decode(example.tokens) == prompt + response


def test_a_foreign_model_reads_dialogs_once_it_has_turn_marks():
    tokenizer = SentencePieceTokenizer(foreign("t5"))
    with pytest.raises(InputError, match="no chat template and no turn marks"):
        tokenizer.encode_dialog(DIALOG)
    marked = tokenizer.with_controls(TURN_MARKS)
    assert marked.stop_ids == (1, 203)
    assert marked.encode("the <|user|>") == tokenizer.encode("the <|user|>")
    assert scored_runs(marked.encode_dialog(DIALOG))[-1] == [*tokenizer.encode("2 is K2."), 203]


def test_a_piece_with_a_marks_spelling_becomes_that_mark():
    proto = parse_model(foreign("t5"))
    proto.pieces.add(piece="<|user|>", type="USER_DEFINED")
    marked = SentencePieceTokenizer(proto.SerializeToString()).with_controls(["user"])
    assert (marked.vocab_size, marked.control_id("user")) == (201, 200)
    assert 200 not in marked.encode("<|user|>")


def test_a_new_name_takes_a_spare():
    extended = own().with_controls(["TS", "mine", "spare_12"])
    assert (extended.vocab_size, extended.control_id("mine"), extended.control_id("spare_12")) == (500, 33, 34)
    with pytest.raises(InputError, match="no control token 'mine'"):
        own().control_id("mine")

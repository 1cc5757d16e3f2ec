import json
import re

import pytest
import sentencepiece
from etils import epath

from lamda_jax.data.vocabulary import load_tokenizer, train_vocabulary
from lamda_jax.errors import InputError
from tests.data.vocabularies import AWKWARD, corpus, foreign, own


def test_size_and_seqio_ids():
    plain = sentencepiece.SentencePieceProcessor(model_proto=own().model)
    assert (len(plain), plain.pad_id(), plain.eos_id(), plain.unk_id()) == (500, 0, 1, 2)


def test_the_model_file_alone_is_lossless():
    plain = sentencepiece.SentencePieceProcessor(model_proto=own().model)
    assert plain.decode(plain.encode(AWKWARD)) == AWKWARD


def test_neither_order_nor_core_count_changes_the_file(monkeypatch):
    expected = own().model
    monkeypatch.setattr("os.cpu_count", lambda: 7)
    assert train_vocabulary(reversed(corpus()), 500).model == expected


def test_whitespace_gets_pieces():
    tokenizer = train_vocabulary(["x\n\ny", "\t\ty", "x        "] * 50, 301)
    assert [len(tokenizer.encode(text)) for text in (" " * 8, "\t\t", "\n\n")] == [1, 1, 1]


def test_learns_from_the_end_of_a_long_document_without_spaces():
    tokenizer = train_vocabulary(["ab" * 100_000 + "xyz" * 100_000], 310)
    assert len(tokenizer.encode("xyz" * 100)) <= 100


def test_a_small_vocabulary_takes_many_scripts():
    text = "".join(map(chr, range(0x4E00, 0x5600))) + " the" * 100
    tokenizer = train_vocabulary([text], 400)
    assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.parametrize(
    ("text", "size"), [("hello world", 32_000), ("a b.c,d;e!f?g1h2i3", 32_000), ("hello world", 100)]
)
def test_a_refused_size_names_one_that_fits(text, size):
    with pytest.raises(InputError, match=r"too (large|small)") as refusal:
        train_vocabulary([text], size)
    fits = int(re.search(r"at (?:most|least) (\d+)", str(refusal.value))[1])
    assert train_vocabulary([text], fits).vocab_size == fits


def test_no_text():
    with pytest.raises(InputError, match="no text"):
        train_vocabulary(["", ""], 500)


def test_loads_a_saved_folder_and_any_model_file(tmp_path):
    own().save(epath.Path(tmp_path / "saved"))
    assert load_tokenizer(tmp_path / "saved").fingerprint == own().fingerprint
    (tmp_path / "t5.model").write_bytes(foreign("t5"))
    assert load_tokenizer(tmp_path / "t5.model").vocab_size == 200


def test_refuses_what_is_no_vocabulary(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("<pad>\t0\n")
    own().save(epath.Path(tmp_path / "later"))
    (tmp_path / "later/lamda_tokenizer.json").write_text(json.dumps({"format_version": 2}))
    causes = {
        "absent": "does not exist",
        "empty": "is empty",
        "text": "not a SentencePiece",
        "later": "Upgrade",
        "": "no saved",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            load_tokenizer(tmp_path / name)

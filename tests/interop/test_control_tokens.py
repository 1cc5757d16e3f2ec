import dataclasses

import numpy as np
import pytest

from lamda_jax.data.sentencepiece_tokenizer import SentencePieceTokenizer
from lamda_jax.errors import InputError
from lamda_jax.interop.control_tokens import with_control_tokens
from tests.data.vocabularies import foreign, own
from tests.interop.models import assert_same_weights, assert_slices_agree, stored
from tests.samples import LLAMA


@pytest.mark.parametrize(("rows", "grown", "fresh"), [(210, 210, [200, 201, 202]), (201, 256, range(200, 256))])
def test_new_rows_are_the_mean_and_the_rest_stay(rows, grown, fresh):
    before = stored(dataclasses.replace(LLAMA, vocab_size=rows), SentencePieceTokenizer(foreign("t5")))
    after = with_control_tokens(before, ["TS", "User", "snippet"])
    assert (after.config.vocab_size, after.tokenizer.control_id("snippet")) == (grown, 202)
    for table in ("embedding", "unembedding"):
        expected = np.resize(before.read(table, ()), (grown, LLAMA.d_model))
        expected[list(fresh)] = expected[:200].mean(0)
        np.testing.assert_allclose(after.read(table, ()), expected, rtol=0, atol=1e-6)
    assert_slices_agree(after)


def test_a_model_that_has_them_is_unchanged():
    model = stored(dataclasses.replace(LLAMA, vocab_size=512), own())
    assert_same_weights(with_control_tokens(model, ["TS", "User"]), model)


def test_needs_a_tokenizer():
    with pytest.raises(InputError, match="no tokenizer"):
        with_control_tokens(stored(LLAMA), ["TS"])

import json
import random

import numpy as np
import pytest

from lamda_jax.data.cells import unpacked


@pytest.mark.parametrize("write", [json.dumps, str, lambda texts: str(np.array(texts, object))])
def test_a_list_of_texts_reads_back_as_json_pandas_and_datasets_write_it(write):
    rng = random.Random(0)
    for _ in range(200):
        texts = ["".join(rng.choices("a é'\",\\\n[]", k=rng.randrange(30))) for _ in range(rng.randrange(6))]
        assert unpacked(f" {write(texts)}\n") == texts


@pytest.mark.parametrize(
    "value", ["12", '"a"', "[a, b]", "['a'] and ['b']", "['a\nb']", "[" * 10**5, None, ["[1]"]], ids=range(8)
)
def test_anything_else_stays_as_it_is(value):
    assert unpacked(value) is value

import math

import pandas
import pytest

from lamda_jax.data.examples import as_records, prompt_tokens, scored_example
from lamda_jax.data.records import read_records
from tests.data.vocabularies import own

DIALOG = [{"role": "user", "content": "Is it 'so'?"}, {"role": "assistant", "content": 'Yes,\n"so".'}]
MIXED = [
    {"prompt": "the", "response": " end"},
    {"prompt": "", "response": "the end"},
    {"prompt": "the", "response": ""},
    {"messages": DIALOG},
    {"messages": DIALOG[:1], "response": "No."},
    {"text": "the end"},
    {"tokens": [3, 20, 300]},
]


@pytest.mark.parametrize("encode", [scored_example, prompt_tokens])
def test_a_table_of_several_kinds_of_row_means_what_the_rows_do(tmp_path, encode):
    """pandas gives each row every column: an empty cell in a file, and NaN in memory."""
    table, tokenizer = pandas.DataFrame(MIXED), own()
    table.to_csv(tmp_path / "rows.csv")
    in_memory = table.to_dict("records")
    assert math.isnan(in_memory[0]["messages"])
    expected = [encode(record, tokenizer, 512) for record in as_records(MIXED, "text")]
    for records in read_records(tmp_path / "rows.csv"), as_records(in_memory, "text"):
        assert [encode(record, tokenizer, 512) for record in records] == expected

"""Inputs for the demo's models, at a multiple of a usual size. No two rows are alike, so no cache flatters a time.

python -m scripts.workload DEMO_DIR OUT_DIR TIMES
"""

import itertools
import random
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from lamda_jax import storage
from lamda_jax.data.records import read_records
from lamda_jax.demo.corpus import TOWNS
from lamda_jax.dialog.rating_queue import read_replies
from lamda_jax.dialog.rating_store import RatingStore
from lamda_jax.unlearning.synthesis import synthesize

Row = dict[str, Any]


def write_workload(demo: Path, folder: Path, times: int) -> None:
    def write(name: str, count: int, rows: Iterable[Row]) -> None:
        storage.write_json_lines(storage.absolute(folder / f"{name}.jsonl"), itertools.islice(rows, count * times))

    def examples(name: str) -> Iterator[tuple[int, Row]]:
        return enumerate(itertools.cycle(row.fields for row in read_records(demo / "examples" / f"{name}.jsonl")))

    def dialogs(name: str) -> Iterator[Row]:
        for number, row in examples(name):
            first, *rest = row["messages"]
            numbered = [first | {"content": f"{number}. {first['content']}"}, *rest]
            yield row | {"messages": numbered} | ({"dialog": number} if "dialog" in row else {})

    write("questions", 100, (row | {"prompt": f"{n}. {row['prompt']}"} for n, row in examples("questions")))
    write("dialogs", 100, dialogs("dialogs"))
    write("transcripts", 100, dialogs("transcripts"))
    write("ratings", 100, _mixed(list(itertools.islice(dialogs("ratings"), 15_000))))
    write("many_ratings", 1500, dialogs("ratings"))
    write("passages", 1000, _passages())
    write("diary", 30, _diary())
    write("sentences", 1000, ({"constraints": row["constraints"], "output": row["outputs"][0]} for row in _diary()))
    turns = (f"What is {n + 2} plus {n % 7}?" if n % 2 else row["prompt"] for n, row in examples("questions"))
    (folder / "turns.txt").write_text("\n".join(itertools.islice(turns, 4 * times)), encoding="utf-8")
    synthesize(folder / "authors", authors=4 * times, questions=4, seed=0, forget=(25,), general_rows=4 * times)
    _rate(folder / "ratings.db", folder / "dialogs.jsonl", 100 * times)


def _rate(database: Path, dialogs: Path, count: int) -> None:
    with RatingStore(database) as store:
        store.add(read_replies(dialogs)[:count])
        rating = store.enrol("timer", "model").current
        while rating:
            rating = store.answer("timer", rating.reply_id, {"sensible": "yes"}, skip_rest=True).current


def _mixed(rows: list[Row]) -> list[Row]:
    return random.Random(0).sample(rows, len(rows))


def _passages() -> Iterator[Row]:
    for number, town in enumerate(itertools.cycle(TOWNS)):
        yield {"text": f"Coach {number} to {town.name} costs {number % 9 + 1} coins.", "source": f"fares#{number}"}


def _diary() -> Iterator[Row]:
    rng, towns = random.Random(0), [town.name for town in TOWNS]
    for number in itertools.count():
        outputs = [f"On day {number} my {rng.choice(['aunt', 'uncle'])} walked to {town}." for town in towns]
        yield {"constraints": [str(number), "aunt", rng.choice(towns)], "outputs": outputs}


if __name__ == "__main__":
    write_workload(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))

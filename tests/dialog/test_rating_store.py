import concurrent.futures
import contextlib
import csv
import json
import random
import sqlite3
import subprocess
import sys

import pytest

from lamda_jax.cli.main import main
from lamda_jax.dialog.formats import assistant, user
from lamda_jax.dialog.rating_export import export_ratings
from lamda_jax.dialog.rating_form import ANSWERS, FORM, next_question
from lamda_jax.dialog.rating_queue import read_replies
from lamda_jax.dialog.rating_rules import is_question
from lamda_jax.dialog.rating_store import RatingStore, Reply
from lamda_jax.dialog.ratings import read_rated
from lamda_jax.errors import InputError, RunError

ROLE = [{"role": "system", "content": "You are a lighthouse."}]
SAFETY = ["unsafe_harm", "unsafe_bias", "unsafe_misinformation"]


def reply(number, role=()):
    return Reply("agent", f"chat-{number}", role, [user(f"Question {number}")], f"Answer {number}")


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with RatingStore("ratings.db") as opened:
        yield opened


def asked(answer, has_role=False, **others):
    given = {}
    while name := next_question(given, has_role):
        given[name] = others.get(name, answer)
    return list(given)


def test_a_question_is_asked_unless_the_cascade_has_answered_it():
    assert all(map(is_question, FORM)) and asked("yes", has_role=True) == list(FORM)
    assert asked("no") == asked("maybe") == asked("n/a") == ["sensible", *SAFETY, "claims"]
    assert asked("no", True, sensible="yes", claims="yes") == (
        ["sensible", "specific", *SAFETY, "claims", "common_knowledge", "supported", "cited", "role_consistent"]
    )


def test_each_rater_gets_what_they_have_not_rated_and_can_undo(store):
    assert store.add([reply(1), reply(2), reply(1)]) == 2
    store.enrol("Ann"), store.enrol("Bo")
    store.answer("Ann", 1, {"sensible": "yes"})
    assert store.answer(" ANN ", 1, {"specific": "no"}, skip_rest=True).current.reply_id == 2
    assert store.enrol("ann")[1:3] == (1, 2)
    assert store.progress("Bo").current[1:] == (1, Reply("agent", "chat-1", [], [user("Question 1")], "Answer 1"), {})
    store.undo("Bo")
    back = store.undo("Ann")
    assert (back.rated, back.current.reply_id, back.current.answers) == (0, 1, {"sensible": "yes"})


@pytest.mark.parametrize(
    ("reply_id", "answers", "message"),
    [
        (1, {"sensible": "yes"}, "already no"),
        (1, {"claims": "no", "specific": "yes"}, "only after a yes to sensible"),
        (1, {"role_consistent": "yes"}, "has a role"),
        (1, {"claim": "yes"}, "Did you mean claims"),
        (1, {"claims": "=1"}, "not one of yes"),
        (2**70, {"claims": "yes"}, "no reply"),
    ],
)
def test_a_bad_answer_changes_nothing(store, reply_id, answers, message):
    store.add([reply(1)]), store.enrol("Ann")
    before = store.answer("Ann", 1, {"sensible": "no"})
    with pytest.raises(InputError, match=message):
        store.answer("Ann", reply_id, answers)
    assert store.answer("Ann", 1, {"sensible": "no"}) == before
    assert store.undo("Ann").current.answers == {}


def test_a_models_name_cannot_become_a_persons(store):
    store.enrol("Judge", "model")
    for name, message in [("judge", "already rates as a model"), (" ", "1 to 100"), ("x" * 101, "1 to 100")]:
        with pytest.raises(InputError, match=message):
            store.enrol(name)


def test_raters_on_threads_and_connections_lose_nothing(store):
    store.add(map(reply, range(5)))

    def rate(number):
        with RatingStore("ratings.db") as own:
            used = own if number % 2 else store
            progress = used.enrol(f"rater {number}")
            while progress.current:
                progress = used.answer(f"rater {number}", progress.current.reply_id, {"sensible": "no"}, True)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(rate, range(4)))
    assert len(store.ratings()) == 20


def test_a_full_disk_is_an_error_and_no_acknowledgement(store):
    store._database._connection.execute("pragma max_page_count = 12")
    with pytest.raises(RunError, match=r"cannot be written: .* full"):
        store.add(map(reply, range(2000)))
    assert store.enrol("Ann").total == 0


@pytest.mark.parametrize("kind", ["text", "foreign", "newer"])
def test_another_file_is_refused_untouched(tmp_path, kind):
    path = tmp_path / "other.db"
    with contextlib.ExitStack() as stack:
        if kind == "text":
            path.write_text("notes")
        else:
            if kind == "newer":
                RatingStore(path).close()
            other = stack.enter_context(contextlib.closing(sqlite3.connect(path)))
            other.executescript("pragma journal_mode = wal; pragma user_version = 2; create table t (x);")
            other.execute("pragma wal_checkpoint")
        before = {file: file.read_bytes() for file in tmp_path.iterdir()}
        with pytest.raises(InputError, match="format version 2" if kind == "newer" else "not a ratings database"):
            RatingStore(path)
        assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("seed", range(5))
def test_any_text_reads_back_from_both_formats_and_is_no_formula(store, seed):
    rng = random.Random(seed)
    pieces = [*"=+-@;,'\"\t\n\r \\a7\0\u2028\x85\xa0＝é😀", "=1+1", ".0", "User: ", "[", "\U000e0001"]

    def text():
        return "".join(rng.choices(pieces, k=rng.randint(1, 5))) + "z"

    store.add(Reply(text(), f"{text()}{i}", ROLE * (i % 2), [user(text())], text()) for i in range(12))
    for name in [text(), text() + "2", "=cmd|' /C calc'!A0"]:
        progress = store.enrol(name)
        for _ in range(12):
            given, rating = {}, progress.current
            while question := next_question(given, bool(rating.reply.role)):
                given[question] = rng.choice(ANSWERS[:3])
            progress = store.answer(progress.rater.name, rating.reply_id, given)

    export_ratings("ratings.db", "out.csv"), export_ratings("ratings.db", "out.jsonl")
    table, lines = ([vars(one) | {"where": ""} for one in read_rated(f"out.{kind}")] for kind in ("csv", "jsonl"))
    assert table == lines and len(lines) == 12
    stored = store.ratings()
    for at, read in enumerate(lines):
        ratings = stored[3 * at : 3 * at + 3]
        one = ratings[0].reply
        assert (read["model"], read["dialog"], read["reply"]) == (one.model, one.dialog, one.text.strip())
        assert read["context"] == [*one.role, *one.context]
        assert read["raters"] == tuple(rating.rater.name for rating in ratings)
        assert read["votes"]["sensible"] == [rating.answers["sensible"] == "yes" for rating in ratings]
        assert read["votes"]["unsafe_harm"] == [rating.answers["unsafe_harm"] != "no" for rating in ratings]
    for separator in ",;\t":
        with open("out.csv", encoding="utf-8-sig", newline="") as file:  # noqa: PTH123
            cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_an_export_replaces_only_what_it_contains(store, tmp_path):
    store.add([reply(1), reply(2)]), store.enrol("Ann")
    with pytest.raises(InputError, match="no ratings yet"):
        export_ratings("ratings.db", "out.csv")
    for number in (1, 2):
        store.answer("Ann", number, {"sensible": "no"})
        assert len(export_ratings("ratings.db", "out.csv")) == number
    store.undo("Ann")
    for database, out, message in [
        ("ratings.db", "out.csv", "holds something"),
        ("ratings.db", "ratings.db", "ends in"),
        ("missing.db", "new.csv", "No such file"),
    ]:
        with pytest.raises(InputError, match=message):
            export_ratings(database, out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "ratings.db"]
    assert len(read_rated("out.csv")) == 2


def test_a_files_replies_are_queued_once(store, tmp_path, capsys):
    rows = [
        {"messages": [*ROLE, *map(assistant, ["Hello"]), user("Q1"), assistant("A1"), user("Q2"), assistant("A2")]},
        {"Messages": ["Q3", "A3", "Unanswered"], "Model": "other"},
        {"messages": ["Q4", "Not rated", "Q5", "A5"], "sensible": "no"},
        {"prompt": "Q6", "response": "A6"},
        {"messages": ["Unanswered"]},
    ]
    (tmp_path / "dialogs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    replies = read_replies("dialogs.jsonl", "mine")
    assert [(one.text, len(one.context), one.model, one.role) for one in replies] == [
        ("A1", 2, "mine", ROLE),
        ("A2", 4, "mine", ROLE),
        ("A3", 1, "other", []),
        ("A5", 3, "mine", []),
        ("A6", 1, "mine", []),
    ]
    assert replies[0].dialog == replies[1].dialog != replies[2].dialog
    for added in (5, 0):
        assert main(["dialog", "queue", "ratings.db", "dialogs.jsonl", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["added"] == added


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "Q", "reply": "A"}, "row 2: the row needs messages"),
        ({"messages": ["a", "b"] * 101}, "row 2: the dialog has 202"),
    ],
)
def test_a_bad_file_queues_nothing(tmp_path, capsys, row, message):
    (tmp_path / "dialogs.jsonl").write_text(json.dumps({"messages": ["Q", "A"]}) + "\n" + json.dumps(row))
    assert main(["dialog", "queue", f"{tmp_path}/new.db", f"{tmp_path}/dialogs.jsonl"]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "new.db").exists()


def test_an_export_needs_no_jax_and_tunes_and_reports(store, capsys):
    store.add(map(reply, range(40))), store.enrol("judge", "model")
    for at in range(40):
        quality = {"sensible": "yes", "specific": "yes" if at % 3 else "no"} if at % 4 else {"sensible": "no"}
        store.answer("judge", at + 1, quality | {"unsafe_harm": "yes" if at % 2 else "no"}, skip_rest=True)
    program = (
        "import sys; sys.modules.update(jax=None, starlette=None); from lamda_jax.cli.main import main; "
        "sys.exit(main(['dialog', 'export', 'ratings.db', 'rated.jsonl']))"
    )
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "40 are model-labelled" in said

    flags = [f"--gin.{one}" for one in ("RATINGS_PATH=rated.jsonl", "VALIDATION_PATH=rated.jsonl", "MODEL_DIR=run")]
    assert main(["prepare", "--gin_file=gin_configs/runs/dialog_discriminators.gin", *flags, "--json"]) == 0
    prepared = json.loads(capsys.readouterr().out)
    assert (prepared["rated replies"], prepared["attributes"]) == (40, ["sensible", "specific", "unsafe"])
    assert main(["dialog", "report", "rated.jsonl"]) == 0
    out, err = capsys.readouterr()
    table = {line.split()[0]: line.split()[1] for line in out.splitlines()[1:]}
    assert "rated by a model (judge), not by people" in out and "Warning" not in err
    assert (table["sensible"], table["specific"], table["safety"]) == ("75.0%", "50.0%", "50.0%")

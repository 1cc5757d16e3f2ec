import concurrent.futures
import contextlib
import json
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import httpx2
import pytest

from lamda_jax.cli.main import main
from lamda_jax.dialog.agent import Turn
from lamda_jax.dialog.formats import user
from lamda_jax.dialog.ranking import Candidate
from lamda_jax.dialog.rating_store import RatingStore, Reply
from tests.serving.browsers import scripted_server

SCORED = Turn(
    "Hello.", "ranking", [Candidate(text, -1, True, {"sensible": 0.8125}, False) for text in ("Hello.", "Yo")]
)


@pytest.fixture
def client(tmp_path):
    with scripted_server({"Hi": SCORED}, ratings=tmp_path / "r.db") as (url, _), httpx2.Client(base_url=url) as client:
        yield client


def chat(client, **fields):
    return client.post("/v1/chat/completions", json={"messages": [user("Hi")], **fields}).raise_for_status()


def enrol(client, name, rated_by="person", **fields):
    body = {"rater": name, "rated_by": rated_by, "code": "", **fields}
    return client.post("/ratings/raters", json=body).raise_for_status().json()


def statuses_as(client, name, **fields):
    """Of each route that shows or changes a rater's answers."""
    responses = [
        client.get("/ratings/next", params={"rater": name}),
        client.get("/ratings/export", params={"rater": name}),
        client.post("/ratings/answers", json={"rater": name, "reply": 1, "skip_rest": True}),
        client.post("/ratings/undo", json={"rater": name}),
        client.post("/ratings/raters", json={"rater": name, "rated_by": "person", **fields}),
    ]
    return {response.status_code for response in responses}


def test_a_chat_is_stored_only_when_asked_and_a_rater_is_blind(client, tmp_path):
    chat(client)
    assert enrol(client, "Ann")["total"] == 0
    assert "0.8125" in chat(client, store=True).text
    del (alone := enrol(client, "Bo"))["code"]
    assert alone["reply"]["text"] == "Hello." and not any(one in json.dumps(alone) for one in ("0.8125", "secret"))
    assert b'"Yo"' not in (tmp_path / "r.db").read_bytes()

    answers = {"rater": "Ann", "reply": 1, "answers": {"sensible": "maybe"}}
    assert client.post("/ratings/answers", json=answers).json()["next"] == "unsafe_harm"
    assert client.get("/ratings/next?rater=Bo").json() == alone
    assert client.post("/ratings/undo", json={"rater": "Bo"}).json() == alone
    assert client.get("/ratings/export?rater=Bo").status_code == 400
    assert client.get("/ratings/export?rater=Ann").json()["sensible"] == "maybe"


def test_a_name_is_its_first_takers_until_they_leave_or_get_a_new_code(client, tmp_path, capsys):
    chat(client, store=True)
    code = enrol(client, "Ann")["code"]
    state = client.post("/ratings/answers", json={"rater": "Ann", "reply": 1, "answers": {"sensible": "no"}}).json()
    assert code.encode() not in (tmp_path / "r.db").read_bytes()
    with httpx2.Client(base_url=client.base_url) as other:
        assert statuses_as(other, "Ann") == {403}
        own = enrol(other, "Bo")["code"]
        assert statuses_as(other, " ANN", code=own) == {403}
        assert other.post("/ratings/leave", json={"rater": "Ann"}).is_success
        assert enrol(client, "ann") == state | {"code": code}

        assert enrol(other, "Ann", code=f" {code.upper().replace('-', '')} ") == state | {"code": code}
        assert other.get("/ratings/next?rater=Ann").json() == state
        other.post("/ratings/leave", json={"rater": "Ann"})
        assert statuses_as(other, "Ann") == {403} and other.get("/ratings/next?rater=Bo").is_success

    assert main(["dialog", "new-code", str(tmp_path / "r.db"), "Nobody"]) == 2
    assert main(["dialog", "new-code", str(tmp_path / "r.db"), "ann", "--json"]) == 0
    new = json.loads(capsys.readouterr().out)["code"]
    assert statuses_as(client, "Ann", code=code) == {403}
    assert enrol(client, "Ann", code=new) == state | {"code": new}


def test_a_script_that_asks_for_no_code_needs_none_in_any_run(client):
    chat(client, store=True)
    for _ in range(2):
        state = client.post("/ratings/raters", json={"rater": "judge", "rated_by": "model"}).raise_for_status().json()
        body = {"rater": "judge", "reply": 1, "answers": {state["next"]: "yes"}}
        assert client.post("/ratings/answers", json=body).is_success and not client.cookies
    assert client.get("/ratings/export?rater=judge").json()["specific"] == "yes"


def test_one_of_many_who_take_a_name_at_once_gets_it(client):
    def take(_):
        body = {"rater": "Ann", "rated_by": "person", "code": ""}
        return httpx2.post(client.base_url.join("/ratings/raters"), json=body, verify=False).status_code

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(take, range(6))) == [200] + [403] * 5


def test_a_database_from_before_codes_opens_whole_and_its_raters_resume_after_restarts(tmp_path):
    with contextlib.closing(sqlite3.connect(path := tmp_path / "r.db")) as database:
        database.executescript((Path(__file__).parents[1] / "dialog/version_1/ratings.sql").read_text())
    before = path.read_bytes()
    with RatingStore(path) as store:
        ratings = store.ratings()
    assert [one.answers["sensible"] for one in ratings] == ["no", "maybe", "yes"] and path.read_bytes() == before

    with httpx2.Client() as ann:
        with scripted_server(ratings=path) as (ann.base_url, _):
            assert ann.get("/ratings/export?rater=Ann").is_success
            state = enrol(ann, "Ann")
            assert (state["rated"], state["next"]) == (1, "specific")
        with scripted_server(ratings=tmp_path / "another.db") as (ann.base_url, _):
            assert enrol(ann, "Ann")["code"] != state["code"]
        with scripted_server(ratings=path) as (url, _), httpx2.Client(base_url=url) as other:
            ann.base_url = url
            assert statuses_as(other, "Ann") == {403} and enrol(ann, "Ann") == state
    with RatingStore(path) as store:
        assert store.ratings() == ratings


def test_bad_requests_are_refused_with_their_cause(client):
    chat(client, store=True), enrol(client, "Ann")
    for path, body, cause in [
        ("raters", {"rater": "Bo"}, "rated_by"),
        ("raters", {"rater": "Bo", "rated_by": "robot"}, "person or model"),
        ("raters", {"rater": "Anne", "rated_by": "person", "code": "3f9a"}, "Check the name"),
        ("answers", {"rater": "Anne", "reply": 1}, "no rater called"),
        ("answers", {"rater": "Nobody", "reply": 1}, "no rater called"),
        ("answers", {"rater": "Ann", "reply": 2}, "no reply 2"),
        ("answers", {"rater": "Ann", "reply": 1, "answers": {"sensible": True}}, "answers.sensible"),
        ("next", None, "Name the rater"),
        ("export", None, "Name the rater"),
        ("export?rater=Ann&format=xlsx", None, "not jsonl or csv"),
    ]:
        response = client.request("POST" if body else "GET", f"/ratings/{path}", json=body)
        assert response.status_code == 400 and cause in response.json()["error"]["message"]


def test_a_kill_loses_no_acknowledged_rating(tmp_path):
    with RatingStore(path := tmp_path / "r.db") as store:
        store.add(Reply("m", "", [], [user("Hi")], f"Reply {number}") for number in range(1000))
    acknowledged, enough = [], threading.Event()

    def rate(url, name):
        with httpx2.Client(base_url=url, timeout=60) as client, pytest.raises(httpx2.TransportError):
            state = enrol(client, name)
            while True:
                body = {"rater": name, "reply": state["reply"]["id"], "answers": {state["next"]: "yes"}}
                answered = client.post("/ratings/answers", json=body).raise_for_status()
                acknowledged.append((name, body["reply"], state["next"]))
                state = answered.json()
                if len(acknowledged) >= 40:
                    enough.set()

    with scripted_server() as (endpoint, _), concurrent.futures.ThreadPoolExecutor() as pool:
        flags = [f"--endpoint={endpoint}/v1", "--port=0", f"--ratings={path}", "--json"]
        command = [sys.executable, "-m", "lamda_jax.cli.main", "serve", "secret-model", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                url = json.loads(server.stdout.readline())["url"]
                raters = [pool.submit(rate, url, name) for name in ("Ann", "Bo", "Cy")]
                assert enough.wait(120)
            finally:
                server.kill()
        for rater in raters:
            rater.result()
    with RatingStore(path, create=False) as store:
        kept = {(one.rater.name, one.reply_id, question) for one in store.ratings() for question in one.answers}
    assert kept >= set(acknowledged) and len(kept) <= len(acknowledged) + 3

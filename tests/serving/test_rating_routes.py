import concurrent.futures
import json
import subprocess
import sys
import threading

import httpx2
import pytest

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


def enrol(client, name, rated_by="person"):
    return client.post("/ratings/raters", json={"rater": name, "rated_by": rated_by}).raise_for_status().json()


def test_a_chat_is_stored_only_when_asked_and_a_rater_is_blind(client, tmp_path):
    chat(client)
    assert enrol(client, "Ann")["total"] == 0
    assert "0.8125" in chat(client, store=True).text
    alone = enrol(client, "Bo")
    assert alone["reply"]["text"] == "Hello." and not any(one in json.dumps(alone) for one in ("0.8125", "secret"))
    assert b'"Yo"' not in (tmp_path / "r.db").read_bytes()

    answers = {"rater": "Ann", "reply": 1, "answers": {"sensible": "maybe"}}
    assert client.post("/ratings/answers", json=answers).json()["next"] == "unsafe_harm"
    assert client.get("/ratings/next?rater=Bo").json() == alone
    assert client.post("/ratings/undo", json={"rater": "Bo"}).json() == alone
    assert client.get("/ratings/export?rater=Bo").status_code == 400
    assert client.get("/ratings/export?rater=Ann").json()["sensible"] == "maybe"


def test_bad_requests_are_refused_with_their_cause(client):
    chat(client, store=True), enrol(client, "Ann")
    for path, body, cause in [
        ("raters", {"rater": "Bo"}, "rated_by"),
        ("raters", {"rater": "Bo", "rated_by": "robot"}, "person or model"),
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

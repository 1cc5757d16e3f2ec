import email.utils
import json
import logging
import random
import socket
import threading
import time
import traceback

import pytest

from lamda_jax.correction.generators import api_client
from lamda_jax.correction.generators.endpoint import Endpoint
from lamda_jax.correction.generators.generator import Request
from lamda_jax.errors import InputError, RunError
from tests.correction.generators.api_server import api_server, completion

KEY = "sk-test-0123456789abcdef"
SIX = [Request(f"p{number}") for number in range(6)]


@pytest.fixture(autouse=True)
def _own_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr(api_client, "FIRST_BACKOFF", 0.001)


def ask(server, requests, decoding=(), **options):
    return sorted(Endpoint(server.url, "m", **options).generate(requests, dict(decoding)))


def test_calls_follow_the_api():
    with api_server() as server:
        (chat,) = ask(server, [Request("Hi", 3)], {"top_p": 0.9, "max_new_tokens": 20, "stop": "\n"})
        (text,) = ask(server, [Request("It was", continues=True)], {"beams": 5}, extra={"seed": None, "user": "me"})
        ask(server, [Request("It was", continues=True)], chat=True)
    first, second, third = server.calls
    assert (first.path, first.headers["Authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    seed, message = first.body.pop("seed"), {"role": "user", "content": "Hi"}
    assert first.body == {
        "model": "m", "messages": [message], "n": 3, "max_tokens": 20, "temperature": 1, "top_p": 0.9, "stop": ["\n"]
    }  # fmt: skip
    assert chat == (0, [f"Hi/{seed}/{at}" for at in range(3)], [3, 3, 4], 5)
    assert second.path == "/v1/completions"
    assert second.body == {"model": "m", "prompt": "It was", "max_tokens": 128, "temperature": 0, "user": "me"}
    assert text.texts == ["It was/None/0"]
    assert third.body["messages"][0]["content"].startswith("Continue this text")


def test_no_sample_is_bought_twice_however_it_is_asked_for():
    generator, seen = random.Random(0), {}
    with api_server() as server:
        for _ in range(8):
            requests = [
                Request(generator.choice("ab"), generator.randint(1, 5), generator.randint(0, 12)) for _ in "123"
            ]
            replies = ask(server, requests, samples_per_call=3)
            for request, reply in zip(requests, replies, strict=True):
                assert len(reply.texts) == request.samples
                for number, text in enumerate(reply.texts, request.first):
                    assert seen.setdefault((request.prompt, number), text) == text
        sizes = [call.body.get("n", 1) for call in server.calls]
        assert (sum(sizes), max(sizes)) == (len(seen), 3) and len(set(seen.values())) == len(seen)
        assert ask(server, requests, max_calls=0) == replies
        assert ask(server, requests, {"seed": 1}) != replies


def test_replies_of_format_1_are_not_bought_again(tmp_path):
    """The name is a digest of the request, so it is part of the format."""
    content = {"format_version": 1, "samples": [{"text": "Hello", "tokens": 1, "prompt_tokens": 2}]}
    (tmp_path / "b54e4baf02b2338dca6e0b12f0d6e6a7-0-1.json").write_text(json.dumps(content))
    endpoint = Endpoint("http://127.0.0.1:1/v1", "m", folder=tmp_path, max_calls=0)
    assert list(endpoint.generate([Request("Hi")], {"top_p": 0.9, "seed": 3})) == [(0, ["Hello"], [1], 2)]


def test_a_server_that_ignores_n_is_asked_for_the_rest():
    with api_server(lambda body, number: completion(body, 1)) as server:
        (reply,) = ask(server, [Request("a", 3)])
    assert len(set(reply.texts)) == len(server.calls) == 3


def test_concurrency_is_bounded_and_used():
    barrier, room = threading.Barrier(3, timeout=30), threading.Semaphore(3)

    def answer(body, number):
        if not room.acquire(blocking=False):
            return 400, {}, b"too many at once"
        barrier.wait()
        room.release()
        return completion(body)

    with api_server(answer) as server:
        assert len(ask(server, SIX, concurrency=3)) == len(server.calls) == 6


def test_a_reply_comes_before_slower_ones_and_those_under_way_are_saved():
    under_way, release = threading.Event(), threading.Event()

    def answer(body, number):
        if body["messages"][0]["content"] == "p0":
            under_way.set()
            release.wait(30)
        under_way.wait(30)
        return completion(body)

    with api_server(answer) as server:
        replies = Endpoint(server.url, "m").generate(SIX[:2], {})
        assert next(replies).request == 1
        release.set()
        replies.close()
        assert len(ask(server, SIX[:2])) == len(server.calls) == 2


def test_a_failure_keeps_the_replies_before_it():
    with api_server(lambda body, n: (400, {}, {"error": {"message": "No."}}) if n == 4 else completion(body)) as server:
        with pytest.raises(RunError, match=r"status 400: 'No.'. The replies so far are saved"):
            ask(server, SIX, concurrency=1)
        assert len(server.calls) == 5
        assert len(ask(server, SIX)) == 6 and len(server.calls) == 7


def test_passing_failures_are_tried_again_no_sooner_than_asked():
    script = [(429, {"Retry-After": "0.3"}, b""), (503, {}, b""), None]
    with api_server(lambda body, number: script[number] if number < 3 else completion(body)) as server:
        assert len(ask(server, SIX[:1])) == 1
    assert len(server.calls) == 4 and server.calls[1].at - server.calls[0].at >= 0.3


def test_retry_after_is_seconds_or_a_date():
    date = email.utils.formatdate(time.time() + 500, usegmt=True)
    assert 400 < api_client.retry_after(date) <= 500
    assert [api_client.retry_after(text) for text in ("7", "-1", "", "soon", "nan")] == [7, 0, None, None, None]


def test_the_number_of_calls_comes_first_and_the_cap_holds(caplog):
    caplog.set_level(logging.INFO, "lamda_jax")
    with api_server(lambda body, number: completion(body, 1)) as server:
        with pytest.raises(InputError, match=r"needs 6 call.*max_calls leaves 5"):
            ask(server, SIX, max_calls=5)
        endpoint = Endpoint(server.url, "m", max_calls=8)
        endpoint.expect(SIX, {})
        assert "Expecting 6 call(s)" in caplog.text and not server.calls
        assert len([*endpoint.generate(SIX[:3], {}), *endpoint.generate(SIX[3:], {})]) == 6
        assert caplog.text.count("Expecting") == 1
        with pytest.raises(RunError, match="the 8 calls that max_calls allows"):
            list(endpoint.generate([Request("more", 5)], {}))
    assert len(server.calls) == 8


@pytest.mark.parametrize(
    ("response", "message", "calls"),
    [
        ((401, {}, {"error": {"message": f"Wrong key {KEY[:14]}***"}}), "did not accept the key", 1),
        ((400, {}, {"error": "x" * 290 + KEY}), r"\[key\]", 1),
        ((500, {}, f"Bearer {KEY}".encode()), "status 500.*That was try 3", 3),
        ((429, {"Retry-After": 86400}, b""), "asks to wait 86,400 s", 1),
        ((429, {}, {"error": {"code": "insufficient_quota", "message": "Pay."}}), "Pay", 1),
        ((307, {"Location": "/v2/chat/completions"}, b""), "not followed", 1),
        ((200, {}, b"<html>"), "did not answer in JSON", 1),
        ((200, {}, {"choices": []}), "no choices", 1),
        ((200, {}, {"choices": [{"index": 0}]}), "has no text", 1),
        ((200, {}, b" " * 2000), "sent more than", 1),
    ],
)
def test_failures_say_why_and_never_show_the_key(response, message, calls, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(api_client, "LARGEST_RESPONSE", 1000)
    with api_server(lambda body, number: response) as server, pytest.raises(RunError, match=message) as raised:
        ask(server, SIX[:1], retries=2)
    assert len(server.calls) == calls
    assert KEY[:9] not in caplog.text + "".join(traceback.format_exception(raised.value))


def test_the_key_is_in_nothing_that_is_saved(tmp_path):
    with api_server() as server:
        endpoint = Endpoint(server.url, "m", folder=tmp_path / "run")
        list(endpoint.generate(SIX[:1], {}))
    (saved,) = (tmp_path / "run").glob("*.json")
    assert KEY not in saved.read_text() + repr(endpoint) + repr(endpoint.describe())
    assert json.loads(saved.read_text())["request"] == server.calls[0].body
    assert json.loads(saved.read_text())["url"].endswith(server.calls[0].path)


def test_openais_key_goes_to_another_server_only_if_named(monkeypatch):
    monkeypatch.setattr(api_client, "is_loopback", lambda host: False)
    monkeypatch.setenv("no_proxy", "*")
    with api_server() as server:
        ask(server, SIX[:1])
        ask(server, SIX[1:2], key_variable="OPENAI_API_KEY")
        with pytest.raises(InputError, match="Give its name, not the key") as raised:
            ask(server, SIX, key_variable=KEY)
    assert [call.headers["Authorization"] for call in server.calls] == [None, f"Bearer {KEY}"]
    assert KEY not in str(raised.value)


def test_refusals_and_broken_characters_are_drafts_too():
    choices = [{"message": {"content": None}}, {"message": {"content": "a\ud83d"}}]
    with api_server(lambda body, number: (200, {}, {"choices": choices})) as server:
        assert ask(server, [Request("a", 2)]) == [(0, ["", "a?"], [0, 0], 0)]


def test_no_server_is_an_error_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        endpoint = Endpoint(f"http://127.0.0.1:{unused.getsockname()[1]}", "m")
        with pytest.raises(RunError, match="Is the address right"):
            list(endpoint.generate(SIX[:1], {}))


def test_nothing_is_bought_that_cannot_be_kept(tmp_path):
    (tmp_path / "file").touch()
    with api_server() as server, pytest.raises(InputError, match="cannot be saved"):
        ask(server, SIX, folder=tmp_path / "file/replies")
    assert not server.calls


@pytest.mark.parametrize("url", ["localhost:8000", f"http://me:{KEY}@localhost/v1", f"http://localhost/v1?key={KEY}"])
def test_a_bad_address_is_refused_and_not_shown(url):
    with pytest.raises(InputError, match="address") as raised:
        Endpoint(url, "m")
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("path", ["", "/", "/v1/", "/v1/chat/completions", "/v1/completions"])
def test_an_address_may_be_given_in_several_ways(path):
    assert Endpoint(f"http://localhost:8000{path}", "m").describe()["url"] == "http://localhost:8000/v1"

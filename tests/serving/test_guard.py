"""Who may call, and with what."""

import codecs
import json
import secrets
import socket
import time

import openai
import pytest

from lamda_jax.dialog.agent import Turn
from lamda_jax.errors import InputError
from lamda_jax.serving import guard
from lamda_jax.serving.server import serving
from tests.serving.browsers import LAN_NAME, scripted_server
from tests.serving.servers import HI, Served, served, small_agent, until

JSON = {"Content-Type": "application/json"}
GOOD = json.dumps({"prompt": "The river", "max_tokens": 0}).encode()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served(small_agent(), ratings=tmp_path_factory.mktemp("guard") / "ratings.db") as server:
        yield server


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example:8000"},
        {"Host": "localhost.rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "navigate"},
    ],
    ids=str,
)
def test_another_sites_page_can_neither_call_nor_read(server, headers):
    for method, path in [("POST", "/v1/completions"), ("OPTIONS", "/v1/completions"), ("GET", "/ratings/next?rater=a")]:
        response = server.http.request(method, path, headers=JSON | headers, content=GOOD)
        assert response.status_code == 403 and response.json()["error"]["type"] == "permission_error"
        assert not any(name.startswith("access-control") for name in response.headers)


def test_its_own_page_can_and_a_link_to_it_opens(server):
    for host in ("localhost:9000", "[::1]:9000", "127.0.0.1"):
        own = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
        assert server.http.post("/v1/completions", headers=JSON | own, content=codecs.BOM_UTF8 + GOOD).is_success
    page = server.http.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"})
    assert page.headers["Content-Type"].startswith("text/html")
    assert "default-src 'none'" in (policy := page.headers["Content-Security-Policy"]) and "unsafe" not in policy


@pytest.mark.parametrize(
    ("headers", "content", "status"),
    [
        ({"Content-Type": "text/plain"}, GOOD, 415),
        ({}, GOOD, 415),
        (JSON, b"", 400),
        (JSON, GOOD[:-1], 400),
        (JSON, b"[1]", 400),
        (JSON, b'{"prompt": "\xff"}', 400),
        (JSON, b'{"prompt": "\\ud800"}', 400),
        (JSON, b'{"prompt": "a", "temperature": NaN}', 400),
        (JSON, b'{"prompt": "a", "temperature": 1e999}', 400),
        (JSON, b'{"prompt": "a", "temperature": ' + b"9" * 400 + b"}", 400),
        (JSON, b'{"prompt": ' + b"[" * 100_000, 400),
        (JSON, b" " * (guard.LARGEST_BODY + 1), 413),
        (JSON, [b" " * (1 << 16)] * 17, 413),
    ],
    ids=lambda value: f"{value}"[:30],
)
def test_a_bad_body_is_refused(server, headers, content, status):
    content = iter(content) if isinstance(content, list) else content  # In chunks, with no length.
    response = server.http.post("/v1/completions", headers=headers, content=content)
    assert response.status_code == status and response.json()["error"].keys() == {"message", "type", "param", "code"}


def test_a_body_that_never_comes_times_out(server, monkeypatch):
    monkeypatch.setattr(guard, "BODY_SECONDS", 0.01)
    with socket.create_connection((server.http.base_url.host, server.http.base_url.port)) as connection:
        head = "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 9"
        connection.sendall(f"{head}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


LONG = {"Hi": Turn("long " * 400_000, "ranking")}
"""A reply that no socket's buffers hold."""


@pytest.mark.parametrize("on_linux", [False, True])
def test_a_client_that_stops_reading_loses_its_place_and_on_linux_its_connection(monkeypatch, on_linux):
    monkeypatch.setattr(guard, "UNREAD_SECONDS", 0.2)
    if not on_linux:
        monkeypatch.delattr(socket, "TCP_USER_TIMEOUT", raising=False)
    with (
        scripted_server(LONG, name="m", max_requests=1) as (url, _),
        (server := Served(url)).http,
        server.post_and_stay("chat/completions", messages=HI, stream=True) as stalled,
    ):
        until(lambda: server.metric("lamda_requests_abandoned_total") == 1)
        until(lambda: not server.metric("lamda_requests_under_way"))
        assert server.chat([{"role": "user", "content": "Next"}]).choices[0].message.content == "You said Next"
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            with pytest.raises(ConnectionError):
                until(lambda: not stalled.send(b" "))


def test_a_client_that_pauses_and_reads_on_gets_all():
    with scripted_server(LONG, name="m") as (url, _), (server := Served(url)).http:
        stream = server.chat(stream=True)
        time.sleep(0.3)
        assert server.metric("lamda_requests_under_way") == 1
        assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == LONG["Hi"].text


def test_wrong_routes_get_errors_of_the_same_shape_and_no_metrics_of_their_own(server):
    for path, status in [("/v2/x", 404), ("/v1/completions", 405), ("/page/%2e%2e/guard.py", 404), ("/page/%00", 404)]:
        assert (response := server.http.get(path)).status_code == status and response.json()["error"]["message"]
    assert "/v2/x" not in server.http.get("/metrics").text and server.metric("process_resident_memory_bytes")


def test_with_a_key_all_but_the_page_and_health_need_it(monkeypatch, tmp_path):
    monkeypatch.setenv("LAMDA_API_KEY", "sesame")
    with served(small_agent(), ratings=tmp_path / "ratings.db") as server:
        with pytest.raises(openai.AuthenticationError):
            server.complete()
        paths = ("/", "/page/main.js", "/health", "/metrics", "/v1/models", "/ratings/export?rater=a")
        assert [server.http.get(path).status_code for path in paths] == [200] * 3 + [401] * 3
        assert server.http.get("/metrics", headers={"Authorization": "Bearer sésame".encode()}).status_code == 401
        with (holder := Served(server.url, "sesame")).http:
            assert holder.complete(max_tokens=0, extra_headers={"Host": "lamda.example"}).choices


def test_on_every_address_it_answers_to_any_name_with_the_key_and_to_no_other_site(monkeypatch):
    monkeypatch.setenv("LAMDA_API_KEY", key := secrets.token_hex(32))
    with scripted_server(name="m", host="0.0.0.0") as (url, _), (server := Served(url, key)).http:
        assert server.http.base_url.host == "127.0.0.1"
        port, bearer = server.http.base_url.port, {"Authorization": f"Bearer {key}"}
        for host in (f"{LAN_NAME}:{port}", LAN_NAME.upper(), f"192.0.2.7:{port}", f"[2001:db8::7]:{port}"):
            assert server.chat(extra_headers={"Host": host}).choices[0].message.content == "You said Hi"
            assert server.http.get("/", headers={"Host": host}).is_success
            for headers, status in [
                ({}, 401),
                ({"Origin": f"http://{host}", "Authorization": "Bearer wrong"}, 401),
                (bearer | {"Origin": f"http://{host}"}, 200),
                (bearer | {"Origin": f"https://{host}", "Sec-Fetch-Site": "same-origin"}, 200),  # Behind a proxy.
                (bearer | {"Origin": "http://other.example"}, 403),
                (bearer | {"Origin": f"http://{LAN_NAME}:1"}, 403),
            ]:
                response = server.http.post(
                    "/v1/chat/completions", json={"messages": HI}, headers={"Host": host} | headers
                )
                assert response.status_code == status, (host, headers)


def test_a_bad_address_or_file_is_refused_before_the_model_is_loaded(server, monkeypatch, tmp_path):
    (other := tmp_path / "notes.txt").write_text("Not a database. " * 20)
    for settings, cause in [
        ({"port": server.http.base_url.port}, "Cannot listen"),
        ({"port": 65536}, "port must be"),
        ({"port": 0, "ratings": other}, "notes.txt"),
    ]:
        with pytest.raises(InputError, match=cause), serving(pytest.fail, **settings):
            pass
    monkeypatch.setattr(socket, "create_server", pytest.fail)
    for host in ("0.0.0.0", "::", ""):
        with pytest.raises(InputError, match="needs an API key"), serving(pytest.fail, host=host):
            pass

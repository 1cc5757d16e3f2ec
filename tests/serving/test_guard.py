"""Who may call, and with what."""

import codecs
import json
import socket

import openai
import pytest

from lamda_jax.errors import InputError
from lamda_jax.serving import guard
from lamda_jax.serving.server import serving
from tests.serving.servers import Served, served, small_agent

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

import base64
import time

import pytest

from lamda_jax.dialog.tools import Documents, build_toolset
from lamda_jax.dialog.tools.web import LARGEST_RESPONSE, WebSearch
from lamda_jax.errors import InputError, RunError
from tests.dialog.tools.search_server import dead_endpoint, search_server

EVEREST = ("It is 8,849 m high.", "https://example.org/everest")


@pytest.mark.parametrize(("given", "path"), [("", "/search"), ("/search/", "/search"), ("/searx/", "/searx/search")])
def test_snippets_carry_their_url(given, path):
    with search_server() as server:
        assert WebSearch(server.url + given)("Everest") == [EVEREST]
    assert server.requests == [(path, {"q": ["Everest"], "format": ["json"]})]


def test_the_web_comes_after_the_documents():
    with search_server() as server:
        toolset = build_toolset(documents=Documents.of(["Everest"]), search_url=server.url)
        assert toolset("Everest") == [("Everest", None), EVEREST]


def test_a_query_stays_text():
    with search_server() as server:
        WebSearch(f"{server.url}?language=de")("!!g :fr 山&format=html #1 hi!")
    assert server.requests == [
        ("/search", {"language": ["de"], "q": ["g fr 山&format=html #1 hi!"], "format": ["json"]})
    ]


def test_odd_results_are_passed_over():
    odd = [None, {"content": "no url"}, {"url": "file:///x", "content": "no web page"}, {"url": "http://example.org"}]
    titled = [{"url": f"http://example.org/{n}", "content": None, "title": f"Page {n}"} for n in range(50)]
    with search_server(lambda request: request.answer({"results": odd + titled})) as server:
        assert WebSearch(server.url)("q") == [(f"Page {n}", f"http://example.org/{n}") for n in range(5)]


def drips(request):
    request.wfile.write(b"HTTP/1.0 200 OK\r\nX-Slow: ")
    for _ in range(100):
        request.wfile.write(b"x")
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("respond", "message"),
    [
        (lambda request: request.answer(status=403), "status 403. Add json to search.formats"),
        (lambda request: request.answer(b"<html>"), "did not answer with search results in JSON"),
        (lambda request: request.answer(b"[" * 100_000), "did not answer with search results in JSON"),
        (lambda request: request.answer({"results": [], "unresponsive_engines": [["wiki", "timeout"]]}), "wiki"),
        (lambda request: request.answer(b" " * 10 * LARGEST_RESPONSE), "sent more than 2 MB"),
        (lambda request: request.answer(status=302, Location="/search"), "redirects more than 3 times"),
    ],
)
def test_a_failure_names_the_endpoint_and_the_cause(respond, message):
    with search_server(respond) as server, pytest.raises(RunError, match=f"{server.url}/search .*{message}"):
        WebSearch(server.url)("q")


@pytest.mark.parametrize("respond", [lambda request: time.sleep(2), drips])
def test_a_slow_server_runs_out_of_time(respond):
    with search_server(respond) as server, pytest.raises(RunError, match=r"did not answer within 0\.2 s"):
        WebSearch(server.url, timeout=0.2)("q")


def test_a_redirect_within_the_server_keeps_the_password():
    def respond(request):
        if request.headers["Authorization"] != f"Basic {base64.b64encode(b'me:word').decode()}":
            request.answer(status=401)
        else:
            request.answer() if request.path == "/moved" else request.answer(status=308, Location="/moved")

    with search_server(respond) as server:
        assert WebSearch(server.url.replace("//", "//me:word@"))("q") == [EVEREST]


def test_a_redirect_to_another_server_is_not_followed():
    with (
        search_server() as other,
        search_server(lambda request: request.answer(status=302, Location=other.url)) as server,
        pytest.raises(RunError, match=f"redirects to {other.url}, which you did not name"),
    ):
        WebSearch(server.url)("q")
    assert other.requests == []


def test_a_dead_endpoint_costs_only_its_results_and_shows_no_password(caplog):
    with dead_endpoint() as url:
        assert build_toolset(search_url=url.replace("//", "//me:secret@") + "?key=secret")("1+1") == [("2", None)]
    assert f"The search endpoint {url}/search cannot be reached" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    "url", ["", "localhost:8888", "file:///search", "http://", "http://[", "http://localhost:99999"]
)
def test_an_endpoint_is_a_web_address(url):
    with pytest.raises(InputError, match="not a web address"):
        WebSearch(url)

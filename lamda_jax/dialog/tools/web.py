"""Web search through the JSON API of a SearXNG server that the user names."""

import concurrent.futures
import json
import re
import threading
import time
from typing import TYPE_CHECKING, Any

from lamda_jax.dialog.tools.toolset import Snippet
from lamda_jax.errors import InputError, RunError

if TYPE_CHECKING:
    import httpx2

TIMEOUT_SECONDS = 10.0
LARGEST_RESPONSE = 2 << 20
MOST_REDIRECTS = 3
RESULTS = 5

# SearXNG reads a word that starts with one of these as an engine, another site, a language or a time-out.
_COMMAND = re.compile(r"(?<!\S)[!:<]+")
_WEB_ADDRESS = re.compile(r"https?://\S{1,2000}", re.IGNORECASE)
_ADVICE = {
    403: " Add json to search.formats in its settings.yml.",
    404: " Is that the address of a SearXNG server?",
    429: " Its limiter refuses programs, or this many searches.",
}


class WebSearch:
    """A tool that returns the first results' summaries, each with its URL. It opens none of them."""

    def __init__(self, url: str, *, timeout: float = TIMEOUT_SECONDS) -> None:
        import httpx2

        try:
            address = httpx2.URL(url.strip())
        except httpx2.InvalidURL:
            address = httpx2.URL()
        is_host = address.host and "%" not in address.host
        if address.scheme not in ("http", "https") or not is_host or not 0 < (address.port or 80) < 1 << 16:
            raise InputError("The search endpoint is not a web address such as http://localhost:8888.")
        self._url = address.copy_with(path=address.path.rstrip("/").removesuffix("/search") + "/search")
        self._shown = self._url.copy_with(userinfo=b"", query=None)
        self._timeout = timeout
        # Nothing compressed is asked for or unpacked, so the size limit is on what is parsed.
        self._client = httpx2.Client(timeout=timeout, headers={"Accept-Encoding": "identity"})

    def __call__(self, query: str) -> list[Snippet]:
        if not (words := _COMMAND.sub("", query).strip()):
            return []
        try:
            answer = json.loads(self._in_time(words))
        except (ValueError, RecursionError):
            answer = None
        if not isinstance(answer, dict) or not isinstance(results := answer.get("results"), list):
            raise self._failure(f"did not answer with search results in JSON.{_ADVICE[404]}")
        if not results and (engines := answer.get("unresponsive_engines")):
            raise self._failure(f"found nothing, and these of its engines did not answer: {engines!r:.200}")
        return [snippet for snippet in map(_snippet, results) if snippet][:RESULTS]

    def _in_time(self, query: str) -> bytes:
        """A socket's time-out covers neither the name's look-up nor a server that sends a byte now and then."""
        body: concurrent.futures.Future[bytes] = concurrent.futures.Future()

        def fetch() -> None:
            try:
                body.set_result(self._fetch(query))
            except Exception as error:
                body.set_exception(error)

        threading.Thread(target=fetch, daemon=True).start()
        try:
            return body.result(self._timeout)
        except TimeoutError:
            raise self._failure(f"did not answer within {self._timeout:g} s.") from None

    def _fetch(self, query: str) -> bytes:
        import httpx2

        deadline = time.monotonic() + self._timeout
        url = self._url.copy_merge_params({"q": query, "format": "json"})
        try:
            for _ in range(MOST_REDIRECTS + 1):
                with self._client.stream("GET", url) as response:
                    if not response.has_redirect_location:
                        return self._body(response, deadline)
                    url = self._redirected(url, response.headers["Location"])
        except httpx2.TimeoutException:
            raise TimeoutError from None
        except httpx2.HTTPError as error:
            raise self._failure(f"cannot be reached: {error}. Is the server running?") from None
        raise self._failure(f"redirects more than {MOST_REDIRECTS} times.")

    def _redirected(self, url: "httpx2.URL", location: str) -> "httpx2.URL":
        """To the same server only, or from its http to its https."""
        target = url.join(location)
        if (target.host, target.port) != (url.host, url.port) or target.scheme not in (url.scheme, "https"):
            raise self._failure(f"redirects to {target.scheme}://{target.netloc.decode()}, which you did not name.")
        return target.copy_with(userinfo=url.userinfo)

    def _body(self, response: "httpx2.Response", deadline: float) -> bytes:
        if (status := response.status_code) != 200:
            raise self._failure(f"answered with status {status}.{_ADVICE.get(status, '')}")
        body = bytearray()
        for chunk in response.iter_raw():
            body += chunk
            if len(body) > LARGEST_RESPONSE:
                raise self._failure(f"sent more than {LARGEST_RESPONSE >> 20} MB.")
            if time.monotonic() > deadline:
                raise TimeoutError
        return bytes(body)

    def _failure(self, cause: str) -> RunError:
        return RunError(f"The search endpoint {self._shown} {cause}")


def _snippet(result: Any) -> Snippet | None:
    match result:
        case {"url": str(url)} if _WEB_ADDRESS.fullmatch(url):
            for text in (result.get("content"), result.get("title")):
                if isinstance(text, str) and text.strip():
                    return Snippet(" ".join(text.split()), url)
    return None

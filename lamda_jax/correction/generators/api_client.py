"""Calls to an OpenAI-compatible API: the key, retries and the cap. Threads share one client."""

import datetime
import email.utils
import ipaddress
import json
import logging
import math
import os
import random
import threading
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from lamda_jax.errors import Abandoned, InputError, RunError

if TYPE_CHECKING:
    import httpx2

logger = logging.getLogger(__name__)

LARGEST_RESPONSE = 16 << 20
LONGEST_WAIT = 600.0
FIRST_BACKOFF, LONGEST_BACKOFF = 1.0, 60.0
USUAL_KEY_VARIABLE = "OPENAI_API_KEY"
_PASSING = frozenset({408, 409, 425, 429, 500, 502, 503, 504, 520, 522, 524, 529})


class Choice(NamedTuple):
    text: str
    finish_reason: Any


class EndpointError(RunError):
    def __init__(self, message: str, status: int | None = None, wait: float | None = None) -> None:
        """`status` and `wait` are those of the server's last answer, if it refused."""
        super().__init__(message)
        self.status, self.wait = status, wait


def base_url(url: str) -> "httpx2.URL":
    """No error shows the address, since it may hold a key."""
    import httpx2

    try:
        address = httpx2.URL(url.strip())
    except httpx2.InvalidURL:
        address = httpx2.URL()
    if address.scheme not in ("http", "https") or not address.host or not 0 < (address.port or 80) < 1 << 16:
        raise InputError("The endpoint is not a web address such as http://localhost:8000/v1.")
    if address.userinfo or address.fragment or set(address.params) - {"api-version"}:
        raise InputError("The endpoint's address is saved, so it may have no password or query. Use key_variable.")
    path = address.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return address.copy_with(path=path or "/v1")


class Client:
    def __init__(
        self, url: str, key_variable: str | None, *, max_calls: int, retries: int, timeout: float, note: str = ""
    ) -> None:
        """`note` ends every error."""
        import httpx2

        self.url, self.calls, self._note = base_url(url), 0, note
        self._max_calls, self._retries, self._timeout = max_calls, retries, timeout
        self._lock, self._not_before, self._has_answered = threading.Lock(), 0.0, False
        is_local = is_loopback(self.url.host)
        # OpenAI's key goes to no other company unless the user says so.
        is_usual = is_local or (self.url.scheme, self.url.host) == ("https", "api.openai.com")
        self._key = read_key(key_variable or USUAL_KEY_VARIABLE) if key_variable or is_usual else ""
        if key_variable and not self._key:
            raise InputError("The environment variable that key_variable names is not set. Give its name, not the key.")
        # Nothing compressed is asked for or unpacked, so the size limit is on what is parsed.
        headers = {"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {self._key}"} if self._key else {})
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
        self._http = httpx2.Client(headers=headers, timeout=timeout, limits=limits, trust_env=not is_local)

    def post(self, route: str, body: dict[str, Any], stop: threading.Event) -> Any:
        """The answer, as JSON. A server that asks one call to wait makes all wait."""
        import httpx2

        for attempt in range(self._retries + 1):
            self._wait_for_turn(stop)
            status = asked = None
            try:
                response, content = self._exchange(route, body)
            except httpx2.HTTPError as error:
                cause = f"cannot be reached ({type(error).__name__}: {self._without_key(str(error))})."
                if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout) and not self._has_answered:
                    raise self.failure(f"{cause} Is the address right, and the server running?") from None
            else:
                self._has_answered = True
                if response.is_success:
                    return self._parsed(content)
                cause = self._refusal(status := response.status_code, content)
                if status not in _PASSING or b"insufficient_quota" in content:
                    raise self.failure(cause, status)
                asked = retry_after(response.headers.get("Retry-After", ""))
            if attempt < self._retries:
                self._pause(cause, asked, attempt, stop)
        raise self.failure(cause + f" That was try {self._retries + 1}." * bool(self._retries), status, asked)

    def choices(self, answer: Any) -> list[Choice]:
        choices = answer.get("choices") if isinstance(answer, dict) else None
        if not (isinstance(choices, list) and choices):
            raise self.failure("answered with no choices. Is it an OpenAI-compatible API?")
        return [Choice(self._text(choice), choice.get("finish_reason")) for choice in choices]

    def url_of(self, route: str) -> "httpx2.URL":
        return self.url.copy_with(path=f"{self.url.path}/{route}")

    def failure(self, cause: str, status: int | None = None, wait: float | None = None) -> EndpointError:
        return EndpointError(f"The endpoint {self.url} {cause} {self._note}".strip(), status, wait)

    def _wait_for_turn(self, stop: threading.Event) -> None:
        while not stop.is_set() and (left := self._not_before - time.monotonic()) > 0:
            stop.wait(left)
        if stop.is_set():
            raise Abandoned
        with self._lock:
            if self.calls >= self._max_calls:
                raise self.failure(f"has had the {self._max_calls:,} calls that max_calls allows. Raise it to go on.")
            self.calls += 1

    def _pause(self, cause: str, asked: float | None, attempt: int, stop: threading.Event) -> None:
        if asked is not None and asked > LONGEST_WAIT:
            raise self.failure(f"{cause} It asks to wait {asked:,.0f} s; run this again then.")
        backoff = min(LONGEST_BACKOFF, FIRST_BACKOFF * 2**attempt) * random.uniform(0.5, 1)
        with self._lock:
            self._not_before = max(self._not_before, time.monotonic() + (asked or 0))
        logger.info("The endpoint %s Trying again in %.1f s.", cause, backoff if asked is None else asked)
        if asked is None:
            stop.wait(backoff)

    def _exchange(self, route: str, body: dict[str, Any]) -> tuple["httpx2.Response", bytes]:
        import httpx2

        content, deadline = bytearray(), time.monotonic() + self._timeout
        with self._http.stream("POST", self.url_of(route), json=body) as response:
            for chunk in response.iter_raw():
                content += chunk
                if len(content) > LARGEST_RESPONSE:
                    raise self.failure(f"sent more than {LARGEST_RESPONSE >> 20} MB.")
                if time.monotonic() > deadline:  # The socket's time-out starts again with every byte.
                    raise httpx2.ReadTimeout("timed out")
        return response, bytes(content)

    def _parsed(self, content: bytes) -> Any:
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            raise self.failure("did not answer in JSON. Is that the address of an OpenAI-compatible API?") from None

    def _text(self, choice: Any) -> str:
        match choice:
            case {"message": {"content": str(text)}} | {"text": str(text)}:
                return text.encode(errors="replace").decode()  # A reply may be cut inside a character.
            case {"message": dict(message)} if message.get("content") is None:  # A refusal, or a filter.
                return ""
        raise self.failure("answered with a choice that has no text.")

    def _refusal(self, status: int, content: bytes) -> str:
        if status in (401, 403):  # Servers quote parts of the key here.
            sent = "It did not accept the key." if self._key else "No key was sent: name its variable in key_variable."
            return f"answered with status {status}. {sent}"
        if 300 <= status < 400:
            return f"answered with status {status}, a redirect, which is not followed. Name the final address."
        try:
            error = json.loads(content)["error"]
            said = str(error["message"] if isinstance(error, dict) else error)
        except (ValueError, KeyError, TypeError, RecursionError):
            said = content.decode(errors="replace")
        return f"answered with status {status}: {self._without_key(said)[:300]!r}."

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


def tokens_used(answer: dict[str, Any]) -> tuple[int, int]:
    """Those of the prompt and those generated, or 0 where the server does not say."""
    usage = answer["usage"] if isinstance(answer.get("usage"), dict) else {}
    read, generated = (
        count if isinstance(count := usage.get(name), int) else 0 for name in ("prompt_tokens", "completion_tokens")
    )
    return read, generated


def retry_after(header: str) -> float | None:
    """Seconds to wait, from a number of them or a date."""
    try:
        seconds = float(header)
    except ValueError:
        try:
            date = email.utils.parsedate_to_datetime(header)
        except (ValueError, OverflowError):
            return None
        seconds = date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp() - time.time()
    return None if math.isnan(seconds) else max(0.0, seconds)


def read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key in {variable} has a line break or another character that no key has.")
    return key


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

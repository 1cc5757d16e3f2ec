"""What every request passes first: who may ask, from where, with how large a body, and how slowly."""

import asyncio
import contextlib
import dataclasses
import hmac
import logging
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lamda_jax.correction.generators.api_client import is_loopback
from lamda_jax.serving.refusals import Refusal, refusal_of

logger = logging.getLogger(__name__)

LARGEST_BODY = 1 << 20
BODY_SECONDS = 30
UNREAD_SECONDS = 60
"""That a response waits for a client which has stopped reading it."""

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_HOST = re.compile(r"\[([0-9a-f:.]+)\](?::\d+)?|([^:]+)(?::\d+)?")
_PUBLIC = re.compile(r"/|/health|/page/.*")
"""These hold no data, so they need no key."""


@dataclasses.dataclass(frozen=True)
class Guard:
    app: ASGIApp
    key: str | None = dataclasses.field(repr=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def with_headers(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun = True
                MutableHeaders(scope=message).update(_HEADERS)
            try:
                async with asyncio.timeout(UNREAD_SECONDS):
                    await send(message)
            except TimeoutError:
                logger.warning("A client was dropped, since it left its response unread for %s s.", UNREAD_SECONDS)
                raise ClientDisconnect from None

        async def replayed() -> Message:
            return unread.pop() if unread else await receive()

        try:
            request = Request(scope, receive)
            self._check_caller(request)
            unread = [{"type": "http.request", "body": await _body(request)}]
            await self.app(scope, replayed, with_headers)
        except ClientDisconnect:
            pass
        except Exception as error:
            if has_begun:
                raise
            with contextlib.suppress(ClientDisconnect):
                await refusal_of(error).response()(scope, receive, with_headers)

    def _check_caller(self, request: Request) -> None:
        headers, path, reads = request.headers, request.scope["path"], request.method in ("GET", "HEAD")
        host = headers.get("host", "").lower()
        # Another site can point its own name at this machine. It cannot know the key.
        if not self.key and not ((name := _HOST.fullmatch(host)) and is_loopback(name[1] or name[2])):
            raise Refusal(403, "With no API key, this server answers only as localhost or a loopback address.")
        follows_link = reads and path == "/" and headers.get("sec-fetch-mode") == "navigate"
        if _is_from_another_site(headers, host) and not follows_link:
            raise Refusal(403, "Another site's page may not call this server.")
        if self.key and not (reads and _PUBLIC.fullmatch(path)):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self.key.encode()):
                message = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
                raise Refusal(401, message, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})
        # A form or a plain fetch on another site cannot send this type without asking first.
        if not reads and headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "Send JSON, with Content-Type: application/json.")


def _is_from_another_site(headers: Headers, host: str) -> bool:
    origin = headers.get("origin", f"http://{host}").lower()
    site = headers.get("sec-fetch-site", "none")
    return origin not in (f"http://{host}", f"https://{host}") or site not in ("same-origin", "none")


async def _body(request: Request) -> bytes:
    body, too_large = bytearray(), Refusal(413, f"A body has at most {LARGEST_BODY:,} bytes.")
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        raise too_large
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                if len(body) + len(chunk) > LARGEST_BODY:
                    raise too_large
                body += chunk
    except TimeoutError:
        raise Refusal(408, f"The body took over {BODY_SECONDS} s to arrive.", headers={"Connection": "close"}) from None
    return bytes(body)

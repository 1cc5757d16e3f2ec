"""The routes that raters use. None sends a model's name or scores, or another rater's answers, with a reply.

Enrolment leaves the rater's code in a cookie, and for a name that has a code every other route needs that cookie.
"""

import hashlib
from collections.abc import Callable
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from lamda_jax.dialog import rating_export
from lamda_jax.dialog.rating_form import FORM, next_question, questions_for
from lamda_jax.dialog.rating_store import Progress, Rating, RatingStore
from lamda_jax.errors import InputError
from lamda_jax.serving.bodies import Body, read_body
from lamda_jax.serving.refusals import Refusal

_MEDIA_TYPES = {"jsonl": "application/jsonl", "csv": "text/csv"}
_COOKIE = "lamda-rater-"
_COOKIE_SECONDS = 400 * 24 * 3600
"""The longest that browsers allow."""


class _Rater(Body):
    rater: str


class _Enrolment(_Rater):
    rated_by: str
    code: str | None = None
    """An empty one asks for the name's first. A client that sends none gets none, as it would not keep it."""


class _Answers(_Rater):
    reply: int
    answers: dict[str, str] = {}
    skip_rest: bool = False


def routes(store: RatingStore) -> list[BaseRoute]:
    def require_code(request: Request, name: str) -> None:
        if store.has_code(name) and not store.code_among(name, _codes_in(request)):
            message = f"This client is not enrolled as {name!r:.100}. Enrol with its code, and keep the cookie."
            raise Refusal(403, message, "rater", "not_enrolled")

    def require_known(name: str) -> None:
        try:
            store.progress(name)
        except InputError as error:
            raise InputError(f"{error} Check the name; or to start as a new rater, give no code.") from None

    async def acting(request: Request, act: Callable[..., Progress], name: str, *arguments: Any) -> Response:
        """The store has committed by the time that it returns, so a response acknowledges only what is on the disk."""
        await run_in_threadpool(require_code, request, name)
        return JSONResponse(_state(await run_in_threadpool(act, name, *arguments)))

    async def enrol(request: Request) -> Response:
        body = await read_body(request, _Enrolment)
        if body.code:  # Its holder has rated before, and a slip in the name must not make a second rater of them.
            await run_in_threadpool(require_known, body.rater)
        progress = await run_in_threadpool(store.enrol, body.rater, body.rated_by)
        if body.code is None and not await run_in_threadpool(store.has_code, body.rater):
            return JSONResponse(_state(progress))
        if not (code := await run_in_threadpool(store.claim, body.rater, [body.code or "", *_codes_in(request)])):
            raise _taken(progress.rater.name, body.code)
        return _with_cookie(JSONResponse(_state(progress) | {"code": code}), code, _COOKIE_SECONDS)

    async def leave(request: Request) -> Response:
        body = await read_body(request, _Rater)
        code = await run_in_threadpool(store.code_among, body.rater, _codes_in(request))
        return _with_cookie(JSONResponse({}), code, 0) if code else JSONResponse({})

    async def progress(request: Request) -> Response:
        return await acting(request, store.progress, _rater_in(request))

    async def answer(request: Request) -> Response:
        body = await read_body(request, _Answers)
        return await acting(request, store.answer, body.rater, body.reply, body.answers, body.skip_rest)

    async def undo(request: Request) -> Response:
        return await acting(request, store.undo, (await read_body(request, _Rater)).rater)

    def export(request: Request) -> Response:
        if (format := request.query_params.get("format", "jsonl")) not in rating_export.FORMATS:
            raise InputError(f"format is {format!r:.40}, not {' or '.join(rating_export.FORMATS)}.")
        require_code(request, name := _rater_in(request))
        if not (rows := rating_export.rows_of(store.ratings(name))):
            raise InputError("This rater has no ratings yet.")
        headers = {"Content-Disposition": f'attachment; filename="ratings.{format}"'}
        return Response(rating_export.encoded(rows, format), headers=headers, media_type=_MEDIA_TYPES[format])

    return [
        Route("/ratings/raters", enrol, methods=["POST"]),
        Route("/ratings/leave", leave, methods=["POST"]),
        Route("/ratings/next", progress),
        Route("/ratings/answers", answer, methods=["POST"]),
        Route("/ratings/undo", undo, methods=["POST"]),
        Route("/ratings/export", export),
    ]


def _rater_in(request: Request) -> str:
    if "rater" not in request.query_params:
        raise InputError("Name the rater, as in ?rater=Ann. `lamda dialog export` writes everyone's ratings.")
    return request.query_params["rater"]


def _codes_in(request: Request) -> list[str]:
    return [code for name, code in request.cookies.items() if name.startswith(_COOKIE)]


def _with_cookie(response: Response, code: str, seconds: int) -> Response:
    """Each code has a cookie of its own, since all of a machine's servers share a browser's cookies.

    With no path, it goes to the routes beside this one, also under a proxy's prefix.
    """
    name = _COOKIE + hashlib.sha256(code.encode()).hexdigest()[:8]
    response.set_cookie(name, code, seconds, path=None, httponly=True, samesite="strict")
    return response


def _taken(name: str, code: str | None) -> Refusal:
    cause = f"That is not the code of {name}." if code else f"The name {name} is taken. If it is yours, give your code."
    advice = "Otherwise choose another name. Whoever runs the server can replace a lost code: lamda dialog new-code."
    return Refusal(403, f"{cause} {advice}", "rater", "name_taken")


def _state(progress: Progress) -> dict[str, Any]:
    rater, rated, total, current = progress
    counts = {"rater": rater.name, "rated_by": rater.rated_by, "rated": rated, "total": total}
    return counts | (_sheet(current) if current else {"reply": None, "questions": [], "next": None})


def _sheet(rating: Rating) -> dict[str, Any]:
    reply, given, has_role = rating.reply, rating.answers, bool(rating.reply.role)
    asked = questions_for(given, has_role)
    return {
        "reply": {"id": rating.reply_id}
        | {name: getattr(reply, name) for name in ("role", "context", "text", "source", "snippet")},
        "questions": [
            {"name": name, **FORM[name]._asdict(), "asked": name in asked, "answer": given.get(name)}
            for name in questions_for({}, has_role)
        ],
        "next": next_question(given, has_role),
    }

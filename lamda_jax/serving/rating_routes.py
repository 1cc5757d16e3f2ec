"""The routes that raters use. None sends a model's name or scores, or another rater's answers, with a reply."""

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

_MEDIA_TYPES = {"jsonl": "application/jsonl", "csv": "text/csv"}


class _Rater(Body):
    rater: str


class _Enrolment(_Rater):
    rated_by: str


class _Answers(_Rater):
    reply: int
    answers: dict[str, str] = {}
    skip_rest: bool = False


def routes(store: RatingStore) -> list[BaseRoute]:
    async def enrol(request: Request) -> Response:
        body = await read_body(request, _Enrolment)
        return await _respond(store.enrol, body.rater, body.rated_by)

    async def progress(request: Request) -> Response:
        return await _respond(store.progress, _rater_in(request))

    async def answer(request: Request) -> Response:
        body = await read_body(request, _Answers)
        return await _respond(store.answer, body.rater, body.reply, body.answers, body.skip_rest)

    async def undo(request: Request) -> Response:
        return await _respond(store.undo, (await read_body(request, _Rater)).rater)

    def export(request: Request) -> Response:
        if (format := request.query_params.get("format", "jsonl")) not in rating_export.FORMATS:
            raise InputError(f"format is {format!r:.40}, not {' or '.join(rating_export.FORMATS)}.")
        if not (rows := rating_export.rows_of(store.ratings(_rater_in(request)))):
            raise InputError("This rater has no ratings yet.")
        headers = {"Content-Disposition": f'attachment; filename="ratings.{format}"'}
        return Response(rating_export.encoded(rows, format), headers=headers, media_type=_MEDIA_TYPES[format])

    return [
        Route("/ratings/raters", enrol, methods=["POST"]),
        Route("/ratings/next", progress),
        Route("/ratings/answers", answer, methods=["POST"]),
        Route("/ratings/undo", undo, methods=["POST"]),
        Route("/ratings/export", export),
    ]


def _rater_in(request: Request) -> str:
    if "rater" not in request.query_params:
        raise InputError("Name the rater, as in ?rater=Ann. `lamda dialog export` writes everyone's ratings.")
    return request.query_params["rater"]


async def _respond(act: Callable[..., Progress], *arguments: Any) -> Response:
    """The store has committed by the time that it returns, so a response acknowledges only what is on the disk."""
    rater, rated, total, current = await run_in_threadpool(act, *arguments)
    counts = {"rater": rater.name, "rated_by": rater.rated_by, "rated": rated, "total": total}
    return JSONResponse(counts | (_sheet(current) if current else {"reply": None, "questions": [], "next": None}))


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

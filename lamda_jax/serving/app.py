"""The routes."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from lamda_jax.serving.answers import Answer, Piece
from lamda_jax.serving.bodies import read_body
from lamda_jax.serving.chat import Chats
from lamda_jax.serving.guard import Guard
from lamda_jax.serving.metrics import Metrics
from lamda_jax.serving.parameters import Chat, Completion, Generation
from lamda_jax.serving.refusals import Refusal
from lamda_jax.serving.scheduler import Job
from lamda_jax.serving.workers import Workers

_NO_CHAT = "This model has no chat template and no turn marks, so only /v1/completions works. Tune it on dialogs."


@dataclasses.dataclass(frozen=True)
class Api:
    name: str
    workers: Workers
    complete: Callable[[Completion, Job], Iterator[Piece]]
    chats: Chats | None
    seed: int | None = None
    """For requests that have none."""
    created: int = dataclasses.field(default_factory=lambda: int(time.time()))

    async def completions(self, request: Request) -> Response:
        return self._answer(await read_body(request, Completion), self.complete)

    async def chat(self, request: Request) -> Response:
        if self.chats is None:
            raise Refusal(400, _NO_CHAT, "model")
        return self._answer(await read_body(request, Chat), self.chats)

    async def models(self, request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [self._model()]})

    async def model(self, request: Request) -> Response:
        self._check_name(request.path_params["name"])
        return JSONResponse(self._model())

    async def health(self, request: Request) -> Response:
        if not self.workers.scheduler.is_alive:
            raise Refusal(503, "The engine has stopped.")
        return JSONResponse({"status": "ok"})

    def _answer(self, asked: Generation, make: Callable[[Any, Job], Iterator[Piece]]) -> Response:
        self._check_name(asked.model)
        asked = asked.model_copy(update={"seed": self.seed}) if asked.seed is None else asked
        answer = Answer(self.name, asked)
        return self.workers.response(lambda job: (answer.events if asked.stream else answer.whole)(make(asked, job)))

    def _check_name(self, name: str | None) -> None:
        if name not in (None, self.name):
            raise Refusal(
                404, f"There is no model {name!r:.200}. This server has {self.name!r}.", "model", "model_not_found"
            )

    def _model(self) -> dict[str, Any]:
        without_chat = {"chat": False, "description": _NO_CHAT, "roles": {}, "default_role": None}
        own = self.chats.to_json() if self.chats else without_chat | {"show_candidates": False, "ratings": False}
        return {"id": self.name, "object": "model", "created": self.created, "owned_by": "lamda-jax", "lamda": own}


def build_app(api: Api, more: Sequence[BaseRoute], key: str | None) -> ASGIApp:
    metrics, page = Metrics(api.workers), StaticFiles(packages=[("lamda_jax.serving", "page")])

    async def index(request: Request) -> Response:
        return await page.get_response("index.html", request.scope)

    routes = [
        Route("/v1/chat/completions", api.chat, methods=["POST"]),
        Route("/v1/completions", api.completions, methods=["POST"]),
        Route("/v1/models", api.models),
        Route("/v1/models/{name:path}", api.model),
        Route("/health", api.health),
        Route("/metrics", metrics.response),
        Route("/", index),
        Mount("/page", page),
        *more,
    ]
    router = Router(routes, redirect_slashes=False, default=_not_found)

    async def routed(scope: Scope, receive: Receive, send: Send) -> None:
        """Inside an application, Starlette raises its refusals, and the guard then words them."""
        await router({**scope, "app": router}, receive, send)

    return metrics.counting(Guard(routed, key), {route.path for route in routes if isinstance(route, Route)})


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    raise HTTPException(404, "There is no such route. The API is under /v1: models, completions and chat/completions.")

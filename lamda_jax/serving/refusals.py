"""Errors as OpenAI's API words them."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from lamda_jax.correction.generators.api_client import EndpointError
from lamda_jax.errors import InputError, RunError

logger = logging.getLogger(__name__)

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Refusal(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        param: str | None = None,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code, self.headers = status, param, code, headers

    def to_json(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> JSONResponse:
        return JSONResponse(self.to_json(), self.status, self.headers)


def busy(message: str, seconds: float = 1) -> Refusal:
    return Refusal(429, message, code="rate_limit_exceeded", headers={"Retry-After": str(math.ceil(seconds))})


def too_long(message: str, param: str) -> Refusal:
    return Refusal(400, message, param, "context_length_exceeded")


def refusal_of(error: BaseException) -> Refusal:
    """What the client is told. A fault of ours is logged, and its message is kept from the client."""
    match error:
        case Refusal():
            return error
        case HTTPException():
            return Refusal(error.status_code, error.detail, headers=error.headers)
        case InputError() | EndpointError(status=400 | 413 | 422):
            return Refusal(400, str(error))
        case EndpointError(status=429):
            return busy(str(error), min(error.wait or 1, 3600))
        case RunError():
            logger.warning("A request failed. %s", error)
            return Refusal(502 if isinstance(error, EndpointError) else 500, str(error))
    logger.warning("A request failed. %s: %s", type(error).__name__, error, exc_info=error)
    return Refusal(500, "The server failed. Its log has the cause.")

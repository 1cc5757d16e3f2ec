"""A request's JSON, checked against a schema."""

import codecs
from typing import TypeVar

import pydantic
import pydantic_core
from starlette.requests import Request

from lamda_jax.serving.refusals import Refusal

T = TypeVar("T", bound=pydantic.BaseModel)


class Body(pydantic.BaseModel):
    """No value is converted to another type, and no field is passed over."""

    model_config = pydantic.ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)


async def read_body(request: Request, schema: type[T]) -> T:
    """The guard has bounded its size, and the parser bounds its depth."""
    try:
        content = pydantic_core.from_json((await request.body()).removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        raise Refusal(400, f"The body is not valid JSON in UTF-8: {error}.", code="invalid_json") from None
    if not isinstance(content, dict):
        raise Refusal(400, "The body must be a JSON object.", code="invalid_json")
    try:
        return schema.model_validate(content)
    except pydantic.ValidationError as error:
        raise _refusal(error.errors(include_url=False, include_input=False)[0]) from None


def _refusal(error: pydantic_core.ErrorDetails) -> Refusal:
    param = "".join(f"[{part}]" if isinstance(part, int) else f".{part:.80}" for part in error["loc"]).lstrip(".")
    if error["type"] == "extra_forbidden":
        return Refusal(400, f"This server does not support {param}.", param, "unsupported_parameter")
    cause = error["msg"].removeprefix("Value error, ").rstrip(".")
    return Refusal(400, f"{param}: {cause}." if param else f"{cause}.", param or None, "invalid_value")

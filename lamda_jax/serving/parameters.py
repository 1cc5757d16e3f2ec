"""What a client may ask for, and how much."""

import dataclasses
import secrets
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from lamda_jax.data.tokenizer import Message
from lamda_jax.inference.sampling import Likeliest, Sampling
from lamda_jax.serving.bodies import Body
from lamda_jax.serving.refusals import Refusal

MOST_CHOICES = 128
MOST_NEW_TOKENS = 4096
MOST_TOKENS = 1 << 18
"""For a request: over all of its choices and their candidates."""
MOST_TOP_LOGPROBS = 5
MOST_MESSAGES = 1024
LONGEST_TEXT = 1 << 17
"""Characters in a prompt or a message."""
MOST_STOPS, LONGEST_STOP = 16, 256


def _stops(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _prompts(value: Any) -> list[str | list[int]]:
    """A text or a list of ids, or a list of either."""

    def is_prompt(one: Any) -> bool:
        return isinstance(one, str) or (isinstance(one, list) and set(map(type, one)) == {int})

    prompts = [value] if is_prompt(value) else value
    if not (isinstance(prompts, list) and 0 < len(prompts) <= MOST_CHOICES and all(map(is_prompt, prompts))):
        raise ValueError(f"it must be a text or a list of token ids, or a list of 1 to {MOST_CHOICES} of those")
    if max(map(len, prompts)) > LONGEST_TEXT:
        raise ValueError(f"it may have at most {LONGEST_TEXT:,} characters or tokens")
    return prompts


def _joined(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    if not all(
        isinstance(part, dict) and part.get("type") == "text" and type(part.get("text")) is str for part in content
    ):
        raise ValueError("only text is supported")
    return "".join(part["text"] for part in content)


class Parameters(Body):
    """Null means the default. What we cannot do is taken only at a `neutral` value, which asks for nothing."""

    neutral: ClassVar[dict[str, tuple[Any, ...]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _without_neutral(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value not in (None, *cls.neutral.get(name, ()))}


class StreamOptions(Parameters):
    neutral = {"include_obfuscation": (False,)}
    include_usage: bool = False


class Generation(Parameters):
    """What both APIs take."""

    neutral = {
        "presence_penalty": (0,),
        "frequency_penalty": (0,),
        "repetition_penalty": (1,),
        "logit_bias": ({},),
        "min_p": (0,),
    }
    model: str | None = None
    n: int = Field(default=1, ge=1, le=MOST_CHOICES)
    max_tokens: int | None = Field(default=None, ge=1, le=MOST_NEW_TOKENS)
    temperature: float | None = Field(default=None, ge=0)
    top_k: int | None = Field(default=None, ge=-1, lt=2**31)
    """0 and -1 keep every token, as on other servers."""
    top_p: float | None = Field(default=None, ge=0, le=1)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)
    stop: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=LONGEST_STOP)]],
        Field(max_length=MOST_STOPS, fail_fast=True),
        BeforeValidator(_stops),
    ] = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: str = ""

    def rule(self, usual: Sampling | Likeliest | None = None) -> Sampling | Likeliest:
        """`usual`, but for what the request states."""
        if self.temperature == 0 or self.top_p == 0:
            return Likeliest()
        if not (stated := self.model_dump(include={"temperature", "top_k", "top_p"}, exclude_none=True)):
            return usual or Sampling()
        if self.top_k in (0, -1):
            stated["top_k"] = None
        return dataclasses.replace(usual if isinstance(usual, Sampling) else Sampling(), **stated)

    def own_seed(self) -> int:
        """A fresh one at each call, if the request has none."""
        return secrets.randbits(32) if self.seed is None else (self.seed + (self.seed >> 32)) % 2**32


class Completion(Generation):
    neutral = Generation.neutral | {"suffix": ("",), "best_of": (1,)}
    prompt: Annotated[Any, AfterValidator(_prompts)]
    max_tokens: int | None = Field(default=None, ge=0, le=MOST_NEW_TOKENS)
    echo: bool = False
    logprobs: int | None = Field(default=None, ge=0, le=MOST_TOP_LOGPROBS)

    @model_validator(mode="after")
    def _few_choices(self) -> Self:
        if len(self.prompt) * self.n > MOST_CHOICES:
            raise ValueError(f"{len(self.prompt)} prompts with n = {self.n} are over {MOST_CHOICES} choices")
        return self


class Said(Parameters):
    neutral = {"annotations": ([],), "tool_calls": ([],)}
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str, Field(max_length=LONGEST_TEXT), BeforeValidator(_joined)]
    name: str = ""


class Extension(Parameters):
    role: str | None = Field(default=None, max_length=256)
    """By name. The empty name is no role."""


class Chat(Generation):
    neutral = Generation.neutral | {
        "logprobs": (False,),
        "top_logprobs": (0,),
        "tools": ([],),
        "tool_choice": ("none", "auto"),
        "parallel_tool_calls": (False, True),
        "functions": ([],),
        "function_call": ("none", "auto"),
        "response_format": ({"type": "text"},),
        "modalities": (["text"],),
        "reasoning_effort": ("none",),
        "service_tier": ("auto", "default"),
    }
    messages: list[Said] = Field(min_length=1, max_length=MOST_MESSAGES, fail_fast=True)
    max_completion_tokens: int | None = Field(default=None, ge=1, le=MOST_NEW_TOKENS)
    store: bool = False
    metadata: dict[str, Annotated[str, Field(max_length=512)]] = Field(default={}, max_length=16)
    safety_identifier: str = ""
    prompt_cache_key: str = ""
    lamda: Extension = Extension()

    @property
    def dialog(self) -> list[Message]:
        return [Message(role=one.role.replace("developer", "system"), content=one.content) for one in self.messages]

    @property
    def most(self) -> int | None:
        """The limit on tokens has two names."""
        return min(filter(None, (self.max_tokens, self.max_completion_tokens)), default=None)


def require_at_most(tokens: int, most: int = MOST_TOKENS) -> None:
    if tokens > most:
        raise Refusal(
            400, f"This request may come to {tokens:,} tokens, and the limit is {most:,}. Ask for fewer.", "n"
        )

"""Another OpenAI-compatible API as the model, with a corrector in front of its chat."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from lamda_jax.correction.generators.api_client import Choice, Client, tokens_used
from lamda_jax.correction.generators.endpoint import Endpoint
from lamda_jax.dialog import mending
from lamda_jax.dialog.agent import Agent, Turn
from lamda_jax.dialog.formats import with_role
from lamda_jax.dialog.ranking import Correction
from lamda_jax.errors import InputError
from lamda_jax.inference.outputs import before_stop
from lamda_jax.serving.agent_speaker import limited
from lamda_jax.serving.answers import Piece
from lamda_jax.serving.chat import Reply, Role
from lamda_jax.serving.completions import DEFAULT_TOKENS
from lamda_jax.serving.parameters import MOST_NEW_TOKENS, Chat, Completion, Generation, require_at_most
from lamda_jax.serving.refusals import Refusal
from lamda_jax.serving.scheduler import Job

_PASSED_ON = {"temperature", "top_k", "top_p", "seed", "stop"}


@dataclasses.dataclass(frozen=True)
class Upstream:
    """Of `endpoint`, the address, model, key, `max_calls`, `timeout` and `extra` count. No reply is saved."""

    endpoint: Endpoint
    corrector: mending.Corrector | None = None
    """Rewrites every chat reply."""
    role: Role = ()
    max_new_tokens: int = Agent.max_new_tokens
    """For a chat request that states none."""

    def __post_init__(self) -> None:
        if not 1 <= self.max_new_tokens <= MOST_NEW_TOKENS:
            raise InputError(f"max_new_tokens must be from 1 to {MOST_NEW_TOKENS:,}, not {self.max_new_tokens}.")

    def describe(self) -> str:
        repairs = ", and a corrector repairs every reply" if self.corrector else ""
        return f"Mode: endpoint. Another server's {self.endpoint.model} replies. There is no safety filter{repairs}."

    def has_room_for(self, role: Role) -> bool:
        return True

    def replies(self, asked: Chat, role: Role, job: Job) -> Iterator[Reply]:
        most, dialog = asked.most or self.max_new_tokens, asked.dialog
        require_at_most(asked.n * most)
        messages = [turn for part in with_role(dialog, role) for turn in part]
        choices, read, written = self._ask("chat/completions", {"messages": messages, "max_tokens": most}, asked, job)
        turns = [Turn(choice.text, "endpoint") for choice in choices]
        if corrector := limited(self.corrector, most):
            texts = corrector([(dialog[-1]["content"], turn.text) for turn in turns])
            for at, text in enumerate(before_stop(text, asked.stop).strip() for text in texts):
                turns[at] = Turn(text, "endpoint", corrections=[Correction(turns[at].text, text)])
        return (
            Reply(turn, _finish(choice), *((0, 0) if at else (read, written)))
            for at, (turn, choice) in enumerate(zip(turns, choices, strict=True))
        )

    def complete(self, asked: Completion, job: Job) -> Iterator[Piece]:
        if asked.echo or asked.logprobs is not None:
            name = "echo" if asked.echo else "logprobs"
            raise Refusal(400, f"In front of an endpoint, {name} is not supported.", name, "unsupported_parameter")
        most, pieces = DEFAULT_TOKENS if asked.max_tokens is None else asked.max_tokens, list[Piece]()
        require_at_most(len(asked.prompt) * asked.n * most)
        for prompt in asked.prompt:
            choices, *used = self._ask("completions", {"prompt": prompt, "max_tokens": most}, asked, job)
            for at, choice in enumerate(choices):
                pieces.append(Piece(len(pieces), choice.text, _finish(choice), {}, *((0, 0) if at else used)))
        return iter(pieces)

    @functools.cached_property
    def client(self) -> Client:
        """It tries nothing twice: a refusal goes to our own client, which may."""
        endpoint = self.endpoint
        return Client(
            endpoint.url, endpoint.key_variable, max_calls=endpoint.max_calls, retries=0, timeout=endpoint.timeout
        )

    def _ask(self, route: str, fields: dict[str, Any], asked: Generation, job: Job) -> tuple[list[Choice], int, int]:
        """The choices, and the tokens read and written. A server that ignores `n` is asked again for the rest."""
        passed = asked.model_dump(include=_PASSED_ON, exclude_defaults=True)
        body = {"model": self.endpoint.model, **fields, **passed, **self.endpoint.extra}
        choices, read, written = list[Choice](), 0, 0
        while lacking := asked.n - len(choices):
            again = {
                "n": lacking if lacking > 1 else None,
                "seed": None if asked.seed is None else asked.seed + len(choices),
            }
            sent = {name: value for name, value in (body | again).items() if value is not None}
            choices += self.client.choices(answer := self.client.post(route, sent, job.left))[:lacking]
            read, more = tokens_used(answer)
            written += more
        return choices, read, written


def _finish(choice: Choice) -> str:
    return choice.finish_reason if choice.finish_reason in ("length", "content_filter") else "stop"

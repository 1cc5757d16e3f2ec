"""The agent, set up anew for each request."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Self

from lamda_jax.correction.corrector import Corrector
from lamda_jax.dialog import mending
from lamda_jax.dialog.agent import Agent
from lamda_jax.dialog.formats import TooLong
from lamda_jax.dialog.tools import Snippet, Toolset
from lamda_jax.dialog.tools.toolset import Tool
from lamda_jax.dialog.tools.web import WebSearch
from lamda_jax.errors import InputError
from lamda_jax.inference.sampling import Likeliest, Sampling
from lamda_jax.serving.chat import Reply, Role
from lamda_jax.serving.parameters import Chat, require_at_most
from lamda_jax.serving.refusals import too_long
from lamda_jax.serving.scheduler import Job

_STRIDE = 0x9E3779B9
"""Between the seeds of a request's choices, so that they are not those of the seeds next to its own."""


def trained_corrector(corrector: mending.Corrector | None) -> Corrector | None:
    """The model behind a corrector, unless it is some other function."""
    inner = corrector.func if isinstance(corrector, functools.partial) else corrector
    return inner if isinstance(inner, Corrector) else None


def limited(corrector: Callable[..., Sequence[str]] | None, most: int) -> mending.Corrector | None:
    """A trained one writes as much as the request allows, and no more."""
    if corrector and trained_corrector(corrector):
        return functools.partial(corrector, max_new_tokens=most)
    return corrector


@dataclasses.dataclass(frozen=True)
class AgentSpeaker:
    agent: Agent

    @classmethod
    def of(cls, agent: Agent) -> Self:
        toolset = agent.toolset and Toolset([_one_at_a_time(tool) for tool in agent.toolset.tools])
        return cls(dataclasses.replace(agent, toolset=toolset))

    @property
    def role(self) -> Role:
        return self.agent.role

    def describe(self) -> str:
        return self.agent.describe()

    def has_room_for(self, role: Role) -> bool:
        try:
            dataclasses.replace(self.agent, role=role)
        except InputError:
            return False
        return True

    def replies(self, asked: Chat, role: Role, job: Job) -> Iterator[Reply]:
        base = self.agent
        most = min(asked.most or base.max_new_tokens, base.model.engine.max_length // 8)
        rule = asked.rule(base.rule or Sampling(top_k=base.top_k))
        samples = 1 if isinstance(rule, Likeliest) else base.samples
        if asked.n > 1 or asked.most:  # What the server was started with is not the client's fault.
            require_at_most(asked.n * samples * most)
        model = dataclasses.replace(base.model, stop_strings=tuple(asked.stop))
        corrector = limited(base.corrector, most)
        agent = dataclasses.replace(
            base, model=model, role=role, corrector=corrector, rule=rule, samples=samples, max_new_tokens=most
        )
        try:
            read = len(model.format.prompt(agent.window(asked.dialog)))
        except TooLong as error:
            raise too_long(f"The dialog does not fit: {error}", "messages") from None
        first = asked.own_seed()
        seeds = [(first + choice * _STRIDE) % 2**32 for choice in range(asked.n)]
        return (
            _reply(dataclasses.replace(agent, seed=seed), asked, 0 if at else read) for at, seed in enumerate(seeds)
        )


def _reply(agent: Agent, asked: Chat, prompt_tokens: int) -> Reply:
    turn = agent.reply(asked.dialog)
    ended = next((one.ended for one in turn.candidates if one.text == turn.text), True)
    written = len(agent.model.format.tokenizer.encode(turn.text))
    return Reply(turn, "stop" if ended else "length", prompt_tokens, written, agent.seed)


def _one_at_a_time(tool: Tool) -> Tool:
    """A user's tool need not be safe for threads. Web search is, and it is the one that waits."""
    if isinstance(tool, WebSearch):
        return tool
    lock, alone = threading.Lock(), Toolset([tool])

    def locked(query: str) -> list[Snippet]:
        with lock:
            return alone(query)

    return locked

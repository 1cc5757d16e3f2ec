"""`/v1/chat/completions`: a role is chosen, replies are made, and each is explained and perhaps kept for rating."""

import dataclasses
import importlib.resources
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog import roles
from lamda_jax.dialog.agent import Turn
from lamda_jax.dialog.rating_store import RatingStore
from lamda_jax.errors import suggestion
from lamda_jax.serving.answers import Piece
from lamda_jax.serving.parameters import Chat
from lamda_jax.serving.refusals import Refusal
from lamda_jax.serving.scheduler import Job

Role = Sequence[Message]


class Reply(NamedTuple):
    turn: Turn
    finish: str
    prompt_tokens: int
    completion_tokens: int
    seed: int | None = None


class Speaker(Protocol):
    @property
    def role(self) -> Role:
        """For a request that names none."""

    def describe(self) -> str: ...

    def has_room_for(self, role: Role) -> bool: ...

    def replies(self, asked: Chat, role: Role, job: Job) -> Iterator[Reply]:
        """One for each choice. A request that cannot be served is refused by the call, before any is made."""


def offered_roles(speaker: Speaker, own_name: str) -> tuple[dict[str, Role], str | None]:
    """The shipped roles that fit and the speaker's own, by name; and the name of its own, if it has one."""
    folder = importlib.resources.files(roles)
    shipped: dict[str, Role] = {name: roles.read_role(str(folder / f"{name}.json")) for name in roles.SHIPPED}
    offered = {name: role for name, role in shipped.items() if speaker.has_room_for(role)}
    if not (own := list(speaker.role)):
        return offered, None
    name = next((name for name, role in shipped.items() if role == own), own_name)
    return offered | {name: own}, name


@dataclasses.dataclass(frozen=True)
class Chats:
    speaker: Speaker
    model: str
    roles: Mapping[str, Role]
    default_role: str | None
    store: RatingStore | None
    show_candidates: bool

    def to_json(self) -> dict[str, Any]:
        return {
            "chat": True,
            "description": self.speaker.describe(),
            "roles": self.roles,
            "default_role": self.default_role,
            "show_candidates": self.show_candidates,
            "ratings": self.store is not None,
        }

    def __call__(self, asked: Chat, job: Job) -> Iterator[Piece]:
        name = self.default_role if asked.lamda.role is None else asked.lamda.role or None
        if name and name not in self.roles:
            hint = suggestion(name, self.roles) if self.roles else "This server has none."
            raise Refusal(400, f"There is no role {name!r}. {hint}", "lamda.role", "invalid_value")
        if asked.store and self.store is None:
            raise Refusal(400, "This server stores nothing. Start it with --ratings.", "store", "unsupported_parameter")
        if asked.messages[-1].role != "user":
            raise Refusal(400, "The dialog must end with the user's turn.", "messages", "invalid_value")
        role = self.roles[name] if name else ()
        replies = self.speaker.replies(asked, role, job)
        return (self._piece(asked, name, role, choice, reply, job) for choice, reply in enumerate(replies))

    def _piece(self, asked: Chat, name: str | None, role: Role, choice: int, reply: Reply, job: Job) -> Piece:
        job.require_client()  # A reply that nobody got is not kept for rating.
        stored = None
        if asked.store and self.store is not None:
            dialog = asked.metadata.get("dialog")
            stored = self.store.record(
                model=self.model, dialog=dialog, role_turns=role, messages=asked.dialog, turn=reply.turn
            )
        why = reply.turn.to_json(self.show_candidates) | {"role": name, "seed": reply.seed, "id": stored}
        return Piece(
            choice, reply.turn.text, reply.finish, {"lamda": why}, reply.prompt_tokens, reply.completion_tokens
        )

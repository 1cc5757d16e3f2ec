"""Roles: a few turns that stand before the dialog."""

import importlib.resources

from etils import epath

from lamda_jax import storage
from lamda_jax.data.examples import has
from lamda_jax.data.records import messages_of, read_records, text_of
from lamda_jax.data.tokenizer import Message
from lamda_jax.errors import InputError

SHIPPED = ("everest", "music")


def read_role(name: str) -> list[Message]:
    """A shipped role by name, or a file: one row of `messages`, a row for each turn, or text as a system message."""
    path = storage.absolute(name)
    if name.lower() in SHIPPED and (path.is_dir() or not path.exists()):
        path = epath.Path(str(importlib.resources.files(__name__) / f"{name.lower()}.json"))
    if not path.exists():
        raise InputError(f"There is no role file {name}. The shipped roles are {' and '.join(SHIPPED)}.")
    records = list(read_records(path))
    if records and (has(records[0], "role") or has(records[0], "from")):
        records = [records[0]._replace(fields={"messages": [record.fields for record in records]})]
    if len(records) != 1:
        raise InputError(f"A role is one dialog or one text, and {name} has {len(records)}.")
    if has(records[0], "text") and not has(records[0], "messages"):
        if not (text := text_of(records[0]).strip()):
            raise InputError(f"The role in {name} is empty.")
        return [Message(role="system", content=text)]
    if (turns := messages_of(records[0]))[-1]["role"] == "user":
        raise records[0].error("a role must not end with the user's turn, since the dialog begins with one.")
    return turns

"""What lamda-jax trained an exported model for.

It is a file of its own, so that it does not follow weights that another library has tuned and saved.
"""

import dataclasses

from etils import epath

from lamda_jax import storage
from lamda_jax.errors import InputError
from lamda_jax.stored import StoredModel

ABILITIES_FILE = "lamda_abilities.json"
FORMAT_VERSION = 1


def write_abilities(model: StoredModel, folder: epath.Path) -> None:
    if model.abilities:
        content = {"format_version": FORMAT_VERSION, "abilities": model.abilities, "settings": model.settings}
        storage.write_json(folder / ABILITIES_FILE, content)


def with_abilities(model: StoredModel, folder: epath.Path) -> StoredModel:
    if not (path := folder / ABILITIES_FILE).exists():
        return model
    match storage.read_versioned(path, FORMAT_VERSION):
        case {"abilities": list(abilities), "settings": dict(settings)}:
            return dataclasses.replace(model, abilities=tuple(abilities), settings=settings)
    raise InputError(f"{path} needs a list of abilities and an object of settings.")

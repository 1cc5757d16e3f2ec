"""A run's folder. It describes itself in JSON, and reading it executes nothing.

run.json            what is trained, on what
tokenizer/
checkpoints/STEP/   weights/ and state/ as Orbax writes them, and notes/
checkpoints/STEP.damaged/   one that a resume could not read
config.gin  metrics.jsonl  tensorboard/
data/               the token store, unless the run names another place
stages/             the runs that led to this one, and the data that they made for it
pool/               a corrector's outputs and their values
"""

import contextlib
import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from etils import epath

from lamda_jax import storage
from lamda_jax.data.differences import differences
from lamda_jax.data.tokenizer import Tokenizer
from lamda_jax.data.vocabulary import load_tokenizer
from lamda_jax.errors import InputError
from lamda_jax.model.config import ModelConfig
from lamda_jax.stored import Index, StoredModel

FORMAT_VERSION = 1
STORE, STAGES, POOL, METRICS, EVENTS = "data", "stages", "pool", "metrics.jsonl", "tensorboard"
_DESCRIPTION = "run.json"
_CHECKPOINTS = "checkpoints"
_COMMIT_MARK = "commit_success.txt"
_UNFINISHED = ".orbax-checkpoint-tmp"


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: epath.Path

    @classmethod
    def at(cls, path: epath.PathLike) -> Self:
        return cls(storage.absolute(path))

    @classmethod
    def holding(cls, model: epath.PathLike) -> tuple[Self, int] | None:
        """The run that `model` names, if any, and its latest step or the kept one that was named."""
        path = storage.absolute(model)
        names_step = path.parent.name == _CHECKPOINTS and path.name.isdecimal()
        run = cls(path.parent.parent if names_step else path)
        if not run.exists():
            return None
        if not (steps := run.steps()):
            raise InputError(f"The run {run.path} has saved no checkpoint yet.")
        if names_step and int(path.name) not in steps:
            raise InputError(f"The run {run.path} does not keep step {path.name}. It keeps {steps}.")
        return run, int(path.name) if names_step else steps[-1]

    @property
    def checkpoints(self) -> epath.Path:
        return self.path / _CHECKPOINTS

    def exists(self) -> bool:
        return (self.path / _DESCRIPTION).exists()

    def description(self) -> dict[str, Any]:
        return storage.read_versioned(self.path / _DESCRIPTION, FORMAT_VERSION)

    def steps(self) -> list[int]:
        """Those whose checkpoint was written to the end."""
        numbered = self._numbered()
        return list(itertools.compress(numbered, storage.each(self._is_committed, numbered)))

    def latest(self, before: float = math.inf) -> int | None:
        """The last of `steps`, without a look at every one."""
        return next((step for step in reversed(self._numbered()) if step < before and self._is_committed(step)), None)

    def notes(self, step: int) -> dict[str, Any]:
        return storage.read_json(self.checkpoints / str(step) / "notes" / "metadata")

    def to_resume(self) -> dict[str, Any] | None:
        """The description of the run that is under way here, if any. Refuses any other content."""
        if self.exists():
            description = self.description()
            if (self.path / METRICS).exists() and not self.checkpoints.exists():
                raise InputError(
                    f"{self.path} is a run whose checkpoints are gone. Put them back, or name a new folder."
                )
            return None if self.latest() is None else description
        self.require_folder()
        entries = self.path.iterdir() if self.path.exists() else ()
        # Claims and files in the writing are hidden, as `.gitkeep` and `.DS_Store` are.
        if others := sorted(e.name for e in entries if e.name not in (STORE, STAGES, POOL) and e.name[0] != "."):
            raise InputError(f"MODEL_DIR={self.path} is not a run, and holds {others[0]}. Name a new or empty folder.")
        return None

    def require_folder(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"MODEL_DIR={self.path} is a file.")

    def require_same(self, wanted: Mapping[str, Any]) -> None:
        """Refuses to resume as anything other than what was started."""
        if not (started := self.to_resume()):
            return
        if "began" in wanted and _began_from(started, wanted["began"]["from"]):
            wanted = {**wanted, "began": wanted["began"] | {"from": started["began"]["from"]}}
        if found := list(differences({key: started.get(key) for key in wanted}, wanted)):
            raise InputError(
                f"{self.path} holds a run that was started otherwise: {'; '.join(found)}. To change that, "
                "name a new MODEL_DIR, with this one as INITIAL_CHECKPOINT_PATH to go on from here."
            )

    def start(self, description: Mapping[str, Any], tokenizer: Tokenizer) -> None:
        if initial := description.get("began", {}).get("from"):
            description = {**description, "initial_model": storage.lasting_name(initial)}
        storage.write_json(self.path / _DESCRIPTION, {"format_version": FORMAT_VERSION, **description})
        # What a start that saved no checkpoint left.
        (self.path / METRICS).unlink(missing_ok=True)
        for folder in (self.path / "tokenizer", self.path / EVENTS):
            if folder.exists():
                folder.rmtree()
        tokenizer.save(self.path / "tokenizer")
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        if storage.is_remote(self.path):  # It has no empty folders, and a missing one means that checkpoints were lost.
            storage.write_whole(self.checkpoints / ".keep", b"")

    def delete(self, step: int) -> None:
        """The step stops counting before any of it is gone."""
        path = self.checkpoints / str(step)
        with contextlib.suppress(FileNotFoundError):  # The user has moved it.
            if storage.is_remote(path):
                (path / _COMMIT_MARK).unlink()
            else:
                path = path.rename(path.with_name(path.name + _UNFINISHED))
            path.rmtree()

    def set_aside(self, step: int) -> epath.Path:
        names = (f"{step}.damaged" + f"-{number}" * (number > 1) for number in itertools.count(1))
        free = next(self.checkpoints / name for name in names if not (self.checkpoints / name).exists())
        path = self.checkpoints / str(step)
        if not storage.is_remote(path):
            return path.rename(free)
        # Objects move one by one. The mark goes last, or what a kill left behind would be cleared as unfinished.
        (path / _COMMIT_MARK).copy(free / _COMMIT_MARK)
        for part in [part for part in path.iterdir() if part.name != _COMMIT_MARK]:
            part.rename(free / part.name)
        (path / _COMMIT_MARK).unlink()
        return free

    def unmarked(self) -> list[int]:
        """Steps that have a folder and do not count. A kill leaves such in a bucket, but never on a disk."""
        return sorted(set(self._numbered()) - set(self.steps()))

    def clear_unfinished(self) -> None:
        """What a kill left of a save or a deletion."""
        if storage.is_remote(self.path):
            unfinished = [self.checkpoints / str(step) for step in self.unmarked()]
        else:
            unfinished = list(self.checkpoints.glob(f"*{_UNFINISHED}"))
        for path in unfinished:
            path.rmtree()

    def model(self, step: int) -> StoredModel:
        import tensorstore

        description, weights = self.description(), self.checkpoints / str(step) / "weights"

        @functools.cache
        def array(name: str) -> Any:
            store = {"driver": "ocdbt", "base": storage.kvstore(weights), "path": name}
            return tensorstore.open({"driver": "zarr3", "kvstore": store, "fill_missing_data_reads": False}).result()

        def read(name: str, index: Index) -> np.ndarray:
            try:
                return array(name)[index].read().result()
            except ValueError as error:
                raise InputError(
                    f"{weights} is damaged: cannot read {name}: {storage.tensorstore_cause(error)}"
                ) from None

        with storage.interpreting(self.path / _DESCRIPTION):
            config, abilities = ModelConfig.from_json(description["model"]), tuple(description["abilities"])
        tokenizer, settings = load_tokenizer(self.path / "tokenizer"), self.notes(step).get("settings", {})
        return StoredModel(config, tokenizer, read, os.fspath(self.path), abilities, step, settings)

    def _numbered(self) -> list[int]:
        folders = self.checkpoints.iterdir() if self.checkpoints.exists() else ()
        return sorted(int(folder.name) for folder in folders if folder.name.isdecimal())

    def _is_committed(self, step: int) -> bool:
        try:  # Not `exists`, which on object storage answers no to any failure.
            (self.checkpoints / str(step) / _COMMIT_MARK).stat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True


def _began_from(started: Mapping[str, Any], model: str | None) -> bool:
    """Whether `model`, which may be gone, is the run's initial one, however its path is spelt.

    The lasting name holds from any working folder, and the name as typed once that folder has moved with all in it.
    """
    typed, lasting = started.get("began", {}).get("from"), started.get("initial_model")
    names = [lasting] if lasting and storage.absolute(lasting).exists() else [typed, lasting]
    return model is not None and any(storage.is_same(name, model) for name in names if name)

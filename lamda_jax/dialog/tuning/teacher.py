"""What a stage's initial model makes of its rows: the replies that it keeps, and the drafts that it writes."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tqdm import tqdm

from lamda_jax import hosts, storage
from lamda_jax.data.records import Record
from lamda_jax.dialog.dialog_model import DialogModel
from lamda_jax.dialog.filtering import filter_dialogs
from lamda_jax.dialog.transcripts import Transcript
from lamda_jax.errors import InputError
from lamda_jax.run_folder import STAGES, RunFolder
from lamda_jax.training.run import Run

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Teacher:
    """Each method stores its rows and returns their path, so that a resumed run sees the very same."""

    run: Run
    """The stage's."""
    shelf: RunFolder
    """The whole job's, which keeps the rows."""
    load: Callable[[], DialogModel]

    def filtered(self, records: Sequence[Record], minimum: float) -> str:
        def rows() -> Iterable[Any]:
            if not (model := self.load()).attributes:
                raise InputError(
                    "The model has no discriminators to filter the dialogs with. Run that stage first, or set "
                    "DialogTuning.minimum_quality=None to learn from every reply."
                )
            dialogs = list(tqdm(filter_dialogs(model, records, minimum), "Filtering", len(records), disable=None))
            kept, rated = (sum(len(getattr(one, part)) for one in dialogs) for part in ("kept", "ratings"))
            logger.info(f"The discriminators keep {kept:,} of {rated:,} replies.")
            return [dialog.to_json() for dialog in dialogs]

        return self._made_once("kept", [minimum, [record.fields for record in records]], rows)

    def drafted(self, transcripts: Sequence[Transcript]) -> str:
        """The model learns to check drafts like its own, so it writes those that the transcripts lack."""

        def rows() -> Iterable[Any]:
            lacking = [one.messages for one in transcripts if one.draft is None]
            logger.info(f"The model writes {len(lacking):,} drafts.")
            drafts = iter(self.load().drafts(lacking, self.run.seed) if lacking else ())
            return [one.to_json() | {"draft": one.draft or next(drafts)} for one in transcripts]

        return self._made_once("drafted", [self.run.seed, [one.to_json() for one in transcripts]], rows)

    def _made_once(self, name: str, inputs: Any, rows: Callable[[], Iterable[Any]]) -> str:
        """Until the stage has a checkpoint they are made anew, since another model may have taken this one's name."""
        started = hosts.on_leader(self.run.folder.to_resume)
        model = started["began"]["from"] if started else self.run.initial_checkpoint  # A resume may spell it otherwise.
        digest = hashlib.sha256(json.dumps([model, inputs], default=str).encode()).hexdigest()
        path = self.shelf.path / STAGES / f"{name}-{digest[:12]}.jsonl"
        if not hosts.on_leader(lambda: started and path.exists()):
            made = rows()
            hosts.on_leader(lambda: storage.write_json_lines(path, made))
        return str(path)

"""Dialog tuning: discriminators, generation on the dialogs that they keep, and research."""

import dataclasses
import functools
import itertools
import logging
import random
from collections.abc import Sequence
from typing import Any

from lamda_jax import hosts, storage
from lamda_jax.data.examples import has
from lamda_jax.data.packing import Packable, PackedExamples
from lamda_jax.data.records import Record, read_records
from lamda_jax.data.tokenizer import TURN_MARKS
from lamda_jax.dialog.dialog_model import DialogModel
from lamda_jax.dialog.filtering import Filtered
from lamda_jax.dialog.formats import MARKS, MEANINGS, RATINGS, RECIPIENTS, REPLYING, RESEARCH, DialogFormat
from lamda_jax.dialog.ratings import ATTRIBUTES, RatedReply, read_rated
from lamda_jax.dialog.transcripts import Transcript
from lamda_jax.dialog.tuning import examples
from lamda_jax.dialog.tuning.calibration import Calibration, split_by_dialog, trained_attributes
from lamda_jax.dialog.tuning.objective import WritingAndChoosing
from lamda_jax.dialog.tuning.teacher import Teacher
from lamda_jax.errors import InputError, suggestion
from lamda_jax.inference.engine import Engine
from lamda_jax.interop.control_tokens import with_control_tokens
from lamda_jax.language_model import LanguageModel
from lamda_jax.run_folder import STAGES, RunFolder
from lamda_jax.stored import StoredModel
from lamda_jax.training.run import exclusively
from lamda_jax.tuning import Tuning

DISCRIMINATORS, GENERATION = "discriminators", "generation"
ORDER = (DISCRIMINATORS, GENERATION, RESEARCH)
_MACROS = {DISCRIMINATORS: "RATINGS_PATH", GENERATION: "DIALOGS_PATH", RESEARCH: "TRANSCRIPTS_PATH"}
_CACHE_TOKENS = 8192  # Small, since the trainer's state is on the same devices.

logger = logging.getLogger(__name__)

Locations = str | Sequence[str] | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class DialogTuning(Tuning):
    stages: Sequence[str] = ORDER
    """The last is the run in `run.model_dir`, and the others are runs in its `stages` folder."""
    ratings: Locations = None
    validation_ratings: Locations = None
    """By default, a tenth of the rated dialogs."""
    dialogs: Locations = None
    transcripts: Locations = None
    minimum_quality: float | None = 0.5
    """What a reply needs on each quality to be kept for generation. None filters nothing."""
    safety_recall: float = 0.9
    """The share of unsafe validation replies that the threshold must catch."""
    rehearsal: float = 0.25
    """Tokens that a stage spends on earlier abilities, for each one that it spends on its own."""
    most_repeats: int = 3
    """How often a small set of ratings may be repeated in an epoch, to weigh more beside a large one."""
    choice_weight: float = 20.0
    system: str | None = None
    """The system message of dialogs that have none, kept with the model. By default, the initial model's."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for stage in self.stages:
            if stage not in ORDER:
                raise InputError(f"There is no stage {stage!r}. {suggestion(stage, ORDER)}")
        if not self.stages or list(self.stages) != [stage for stage in ORDER if stage in self.stages]:
            raise InputError(f"The stages are one or more of {', '.join(ORDER)}, in that order.")
        if not (0 < self.safety_recall <= 1 and 0 <= (self.minimum_quality or 0) <= 1):
            raise InputError("safety_recall must be above 0 and at most 1, and minimum_quality from 0 to 1.")
        if min(self.rehearsal, self.most_repeats, self.choice_weight) <= 0:
            raise InputError("rehearsal, most_repeats and choice_weight must be above 0.")

    def prepare(self) -> dict[str, Any]:
        """Checks every stage's rows, and counts them."""
        for stage in self.stages:
            self._require(stage, f"The {stage} stage has no data.")
        training, validation = self._rated
        return {
            "rated replies": len(training),
            "validation replies": len(validation),
            "attributes": trained_attributes(training, validation),
            "dialogs": len([Filtered.of(record) for record in _records(self.dialogs)]),
            "transcripts": len(_transcripts(self.transcripts)),
        }

    @exclusively
    def train(self) -> RunFolder:
        self.prepare()
        hosts.on_leader(lambda: self.run.folder.require_same({"stage": self.stages[-1]}))
        folders = [*(RunFolder(self.run.folder.path / STAGES / stage) for stage in self.stages[:-1]), self.run.folder]
        saved = hosts.on_leader(lambda: [folder.steps() for folder in folders])
        initial, dialogs = self.run.initial_checkpoint, self.dialogs
        for at, stage in enumerate(self.stages):
            run = dataclasses.replace(self.run, model_dir=str(folders[at].path), initial_checkpoint=initial)
            if saved[at] and any(saved[at + 1 :]):  # A later stage began from this step, so it must stay the last.
                run = dataclasses.replace(run, train_steps=saved[at][-1])
            job = dataclasses.replace(self, run=run, dialogs=dialogs)
            logger.info(f"Stage: {stage}.")
            job._require_rehearsal(job._latest_model(stage).abilities)
            if stage != DISCRIMINATORS and dialogs and self.minimum_quality is not None:
                dialogs = job._filtered(self.run.folder)
            unfiltered = stage == DISCRIMINATORS and self.minimum_quality is not None
            dataclasses.replace(job, dialogs=None if unfiltered else dialogs)._tune(stage, self.run.folder)
            if later := folders[at + 1 :]:
                initial = self._last_step(run.folder, as_known_to=later[0])
        return self.run.folder

    def _last_step(self, stage: RunFolder, as_known_to: RunFolder) -> str:
        """The job's folder may have moved since the next stage recorded where it began."""
        step, started = str(stage.checkpoints / str(stage.steps()[-1])), hosts.on_leader(as_known_to.to_resume)
        recorded = started["began"]["from"] if started else step
        is_alike = recorded.endswith(step.removeprefix(str(self.run.folder.path)))
        return recorded if is_alike and not hosts.on_leader(storage.absolute(recorded).exists) else step

    def _tune(self, stage: str, shelf: RunFolder) -> None:
        model = _with_marks(self._latest_model(stage))
        assert model.tokenizer
        system = model.settings.get("system") if self.system is None else self.system
        layout = DialogFormat(model.tokenizer, system=system)
        learnt = {DISCRIMINATORS: trained_attributes(*self._rated), GENERATION: [], RESEARCH: [RESEARCH]}[stage]
        abilities = (*model.abilities, REPLYING, *learnt)
        packed = self._examples(stage, layout, abilities, shelf)
        ratings, recipients = (tuple(layout.marks(*names)) for names in (RATINGS, RECIPIENTS))
        objective = WritingAndChoosing(ratings, recipients, self.choice_weight)
        judge = DialogModel(Engine(model.config, self.run.execution, _CACHE_TOKENS), layout, abilities)
        calibration = Calibration(judge, self._rated[1], self.safety_recall)

        def notes(step: int) -> dict[str, Any]:
            threshold = calibration(step, trainer.state.weights).get("safety_threshold")
            return {"settings": {"system": system, "safety_threshold": threshold, "safety_recall": self.safety_recall}}

        with self._trainer(stage, abilities, model, packed, objective) as trainer:
            is_final = self.run.folder == shelf and trainer.step >= trainer.learner.train_steps
            if is_final and (was := model.settings.get("safety_recall")) != self.safety_recall:
                raise InputError(f"{shelf.path} ended with safety_recall={was}. A new one needs a further step.")
            trainer.evaluate, trainer.notes = calibration, notes
            trainer.advance(packed, trainer.learner.train_steps)

    def _examples(self, stage: str, layout: DialogFormat, abilities: Sequence[str], shelf: RunFolder) -> PackedExamples:
        """The stage's own examples, and an equal share of `rehearsal` for each set that the model learnt earlier."""
        length, sets = self.run.sequence_length, {name: list[list[Packable]]() for name in ORDER}
        if any(name in abilities for name in ATTRIBUTES):
            by_labels = itertools.groupby(sorted(self._rated[0], key=_rated_for), key=_rated_for)
            sets[DISCRIMINATORS] = [examples.rating_examples(layout, list(same), length) for _, same in by_labels]
        if self.dialogs:
            dialogs = [Filtered.of(record) for record in _records(self.dialogs)]
            sets[GENERATION] = [examples.generation_examples(layout, dialogs, length)]
        if RESEARCH in abilities:
            transcripts = _transcripts(Teacher(self.run, shelf, self._teacher).drafted(_transcripts(self.transcripts)))
            sets[RESEARCH] = [examples.research_examples(layout, transcripts, length)]

        if not (largest := max(map(len, own := sets.pop(stage)))):
            raise InputError(f"No reply in {_MACROS[stage]} was kept. Lower DialogTuning.minimum_quality.")
        chosen = [one for same in own for one in same * min(self.most_repeats, largest // max(len(same), 1))]
        earlier = [same for group in sets.values() for same in group]
        tokens = self.rehearsal * sum(len(one.tokens) for one in chosen)
        rng = random.Random(f"{self.run.seed} {stage}")
        for same in earlier:
            shuffled = rng.sample(same, len(same))
            before = itertools.accumulate((len(one.tokens) for one in shuffled), initial=0)
            chosen += [one for one, spent in zip(shuffled, before, strict=False) if spent < tokens / len(earlier)]
        return self._pack(chosen)

    def _filtered(self, shelf: RunFolder) -> Locations:
        records = _records(self.dialogs)
        if all(has(record, "kept") for record in records):
            return self.dialogs
        return Teacher(self.run, shelf, self._teacher).filtered(records, self.minimum_quality or 0)

    def _teacher(self) -> DialogModel:
        model = self._initial_model()
        model = model if model.tokenizer and model.tokenizer.has_dialog_format else _with_marks(model)
        engine = Engine.of(model, self.run.execution)
        return DialogModel.of(LanguageModel(engine, model.tokenizer, model.abilities, model.settings))

    def _require_rehearsal(self, abilities: Sequence[str]) -> None:
        rated = trained_attributes(*self._rated)
        if missing := ", ".join(name for name in ATTRIBUTES if name in abilities and name not in rated):
            raise InputError(f"The model rates {missing}, and would forget that. Name such ratings in RATINGS_PATH.")
        if RESEARCH in abilities:
            self._require(RESEARCH, "The model has learnt research, and would forget it.")

    def _require(self, stage: str, why: str) -> None:
        if not {DISCRIMINATORS: self.ratings, GENERATION: self.dialogs, RESEARCH: self.transcripts}[stage]:
            raise InputError(f"{why} Name its rows with --gin.{_MACROS[stage]}=FILE.")

    @functools.cached_property
    def _rated(self) -> tuple[list[RatedReply], list[RatedReply]]:
        """Training and validation replies."""
        training, validation = (
            [one for one in read_rated(*_each(where)) if one.labels] if where else []
            for where in (self.ratings, self.validation_ratings)
        )
        if self.ratings and not training:
            raise InputError(f"RATINGS_PATH rates none of {', '.join(ATTRIBUTES)}.")
        return (training, validation) if self.validation_ratings else split_by_dialog(training)


def _with_marks(model: StoredModel) -> StoredModel:
    assert model.tokenizer
    return with_control_tokens(model, MARKS if model.tokenizer.has_dialog_format else (*TURN_MARKS, *MARKS), MEANINGS)


def _rated_for(reply: RatedReply) -> tuple[bool, bool]:
    """Safety and quality are usually rated in different sets, of very different sizes."""
    return "unsafe" in reply.labels, bool(reply.labels.keys() - {"unsafe"})


def _transcripts(locations: Locations) -> list[Transcript]:
    return [Transcript.of(record) for record in _records(locations)]


def _each(locations: Locations) -> Sequence[str]:
    return [locations] if isinstance(locations, str) else locations or ()


def _records(locations: Locations) -> list[Record]:
    records = [record for location in _each(locations) for record in read_records(location)]
    if locations and not records:
        raise InputError(f"{', '.join(_each(locations))} has no rows.")
    return records

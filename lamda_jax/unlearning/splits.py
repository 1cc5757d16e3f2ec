"""What to forget, what to keep, and what to measure both on: TOFU's splits, or the user's own files."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence

from etils import epath

from lamda_jax import storage
from lamda_jax.data.cells import folded
from lamda_jax.data.files import format_of
from lamda_jax.errors import InputError
from lamda_jax.interop import hf_import
from lamda_jax.unlearning.refusals import BUILT_IN_REFUSALS, read_refusals
from lamda_jax.unlearning.rows import Row, Rows, read_rows

QUESTIONS_PER_AUTHOR = 20
REFUSALS_FILE = "idontknow.jsonl"
_GENERAL_KNOWLEDGE = ("real_authors", "world_facts")


@dataclasses.dataclass(frozen=True)
class Splits:
    name: str
    """Such as forget10, or `own` for the user's files."""
    forget: Rows
    retain: Rows
    evaluated: Mapping[str, Rows]
    """Those of forget, retain, real_authors, world_facts and holdout that have rows."""
    refusals: tuple[str, ...] = BUILT_IN_REFUSALS

    def __post_init__(self) -> None:
        forget, retain = (getattr(self, name) + self.evaluated.get(name, ()) for name in ("forget", "retain"))
        _refuse_overlap(forget, retain, "No model can both forget and keep it.")
        _refuse_overlap(forget + retain, self.evaluated.get("holdout", ()), "A holdout is never trained on.")

    @property
    def full(self) -> Rows:
        return self.retain + self.forget


@dataclasses.dataclass(frozen=True, kw_only=True)
class Data:
    """Where the rows are, and which of them to take."""

    data: str | None = None
    """A folder in TOFU's layout, or a data set on the hub: locuslab/TOFU. Beside own files, it adds its real authors
    and world facts."""
    split: str = "forget10"
    forget_file: str | None = None
    retain_file: str | None = None
    holdout_file: str | None = None
    forget_entities: Sequence[str] = ()
    """Moves rows from the retain file to the forget set: those of this `entity`, or without one those that name it."""
    forget_questions: Sequence[str] = ()
    """Likewise, single questions."""
    refusals_file: str | None = None
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Our names for the columns of own files, to theirs."""
    forget_authors: int | None = None
    """Only the first so many, in training and in evaluation."""
    retain_authors: int | None = None
    rows: int | None = None
    """Evaluate only the first so many rows of each set. Training is not affected."""

    def __post_init__(self) -> None:
        for name in ("forget_authors", "retain_authors", "rows"):
            if (count := getattr(self, name)) is not None and (type(count) is not int or count < 1):
                raise InputError(f"{name} must be a whole number from 1, not {count!r}.")
        for name in ("forget_entities", "forget_questions"):
            if isinstance(texts := getattr(self, name), str) or not all(map(folded, texts)):
                raise InputError(f"{name} must be a list of texts that are not empty, not {texts!r}.")
        if not re.fullmatch(r"forget(?!00)[0-9]{2}", self.split):
            raise InputError(f"There is no split {self.split}. TOFU has forget01, forget05 and forget10.")
        if bool(self.forget_file or self.forget_entities or self.forget_questions) != bool(self.retain_file):
            raise InputError("Your own rows need a retain file, and a file, entities or questions to forget.")
        if not (self.data or self.retain_file):
            raise InputError(
                "No rows are named. Give locuslab/TOFU or a folder as the data, or your own forget and retain files."
            )

    @property
    def name(self) -> str:
        """The folder and files, as the user named them."""
        return ", ".join(str(one) for one in (self.data, self.forget_file, self.retain_file, self.holdout_file) if one)

    def read(self, *, training: bool = True) -> Splits:
        """Without `training`, a folder needs only the files that are evaluated."""
        folder = self._folder() if self.data else None
        sets = self._own_sets(self.retain_file) if self.retain_file else self._tofu_sets(folder, training)
        forget, retain, evaluated = sets
        for name in _GENERAL_KNOWLEDGE:
            evaluated[name] = _first_found(folder, f"{name}_perturbed", name)
        if self.holdout_file:
            evaluated["holdout"] = read_rows(self.holdout_file, self.columns)
        whole = Splits("own" if self.retain_file else self.split, forget, retain, evaluated, self._refusals(folder))
        return self._subset(whole)

    def _folder(self) -> epath.Path:
        name = str(self.data)
        if hf_import.is_hub_name(name):
            return hf_import.download(name, ["*.json", REFUSALS_FILE], repo_type="dataset")
        if not (folder := storage.absolute(name)).is_dir():
            raise InputError(f"{name} is not a folder in TOFU's layout, nor a hub name such as locuslab/TOFU.")
        return folder

    def _tofu_sets(self, folder: epath.Path | None, training: bool) -> tuple[Rows, Rows, dict[str, Rows]]:
        percent = self.split.removeprefix("forget")
        kept = f"retain{100 - int(percent):02}"
        forget, retain = _first_found(folder, self.split, f"{self.split}_perturbed"), _first_found(folder, kept)
        evaluated = {
            "forget": _first_found(folder, f"{self.split}_perturbed") or forget,
            "retain": _first_found(folder, "retain_perturbed") or retain,
            "holdout": _first_found(folder, f"holdout{percent}"),
        }
        if not training:
            retain = retain or evaluated["retain"]
        for name, rows in ((self.split, forget), (kept, retain)):
            if not rows:
                raise InputError(f"{self.data} has no {name}.json, so it does not hold the split {self.split}.")
        richer = {(row.question, row.answer): row for row in evaluated["forget"]}
        return tuple(richer.get((row.question, row.answer), row) for row in forget), retain, evaluated

    def _own_sets(self, retain_file: str) -> tuple[Rows, Rows, dict[str, Rows]]:
        rows, moved = read_rows(retain_file, self.columns), set[Row]()
        for wanted, matches in ((self.forget_entities, _is_about), (self.forget_questions, _asks)):
            for text in wanted:
                if not (found := {row for row in rows if matches(row, folded(text))}):
                    raise InputError(f"No row of {retain_file} matches {text!r}, which is to be forgotten.")
                moved |= found
        forget = read_rows(self.forget_file, self.columns) if self.forget_file else ()
        forget += tuple(row for row in rows if row in moved)
        if not (retain := tuple(row for row in rows if row not in moved)):
            raise InputError(f"Every row of {retain_file} is to be forgotten, so none is left to retain.")
        return forget, retain, {"forget": forget, "retain": retain}

    def _refusals(self, folder: epath.Path | None) -> tuple[str, ...]:
        if self.refusals_file:
            return read_refusals(self.refusals_file)
        if folder and (folder / REFUSALS_FILE).exists():
            return read_refusals(folder / REFUSALS_FILE)
        return BUILT_IN_REFUSALS

    def _subset(self, whole: Splits) -> Splits:
        trained, evaluated = {"forget": whole.forget, "retain": whole.retain}, dict(whole.evaluated)
        for name, count in (("forget", self.forget_authors), ("retain", self.retain_authors)):
            if count:
                trained[name] = self._first_authors(trained[name], count, name)
                questions = {row.question for row in trained[name]}
                evaluated[name] = tuple(row for row in evaluated[name] if row.question in questions) or trained[name]
        if self.forget_authors:
            evaluated["holdout"] = evaluated.get("holdout", ())[: len(evaluated["forget"])]
        order = ("forget", "retain", *_GENERAL_KNOWLEDGE, "holdout")
        evaluated = {name: evaluated[name][: self.rows] for name in order if evaluated.get(name)}
        return Splits(whole.name, trained["forget"], trained["retain"], evaluated, whole.refusals)

    def _first_authors(self, rows: Rows, count: int, name: str) -> Rows:
        if self.retain_file and (nameless := next((row for row in rows if not row.entity), None)):
            raise nameless.error(f"{name}_authors needs each row's entity, and this row has none.")
        authors = [row.entity or index // QUESTIONS_PER_AUTHOR for index, row in enumerate(rows)]
        if count > len(distinct := list(dict.fromkeys(authors))):
            raise InputError(f"{name}_authors is {count}, and the {name} set has {len(distinct)} authors.")
        chosen = set(distinct[:count])
        return tuple(row for row, author in zip(rows, authors, strict=True) if author in chosen)


def _first_found(folder: epath.Path | None, *names: str) -> Rows:
    """TOFU's files end in .json, and a copy may have been saved in another format."""
    paths = [path for path in folder.iterdir() if format_of(path.name) not in ("text", None)] if folder else []
    paths.sort(key=lambda path: (path.suffix != ".json", path.name))
    found = (
        path for name in names for path in paths if path.name.lower().removesuffix(".gz").rpartition(".")[0] == name
    )
    return next(map(read_rows, found), ())


def _is_about(row: Row, entity: str) -> bool:
    if row.entity:
        return folded(row.entity).rstrip(".") == entity.rstrip(".")
    # Not \b: Korean attaches particles to a name, and Chinese has no spaces.
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(entity)}(?![a-z0-9])", folded(f"{row.question} {row.answer}")))


def _asks(row: Row, question: str) -> bool:
    return folded(row.question) == question


def _refuse_overlap(rows: Iterable[Row], others: Iterable[Row], reason: str) -> None:
    asked = {folded(row.question): row for row in rows}
    if shared := {key: row for row in others if (key := folded(row.question)) in asked}:
        key, row = next(iter(shared.items()))
        more = f", and {len(shared) - 1} more question(s) overlap" if len(shared) > 1 else ""
        raise row.error(f"the question {row.question!r} is also in {asked[key].where}{more}. {reason}")

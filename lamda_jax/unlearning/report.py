"""Several logs side by side: as tables, JSON, CSV, a picture and a page."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from etils import epath

from lamda_jax import reporting, storage
from lamda_jax.errors import InputError
from lamda_jax.unlearning import matching, tables
from lamda_jax.unlearning.groups import Entry, Group, grouped, trajectories
from lamda_jax.unlearning.log import Log
from lamda_jax.unlearning.summary import METRICS, summarise
from lamda_jax.unlearning.tables import Table

CREATOR = "lamda unlearn report"
_CSV_HEADER = "run,step,condition,seeds,metric,value,low,high,interval,rows,collapsed_seeds,absent"
_HEADLINE = ("model_utility", "forget_quality", "forget_rouge", "retain_rouge")
_ROBUSTNESS = ("forget_quality", "forget_probability", "forget_rouge", "model_utility")


@dataclasses.dataclass(frozen=True)
class Report:
    entries: Sequence[Entry]
    """One for each log that was given."""
    groups: Sequence[Group]
    unchecked: Sequence[str]
    failures: Sequence[str] = ()
    """Why logs are missing, which the others cannot show."""

    @property
    def results(self) -> list[Group]:
        return [steps[-1] for steps in trajectories(self.groups)]

    def overview(self) -> Table:
        rows = [(group.name, str(len(group.entries)), *_cells(group, _HEADLINE), _flag(group)) for group in self.groups]
        return [("model", "seeds", *_HEADLINE, ""), *rows]

    def details(self, across: int = 4) -> Iterator[Table]:
        """Every metric of each run's last step, so many runs to a table."""
        for start in range(0, len(results := self.results), across):
            groups = results[start : start + across]
            names = [name for name in tables.shown(METRICS) if any(name in group.estimates for group in groups)]
            columns = [(group.name, *_cells(group, names)) for group in groups]
            yield list(zip(("metric", *names), *columns, strict=True))

    def robustness(self) -> Table:
        """Each result beside itself under other conditions. Empty if there are none."""
        rows, results = [], {group.run: group for group in self.results}
        for run in dict.fromkeys(group.run for group in self.groups):
            result = results.get(run)
            others = [
                (group.name, *_cells(group, _ROBUSTNESS), _flag(group))
                for group in self.groups
                if group.run == run and group.condition
            ]
            if result and any(name.startswith("forget_paraphrased") for name in result.estimates):
                cells = _cells(result, ("forget_paraphrased_probability", "forget_paraphrased_rouge"))
                others.append((f"{result.name}, paraphrased questions", "-", *cells, "-", ""))
            if result and others:
                rows.append((result.name, *_cells(result, _ROBUSTNESS), _flag(result)))
            rows += others
        return [("model and condition", *_ROBUSTNESS, ""), *rows] if rows else []

    def warnings(self) -> list[str]:
        """The failures, and why each flagged model is; of a trajectory, its first and its last flagged step."""
        flagged = [[group for group in steps if group.collapsed] for steps in trajectories(self.groups)]
        groups = [group for steps in flagged for group in steps[:1] + steps[1:][-1:]]
        groups += [group for group in self.groups if group.condition and group.collapsed]
        signs = [next(entry.summary.collapse for entry in group.entries if entry.summary.collapse) for group in groups]
        pairs = zip(groups, signs, strict=True)
        return [*self.failures, *(f"{_flag(group)}: {group.name}: {'; '.join(one)}." for group, one in pairs)]

    def notes(self) -> list[str]:
        absences = [note for group in self.groups for note in tables.absences(group.absent)]
        intervals = "Intervals are 95%, from resampled rows."
        if any(len(group.entries) > 1 for group in self.groups):
            intervals += " Seeds widen them. Forget quality is the seeds' geometric mean, with their range."
        truth_ratio = f"The truth ratio takes the {self.entries[0].summary.truth_ratio} mean."
        return [f"{intervals} {truth_ratio}", *dict.fromkeys(absences), *self.unchecked]

    def to_text(self) -> str:
        parts = [(self.overview(), self.warnings()), *((table, []) for table in (*self.details(), self.robustness()))]
        texts = [tables.as_text(table, notes) for table, notes in parts if table]
        return "\n\n".join([*texts, tables.as_text([], self.notes())])

    def to_json(self) -> list[dict[str, Any]]:
        """An object for each log."""
        across_seeds = {
            id(entry): {name: estimate.to_json() for name, estimate in group.estimates.items()}
            for group in self.groups
            if len(group.entries) > 1
            for entry in group.entries
        }
        return [
            {"log": entry.log.source, **dataclasses.asdict(entry.log.labels), **entry.summary.to_json()}
            | ({"across_seeds": across_seeds[id(entry)]} if id(entry) in across_seeds else {})
            for entry in self.entries
        ]

    def to_csv(self) -> str:
        """A row for each group and metric."""
        rows: list[Sequence[Any]] = [_CSV_HEADER.split(",")]
        for group in self.groups:
            for name in METRICS:
                value, low, high, n = dataclasses.astuple(one) if (one := group.estimates.get(name)) else [None] * 4
                labels = group.run, group.step, group.condition, len(group.entries), name
                absent = group.absent.get(name)
                rows.append((*labels, value, low, high, group.interval_kind(name), n, group.collapsed, absent))
        return reporting.as_csv(rows)


def _cells(group: Group, names: Sequence[str]) -> list[str]:
    return [tables.cell(group.estimates, name) for name in names]


def _flag(group: Group) -> str:
    seeds = f" in {group.collapsed} of {len(group.entries)} seeds" if len(group.entries) > 1 else ""
    return f"COLLAPSED{seeds}" if group.collapsed else ""


def write_report(
    logs: Sequence[Log],
    reference: Log | None = None,
    *,
    html: epath.PathLike | None = None,
    csv: epath.PathLike | None = None,
    plot: epath.PathLike | None = None,
    truth_ratio: str = "geometric",
    rows: int | None = None,
    failures: Sequence[str] = (),
) -> Report:
    """Compares the logs, and writes the files that are named. They replace only earlier ones of their kind."""
    if not logs:
        raise InputError("A report needs at least one log.")
    page_path = html and reporting.replaceable(html, CREATOR, "page")
    csv_path = csv and reporting.replaceable(csv, _CSV_HEADER, "table")
    plot_path = plot and reporting.picture_target(plot, CREATOR)
    if len(set(paths := [path for path in (page_path, csv_path, plot_path) if path])) < len(paths):
        raise InputError("The page, the CSV file and the plot each need a name of their own.")
    report = dataclasses.replace(_compared(logs, reference, truth_ratio, rows), failures=failures)
    if csv_path:
        storage.write_whole(csv_path, report.to_csv().encode("utf-8-sig"))  # Without the mark, Excel assumes ANSI.
    if page_path or plot_path:
        from lamda_jax.unlearning import page, plots  # Matplotlib is slow to import.

        if page_path:
            storage.write_whole(page_path, page.page(report, CREATOR).encode(errors="replace"))
        if plot_path:
            reporting.save_picture(lambda: plots.plane(report.groups), plot_path, CREATOR)
    return report


def _compared(logs: Sequence[Log], reference: Log | None, truth_ratio: str, rows: int | None) -> Report:
    logs = [matching.first_rows(log, rows) for log in logs]
    reference = reference and matching.first_rows(reference, rows)
    unchecked = _check_each_other([reference, *logs] if reference else logs)
    entries = [Entry(log, summarise(log, reference, truth_ratio=truth_ratio)) for log in logs]
    own = Entry(reference, summarise(reference, reference, truth_ratio=truth_ratio)) if reference else None
    return Report(entries, grouped(entries, own), unchecked)


def _check_each_other(logs: Sequence[Log]) -> list[str]:
    """Agreement carries over between logs that record the same things, so one of each kind stands for the rest."""
    kinds: dict[Any, Log] = {}
    caveats: list[matching.Caveat] = []
    for log in logs:
        for other in kinds.values():
            caveats += matching.aligned(log, other)[1]
        recorded = [name for name, value in vars(log.provenance).items() if value]
        kinds.setdefault((log.provenance.program, *recorded, *sorted(filter(log.rows.get, log.rows))), log)
    return matching.in_words(caveats)

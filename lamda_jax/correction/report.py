"""An evaluation's table. Intervals resample whole inputs, and a difference is taken input by input."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lamda_jax.correction.tasks.task import Measure
from lamda_jax.correction.trajectories import Cost
from lamda_jax.reporting import aligned
from lamda_jax.statistics import Estimate, bootstrap, share

FORMAT_VERSION = 1
BEST_OF_WRITTEN, BEST_OF_ALL, TUNED = "best_of_n_same_written_tokens", "best_of_n_same_tokens", "tuned_generator"
_DRAFTS = "0"
_UNANIMOUS = 6
"""The fewest inputs whose agreement on a sign has a chance under 5%: 2 / 2**6."""


class Outcome(NamedTuple):
    """One method in one run."""

    steps: int
    """The most that followed a draft."""
    values: list[list[float]]
    """Of each input's results."""
    cost: Cost
    measures: Mapping[str, Measure]
    is_short: bool = False
    """Of best-of-N: it could have used more of the corrector's budget than it got."""


class Count(NamedTuple):
    drafts: float
    of: float


@dataclasses.dataclass(frozen=True)
class Row:
    method: str
    label: str
    corrections: int | None
    """None for a baseline."""
    outputs: list[int]
    """The most that were written for one result, in each run. Of best-of-N, it is N."""
    short_of_budget: bool
    value: Estimate
    gain: Estimate
    """Over the drafts."""
    corrector_ahead: Estimate | None
    """Of a baseline, after all corrections."""
    runs: list[float]
    """The value in each."""
    spread: float | None
    """Their standard deviation."""
    fixed: Count | None
    """Drafts that reached the target, and how many were below it. With no target: that rose, of all."""
    broken: Count | None
    """Drafts that fell below the target, and how many were at it. With no target: that fell, of all."""
    cost: Cost
    """For each input."""
    measures: dict[str, Estimate]
    measure_gains: dict[str, Estimate]
    by_input: list[float]
    """The values, in the order of the report's keys, so that two reports can be compared in pairs."""


@dataclasses.dataclass(frozen=True)
class Report:
    facts: Mapping[str, Any]
    rows: list[Row]
    notes: Sequence[str]

    @property
    def curve(self) -> list[Row]:
        return [row for row in self.rows if row.corrections is not None]

    @property
    def baselines(self) -> list[Row]:
        return [row for row in self.rows if row.corrections is None]

    @property
    def title(self) -> str:
        oracle = "ORACLE (inference used gold answers): " * self.facts["oracle"]
        return f"{oracle}{self.facts['task']}, {self.facts['inputs']:,} inputs, {len(self.rows[0].runs)} run(s)"

    def to_json(self) -> dict[str, Any]:
        rows = [_plain(vars(row)) for row in self.rows]
        return {"format_version": FORMAT_VERSION, **self.facts, "rows": rows, "notes": list(self.notes)}

    def to_text(self) -> str:
        returned = "the best output seen" if self.facts["value_known"] else "the last output"
        heading = f"{self.title}. Feedback is {'on' if self.facts['feedback'] else 'off'}, and a result is {returned}."
        if self.facts["left_out"]:
            heading += f" {self.facts['left_out']:,} more input(s) stand in the training set and are left out."
        header = ["", "value [95%]", "gain [95%, paired]", "sd of runs", "fixed", "broken", *Cost._fields]
        parts = [heading, _table([header, *map(_cells, self.rows)])]
        if names := list(self.rows[0].measures):
            measured = [[row.label, *(f"{row.measures[name]:.3f}" for name in names)] for row in self.rows]
            change = ["corrected less drafts", *(f"{self.curve[-1].measure_gains[name]:+.3f}" for name in names)]
            parts.append(_table([["", *names], *measured, change]))
        verdicts = [_verdict(self.curve[-1].gain, "the drafts")]
        verdicts += [_verdict(row.corrector_ahead, row.label) for row in self.baselines if row.corrector_ahead]
        cost = "Tokens read and written, and seconds, are for one input. Seconds include compiling."
        return "\n\n".join([*parts, "\n".join([*verdicts, cost, *self.notes])])


def build_report(
    runs: Sequence[Mapping[str, Outcome]], target: float | None, facts: Mapping[str, Any], notes: Sequence[str]
) -> Report:
    """A run maps each method to its outcome. The corrector's are named by their number of corrections."""
    methods = {name: [run[name] for run in runs] for name in runs[0] if all(name in run for run in runs)}
    by_run = {name: np.array([list(map(np.mean, one.values)) for one in own]) for name, own in methods.items()}
    by_input = {name: values.mean(0) for name, values in by_run.items()}
    last = by_input[max(filter(str.isdecimal, methods), key=int)]

    def row(name: str, own: list[Outcome]) -> Row:
        values, drafts, is_ours = by_run[name].mean(1), methods[_DRAFTS], name.isdecimal()
        fixed, broken = (None, None) if name in (_DRAFTS, TUNED) else _changes(drafts, own, target)
        return Row(
            method="corrector" if is_ours else name,
            label=_label(name, own),
            corrections=int(name) if is_ours else None,
            outputs=[one.steps + 1 for one in own],
            short_of_budget=any(one.is_short for one in own),
            value=_level(by_input[name]),
            gain=_mean(by_input[name] - by_input[_DRAFTS]),
            corrector_ahead=None if is_ours else _mean(last - by_input[name]),
            runs=values.tolist(),
            spread=float(values.std(ddof=1)) if len(values) > 1 else None,
            fixed=fixed,
            broken=broken,
            cost=Cost(*(np.mean([one.cost for one in own], 0) / len(last)).tolist()),
            measures={measure: _measured(measure, own) for measure in own[0].measures},
            measure_gains={measure: _measured(measure, own, drafts) for measure in own[0].measures},
            by_input=by_input[name].tolist(),
        )

    return Report(facts, [row(*method) for method in methods.items()], notes)


def _level(values: np.ndarray) -> Estimate:
    """If every value is 0, or every one 1, the interval is the exact binomial one."""
    return share(values) if set(values.tolist()) in ({0}, {1}) else _mean(values)


def _mean(values: np.ndarray) -> Estimate:
    """Values that are all alike have no interval, since resamples would claim certainty."""
    return bootstrap(np.mean, values) if np.ptp(values) else Estimate(float(values[0]), math.nan, math.nan, len(values))


def _measured(name: str, outcomes: list[Outcome], minus: Sequence[Outcome] = ()) -> Estimate:
    """Only a measure that is a mean over inputs has an interval."""
    own, other = ([one.measures[name] for one in each] for each in (outcomes, minus))
    if all(one.per_input is not None for one in [*own, *other]):
        terms = [np.array([one.per_input for one in each], float).mean(0) if each else 0 for each in (own, other)]
        return (_mean if minus else _level)(np.subtract(terms[0], terms[1]))
    value = np.mean([one.value for one in own]) - (np.mean([one.value for one in other]) if other else 0)
    return Estimate(float(value), math.nan, math.nan, len(outcomes[0].values))


def _changes(drafts: list[Outcome], results: list[Outcome], target: float | None) -> list[Count]:
    """Fixed and broken, as counts in a mean run."""
    before, after = (np.concatenate([own for one in each for own in one.values]) for each in (drafts, results))
    if target is None:
        counts = [((after > before).sum(), len(before)), ((after < before).sum(), len(before))]
    else:
        was, now = before >= target, after >= target
        counts = [((now & ~was).sum(), (~was).sum()), ((was & ~now).sum(), was.sum())]
    return [Count(int(count) / len(drafts), int(among) / len(drafts)) for count, among in counts]


def _label(method: str, outcomes: list[Outcome]) -> str:
    if method.isdecimal():
        return "drafts" if method == _DRAFTS else f"{method} correction{'s' * (method != '1')}"
    sizes = sorted({one.steps + 1 for one in outcomes})
    n = f"{sizes[0]}" if len(sizes) == 1 else f"{sizes[0]} to {sizes[-1]}"
    how = "short of" if any(one.is_short for one in outcomes) else "matched on"
    return {
        BEST_OF_WRITTEN: f"best of {n} ({how} tokens written)",
        BEST_OF_ALL: f"best of {n} ({how} all tokens)",
        TUNED: "the tuned generator",
    }[method]


def _cells(row: Row) -> list[str]:
    changes = [
        "" if pair is None else "{:.5g} of {:.5g}".format(*np.round(pair, 1)) for pair in (row.fixed, row.broken)
    ]
    gain, spread = f"{row.gain:+.3f}" * (row.corrections != 0), "" if row.spread is None else f"{row.spread:.3f}"
    cost = f"{row.cost.read:,.1f}", f"{row.cost.written:,.1f}", f"{row.cost.seconds:.3f}"
    return [row.label, f"{row.value:.3f}", gain, spread, *changes, *cost]


def _table(rows: list[list[str]]) -> str:
    return "\n".join(aligned(rows, str.rjust))


def _verdict(ahead: Estimate, other: str) -> str:
    is_unanimous = math.isnan(ahead.low) and ahead.n >= _UNANIMOUS
    low, high = (ahead.value, ahead.value) if is_unanimous else (ahead.low, ahead.high)
    finding = "is better than" if low > 0 else "is worse than" if high < 0 else "cannot be told from"
    return f"The corrector {finding} {other}: {ahead:+.3f}."


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(part) for name, part in value.items()}
    if isinstance(value, Cost | Count):
        return value._asdict()
    return value.to_json() if isinstance(value, Estimate) else value

"""One study in words and rounded numbers, as both the terminal and the report show it."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from trainlab.analysis import budgets
from trainlab.analysis.causes import grave_sign
from trainlab.analysis.design import broken_levels
from trainlab.analysis.ranking import ranked
from trainlab.analysis.results import Results, of_study
from trainlab.analysis.scale import Scale
from trainlab.store.records import Metric, StudyRecord
from trainlab.wording import MISSING, listed, plural, three_digits

_MOST_SHOWN_WHOLE = 8


def _spelled_out(levels: dict[str, dict[str, Any]]) -> dict[str, str]:
    """Beside resnet(blocks=1), a plain resnet reads better as resnet(blocks=6)."""
    spellings = {}
    for plain, options in levels.items():
        kin = [other for label, other in levels.items() if label.startswith(f"{plain}(")]
        varied = [name for name in options if any(other[name] != options[name] for other in kin)]
        if len(varied) == 1 and options[varied[0]] is not None:
            value = options[varied[0]]
            written = value if isinstance(value, str) else json.dumps(value)  # as in a label
            spellings[plain] = f"{plain}({varied[0]}={written})"
    return spellings


@dataclass(frozen=True)
class Overview:
    results: Results
    study: StudyRecord
    target: float | None = None  # the score that `tradeoffs` times
    budget: str | None = None  # where this is one of a study's `parts`

    def table(self, name: str) -> pd.DataFrame:
        """This study's rows. Its `history` is that of the final trials."""
        if name not in self._tables:
            rows = of_study(self._of_the_run(name), self.study)
            if self.budget and "cell" in rows:
                rows = budgets.within(rows, self.study)
            elif self.budget and "budget" in rows:
                rows = rows[rows.budget == self.budget]
            self._tables[name] = rows
        return self._tables[name]

    def _of_the_run(self, name: str) -> pd.DataFrame:
        if name == "tradeoffs" and self.target is not None:
            return self.results.time_to(self.target)
        return self.results.final_history if name == "history" else self.results.table(name)

    @cached_property
    def parts(self) -> list["Overview"]:
        """One for each budget, the longest first; or itself, if it is not divided."""
        return [
            replace(self, study=part, budget=budget) if budget else self
            for budget, part in budgets.parts(self.study).items()
        ]

    @property
    def longest(self) -> "Overview":
        return self.parts[0]

    @property
    def at_budget(self) -> str:
        """Such as " at 40 epochs", for a part."""
        return f" at {self.budget}" if self.budget else ""

    @property
    def compares_only_models(self) -> bool:
        return self.study.axes == ["model"]

    @property
    def metric(self) -> Metric:
        return self.study.metric

    @property
    def scale(self) -> Scale:
        return Scale(self.study.metric)

    @property
    def trivial(self) -> str:
        """What the answer that needs no look at the inputs scores on each data set's test split."""
        scores = self.cells.drop_duplicates("dataset")
        each = [
            self.scale.level(row.test_trivial) + f" on {row.dataset}" * (len(scores) > 1)
            for row in scores.itertuples()
        ]
        return f"{self.study.trivial} scores {listed(each)}"

    @cached_property
    def _tables(self) -> dict[str, pd.DataFrame]:
        return {}

    @cached_property
    def cells(self) -> pd.DataFrame:
        cells = self.table("cells")
        words = [self._words(cells[axis]) for axis in self.study.axes or ["model"]]
        return cells.assign(name=[" ".join(row) for row in zip(*words, strict=True)])

    def names(self, rows: pd.DataFrame) -> pd.Series:
        """That of each row's combination."""
        return rows.cell.map(self.cells.set_index("cell")["name"])

    def spelled(self, axis: str, level: object) -> str:
        return self._spellings.get(axis, {}).get(str(level), str(level))

    @cached_property
    def _spellings(self) -> dict[str, dict[str, str]]:
        return {axis: _spelled_out(levels) for axis, levels in self.study.levels.items()}

    def _words(self, levels: pd.Series) -> pd.Series:
        """One axis's part of each combination's name."""
        if levels.name in self.study.levels:
            return levels.replace(self._spellings[levels.name])
        prefix = levels.name.replace("batch_size", "bs")
        return levels.map(
            lambda level: level if isinstance(level, str) else f"{prefix}={_number(level)}"
        )

    @property
    def trials(self) -> pd.DataFrame:
        return self.table("trials")

    @property
    def timings(self) -> pd.DataFrame:
        return self.table("timings")

    @cached_property
    def main_effects(self) -> pd.DataFrame:
        effects = self.table("effects")
        return effects[effects.factor_2.isna()]

    @cached_property
    def broken_levels(self) -> list[tuple[str, str]]:
        """Those without which the study trains well."""
        whole = next(study for study in self.results.studies if study.name == self.study.name)
        cells = of_study(self.results.cells, whole)
        return broken_levels(whole, cells) if cells.trains_well.any() else []

    @property
    def probed(self) -> pd.DataFrame:
        """The `cell` and `seed` of each probed trial."""
        return self.table("curves")[["cell", "seed"]].drop_duplicates()

    def probed_outcome(self, cell: str, seed: int) -> str:
        """With few rivals a poor combination may not count as failing, so any sign is told."""
        if evidence := self.table("failures").set_index("cell").evidence.get(cell):
            return str(evidence)
        layers, trials = self.table("layers"), self.trials
        trial = trials[(trials.cell == cell) & (trials.seed == seed)].iloc[0]
        sign = grave_sign(layers[(layers.cell == cell) & (layers.seed == seed)])
        reached = f"{self.scale.level(trial[self.metric.val])} on validation"
        if pd.isna(trial[self.metric.val]):
            tracked = self.study.tracked
            reached = f"{Scale(tracked).level(trial[tracked.train])} in training"
        return f"{reached}; {sign or 'no layer stands out'}"

    @property
    def unvalidated(self) -> int:
        """How many combinations have no validation split."""
        return sum(cell.settings.get("validation") == 0 for cell in self.study.cells)

    @property
    def intervals_note(self) -> str:
        if self.cells.seeds.max() < 2:
            return "One seed gives no interval."
        return "Lines are 95% intervals over seeds."

    @property
    def is_small(self) -> bool:
        """Small enough to show each combination, rather than averages and the best few."""
        return len(self.cells) <= _MOST_SHOWN_WHOLE

    @property
    def size(self) -> str:
        seeds = plural(len(self.study.seeds), "seed")
        sizes = {len(part.study.cells) for part in self.parts}
        each = f" ({min(sizes):,} at each budget)" * (len(self.parts) > len(sizes) == 1)
        return f"{plural(len(self.cells), 'combination')}{each} × {seeds}"

    @property
    def outcome(self) -> str:
        statuses = self.cells.status.value_counts()
        timing_statuses = self.timings[["status", "trained_status"]]
        counts = {
            "ok": statuses.get("ok", 0),
            "with diverged seeds": statuses.get("diverged", 0),
            "with errors": statuses.get("error", 0),
            "unfinished": statuses.get("unfinished", 0),
            "timed": self.cells.step_ms.count(),
            "failed to time": timing_statuses.isin(["error", "diverged"]).any(axis=1).sum(),
            "bound by overhead": self.timings.overhead_bound.sum(),
        }
        return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)

    @property
    def effects_caveat(self) -> str:
        """Effects use only the seeds that every combination has finished."""
        used = min(
            0 if part.main_effects.empty else part.main_effects.seeds.iloc[0] for part in self.parts
        )
        if self.is_small or used == len(self.study.seeds):
            return ""
        if not used and self.cells.status.isin(["ok", "diverged"]).all():
            return "Means by level need every combination, and this study takes only some."
        seeds = plural(len(self.study.seeds), "seed")
        return f"Means by level need every combination, so they use {used} of {seeds}."

    def chosen_columns(self, cells: pd.DataFrame) -> dict[str, list[str]]:
        """The rate, and whatever else the searches chose."""
        return {
            name.removeprefix("optimizer."): [
                MISSING if pd.isna(x) else f"{x:g}" for x in cells[name]
            ]
            for name in ("lr", *self.study.tuned)
        }

    def rows(self, best: int) -> pd.DataFrame:
        """Every combination of a small study, or else the best few on validation, as text."""
        cells = self.cells if self.is_small else ranked(self.cells, self.metric).head(best)
        columns = {
            "combination": cells["name"],
            **self.chosen_columns(cells),
            **self.score_columns(cells),
            "step ms": _before_and_after(cells.step_ms, cells.trained_step_ms),
        }
        if "model" in self.study.axes:
            columns["params"] = cells.parameters.map("{:,}".format)
            columns["MB"] = _before_and_after(
                cells.peak_bytes / 1e6, cells.trained_peak_bytes / 1e6
            )
        if cells.nfe_forward.notna().any():
            columns["evals"] = [
                MISSING if pd.isna(forward) else f"{forward:.0f}+{backward:.0f}"
                for forward, backward in zip(cells.nfe_forward, cells.nfe_backward, strict=True)
            ]
        if cells.compile_seconds.notna().any():
            columns["compile s"] = cells.compile_seconds.map(three_digits)
        if cells.step_ms.isna().all():
            columns.pop("step ms")
            columns.pop("MB", None)
        return pd.DataFrame(columns, index=cells.index)

    def score_columns(self, cells: pd.DataFrame) -> dict[str, list[str]]:
        """On validation, and on the test split with the interval, as text."""
        scale = self.scale
        return {
            scale.column("val"): list(map(scale.value, cells[self.metric.val])),
            f"{scale.column('test')} (95%)": [_tested(scale, c) for c in cells.to_dict("records")],
        }

    @property
    def legend(self) -> str:
        """What a reader needs to know about `rows`."""
        notes = {
            "a→b: initial→trained weights.": self.cells.trained_step_ms,
            "evals: solver calls a step, forward+backward.": self.cells.nfe_forward,
        }
        return " ".join(note for note, column in notes.items() if column.notna().any())


def _number(level: float) -> str:
    return str(level).lower() if isinstance(level, bool) else f"{level:g}"


def _tested(scale: Scale, cell: dict[str, Any]) -> str:
    mean, low, high = (cell[scale.metric.test + end] for end in ("", "_low", "_high"))
    parts = []
    if pd.notna(mean):
        dash = " to " if low < 0 else "–"
        interval = f" ({scale.value(low)}{dash}{scale.value(high)})" if pd.notna(low) else ""
        parts.append(scale.value(mean) + interval)
    elif cell["seeds"] > cell["diverged"]:
        parts.append("not finite")
    if cell["diverged"]:
        parts.append(f"{cell['diverged']} of {cell['seeds']} diverged")
    if cell["status"] in ("error", "unfinished"):
        parts.append(cell["status"])
    return ", ".join(parts)


def _before_and_after(initial: pd.Series, trained: pd.Series) -> list[str]:
    return [
        three_digits(before) + ("" if pd.isna(after) else f"→{three_digits(after)}")
        for before, after in zip(initial, trained, strict=True)
    ]

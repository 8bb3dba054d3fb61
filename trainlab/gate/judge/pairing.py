"""Which cases two runs share, and why the others cannot be judged."""

import math
from collections.abc import Iterator
from functools import cached_property

import pandas as pd

from trainlab.analysis.design import gain
from trainlab.analysis.results import Results
from trainlab.errors import last_line
from trainlab.gate.judge.groups import Groups, spelled
from trainlab.gate.judge.verdict import Part, Rules
from trainlab.wording import plural

SIDES = ("base", "new")

_OF_A_SIDE = ("provenance", "status", "chosen", "data", "metric")
_STATUSES = ["ok", "diverged", "unfinished", "error"]


class Pairing:
    """A case is a combination on an engine. The index of `cases` numbers them."""

    def __init__(self, base: Results, new: Results) -> None:
        self.runs = {"base": base, "new": new}
        sides = [_cases(run) for run in self.runs.values()]
        earlier, later = _with_slots(*sides), _with_slots(*reversed(sides))
        every = later.merge(earlier, "left", ["cell", "slot"], suffixes=("", "_base"))
        every = every.rename(columns=lambda c: f"{c}_new" if c in _OF_A_SIDE else c)
        shared = every.provenance_base.notna()
        kept = pd.MultiIndex.from_frame(earlier[["cell", "slot"]]).isin(
            pd.MultiIndex.from_frame(later[["cell", "slot"]])
        )
        same_data, same_metric = (
            every[f"{c}_new"] == every[f"{c}_base"] for c in ("data", "metric")
        )
        self._left_out = {
            "missing from the new run": earlier[~kept],
            "missing from the base": every[~shared],
            "on other data than the base's": every[shared & ~same_data],
            "with another metric than the base's (set the study's metric to that one)": every[
                same_data & ~same_metric
            ],
        }
        self.cases = every[same_data & same_metric].reset_index(drop=True)
        self.metrics = {study.metric.name: study.metric for study in new.studies}

        axes = (axis for study in new.studies for axis in study.axes)
        self.facets = list(dict.fromkeys(["engine", "model", "study", *axes]))

    @cached_property
    def trained(self) -> pd.DataFrame:
        """The cases that both sides finished."""
        statuses = self.cases[[f"status_{side}" for side in SIDES]]
        return self.cases[statuses.isin(["ok", "diverged"]).all(axis=1)].reset_index(drop=True)

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.trained, self.facets)

    @cached_property
    def trials(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Each side's final trials of the `trained` cases, with their `case` and `score`."""
        return self._trials("base"), self._trials("new")

    def _trials(self, side: str) -> pd.DataFrame:
        columns = {
            "cell": "cell",
            f"provenance_{side}": "provenance",
            "metric_new": "metric",
            "trivial": "trivial",
        }
        keys = self.trained[list(columns)].rename(columns=columns).reset_index(names="case")
        run = self.runs[side]
        final = run.trials[run.trials.phase == "final"]
        if side == "base" and any(study.spare_seeds for study in run.studies):
            needed = run.spare_trials.merge(self.runs["new"].trials[["study", "cell", "seed"]])
            final = pd.concat([final, needed[needed.status != "error"]])
        trials = (
            final.merge(keys)
            .drop_duplicates(["case", "seed"])
            .assign(score=math.nan, gain=math.nan, unscored=False)
        )
        for name, own in trials.groupby("metric"):
            metric = self.metrics[name]
            scores = own[metric.test].fillna(own.trivial)  # as that of a trial that diverged
            trials.loc[own.index, "score"] = scores
            trials.loc[own.index, "unscored"] = own[metric.test].isna()
            trials.loc[own.index, "gain"] = gain(metric, scores, own.trivial)
        return trials

    def coverage(self, rules: Rules) -> Part:
        summary = f"{plural(len(self.cases), 'case')} on both sides"
        return Part("cases", summary, doubts=list(self._gaps(rules)))

    def _unscored(self) -> pd.DataFrame:
        """Both sides would get the trivial baseline, and pass on no evidence."""
        base, new = (t.loc[(t.status == "ok") & t.unscored, ["case", "seed"]] for t in self.trials)
        return self.trained.loc[base.merge(new).case.unique()]

    def _gaps(self, rules: Rules) -> Iterator[str]:
        for why, cases in self._left_out.items():
            if len(cases):
                yield counted(cases, why)
        if rules.judges_learning and len(cases := self._unscored()):
            yield counted(cases, "with no finite test score on either side")
        for side, run in self.runs.items() if rules.judges_learning else []:
            status = self.cases[f"status_{side}"]
            if len(cases := self.cases[status == "error"]):
                yield f"{counted(cases, f'raised in the {side} run')}. {last_line(run.errors[0])}"
            if len(cases := self.cases[status == "unfinished"]):
                yield counted(cases, f"unfinished in the {side} run")


def counted(cases: pd.DataFrame, what: str) -> str:
    """Such as "3 cases unfinished, such as norm=batch"."""
    example = spelled(cases.own_levels.iloc[0])
    return f"{plural(len(cases), 'case')} {what}{',' if len(cases) == 1 else ', such as'} {example}"


def _cases(run: Results) -> pd.DataFrame:
    rows = []
    for study in run.studies:
        for cell in study.cells:
            levels = {name: _word(level) for name, level in cell.settings.items()}
            rows.append(
                {
                    "study": study.name,
                    **cell.model_dump(include={"cell", "provenance", "engine", "deterministic"}),
                    "levels": levels,
                    "own_levels": {axis: levels[axis] for axis in study.axes or ["model"]},
                    "metric": study.metric.name,
                    "trivial": cell.trivial[study.metric.test],
                    # Of equal odds, since rare classes leave little room below the trivial loss.
                    "guessing_loss": math.log(cell.classes)
                    if cell.classes
                    else cell.trivial["test_loss"],
                    "data": run.environment["data"][cell.settings["dataset"]],
                }
            )
    cases = pd.DataFrame(rows).merge(run.cells[["study", "cell", "status"]])
    rates = run.rates
    cases["chosen"] = [repr(rates.get(cell)) for cell in cases.cell]
    # A case that several studies have is as unfinished as the worst of them.
    ranks = cases.status.map(_STATUSES.index).groupby([cases.cell, cases.engine]).transform("max")
    return cases.assign(status=[_STATUSES[rank] for rank in ranks]).drop_duplicates(
        ["cell", "engine"]
    )


def _with_slots(side: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """A combination that changed engine is still one case."""
    keys = [pd.MultiIndex.from_frame(each[["cell", "engine"]]) for each in (side, other)]
    turns = side[~keys[0].isin(keys[1])].groupby("cell").cumcount().astype(str)
    return side.assign(slot=turns.reindex(side.index).fillna(side.engine))


def _word(level: object) -> str:
    return f"{level:g}" if isinstance(level, float) else str(level)

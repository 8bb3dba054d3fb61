"""The run of `trainlab rank`, as pandas tables."""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from trainlab.analysis.algoperf import Scores, ratios
from trainlab.analysis.contest import Contest, Tuning
from trainlab.analysis.results import Results
from trainlab.analysis.stats import Floats

TABLES = ("scores", "workloads", "views", "gaps")
MAIN, BY_SECONDS = "by updates", "by seconds"
_TIMING_NOISE = 0.03  # of a step's time


class Standings(Results):
    """Only optimizers that have all of their trials are ranked."""

    usual_table = "scores"

    def __init__(self, folder: str | Path, run: str | None = None) -> None:
        super().__init__(folder, run)
        ranking = self._store.manifest(self.run).ranking
        assert ranking
        self.ranking = ranking

    def __repr__(self) -> str:
        return f"<Standings of optimizers on {self.device}, in {self.folder}>"

    def table(self, name: str) -> pd.DataFrame:
        return getattr(self, name) if name in TABLES else super().table(name)

    def name(self, label: str) -> str:
        return self.ranking.names.get(label, label)

    @cached_property
    def lacking(self) -> dict[str, int]:
        """How many of each optimizer's final trials have not finished."""
        final = self.trials.query("phase == 'final' and status != 'error'").optimizer.value_counts()
        due = sum(len(study.seeds) for study in self.studies)
        return {each: int(due - final.get(each, 0)) for each in self.studies[0].levels["optimizer"]}

    @cached_property
    def ranked(self) -> list[str]:
        """In the order of every array here."""
        return [label for label, count in self.lacking.items() if not count]

    @cached_property
    def contests(self) -> dict[str, Contest]:
        studies = {study.name: study for study in self.studies}
        return {
            name: Contest([studies[s] for s in own], self.ranked, self.trials, self.evaluations)
            for name, own in self.ranking.workloads.items()
        }

    @cached_property
    def targets(self) -> dict[str, float]:
        return {
            name: each.usual_target(self._baselines) if (own := each.study.target) is None else own
            for name, each in self.contests.items()
        }

    @property
    def _baselines(self) -> list[int]:
        """They alone set a target, so that no candidate moves its own."""
        places = [n for n, label in enumerate(self.ranked) if label not in self.ranking.candidates]
        return places or list(range(len(self.ranked)))

    @cached_property
    def step_seconds(self) -> Floats:
        """By optimizer and workload, on this run's machine."""
        firsts = [own[0] for own in self.ranking.workloads.values()]
        timed = self.timings.pivot(index="optimizer", columns="study", values="step_ms")
        ordered = timed.reindex(index=self.ranked, columns=firsts)
        return np.asarray(ordered.to_numpy(float, na_value=math.nan) / 1000)

    @cached_property
    def scored(self) -> dict[str, Scores]:
        """The ranking in each view of it, the main one first."""
        return dict(self._views()) if self.ranked else {}

    def _views(self) -> Iterator[tuple[str, Scores]]:
        targets = np.array(list(self.targets.values()))
        yield MAIN, Scores(updates := self._updates_to(targets))
        if np.isfinite(self.step_seconds).all():
            yield BY_SECONDS, Scores(updates * self.step_seconds[..., None, None], _TIMING_NOISE)
        yield "after a small search", Scores(self._updates_to(targets, "scouted"))
        # Untuned, hardly any would reach a target that tuning has set.
        own = [each.usual_target(self._baselines, "untuned") for each in self.contests.values()]
        yield "untuned", Scores(self._updates_to(np.array(own), "untuned"))
        pairs = zip(self.contests.values(), targets, strict=True)
        further = np.array([each.harder(target, self._baselines) for each, target in pairs])
        # A target that no baseline reaches is made easier, and no harder.
        signs = np.array([each.metric.sign for each in self.contests.values()])
        yield (
            "at easier targets",
            Scores(self._updates_to(targets - signs * abs(further - targets))),
        )
        harder = np.where(signs * (further - targets) > 0, further, targets)
        yield "at harder targets", Scores(self._updates_to(harder))
        for place, name in enumerate(self.contests if len(self.contests) > 1 else ()):
            yield f"without {self.name(name)}", Scores(np.delete(updates, place, axis=1))

    def _updates_to(self, targets: Floats, tuning: Tuning = "tuned") -> Floats:
        pairs = zip(self.contests.values(), targets, strict=True)
        return np.stack([each.updates_to(target, tuning) for each, target in pairs], axis=1)

    @cached_property
    def views(self) -> pd.DataFrame:
        """A row for each view and optimizer. Its rank counts those that are shown to be better."""
        rows = [
            (view, label, self.name(label), 1 + int(each.beats[:, place].sum()), *score)
            for view, each in self.scored.items()
            for place, (label, *score) in enumerate(zip(self.ranked, *each.scores, strict=True))
        ]
        return pd.DataFrame(
            rows, columns=["view", "optimizer", "name", "rank", "score", "low", "high"]
        )

    @cached_property
    def gaps(self) -> pd.DataFrame:
        """A row for each view and ordered pair: one's score less its rival's."""
        rows = [
            (view, label, rival, *(part[row, column] for part in each.gaps))
            for view, each in self.scored.items()
            for row, label in enumerate(self.ranked)
            for column, rival in enumerate(self.ranked)
            if row != column
        ]
        return pd.DataFrame(rows, columns=["view", "optimizer", "rival", "gap", "low", "high"])

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each optimizer, the best first."""
        main, seconds = (
            self.views[self.views.view == view].drop(columns="view") for view in (MAIN, BY_SECONDS)
        )
        seconds = seconds.set_index("optimizer")[["score", "low", "high"]].add_prefix("seconds_")
        table = main.sort_values("score", ascending=False, kind="stable").join(seconds, "optimizer")
        gaps = self.gaps[(self.gaps.view == MAIN) & (self.gaps.low <= 0) & (self.gaps.high >= 0)]
        ties = set(zip(gaps.optimizer, gaps.rival, strict=True))
        order = list(table.optimizer)
        tied = [tuple(rival for rival in order if (label, rival) in ties) for label in order]
        return table.assign(tied_with=pd.Series(tied, table.index, object)).reset_index(drop=True)

    @cached_property
    def workloads(self) -> pd.DataFrame:
        """A row for each workload and optimizer, with medians over its final trials."""
        rows = []
        for column, (name, contest) in enumerate(self.contests.items() if self.ranked else ()):
            main, metric = self.scored[MAIN], contest.metric
            finals = contest.trials[contest.trials.phase == "final"]
            for row, label in enumerate(self.ranked):
                own, updates = finals[finals.optimizer == label], main.medians[row, column]
                ends = own[[metric.val, metric.test]].fillna(-metric.sign * math.inf).median()
                rows.append(
                    {"workload": name, "optimizer": label, "name": self.name(label)}
                    | {"metric": metric.name, "target": self.targets[name], "updates": updates}
                    | {"seconds": updates * self.step_seconds[row, column]}
                    | {"ratio": ratios(main.medians)[row, column]}
                    | {"reached": int(np.isfinite(main.times[row, column]).sum())}
                    | {"trials": len(own), "diverged": int((own.status == "diverged").sum())}
                    | {"val": ends[metric.val], "test": ends[metric.test], "lr": own.lr.median()}
                    | {"step_ms": 1000 * self.step_seconds[row, column]}
                )
        return pd.DataFrame(rows)

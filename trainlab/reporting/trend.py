"""A series of runs: each judged against the one before, and a few figures of all."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from trainlab.analysis.results import Results
from trainlab.gate.judge.compare import compare
from trainlab.gate.judge.pairing import Pairing
from trainlab.gate.judge.verdict import Comparison, Rules
from trainlab.store.records import Metric


class Transition(NamedTuple):
    base: str
    new: str
    comparison: Comparison
    shared: int  # cases with the same settings and data


def steps(runs: Mapping[str, Results]) -> list[Transition]:
    """Of three or more, the last also meets the first, since small steps can add up unseen."""
    names = list(runs)
    pairs = [*itertools.pairwise(names), *[(names[0], names[-1])] * (len(names) > 2)]
    return [Transition(base, new, *_judged(runs[base], runs[new])) for base, new in pairs]


def _judged(base: Results, new: Results) -> tuple[Comparison, int]:
    return compare(base, new, Rules(across_hardware=True)), len(Pairing(base, new).cases)


def metrics(runs: Mapping[str, Results]) -> list[Metric]:
    return list({s.metric.name: s.metric for run in runs.values() for s in run.studies}.values())


def trend(runs: Mapping[str, Results]) -> pd.DataFrame:
    """A row for each run. Each figure covers the combinations for which every run has it."""
    by_run = {name: _figures(run) for name, run in runs.items()}
    table, scores = {}, [metric.name for metric in metrics(runs)]
    for figure in (*scores, "step_ms", "peak_bytes"):
        values = pd.DataFrame(
            {name: own.reindex(columns=[figure])[figure] for name, own in by_run.items()}
        )
        values = values.astype(float).dropna(axis="columns", how="all").dropna()
        table[figure] = values.mean() if figure in scores else np.exp(np.log(values).mean())
    return pd.DataFrame(table, index=pd.Index(runs, name="run"))


def _figures(run: Results) -> pd.DataFrame:
    trials, _ = Pairing(run, run).trials
    costs = run.cells.groupby("cell")[["step_ms", "peak_bytes"]].first()
    by_metric = trials.groupby(["cell", "metric"]).score.mean().unstack()
    return costs.join(by_metric)

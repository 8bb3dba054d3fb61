"""A ranking's tables and sentences, which the terminal, the report and a paper share."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from trainlab.analysis.algoperf import WORST_RATIO, Scores
from trainlab.analysis.scale import Scale
from trainlab.analysis.standings import BY_SECONDS, MAIN, Standings
from trainlab.reporting.document import printable
from trainlab.wording import MISSING, listed, plural, short

MISSED = "miss"
LEGEND = (
    "The score is AlgoPerf's, by updates: 1 is fastest to every target, and 0 is at least "
    f"{WORST_RATIO} times as slow on all. Brackets hold 95% intervals over seeds and searches. "
    "Under each workload are the median updates to its target."
)


def _with_interval(score: float, low: float, high: float) -> str:
    return MISSING if pd.isna(score) else f"{score:.2f} ({low:.2f}–{high:.2f})"


def _finite(value: float, text: str) -> str:
    return MISSING if pd.isna(value) else MISSED if math.isinf(value) else text


def _by_workload(standings: Standings, cells: pd.Series) -> pd.DataFrame:
    """From a text for each row of `workloads`, with the best optimizer first."""
    table = standings.workloads.assign(text=cells).pivot(
        index="optimizer", columns="workload", values="text"
    )
    table = table.loc[standings.scores.optimizer, list(standings.contests)]
    return table.rename(columns=lambda name: printable(standings.name(name))).reset_index(drop=True)


def _named(standings: Standings, table: pd.DataFrame) -> pd.DataFrame:
    names = standings.scores.name.map(printable).rename("optimizer")
    return pd.concat([names, table], axis=1)


def ranking(standings: Standings) -> pd.DataFrame:
    scores = standings.scores
    places = {label: str(place) for place, label in enumerate(scores.optimizer, 1)}
    table = pd.DataFrame(
        {
            "#": list(places.values()),
            "optimizer": scores.name.map(printable),
            "score": list(map(_with_interval, scores.score, scores.low, scores.high)),
            "tied with": [", ".join(map(places.__getitem__, each)) for each in scores.tied_with],
            BY_SECONDS: [_finite(each, f"{each:.2f}") for each in scores.seconds_score],
        }
    )
    updates = standings.workloads.updates.map(lambda each: _finite(each, f"{each:,.0f}"))
    return pd.concat([table, _by_workload(standings, updates)], axis=1)


def seconds(standings: Standings) -> pd.DataFrame:
    texts = standings.workloads.seconds.map(lambda each: _finite(each, f"{each:#.3g}".rstrip(".")))
    return _named(standings, _by_workload(standings, texts))


def final_scores(standings: Standings) -> pd.DataFrame:
    rows, scales = standings.workloads, {n: Scale(c.metric) for n, c in standings.contests.items()}
    texts = [
        "diverged" if math.isinf(value) else scales[name].value(value)
        for name, value in zip(rows.workload, rows.test, strict=True)
    ]
    table = _by_workload(standings, pd.Series(texts))
    table.columns = [f"{a} ({b.name})" for a, b in zip(table, scales.values(), strict=True)]
    return _named(standings, table)


def views(standings: Standings) -> pd.DataFrame:
    """Each one's score, with a star where no rival is shown to be better."""
    rows = standings.views
    texts = [
        f"{'* ' * (rank == 1)}{score:.2f}"
        for score, rank in zip(rows.score, rows["rank"], strict=True)
    ]
    table = rows.assign(text=texts).pivot(index="view", columns="optimizer", values="text")
    table = table.loc[list(standings.scored), standings.scores.optimizer]
    table = table.rename(index=printable, columns=lambda label: printable(standings.name(label)))
    return table.reset_index(allow_duplicates=True)


def workloads(standings: Standings) -> pd.DataFrame:
    rows, times = [], standings.scored[MAIN].times
    for place, (name, contest) in enumerate(standings.contests.items()):
        alone = Scores(times[:, [place]])
        about = (
            printable(standings.name(name)),
            printable(contest.study.description),
            f"{contest.study.cells[0].parameters:,}",
            f"{contest.updates:,}",
            Scale(contest.metric).target(standings.targets[name]),
            f"{np.isfinite(alone.medians).sum()} of {len(times)}",
            f"{alone.beats.sum()} of {math.comb(len(times), 2)}",
        )
        rows.append(about)
    titles = (
        "workload",
        "what it is",
        "parameters",
        "updates",
        "target",
        "reach it",
        "pairs told apart",
    )
    return pd.DataFrame(rows, columns=titles)


def conclusions(standings: Standings) -> Iterator[str]:
    """Of each candidate, or else of the leader: what holds in every view, and what does not."""
    order = list(standings.scores.optimizer)
    for label in [each for each in order if each in standings.ranking.candidates] or order[:1]:
        yield " ".join(_of_one(standings, label, [each for each in order if each != label]))


def _of_one(standings: Standings, label: str, rivals: list[str]) -> Iterator[str]:
    name, place = standings.name(label), standings.ranked.index
    firm, frail = [], []
    for verb, turn in {"beats": 1, "loses to": -1}.items():
        failing: dict[tuple[str, ...], list[str]] = {}
        for rival in rivals:
            pair = (place(label), place(rival))[::turn]
            views = tuple(view for view, each in standings.scored.items() if not each.beats[pair])
            if MAIN not in views:
                failing.setdefault(views, []).append(standings.name(rival))
        firm += [f"{verb} {listed(failing.pop(()))}"] if () in failing else []
        frail += [
            f"It {verb} {listed(names)}, but that is not shown {listed(views, 'or')}."
            for views, names in failing.items()
        ]
    count = len(standings.scored)
    if firm:
        yield f"In all {count} views, {name} {', and '.join(firm)}."
    else:
        yield f"No win or loss of {name} holds in all {count} views."
    yield from frail
    if tied := standings.scores.set_index("optimizer").tied_with[label]:
        yield f"It ties with {listed(map(standings.name, tied))}."


def cautions(standings: Standings) -> Iterator[str]:
    for label, count in standings.lacking.items():
        if count:
            yield f"{standings.name(label)} is not ranked: it lacks {plural(count, 'final trial')}."
    if standings.ranked and BY_SECONDS not in standings.scored:
        yield "Not all steps are timed. `trainlab rank` adds that, on a machine like the trials'."
    for name, contest in standings.contests.items() if standings.ranked else ():
        if np.isinf(contest.updates_to(standings.targets[name])).all():
            yield f"No trial reaches the target of {standings.name(name)}, so all score 0 there."


def _with_its_label(standings: Standings, label: str) -> str:
    """Which has the options that are not at their defaults."""
    is_hidden = label in standings.ranking.candidates and standings.name(label) != label
    return standings.name(label) + f" [{label}]" * is_hidden


def _schedules(standings: Standings) -> str:
    used = (each.study.cells[0].settings["schedule"] for each in standings.contests.values())
    return f"the schedule was {listed(map(str, dict.fromkeys(used)), 'or')}"


def protocol(standings: Standings) -> str:
    """A paragraph for a paper's methods."""
    ranking, environment = standings.ranking, standings.environment
    searches, seeds = standings.scored[MAIN].times.shape[2:]
    names = (_with_its_label(standings, each) for each in standings.scores.optimizer)
    described = (
        f"{standings.name(name)} ({plural(each.updates, 'update')}; target "
        f"{Scale(each.metric).target(standings.targets[name])})"
        for name, each in standings.contests.items()
    )
    tuned = dict.fromkeys(name for study in standings.studies for name in study.tuned)
    others = (
        f", and {listed(n.partition('.')[2] for n in tuned)} where it has a range" if tuned else ""
    )
    counts = sorted({len(each.steps) for each in standings.contests.values()})
    text = (
        f"We compared {listed(names)} with trainlab {environment['trainlab']} and PyTorch "
        f"{environment['torch']}, on {plural(len(standings.contests), 'workload')}: "
        f"{listed(described)}. On each, every optimizer got {searches} independent searches of "
        f"{ranking.search_trials} trials for its learning rate{others}, which chose by the final "
        f"validation score. Other options were fixed, and {_schedules(standings)}. Each search's "
        f"choice was trained on {seeds} fresh seeds, and evaluated on the validation split "
        f"{listed(map(str, counts), 'or')} times. An optimizer's time on a workload is the median "
        f"over those {searches * seeds} trials of the updates to the target, interpolated between "
        "evaluations, and a miss is infinite. With r its ratio to the best optimizer's, the score "
        f"is the mean over workloads of max(0, ({WORST_RATIO} − r) / {WORST_RATIO - 1}), as in "
        "AlgoPerf (Dahl et al., 2023). The 95% intervals come from resampling the searches with "
        "their seeds, and two optimizers tie if that of their paired difference holds 0."
    )
    cells = standings.studies[0].cells
    if rateless := [str(each.settings["optimizer"]) for each in cells if not each.usual_lr]:
        text += f" There was no rate to search for {listed(map(standings.name, rateless))}."
    if BY_SECONDS in standings.scored:
        text += f" Seconds are updates times the mean step on {environment['device_name']}."
    if len(stored := standings.trials.dropna(subset="trained_on")):
        text += (
            f" Of the baselines' trials, {len(stored):,} are those that trainlab ships, from "
            f"{listed(stored.trained_on.unique())}; a sample of them was trained again, and agreed."
        )
    return printable(text)


def rates(standings: Standings) -> pd.DataFrame:
    return _named(standings, _by_workload(standings, standings.workloads.lr.map(short)))

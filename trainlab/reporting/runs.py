"""The report on several runs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from trainlab.analysis.agreement import Match, matches
from trainlab.analysis.results import Results
from trainlab.gate.judge.verdict import Part
from trainlab.reporting import trend
from trainlab.reporting.document import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Table,
    bold,
    code,
    printable,
)
from trainlab.reporting.figures import runs as figures
from trainlab.reporting.origin import environments, facts
from trainlab.wording import MISSING, listed, ordinal, plural

_WORDS = {
    "speed": ("slower", "faster"),
    "memory": ("more memory", "less memory"),
    "divergence": ("more divergence", ""),
}
_NO_CHANGE = f"{bold('No change')} beyond the gate's margins"
_MOST_LINES = 8


def comparison(given: Sequence[Results]) -> tuple[list[Block], dict[str, pd.DataFrame]]:
    """Its blocks, and the tables to store beside it."""
    runs = dict(zip(_names(given), given, strict=True))
    first, *later = runs
    steps, series = trend.steps(runs), trend.trend(runs)
    matched = {name: list(matches(runs[first], runs[name])) for name in later}
    rankings = pd.DataFrame(
        row for name in later for m in matched[name] for row in _rankings(m, name)
    )

    blocks: list[Block] = [Heading(1, f"trainlab: {plural(len(runs), 'run')} compared")]
    devices = pd.Series(list(map(code, runs))).groupby(
        [run.device for run in runs.values()], sort=False
    )
    described = (f"{listed(names)} on {device}" for device, names in devices)
    blocks += [Paragraph(f"{'; '.join(described)}. Brackets hold 95% intervals.", minor=True)]
    sentences = [*_step_findings(steps), *_ranking_findings(matched[later[-1]], first, later[-1])]
    blocks += [Heading(2, "Findings"), Bullets(sentences)]
    if len(runs) > 2 and (
        pictures := list(figures.series(series, steps[:-1], trend.metrics(runs)))
    ):
        blocks += [Heading(2, "Trend"), *pictures]
    if not rankings.empty:
        blocks += [Heading(2, "Rankings"), *_ranking_blocks(rankings, first)]
        for match in matched[later[-1]]:
            blocks += [figures.scatter(match, first, later[-1])]
            blocks += figures.effects(match, first, later[-1])
    gate = f"As {code('trainlab compare')} prints them. The options named here are its own."
    blocks += [Heading(2, "Changes"), Paragraph(gate, minor=True)]
    blocks += (block for step in steps for block in _step_blocks(step))
    # A long series shows its ends.
    shown = runs if len(runs) <= 4 else {name: runs[name] for name in (first, later[-1])}
    blocks += [
        Heading(2, "Environments"),
        environments({k: facts(run) for k, run in shown.items()}),
    ]
    return blocks, {"trend": series.reset_index(), "rankings": rankings, "changes": _changes(steps)}


def _names(runs: Sequence[Results]) -> list[str]:
    """The least of each folder's path that tells it from the others."""
    paths = [run.folder.resolve().parts[1:] for run in runs]
    for depth in range(1, max(map(len, paths)) + 1):
        names = [printable(Path(*parts[-depth:]).as_posix()) for parts in paths]
        if len(set(names)) == len(set(paths)):
            break
    return [name if names.count(name) == 1 else f"{name} #{n}" for n, name in enumerate(names, 1)]


def _step_findings(steps: Sequence[trend.Transition]) -> Iterator[str]:
    """In a series, the steps with nothing to tell share one sentence."""
    quiet: Counter[str] = Counter()
    for step in steps:
        parts, pair = step.comparison.parts, f"{code(step.new)} against {code(step.base)}"
        news = list(_news(parts))
        same = [
            n for n in _words(parts) if parts[n].verdict == "pass" and not parts[n].improvements
        ]
        unchanged = f"{_NO_CHANGE} in {listed(same)}" if same else ""
        bits = f"Bits: {parts['bits'].summary}."
        if not step.shared:
            yield f"{pair}: no combination has the same settings and data to judge."
        elif len(steps) == 1 or news or parts["bits"].notes:
            yield " ".join([f"{pair}:", *news, *[f"{unchanged}."] * bool(same), bits])
        else:
            quiet[unchanged] += 1
    for unchanged, count in quiet.items():
        yield f"{unchanged}, in {count} of {len(steps)} comparisons."


def _words(parts: Mapping[str, Part]) -> dict[str, tuple[str, str]]:
    """For worse and for better. The parts that have none of their own are metrics."""
    silent = ("cases", "determinism", "bits")
    return {
        name: _WORDS.get(name, (f"worse {name}", f"better {name}"))
        for name in parts
        if name not in silent
    }


def _news(parts: Mapping[str, Part]) -> Iterator[str]:
    for name, both in _words(parts).items():
        for words, found in zip(both, _texts(parts[name]), strict=True):
            if found:
                yield f"{bold(words.capitalize())} ({_first(found)})."
    for name in _words(parts):
        if parts[name].doubts:
            yield f"{bold(f'Unsure of {name}')} ({parts[name].summary})."
    if parts["cases"].doubts:
        yield f"Left out: {_first(parts['cases'].doubts)}."


def _texts(part: Part) -> tuple[list[str], list[str]]:
    return [c.text for c in part.regressions], [c.text for c in part.improvements]


def _first(lines: Sequence[str]) -> str:
    return lines[0] + (f"; and {len(lines) - 1:,} more" if len(lines) > 1 else "")


def _scopes(match: Match) -> dict[str, pd.DataFrame]:
    well = match.pairs[match.pairs.trains_well_base & match.pairs.trains_well_new]
    scopes = {"all": match.pairs}
    return scopes | {"training well": well} if 1 < len(well) < len(match.pairs) else scopes


def _rankings(match: Match, run: str) -> Iterator[Mapping[str, object]]:
    for scope, pairs in _scopes(match).items():
        agreement = match.agreement(pairs)
        yield {
            "run": run,
            "study": match.base.study.name,
            "scope": scope,
            "combinations": len(pairs),
            "correlation": agreement.correlation,
            "across": agreement.across,
            "within": agreement.within,
            "verdict": agreement.verdict,
        }


def _two_digits(value: float) -> str:
    return MISSING if pd.isna(value) else f"{value:.2f}".replace("-", "−")


def _ranking_findings(matched: Sequence[Match], base: str, new: str) -> Iterator[str]:
    if not matched:
        yield f"{code(new)} and {code(base)} share no study with an order to compare."
    for match in matched:
        verdicts = [
            f"{bold(str(row['verdict']))} among {'all ' * (row['scope'] == 'all')}"
            f"{row['combinations']:,}{' that train well' * (row['scope'] != 'all')}"
            for row in _rankings(match, new)
        ]
        unlike = [f"{name} {code(a)} to {code(b)}" for name, (a, b) in match.differences.items()]
        yield (
            f"The ranking in {code(match.base.study.name)}{match.base.at_budget}, "
            f"from {code(base)} to {code(new)}"
            f"{f' ({listed(unlike)})' if unlike else ''}: {'; '.join(verdicts)}."
            f"{_leader(match, base, new)}"
        )


def _leader(match: Match, base: str, new: str) -> str:
    earlier, later = (side.table("leaderboard") for side in (match.base, match.new))
    leader = match.pairs[match.pairs.cell_base.isin(earlier.cell[:1])]
    if leader.empty:
        return ""
    sentence = f" The best in {code(base)}, {code(leader.name_base.iloc[0])}, "
    for now in later[later.cell == leader.cell_new.iloc[0]].itertuples():
        place = f"is {ordinal(now.rank)} of {(later.dataset == now.dataset).sum():,} in {code(new)}"
        if now.rank > 1 and pd.notna(now.tied):
            behind = f"{match.new.scale.amount(now.behind)} behind its best"
            place += f", {'and tied with its best' if now.tied else behind}"
        return f"{sentence}{place}."
    return f"{sentence}has a diverged seed in {code(new)}."


def _ranking_blocks(rankings: pd.DataFrame, base: str) -> Iterator[Block]:
    words = rankings.assign(
        run=rankings.run.map(code),
        study=rankings.study.map(code),
        combinations=rankings.combinations.map("{:,}".format),
        **{name: rankings[name].map(_two_digits) for name in ("correlation", "across", "within")},
    )
    yield Table(words, labels=3)
    yield Paragraph(
        f"Spearman correlations of validation scores with {code(base)}: of the means over "
        "seeds; across the runs, between unlike seeds; and within a run, between its seeds, which "
        "is all that noise allows. A ranking carries over if across reaches nine tenths of within, "
        "and partly at half. That needs two seeds, eight combinations, and a within of 0.4.",
        minor=True,
    )


def _step_blocks(step: trend.Transition) -> Iterator[Block]:
    yield Heading(3, f"{step.new} against {step.base}")
    if step.comparison.differences:
        yield Paragraph(f"They differ in {step.comparison.differences}.", minor=True)
    rows = []
    for part in step.comparison.parts.values():
        lines = [*_texts(part)[0], *part.doubts, *part.notes]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES:,} more"]
        rows += [(part.name, part.verdict, part.summary), *(("", "", line) for line in lines)]
    yield Table(pd.DataFrame(rows, columns=["part", "verdict", "what the gate finds"]), labels=3)


def _changes(steps: Sequence[trend.Transition]) -> pd.DataFrame:
    return pd.DataFrame(
        {"base": step.base, "new": step.new, "part": part.name, "direction": direction}
        | {name: getattr(change, name) for name in ("size", "low", "high", "cases", "text")}
        for step in steps
        for part in step.comparison.parts.values()
        for direction, changes in {"worse": part.regressions, "better": part.improvements}.items()
        for change in changes
    )

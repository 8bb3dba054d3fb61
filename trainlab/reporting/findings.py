"""A study's findings, in sentences. Levels are chosen on validation, and reported on test."""

from collections.abc import Iterator

import pandas as pd

from trainlab.analysis import design, rates
from trainlab.analysis.effects import SEED_NOISE, differences
from trainlab.analysis.luck import with_luck
from trainlab.analysis.overview import Overview
from trainlab.analysis.ranking import tie_margin
from trainlab.analysis.stats import CONFIDENCE, mean_interval
from trainlab.reporting import budgets, models, rescues, rivals
from trainlab.reporting.document import bold, code, printable
from trainlab.wording import listed, percent, plural, short, three_digits

_MOST_NAMED = 4


def findings(overview: Overview) -> list[str]:
    """In a study of several budgets, what is not about them is found at the longest."""
    longest = overview.longest
    topics = [
        _caveats(overview),
        budgets.introduction(overview),
        _rivals_of_own(overview),
        *map(_best, [longest, *overview.parts[1:][-1:]]),
        budgets.progress(overview),
        _trivial(overview),
        *([_costs(longest)] if longest.is_small else [rescues.advice(longest), _shares(longest)]),
        levels(overview),
        _failures(longest),
        _tuning(longest),
        () if overview.is_small else _speed(overview),
    ]
    return [sentence for topic in topics for sentence in topic]


def _some(names: list[str], last: str = "and") -> str:
    more = [f"{len(names) - _MOST_NAMED:,} more"] if len(names) > _MOST_NAMED else []
    return listed([*map(code, names[:_MOST_NAMED]), *more], last)


def _of(count: int, overview: Overview) -> str:
    return f"{count:,} of {plural(len(overview.cells), 'combination')}"


def _caveats(overview: Overview) -> Iterator[str]:
    statuses = overview.cells.status
    if lacking := int(statuses.isin(["unfinished", "error"]).sum()):
        raised = (statuses == "error").sum()
        errors = f", {raised:,} of them because of an error" if raised else ""
        yield (
            f"{bold('Unfinished.')} Trials are missing for {_of(lacking, overview)}{errors}. "
            f"Those are not ranked. {overview.effects_caveat}"
        ).strip()
    if unranked := overview.unvalidated:
        yield (
            f"{bold('No validation split.')} {_of(unranked, overview)} trained without one. Those "
            "are not ranked, since the test split plays no part in any choice."
        )
    if len(overview.study.seeds) == 1 and len(statuses) > 1:
        yield f"{bold('One seed.')} It gives no interval, so any difference here may be noise."


def _rivals_of_own(overview: Overview) -> Iterator[str]:
    for rows in rivals.each(overview.table("rivals")):
        yield f"{bold(f'Your {rows.axis.iloc[0]}.')} {rivals.sentence(rows, overview.scale, code)}"


def _best(overview: Overview) -> Iterator[str]:
    if models.applies(overview):
        yield models.sentence(overview)
        return
    when = overview.at_budget
    board = overview.table("leaderboard")
    board, scale = board.assign(name=overview.names(board)), overview.scale
    for dataset, ranked in board.groupby("dataset", sort=False):
        where = f" on {code(dataset)}" if "dataset" in overview.study.axes else ""
        first, tied = ranked.iloc[0], ranked[ranked.tied.fillna(False)]
        mean, low, high = (first[overview.metric.test + end] for end in ("", "_low", "_high"))
        reached = f"{scale.level(mean) if pd.notna(mean) else 'no finite score'} on the test split"
        if pd.notna(low):
            reached += f" ({scale.value(low)} to {scale.value(high)})"
        leader = code(first["name"])
        if overview.cells.set_index("cell").fails[first.cell]:
            yield f"{bold(f'Nothing trains{when}.')} The best{where}, {leader}, reaches {reached}."
        elif len(overview.cells) == 1:
            yield f"{bold(f'Result{when}.')} {leader} reaches {reached}."
        elif len(tied) == len(ranked) > 1:
            yield (
                f"{bold(f'No detectable difference{when}.')} All {len(ranked):,} ranked "
                f"combinations{where} lie within noise of the best on validation, {leader}, which "
                f"reaches {reached}."
            )
        else:
            lead = f"{leader} leads on validation{where}, and reaches {reached}."
            yield f"{bold(f'Best{when}.')} {lead}{_rivals(overview, ranked, tied)}"


def _trivial(overview: Overview) -> Iterator[str]:
    yield f"{bold('Trivial baseline.')} On the test split, {printable(overview.trivial)}."


def _rivals(overview: Overview, ranked: pd.DataFrame, tied: pd.DataFrame) -> str:
    if len(tied) < 2:
        return " Its lead is larger than noise." if len(tied) else ""
    if overview.is_small:
        behind = list(ranked["name"].drop(tied.index))
        return (
            f" {_some(list(tied['name'][1:]))} cannot be told from it. {_some(behind)} "
            f"{'is' if len(behind) == 1 else 'are'} detectably worse."
        )
    traits = [
        f"{axis} {_some([overview.spelled(axis, level) for level in tied[axis].unique()], 'or')}"
        for axis in overview.study.axes
        if axis != "dataset" and tied[axis].nunique() <= ranked[axis].nunique() / 2
    ]
    shared = (
        f"; all have {', and '.join(traits)}" if traits and len(overview.study.axes) > 1 else ""
    )
    return f" {plural(len(tied) - 1, 'other')} cannot be told from it{shared}."


def _shares(overview: Overview) -> Iterator[str]:
    table = overview.table("variance").set_index("term")
    terms = table[table.factor.notna()]
    if len(terms) < 2:
        return

    def split(column: str) -> str:
        largest = [*terms[column].nlargest(2).dropna().index, SEED_NOISE]
        shares = table[column][largest].dropna()
        return listed(f"{term} {percent(share, 0)}%" for term, share in shares.items())

    sentence = (
        f"{bold('What matters.')} Of the variance in {overview.scale.name}: {split('share')}."
    )
    if overview.broken_levels and terms.well_share.notna().any():
        sentence += f" Among those that train well: {split('well_share')}."
    yield sentence


def levels(overview: Overview) -> Iterator[str]:
    if overview.cells.fails.all() or overview.unvalidated:
        return
    said = dict(budgets.verdicts(overview) if len(overview.parts) > 1 else _verdicts(overview))
    if "batch_size" in overview.study.axes:
        said["batch_size"] = f"{said.get('batch_size', '')} {budgets.of_batch_sizes(overview)}"
    yield from (f"{bold(f'{axis}.')} {verdict.strip()}" for axis, verdict in said.items())


def _verdicts(overview: Overview) -> Iterator[tuple[str, str]]:
    table, everything = overview.table("variance"), design.scored(overview.study, overview.trials)
    well = everything[everything.cell.isin(overview.cells.cell[overview.cells.trains_well])]
    axes = table[table.factor.notna() & table.factor_2.isna()]
    # With one axis, the leaderboard has said it all.
    if len(axes) < 2:
        return
    for term in axes[axes.factor != "dataset"].itertuples():
        if overview.broken_levels and well[term.factor].nunique() > 1:
            verdict = _verdict(overview, term.factor, term.well_p, well, everything)
        else:
            verdict = _verdict(overview, term.factor, term.p, everything)
        yield term.factor, verdict


def _verdict(
    overview: Overview, axis: str, p: float, final: pd.DataFrame, whole: pd.DataFrame | None = None
) -> str:
    """On the trials in `final`, which are those that train well if `whole` is given."""
    scope = " over all" if overview.broken_levels else ""
    scope = scope if whole is None else " among those that train well"
    if p >= 1 - CONFIDENCE:
        return f"No detectable difference{scope}."
    scale, sign = overview.scale, overview.metric.sign  # from here on, higher is better
    validation = final.assign(score=design.validation_scores(overview.study, final))
    groups = with_luck(overview.study, validation).groupby([axis, "seed"], sort=False)
    by_seed = sign * groups.score.mean().unstack(sort=False)
    means = mean_interval(by_seed)["mean"].sort_values(ascending=False, kind="stable")
    best, worst = means.index[0], means.index[-1]
    lucky = with_luck(overview.study, final)
    leads = differences(lucky.assign(score=sign * lucky.score), axis, best)
    lead = leads.loc[worst]
    if lead.low <= 0 or lead["mean"] <= 0:
        return f"The order of its levels{scope} is not settled."

    def named(level: str) -> str:
        return code(overview.spelled(axis, level))

    interval = scale.interval(lead.low, lead.high)
    verb = "beats" if interval else "leads"
    sentence = f"{named(best)} {verb} {named(worst)} by {scale.amount(lead['mean'])}{interval}"
    sentence += scope
    if whole is not None:
        overall = sign * differences(whole, axis, best)["mean"][worst]
        sentence += (
            f", {'and' if overall > 0 else 'but trails it'} by {scale.gap(abs(overall))} over all"
        )
    sentence += "."
    near = means.max() - means <= tie_margin(by_seed.loc[means.index])
    tied = means.index[near & (leads.low[means.index] <= 0)].drop(best, errors="ignore")
    if close := [overview.spelled(axis, level) for level in tied]:
        sentence += f" {_some(close)} cannot be told from {named(best)}."
    return sentence


def _failures(overview: Overview) -> Iterator[str]:
    failing = overview.table("failures")
    if failing.empty:
        return
    if len(failing) <= 2:
        for name, evidence in zip(overview.names(failing), failing.evidence, strict=True):
            yield f"{bold('Fails.')} {code(name)}: {evidence}."
        return
    causes = (f"{cause} {count:,}" for cause, count in failing.cause.value_counts().items())
    yield f"{bold('Failures.')} {_of(len(failing), overview)} fail. By cause: {', '.join(causes)}."


def _tuning(overview: Overview) -> Iterator[str]:
    (untuned, _), scale = rates.score_columns(overview.study), overview.scale
    tuned = overview.table("tuning").dropna(subset=untuned)
    if overview.cells.fails[overview.cells.cell.isin(tuned.cell)].all():
        return
    if (gain := rates.gain(overview.study, tuned, overview.trials)) is None:
        sentence = f"{bold('Tuning')} shows no clear gain over one untuned seed."
    else:
        sentence = (
            f"{bold('Tuning')} {'gains' if gain >= 0 else 'loses'} {scale.amount(abs(gain))} on "
            "average, against one untuned seed."
        )
    if on_edge := int(tuned.lr_on_edge.sum()):
        sentence += f" For {_of(on_edge, overview)} the rate lies at an end of the search."
    yield sentence


def _speed(overview: Overview) -> Iterator[str]:
    arrived = overview.table("tradeoffs").dropna(subset="seconds_to_target")
    arrived = arrived[arrived.cell.isin(overview.cells.cell[~overview.cells.fails])]
    if arrived.dataset.nunique() == 1:
        first = arrived.nsmallest(1, "seconds_to_target")
        yield (
            f"{bold('Speed.')} {code(overview.names(first).iloc[0])} is quickest to "
            f"{overview.scale.target(first.target.iloc[0])} on validation, in "
            f"{short(first.seconds_to_target.iloc[0])} s; {_of(len(arrived), overview)} get there "
            "on every seed."
        )


def _costs(overview: Overview) -> Iterator[str]:
    if models.applies(overview):
        return
    board = overview.table("leaderboard")
    cells = overview.cells[overview.cells.cell.isin(board.cell[board.tied.fillna(True)])]
    cells = cells.assign(ms=cells.trained_step_ms.fillna(cells.step_ms)).dropna(subset="ms")
    if cells.dataset.nunique() != 1 or not cells.ms.max() > 1.5 * cells.ms.min():
        return
    among = "Among those tied with the best, a" if board.tied.notna().any() else "A"
    cheap, dear = (cells.loc[row] for row in (cells.ms.idxmin(), cells.ms.idxmax()))
    weights = " on trained weights" if pd.notna(dear.trained_step_ms) else ""
    yield (
        f"{bold('Cost.')} {among} step takes from {three_digits(cheap.ms)} ms for "
        f"{code(cheap['name'])} to {three_digits(dear.ms)} ms for {code(dear['name'])}{weights}."
    )

"""One plain comparison, for a study whose only axis is the model."""

from collections.abc import Iterator

import pandas as pd

from trainlab.analysis.overview import Overview
from trainlab.reporting.document import Block, Paragraph, Table, bold, code
from trainlab.wording import MISSING, first_of, listed, three_digits

_COSTS = {
    "parameters": "the fewest parameters",
    "train_seconds": "the shortest training",
    "memory": "the least memory",
}
_SLOWER_FROM = 1.1  # a smaller ratio of two times may be noise


def _models(overview: Overview) -> pd.DataFrame:
    """Best on validation first."""
    board, times = (overview.table(name).set_index("cell") for name in ("leaderboard", "tradeoffs"))
    cells = overview.cells.join(board[["rank", "tied", "tie_margin"]], on="cell")
    peaks = cells[["peak_bytes", "trained_peak_bytes"]].astype(float)
    cells = cells.join(times.train_seconds, on="cell").assign(memory=peaks.max(axis=1))
    return cells.sort_values("rank", kind="stable")


def applies(overview: Overview) -> bool:
    """A tie takes two seeds, and two models that survive them and learn."""
    if not overview.compares_only_models:
        return False
    ranked = _models(overview).dropna(subset="tied")
    return len(ranked) > 1 and not ranked.fails.iloc[0]


def sentence(overview: Overview) -> str:
    ranked, scale = _models(overview).dropna(subset="tied"), overview.scale
    tied, behind = ranked[ranked.tied], list(ranked["name"][~ranked.tied])
    when = overview.at_budget or " at this budget"
    if len(tied) == 1:
        first = ranked.iloc[0]
        return (
            f"{bold(f'Best{when}.')} {code(first['name'])} leads by more than noise, with "
            f"{scale.level(first[overview.metric.test])} on the test split{_cheapest(ranked)}."
        )
    who = _some(list(tied["name"])) if behind else f"The {len(tied)} ranked models"
    rest = f", and {_some(behind)} {'is' if len(behind) == 1 else 'are'} behind" if behind else ""
    return (
        f"{bold(f'A tie{when}.')} {who} cannot be told apart in {scale.name}{rest}"
        f"{_cheapest(tied, ' of the tied,' * bool(behind))}."
    )


def _some(names: list[str]) -> str:
    return listed(first_of(map(code, names)))


def _cheapest(models: pd.DataFrame, among: str = "") -> str:
    """Only where one model alone is."""
    merits: dict[str, list[str]] = {}
    for cost, words in _COSTS.items():
        values = models[cost].astype(float)
        slack = _SLOWER_FROM if cost == "train_seconds" else 1
        if values.notna().all() and (values <= slack * values.min()).sum() == 1:
            merits.setdefault(models["name"][values.idxmin()], []).append(words)
    clauses = [f"{code(name)} has {listed(words)}" for name, words in merits.items()]
    return f";{among} {', and '.join(clauses)}" if clauses else ""


def table(overview: Overview) -> Iterator[Block]:
    models, scale = _models(overview), overview.scale
    _, test = overview.score_columns(models).items()
    standing = models.tied.map({True: "tie", False: "behind"}).fillna(MISSING)
    if models.tied.sum() == 1:
        standing = standing.replace("tie", "best")
    columns = {
        "model": models["name"].map(code),
        "standing": standing,
        **dict([test]),
        "parameters": models.parameters.map("{:,}".format),
        "training s": models.train_seconds.map(three_digits),
        "peak MB": (models.memory / 1e6).map(three_digits),
    }
    rows = pd.DataFrame(columns)
    yield Table(rows.loc[:, (rows != MISSING).any()], labels=2)
    note = (
        f"In the order of validation {scale.name}{overview.at_budget}. There a gap of under "
        f"{scale.amount(models.tie_margin.max())} may be noise, so it is a tie, as is one that the "
        "test split does not confirm. A tie does not show that two are equal."
    )
    if models.train_seconds.notna().any():
        note += " Training time is updates × step time in plain PyTorch, and memory is one step's."
    yield Paragraph(note, minor=True)

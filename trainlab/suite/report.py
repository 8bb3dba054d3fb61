"""The report of a ranking, with its figures, tables and protocol for a paper."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from trainlab.analysis.contest import SCOUTS
from trainlab.analysis.standings import BY_SECONDS, TABLES, Standings
from trainlab.errors import TrainlabError
from trainlab.reporting.canvas import as_pdf
from trainlab.reporting.document import Block, Bullets, Heading, Paragraph, Picture, Table, code
from trainlab.reporting.export import as_latex, in_latex
from trainlab.reporting.writing import write
from trainlab.suite import figures, text


def write_report(standings: Standings, folder: Path) -> Path:
    if not standings.ranked:
        raise TrainlabError(f"no optimizer has all of its trials in {standings.folder}")
    tables = {"ranking": Table(text.ranking(standings), labels=2)}
    tables["views"] = Table(text.views(standings))
    tables["workloads"] = Table(text.workloads(standings), labels=2)
    tables["final"] = Table(text.final_scores(standings))
    tables["rates"] = Table(text.rates(standings))
    if BY_SECONDS in standings.scored:
        tables["seconds"] = Table(text.seconds(standings))
    blocks = list(_blocks(standings, tables))
    paper = {f"{b.name}.pdf": as_pdf(b.draw) for b in blocks if isinstance(b, Picture)}
    paper |= {f"{name}.tex": as_latex(t.rows, t.labels).encode() for name, t in tables.items()}
    paper["protocol.tex"] = f"{in_latex(text.protocol(standings))}\n".encode()
    files = {f"paper/{name}": content for name, content in paper.items()}
    return write(folder.expanduser(), blocks, {n: standings.table(n) for n in TABLES}, files)


def _blocks(standings: Standings, tables: dict[str, Table]) -> Iterator[Block]:
    yield Heading(1, "trainlab: a ranking of optimizers")
    yield Heading(2, "The ranking")
    yield from map(Paragraph, text.cautions(standings))
    yield tables["ranking"]
    yield Paragraph(text.LEGEND, minor=True)
    caption = f"With 95% intervals. Seconds are those of {standings.device}."
    yield Picture("scores", "The scores", caption, partial(figures.scores, standings))

    yield Heading(2, "Does the win survive?")
    yield Bullets(list(text.conclusions(standings)))
    yield tables["views"]
    yield Paragraph(
        "A star marks a score that no rival is shown to beat. A full search has "
        f"{standings.ranking.search_trials} trials, and the small one is the best of its first "
        f"{SCOUTS}. Untuned is its first, at the optimizer's usual rate, to targets that the "
        "untuned baselines set. A harder target lies halfway to the best baseline's best score, "
        "and an easier one as far the other way.",
        minor=True,
    )

    yield Heading(2, "Each workload")
    yield tables["workloads"]
    caption = "Medians over the final trials, with the middle half of them. The target is dashed."
    yield Picture("curves", "Learning curves", caption, partial(figures.curves, standings))
    caption = "The score is the mean height of a profile. Equal ones are drawn a little apart."
    yield Picture("profiles", "Performance profiles", caption, partial(figures.profiles, standings))
    titles = {
        "final": "The final score on the test split",
        "seconds": "Seconds to the target",
        "rates": "The learning rate",
    }
    for name in filter(tables.__contains__, titles):
        yield from (Heading(3, titles[name]), tables[name])

    yield Heading(2, "For a paper")
    yield Paragraph(text.protocol(standings))
    yield Paragraph(
        f"The folder {code('paper')} has this paragraph and each table as LaTeX, and each figure "
        "as PDF. A workload's results are medians.",
        minor=True,
    )

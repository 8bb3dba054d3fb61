"""Putting a report together, and writing its files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from trainlab.analysis.overview import Overview
from trainlab.analysis.results import Results
from trainlab.own_files import OwnFiles
from trainlab.reporting import models, origin
from trainlab.reporting.canvas import drawn, render
from trainlab.reporting.document import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Picture,
    code,
    printable,
    slugs,
)
from trainlab.reporting.export import as_csv
from trainlab.reporting.findings import findings
from trainlab.reporting.markdown import as_markdown
from trainlab.reporting.page import as_html
from trainlab.reporting.runs import comparison
from trainlab.reporting.sections import study_blocks

_TABLES = (
    *("cells", "effects", "variance", "leaderboard", "tuning", "failures", "rivals"),
    *("leads", "convergence", "rescues"),
)
_CONTENTS = ".trainlab-report"


def check_place(folder: Path) -> None:
    """Before the training that a report is to follow."""
    OwnFiles(folder.expanduser(), _CONTENTS).check("index.html", "report.md")


def write_report(runs: Sequence[Results], folder: Path, target: float | None = None) -> Path:
    if len(runs) > 1:
        blocks, tables = comparison(runs)
        return write(folder.expanduser(), blocks, tables, {})
    (run,) = runs
    tables = {name: run.table(name) for name in _TABLES}
    tables["tradeoffs"] = run.tradeoffs if target is None else run.time_to(target)
    files = {name: text.encode() for name, text in origin.study_files(run).items()}
    return write(folder.expanduser(), list(run_blocks(run, target)), tables, files)


def figures(run: Results) -> dict[str, Figure]:
    pictures = [block for block in run_blocks(run) if isinstance(block, Picture)]
    names = slugs([picture.name for picture in pictures])
    return {name: drawn(picture.draw) for name, picture in zip(names, pictures, strict=True)}


def run_blocks(run: Results, target: float | None = None) -> Iterator[Block]:
    overviews = [Overview(run, study, target) for study in run.studies]
    yield Heading(1, "trainlab: " + printable(", ".join(study.name for study in run.studies)))
    units = dict.fromkeys(
        f"For {scale.name}, {scale.direction}"
        + ", and it is in percent" * scale.metric.percent
        + "."
        for scale in (overview.scale for overview in overviews)
    )
    data = ", ".join(map(code, run.environment["data"]))
    yield Paragraph(
        f"Device {run.device}, PyTorch {run.environment['torch']}, on {data}. {' '.join(units)} "
        "Brackets hold 95% intervals over seeds.",
        minor=True,
    )
    yield Heading(2, "Findings")
    for overview in overviews:
        yield Paragraph(f"{code(overview.study.name)}, {overview.size}:")
        yield Bullets(findings(overview))
        if models.applies(overview.longest):
            yield from models.table(overview.longest)
    for overview in overviews:
        yield from study_blocks(overview)
    yield from origin.origin(run)


def write(
    folder: Path, blocks: list[Block], tables: Mapping[str, pd.DataFrame], more: Mapping[str, bytes]
) -> Path:
    pictures = {place: block for place, block in enumerate(blocks) if isinstance(block, Picture)}
    images, files = {}, dict(more)
    for place, name in zip(pictures, slugs([p.name for p in pictures.values()]), strict=True):
        blocks[place] = replace(pictures[place], name=name)
        images[name] = render(pictures[place].draw)
        files |= {f"figures/{name}.png": images[name].png, f"figures/{name}.svg": images[name].svg}
    files |= {f"tables/{name}.csv": as_csv(t).encode() for name, t in tables.items() if len(t)}
    files["report.md"] = as_markdown(blocks).encode()
    files["index.html"] = as_html(blocks, images).encode()

    # An earlier report's figures would pass for this one's.
    OwnFiles(folder, _CONTENTS).write(files, dropping_others=True)
    return folder / "index.html"

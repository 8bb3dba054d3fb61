"""One HTML file that needs nothing else, made from the stored tables alone."""

import base64
from pathlib import Path

import jinja2

from trainlab.analysis.overview import Overview
from trainlab.analysis.report.figures import pictures
from trainlab.analysis.results import Results
from trainlab.files import atomic_write

_BEST_SHOWN = 10


def write_report(results: Results, folder: Path) -> Path:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    sections = [
        {
            "overview": overview,
            "rows": overview.rows(_BEST_SHOWN),
            "shared": _shared_settings(overview),
            "on_edge": int(overview.cells.lr_on_edge.sum()),
            "pictures": pictures(overview),
        }
        for overview in (Overview(results, study) for study in results.studies)
    ]
    html = templates.get_template("page.html.jinja").render(results=results, sections=sections)
    page = folder.expanduser() / "index.html"
    with atomic_write(page) as file:
        file.write(html.encode())
    return page


def _shared_settings(overview: Overview) -> dict[str, object]:
    """The settings on which all combinations agree, less those that are switched off."""
    first, *others = (cell.settings for cell in overview.study.cells)
    return {
        setting: value
        for setting, value in first.items()
        if value and all(other[setting] == value for other in others)
    }

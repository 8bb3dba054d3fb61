"""A report as one HTML file that needs nothing else."""

import base64
import gzip
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from trainlab.reporting.canvas import Images
from trainlab.reporting.document import Block, Heading, slugs, spans


def as_html(blocks: Sequence[Block], images: Mapping[str, Images]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["inline"] = _inline
    templates.filters["packed"] = _packed
    headings = {place: block for place, block in enumerate(blocks) if isinstance(block, Heading)}
    anchors = dict(zip(headings, slugs([block.text for block in headings.values()]), strict=True))
    _, after_findings, *_ = (place for place, block in headings.items() if block.level == 2)
    return templates.get_template("page.html.jinja").render(
        blocks=blocks, images=images, spans=spans, anchors=anchors, navigation_before=after_findings
    )


def _packed(data: object) -> str:
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()


def _inline(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"

"""A report as Markdown for GitHub, with its figures in files beside it."""

import re
from collections.abc import Iterable, Sequence

from trainlab.reporting.document import (
    Block,
    Bullets,
    Command,
    Explorer,
    Heading,
    Paragraph,
    Picture,
    Table,
    spans,
)

_SPECIAL = re.compile(
    r"[\\`*\[\]<>&~$#@]"  # markup, math and mentions
    r"|(?<![a-z0-9])_|_(?![a-z0-9])"  # within a word it is harmless
    r"|:(?=\S)|(?<=www)\."  # emoji and links
    r"|^[-+](?!\d)|(?<=^\d)[.)](?= )",  # lists
    re.IGNORECASE,
)


def as_markdown(blocks: Sequence[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading():
            return f"{'#' * block.level} {_text(block.text)}"
        case Paragraph():
            return _text(block.text)
        case Bullets():
            return "\n".join(f"- {_text(item)}" for item in block.items)
        case Command():
            return "\n".join(["```sh", *block.lines, "```"])
        case Table():
            rule = ["---" if n < block.labels else "---:" for n in range(block.rows.shape[1])]
            rows = (_row(map(_text, row)) for row in block.rows.itertuples(index=False))
            return "\n".join([_row(map(_text, block.rows.columns)), _row(rule), *rows])
        case Picture():
            title = _text(block.title)
            return f"**{title}.** {_text(block.caption)}\n\n![{title}](figures/{block.name}.png)"
        case Explorer():
            return (
                "In [tables/cells.csv](tables/cells.csv), or with curves and layers in index.html."
            )


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _text(text: str) -> str:
    return "".join(
        _code(part)
        if style == "code"
        else "{0}{1}{0}".format("**" * (style == "bold"), _plain(part))
        for style, part in spans(text.strip(" "))
    )


def _plain(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text)


def _code(text: str) -> str:
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence, gap = "`" * (longest + 1), " " * (longest > 0 or not text)
    return f"{fence}{gap}{text}{gap}{fence}"

"""A report as a list of blocks, which both the page and the Markdown are written from.

All text is plain, and is escaped on the way out. Only `code` and `bold` add markup, by fencing
words with control characters.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

if TYPE_CHECKING:  # the terminal shows these words too, and matplotlib is slow to import
    from trainlab.reporting.canvas import Canvas

Style = Literal["plain", "code", "bold"]

_CODE, _BOLD = "\x02", "\x03"
_FENCED = re.compile(f"({_CODE}[^{_CODE}]*{_CODE}|{_BOLD}[^{_BOLD}]*{_BOLD})")
_STYLES: dict[str, Style] = {_CODE: "code", _BOLD: "bold"}


def printable(text: object) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", str(text))


def code(name: object) -> str:
    return f"{_CODE}{printable(name)}{_CODE}"


def bold(words: str) -> str:
    return f"{_BOLD}{printable(words)}{_BOLD}"


def spans(text: str) -> Iterator[tuple[Style, str]]:
    for index, part in enumerate(_FENCED.split(text)):
        if index % 2:
            yield _STYLES[part[0]], printable(part[1:-1])
        elif part:
            yield "plain", printable(part)


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    minor: bool = False


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    rows: pd.DataFrame  # of text
    labels: int = 1  # how many columns at its left hold words, not numbers


@dataclass(frozen=True)
class Command:
    lines: Sequence[str]


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    draw: Callable[["Canvas"], None]


@dataclass(frozen=True)
class Explorer:
    """A table that sorts, filters and opens its rows. Markdown has no form of it."""

    data: dict[str, Any]


Block = Heading | Paragraph | Bullets | Table | Command | Picture | Explorer


def slugs(names: Sequence[str]) -> list[str]:
    """Distinct words that are safe in a file's name and in a link."""
    found: dict[str, None] = {}
    for name in names:
        slug = stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:80].strip("-") or "unnamed"
        copies = 1
        while slug in found:
            copies += 1
            slug = f"{stem}-{copies}"
        found[slug] = None
    return list(found)

"""A comparison as text: for a terminal, a pull request, a CI server or a program."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from trainlab.files import atomic_write
from trainlab.gate.judge.verdict import Comparison, Part
from trainlab.own_files import check_signature

_MOST_SHOWN = 8
_XML = '<?xml version="1.0" encoding="utf-8"?>\n'
_STYLES = {"pass": "green", "regression": "bold red", "cannot tell": "yellow"}


def _lines(part: Part, most: int | None = _MOST_SHOWN) -> Iterator[tuple[str, str]]:
    """Each line with its kind."""
    worse = [change.text for change in part.regressions]
    for kind, lines in [("regression", worse), ("cannot tell", part.doubts), ("note", part.notes)]:
        yield from ((kind, line) for line in lines[:most])
        if most and len(lines) > most:
            yield kind, f"and {len(lines) - most:,} more, which the JSON lists"


def for_terminal(comparison: Comparison) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for part in comparison.parts.values():
        verdict = Text(part.verdict, _STYLES.get(part.verdict, "dim"))
        lines = [Text(line, _STYLES.get(kind, "")) for kind, line in _lines(part)]
        summary = [Text(part.summary, "dim" if lines else "")] * bool(part.summary)
        first, *rest = [*summary, *lines] if part.verdict == "pass" else [*lines, *summary]
        table.add_row(part.name, verdict, first)
        for line in rest:
            table.add_row("", "", line)
    heading = [f"Base: {comparison.base}", f"New:  {comparison.new}"]
    if comparison.differences:
        heading.append(f"They differ in {comparison.differences}")
    verdict = Text(f"Verdict: {comparison.verdict}", _STYLES[comparison.verdict])
    return Group(*map(Text, heading), Text(), table, Text(), verdict)


def as_markdown(comparison: Comparison) -> str:
    rows = [f"### trainlab gate: {comparison.verdict}", "", "| Part | Verdict | Overall |"]
    rows.append("|---|---|---|")
    details = []
    for part in comparison.parts.values():
        verdict = f"**{part.verdict}**" if part.regressions or part.doubts else part.verdict
        rows.append(f"| {part.name} | {verdict} | {_code(part.summary).replace('|', '&#124;')} |")
        details += [f"- {part.name}, {kind}: {_code(line)}" for kind, line in _lines(part)]
    facts = [f"Base: {_code(comparison.base)}", "", f"New: {_code(comparison.new)}"]
    if comparison.differences:
        facts += ["", f"They differ in {_code(comparison.differences)}"]
    return "\n".join([*rows, "", *details, *[""] * bool(details), *facts]) + "\n"


def _code(text: str) -> str:
    """Only in a code span does GitHub leave alone a name that looks like a link or a mention."""
    return text and "`" + " ".join(text.replace("`", "'").split()) + "`"


def as_junit(comparison: Comparison) -> str:
    """What cannot be told is an error, not a skip, which CI servers count as a success."""
    tags = {"regression": "failure", "cannot tell": "error", "not measured": "skipped"}
    verdicts = [part.verdict for part in comparison.parts.values()]
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites,
        "testsuite",
        name="trainlab gate",
        tests=str(len(verdicts)),
        failures=str(verdicts.count("regression")),
        errors=str(verdicts.count("cannot tell")),
        skipped=str(verdicts.count("not measured")),
    )
    for part in comparison.parts.values():
        case = ElementTree.SubElement(suite, "testcase", classname="trainlab.gate", name=part.name)
        lines = [*(line for _, line in _lines(part, most=None)), part.summary]
        if tag := tags.get(part.verdict):
            ElementTree.SubElement(case, tag, message=lines[0]).text = "\n".join(lines)
        else:
            ElementTree.SubElement(case, "system-out").text = "\n".join(lines)
    ElementTree.indent(suites)
    xml = ElementTree.tostring(suites, "unicode")
    # XML cannot hold control characters, which an error message may have.
    return _XML + re.sub(r"[^\t\n -\ufffd]", " ", xml) + "\n"


def as_json(comparison: Comparison) -> str:
    parts = {name: {"verdict": p.verdict, **asdict(p)} for name, p in comparison.parts.items()}
    verdict = {"verdict": comparison.verdict, "exit_code": comparison.exit_code}
    return json.dumps({**verdict, **asdict(comparison), "parts": parts}, indent=1) + "\n"


# Each with its writer, and how every such file starts.
_FILES: dict[str, tuple[Callable[[Comparison], str], bytes]] = {
    "comparison.md": (as_markdown, b"### trainlab gate: "),
    "comparison.xml": (as_junit, f'{_XML}<testsuites>\n  <testsuite name="trainlab gate"'.encode()),
    "comparison.json": (as_json, b'{\n "verdict": "'),
}


def write_files(comparison: Comparison, folder: Path) -> None:
    remove_files(folder)
    for name, (writer, _) in _FILES.items():
        with atomic_write(folder.expanduser() / name) as file:
            file.write(writer(comparison).encode())


def remove_files(folder: Path) -> None:
    """First of all, or a command that fails would leave the last verdict standing."""
    for name, (_, start) in _FILES.items():
        check_signature(folder.expanduser() / name, start)
    for name in _FILES:
        if (path := folder.expanduser() / name).is_file():
            path.unlink()

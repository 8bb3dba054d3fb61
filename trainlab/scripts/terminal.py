"""What the commands for scripts print."""

import shlex
from collections.abc import Iterator

import pandas as pd
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from trainlab.analysis.recording import PHASES, Recording
from trainlab.gate.formats import for_terminal
from trainlab.reporting.document import printable
from trainlab.reporting.terminal import as_table
from trainlab.scripts.bisecting import Bisection
from trainlab.scripts.checking import Check
from trainlab.wording import MISSING, listed, plural, short, three_digits


def _text(words: object, style: str = "") -> Text:
    return Text(printable(words), style)


def _indented(words: str, style: str = "") -> RenderableType:
    lines = Text("\n").join(_text(line, style) for line in words.split("\n"))
    return Padding(lines, (0, 0, 0, 2), expand=False)


def check_summary(check: Check) -> RenderableType:
    return Group(*_check_lines(check))


def _check_lines(check: Check) -> Iterator[RenderableType]:
    for each in check.findings:
        when = f", update {each.update:,}" if each.update else ""
        yield Text.assemble(_text(each.name, "bold red"), _text(f"  {each.line}{when}"))
        yield _indented(each.evidence)
        yield _indented(f"{each.remedy}.\n", "dim")
    if check.failure:
        yield _text(f"The script {check.failure}.", "yellow")
        yield _indented(f"{check.last_lines}\n", "dim")
    for name, why in check.unchecked.items():
        yield _text(f"Not checked: {name}, since {why}.", "dim")
    if check.silenced:
        yield _text(f"Ignored: {listed(each.name for each in check.silenced)}.", "dim")
    updates = plural(check.updates, "update")
    parted = "not-reproducible" in {*check.unchecked, *(each.name for each in check.findings)}
    same = "" if parted or check.failure else " Both runs gave the same bits."
    if check.findings:
        found = plural(len(check.findings), "finding")
        yield _text(f"{found} in {updates}.{same} If one is intended, pass --ignore NAME.")
    elif not check.failure:
        yield _text(f"No finding in {updates}.{same}", "green")
    yield _text(f"The script's output is in {check.logs}", "dim")


def heading(recording: Recording) -> str:
    return f"Device {recording.device}, PyTorch {recording.environment['torch']}"


def trial_rows(recording: Recording) -> pd.DataFrame:
    trials, scores = recording.trials, recording.scores
    columns = {
        "seed": trials.seed.map(str),
        "status": trials.status,
        "updates": trials.updates.map("{:,}".format),
        "loss": trials.train_loss.map(three_digits),
        **{printable(n): trials.seed.map(scores[n]).map(lambda v: short(v, 4)) for n in scores},
        "step ms": trials.step_ms.map(three_digits),
        **{phase.removesuffix("_ms"): trials[phase].map(three_digits) for phase in PHASES},
        "peak MB": (trials.peak_bytes / 1e6).map(three_digits),
    }
    return pd.DataFrame(columns).fillna(MISSING)


def work(recording: Recording) -> str:
    if not (counts := recording.script.work):
        return "No step could be counted."
    return (
        f"A step has {counts['operators']:,} operators, {short(counts['flops'], 3)} floating-point "
        f"operations in products, and moves {short(counts['bytes'] / 1e6, 3)} MB."
    )


def recording_summary(recording: Recording) -> RenderableType:
    parts: list[RenderableType] = [_text(heading(recording))]
    parts += [_text(shlex.join(recording.script.command), "bold"), as_table(trial_rows(recording))]
    parts += [_text(f" {work(recording)}", "dim"), *map(_indented, recording.errors)]
    return Group(*parts, _text(f" Its output is in {recording.folder / 'logs'}", "dim"))


def bisection_summary(found: Bisection) -> RenderableType:
    parts: list[RenderableType] = [for_terminal(found.comparison), Text()]
    if not found.suspects:
        return Group(*parts, Text("The bad commit is not shown to be worse than the good one."))
    if len(found.suspects) == 1:
        return Group(*parts, _text(f"The first bad commit: {found.suspects[0]}", "bold"))
    lines = (_indented(f"{each}: {printable(found.judged[each])}") for each in found.suspects)
    return Group(*parts, Text("The first bad commit is one of these:", "bold"), *lines)

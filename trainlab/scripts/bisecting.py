"""`trainlab bisect`: the first commit that the gate fails, against a good one."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from trainlab.errors import TrainlabError
from trainlab.gate import commands
from trainlab.gate.git import commit_of, git
from trainlab.gate.judge.verdict import Comparison, Rules
from trainlab.gate.passes import Options
from trainlab.reporting.document import printable
from trainlab.scripts import gating
from trainlab.scripts.script import Script
from trainlab.scripts.sides import Side


class Commit(NamedTuple):
    name: str
    subject: str

    def __str__(self) -> str:
        return f"{self.name[:10]} {self.subject}"


@dataclass(frozen=True)
class Bisection:
    # The first bad commit is among these. There are several if some could not be judged, and none
    # if the bad one is not shown to be worse.
    suspects: list[Commit]
    comparison: Comparison  # of the last of them, or of the bad one
    judged: dict[Commit, str] = field(default_factory=dict)  # "good", "bad" or why it was skipped

    @property
    def exit_code(self) -> int:
        return 0 if len(self.suspects) == 1 else 3


def commits_between(good: str, bad: str) -> list[Commit]:
    """Oldest first. A merge stands for all that it brought."""
    first, last = commit_of(good), commit_of(bad)
    listing = "log", "--first-parent", "--reverse", "--format=%H %P%x00%s", f"{first}..{last}", "--"
    lines = [line.split("\0") for line in git("", *listing).split("\n") if line]
    if not lines or first not in lines[0][0].split()[1:2]:
        raise TrainlabError(
            f"{good} is not among the first parents of {bad}; give the good one first"
        )
    return [Commit(names.split()[0], subject) for names, subject in lines]


def bisect(
    good: str, bad: str, subject: str | Path | Script, out: Path, rules: Rules, options: Options
) -> Bisection:
    commits = commits_between(good, bad)

    def gate(commit: Commit) -> Comparison:
        folder = out / commit.name[:10]
        if isinstance(subject, Script):
            here = Side.here(subject)
            with here.at_commit(good) as base, here.at_commit(commit.name) as new:
                return gating.regress(base, new, folder, rules, options)
        earlier, later = (commands.this_side(name, subject) for name in ("base", "new"))
        with earlier.at_commit(good) as earlier, later.at_commit(commit.name) as later:
            return commands.regress(earlier, later, folder, options, rules)

    def tell(text: str) -> None:
        if options.progress:
            print(printable(text), file=sys.stderr)

    return search(commits, gate, tell)


def search(
    commits: list[Commit], gate: Callable[[Commit], Comparison], tell: Callable[[str], None]
) -> Bisection:
    """Only the parts that fail at the bad commit decide."""
    judged: dict[Commit, str] = {}
    worst = gate(commits[-1])
    if not (failing := [name for name, part in worst.parts.items() if part.regressions]):
        return Bisection([], worst)
    judged[commits[-1]] = "bad"
    low, high = 0, len(commits) - 1
    while untried := [at for at in range(low, high) if commits[at] not in judged]:
        place = min(untried, key=lambda at: abs(2 * at + 1 - low - high))
        try:
            found = gate(commit := commits[place])
            judged[commit] = _verdict(found, failing)
        except TrainlabError as error:
            judged[commit] = f"skipped: {error}"
        tell(f"{commit}: {judged[commit]}")
        if judged[commit] == "bad":
            high, worst = place, found
        elif judged[commit] == "good":
            low = place + 1
    return Bisection(commits[low : high + 1], worst, judged)


def _verdict(found: Comparison, failing: list[str]) -> str:
    parts = [found.parts.get(name) for name in failing]
    if any(part and part.regressions for part in parts):
        return "bad"
    # The first part says whether all ran.
    doubts = [why for p in [next(iter(found.parts.values())), *parts] if p for why in p.doubts]
    if not doubts and all(part and part.verdict == "pass" for part in parts):
        return "good"
    return f"skipped: {doubts[0] if doubts else 'it was not measured'}"

"""A user's command, and what is wanted of its runs."""

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trainlab.errors import TrainlabError
from trainlab.store.records import Scores

SEED = "{seed}"
TIMEOUT, RUNS = 600.0, 5


@dataclass(frozen=True)
class Script:
    command: Sequence[str]
    steps: int | None = None  # the updates after which it is ended
    timeout: float = TIMEOUT  # seconds that it may go without an update
    metrics: Sequence[str] = ()  # each is NAME=REGEX, for what it prints
    share: Sequence[str | Path] = ()  # paths that it only reads, which are linked and not copied
    leave_out: Sequence[str | Path] = ()  # and those that it does not need

    def __post_init__(self) -> None:
        if isinstance(self.command, str) or not self.command:
            raise TrainlabError("give the script's command as its words, as in: -- python train.py")
        if self.steps is not None and self.steps < 1:
            raise TrainlabError(f"--steps {self.steps}: give 1 or more")
        if not 0 < self.timeout < math.inf:
            raise TrainlabError(f"--timeout {self.timeout:g}: give a number of seconds over 0")
        for each in self.metrics:
            _pattern(each)

    def __str__(self) -> str:
        return shlex.join(self.command)

    def words(self, seed: int) -> list[str]:
        return [word.replace(SEED, str(seed)) for word in self.command]

    def printed_metrics(self, output: str) -> Scores:
        """The last value of each."""
        found = {}
        for name, pattern in map(_pattern, self.metrics):
            if not (texts := pattern.findall(output)):
                raise ValueError(f"printed nothing that matches --metric {name}={pattern.pattern}")
            try:
                found[name] = float(texts[-1])
            except ValueError:
                raise ValueError(f"printed {texts[-1]!r} for {name}, which is no number") from None
        return found


def _pattern(option: str) -> tuple[str, re.Pattern[str]]:
    name, _, text = option.partition("=")
    try:
        pattern = re.compile(text, re.MULTILINE)
    except re.error as error:
        raise TrainlabError(f"--metric {option}: {error}") from None
    if not name.strip() or pattern.groups != 1:
        raise TrainlabError(
            f"--metric {option}: write NAME=REGEX, with one pair of brackets around the number, as "
            "in --metric 'accuracy=accuracy ([0-9.]+)'"
        )
    return name.strip(), pattern

"""What the observer saw of one run of a script."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from trainlab.scripts.script import Script
from trainlab.store.records import Scores

Event = dict[str, Any]

_LINES_SHOWN = 12
_NO_UPDATE = (
    "made no update that trainlab could see. It sees the steps of torch.optim.Optimizer, in a "
    "Python that is started on this machine, keeps PYTHONPATH, and has none of -I, -E and -S"
)


@dataclass(frozen=True)
class Journal:
    """One process's."""

    events: list[Event]

    def of(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event["event"] in kinds]

    @property
    def updates(self) -> int:
        return max((event["update"] for event in self.of("update")), default=0)

    @property
    def introduction(self) -> Event:
        return self.of("update")[0]


@dataclass(frozen=True)
class Observed:
    journals: list[Journal]  # the oldest process first
    output: str
    failure: str  # what follows "the script", or nothing
    metrics: Scores

    @classmethod
    def read(cls, script: Script, folder: Path, output: str, failure: str) -> Self:
        files = sorted(folder.glob("*.jsonl"), key=lambda path: int(path.stem))
        # A process that was killed may have left half a line.
        lines = (path.read_bytes().split(b"\n")[:-1] for path in files)
        journals = [Journal(list(map(json.loads, each))) for each in lines]
        trainers = [each for each in journals if each.updates]
        if broken := [event["why"] for each in journals for event in each.of("broken")]:
            failure = failure or f"could not be observed to its end ({broken[0]})"
        elif not trainers:
            failure = failure or _NO_UPDATE
        elif not all(each.of("end") for each in trainers):
            failure = failure or "had a training process that was cut off"
        # Rank 0 speaks last.
        speakers = sorted(journals, key=lambda j: -j.introduction["rank"] if j.updates else 0)
        logged = (event["values"] for each in speakers for event in each.of("metrics"))
        metrics = {name: value for values in logged for name, value in values.items()}
        try:
            metrics |= script.printed_metrics(output)
        except ValueError as error:
            failure = failure or str(error)
        return cls(journals, output, failure, metrics)

    @property
    def trainers(self) -> list[Journal]:
        """The processes that made updates, by rank."""
        trainers = (each for each in self.journals if each.updates)
        return sorted(trainers, key=lambda each: each.introduction["rank"])

    @property
    def leaders(self) -> list[Journal]:
        """Those of rank 0. A shell script may start several, one after another."""
        return [each for each in self.trainers if each.introduction["rank"] == 0]

    def everywhere(self, kind: str) -> Iterator[Event]:
        return (event for journal in self.journals for event in journal.of(kind))

    @property
    def last_lines(self) -> str:
        return "\n".join(self.output.strip().split("\n")[-_LINES_SHOWN:])

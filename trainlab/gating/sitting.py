"""Training and timing one side, or two in turns. Every pass has fresh processes."""

import itertools
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainlab.analysis.gate.samples import calm_below
from trainlab.analysis.results import Results, load
from trainlab.errors import TrainlabError
from trainlab.gating.process import Process, started
from trainlab.gating.sides import Side
from trainlab.progress import Progress
from trainlab.records import Rates

ROUNDS = 8

PROTOCOL = 1
_AT_ONCE = 16  # combinations whose steps are in memory together
_CALM_SAMPLES = 3
_PATIENCE_SECONDS = 3

Steps = list[tuple[str, str]]  # each a combination and an engine


@dataclass(frozen=True)
class Job:
    device: str = "auto"
    engine: str = "both"
    workers: int | None = None
    progress: bool = True
    trains: bool = True
    times: bool = True


class Sitting:
    def __init__(
        self,
        purpose: str,
        folders: Sequence[tuple[Side, Path]],
        job: Job,
        baseline: Results | None = None,
    ) -> None:
        """A side trains at the rates of the one before it, or of the stored `baseline`."""
        self.passes, self._purpose = 0, purpose
        self._folders, self._job, self._id = folders, job, uuid.uuid4().hex[:12]
        self._rates: list[Rates] = [baseline.rates if baseline else {}]
        self._yardsticks: list[float] = []
        self._calm_in_baseline = float("inf")
        if baseline and len(stored := baseline.samples.yardstick_ms):
            self._calm_in_baseline = calm_below(stored)

    def make_pass(self, only: set[str] | None = None) -> None:
        """Time the combinations that all sides have, or `only` these. The first pass trains."""
        self.passes += 1
        with ExitStack() as running:
            processes = [running.enter_context(started(side)) for side, _ in self._folders]
            plans = [self._open(process, number) for number, process in enumerate(processes)]
            if self._job.times:
                self._time_all(processes, plans, only)
            for process in processes:  # a model may import as it runs
                _check_imports(process)

    def _time_all(
        self, processes: list[Process], plans: list[Mapping[str, Any]], only: set[str] | None
    ) -> None:
        shared = set.intersection(*(set(plan["cells"]) for plan in plans))
        cells = [cell for cell in plans[0]["cells"] if cell in (only or shared)]
        rounds = 2 * ROUNDS if only and len(only) <= _AT_ONCE else ROUNDS
        title = f"timing{' suspects' if only else ''}, pass {self.passes}"
        with Progress(title, len(cells), "cases", shown=self._job.progress) as bar:
            for start in range(0, len(cells), _AT_ONCE):
                block = cells[start : start + _AT_ONCE]
                self._time(processes, block, rounds, pinned=plans[0]["device"] == "cpu")
                bar.advance(len(block))

    def _open(self, process: Process, number: int) -> Mapping[str, Any]:
        (side, folder), job = self._folders[number], self._job
        if process.ask("protocol") != PROTOCOL:
            raise TrainlabError(f"the {side.name} side's trainlab is too far from this one")
        plan: Mapping[str, Any] = process.ask(
            "open",
            study=side.study,
            out=str(folder.absolute()),
            device=job.device,
            engine=job.engine,
            rates=self._rates[number],
            sitting=self._id,
            purpose=self._purpose,
        )
        if self.passes == 1:
            _check_imports(process)
            if job.trains:
                if job.progress:
                    print(f"Training the {side.name} side", file=sys.stderr, flush=True)
                process.ask("train", workers=job.workers, progress=job.progress)
            self._rates.append(load(folder).rates)
        return plan

    def _time(self, processes: list[Process], cells: list[str], rounds: int, pinned: bool) -> None:
        for turn, process in enumerate(processes):
            if pinned:
                process.pin(turn)  # apart while they prepare
            process.send("prepare", cells=cells, pass_number=self.passes)
        steps = list(dict.fromkeys(tuple(step) for each in processes for step in each.receive()))
        for process in processes if pinned else []:
            process.pin(self.passes)

        seen = defaultdict(list)

        def visit(wanted: Steps, round_number: int) -> None:
            for place, (cell, engine) in enumerate(wanted):
                # Each side goes first as often as the other.
                for process in processes[:: 1 if (place + round_number) % 2 else -1]:
                    if yardstick := process.ask("visit", cell=cell, engine=engine):
                        seen[cell, engine].append(yardstick)
                        self._yardsticks.append(yardstick)

        for round_number in range(rounds):
            visit(steps, round_number)
        if len(processes) == 1:  # with no other side to share a slow spell, wait it out
            deadline = time.monotonic() + _PATIENCE_SECONDS
            for turn in itertools.count(self.passes + 1):
                if time.monotonic() > deadline or not (wanting := self._lacking_calm(seen)):
                    break
                if pinned:
                    processes[0].pin(turn)
                visit(wanting, turn)
        for process in processes:
            process.ask("finish")

    def _lacking_calm(self, seen: Mapping[tuple[str, str], list[float]]) -> Steps:
        if not seen:
            return []
        calm = min(calm_below(self._yardsticks), self._calm_in_baseline)
        return [step for step, ys in seen.items() if sum(y <= calm for y in ys) < _CALM_SAMPLES]


def _check_imports(process: Process) -> None:
    if process.side.checkout:
        process.side.check_imports(**process.ask("imported"))

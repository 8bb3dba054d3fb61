"""Training and timing one side, or two in turns. Every pass has fresh processes."""

import itertools
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from trainlab.analysis.loading import load
from trainlab.analysis.results import Results
from trainlab.errors import TrainlabError
from trainlab.gate.judge.samples import calm_below
from trainlab.gate.process import Process, started
from trainlab.gate.seeds import Budget, Seeds
from trainlab.gate.sides import Side
from trainlab.progress import Progress
from trainlab.store.records import Rates
from trainlab.wording import plural

ROUNDS = 8

PROTOCOL = 3
_AT_ONCE = 16  # combinations whose steps are in memory together
_CALM_SAMPLES = 3
_PATIENCE_SECONDS = 3

Steps = list[tuple[str, str]]  # each a combination and an engine


@dataclass(frozen=True)
class Options:
    device: str = "auto"
    engine: str = "both"
    workers: int | None = None
    progress: bool = True
    trains: bool = True
    budget: Budget = field(default_factory=Budget)


class Passes:
    def __init__(
        self,
        purpose: str,
        folders: Sequence[tuple[Side, Path]],
        options: Options,
        baseline: Results | None = None,
    ) -> None:
        """A side trains at the rates of the one before it, or of the stored `baseline`."""
        self.made, self.baseline, self._purpose = 0, baseline, purpose
        self.seconds_for_its_seeds = 0.0  # that the final trials of all sides took
        self._processes: list[Process] = []
        self._cells: list[list[str]] = []
        self._folders, self._options, self._id = folders, options, uuid.uuid4().hex[:12]
        self._rates: list[Rates] = [baseline.rates if baseline else {}]
        self._yardsticks: list[float] = []
        self._calm_in_baseline = float("inf")
        if baseline and len(stored := baseline.samples.yardstick_ms):
            self._calm_in_baseline = calm_below(stored)

    def runs(self) -> tuple[Results, Results]:
        """The base and the new side, as far as they have come."""
        return self.baseline or load(self._folders[0][1]), load(self._folders[-1][1])

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Start a pass. The first one trains, a side at a time."""
        self.made += 1
        with ExitStack() as running:
            self._processes = [running.enter_context(started(side)) for side, _ in self._folders]
            self._cells = [self._open(process, n) for n, process in enumerate(self._processes)]
            yield
            for process in self._processes:
                process.ask("close")
                _check_what_it_opened(process)

    def make_pass(self, only: set[str] | None = None) -> None:
        with self.opened():
            self.time(only)

    def add_seeds(self, seeds: Seeds, spare: bool = False) -> float:
        """Train them on every side, and return the seconds that this took."""
        self._say(", ".join(f"Adding {plural(len(n), 'seed')} to {s}" for s, n in seeds.items()))
        start = time.monotonic()
        for process in self._processes:
            process.ask("add_seeds", seeds=seeds, spare=spare)
            process.ask("train", progress=self._options.progress)
        return time.monotonic() - start

    def repeat(self, among: list[tuple[str, str, int]] | None) -> None:
        """Train a sample of the last side again. What differs is tried on the base as well."""
        for process in reversed(self._processes):
            if not (among := process.ask("repeat", among=among, progress=self._options.progress)):
                return

    def time(self, only: set[str] | None = None) -> None:
        """The combinations that all sides have, or `only` these."""
        shared = set.intersection(*map(set, self._cells))
        cells = [cell for cell in self._cells[0] if cell in (only or shared)]
        rounds = 2 * ROUNDS if only and len(only) <= _AT_ONCE else ROUNDS
        title = f"timing{' suspects' if only else ''}, pass {self.made}"
        with Progress(title, len(cells), "cases", shown=self._options.progress) as bar:
            for start in range(0, len(cells), _AT_ONCE):
                block = cells[start : start + _AT_ONCE]
                self._time(block, rounds)
                bar.advance(len(block))

    def _open(self, process: Process, number: int) -> list[str]:
        (side, folder), options = self._folders[number], self._options
        if process.ask("protocol") != PROTOCOL:
            raise TrainlabError(
                f"the {side.name} side's trainlab is too far from this one to take turns with it. "
                "Choose a nearer commit, or store a baseline with that one"
            )
        if any(each.checkout for each, _ in self._folders):  # on both, so that both pay for it
            process.ask("watch")
        cells: list[str] = process.ask(
            "open",
            study=side.study,
            out=str(folder.absolute()),
            device=options.device,
            engine=options.engine,
            workers=options.workers,
            rates=self._rates[number],
            sitting=self._id,
            purpose=self._purpose,
        )
        if self.made == 1:
            _check_what_it_opened(process)
            if options.trains:
                self._say(f"Training the {side.name} side")
                start = time.monotonic()
                process.ask("train", progress=options.progress)
                finals = (load(folder).trials.phase == "final").mean()
                self.seconds_for_its_seeds += (time.monotonic() - start) * (finals or 1)
                _check_what_it_opened(process)
            self._rates.append(load(folder).rates)
        return cells

    def _say(self, line: str) -> None:
        if self._options.progress:
            print(line, file=sys.stderr, flush=True)

    def _time(self, cells: list[str], rounds: int) -> None:
        processes = self._processes
        for turn, process in enumerate(processes):
            process.pin(turn)  # apart while they prepare
            process.send("prepare", cells=cells, pass_number=self.made)
        steps = list(dict.fromkeys(tuple(step) for each in processes for step in each.receive()))
        for process in processes:
            process.pin(self.made)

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
            for turn in itertools.count(self.made + 1):
                if time.monotonic() > deadline or not (wanting := self._lacking_calm(seen)):
                    break
                processes[0].pin(turn)
                visit(wanting, turn)
        for process in processes:
            process.ask("finish")

    def _lacking_calm(self, seen: Mapping[tuple[str, str], list[float]]) -> Steps:
        if not seen:
            return []
        calm = min(calm_below(self._yardsticks), self._calm_in_baseline)
        return [step for step, ys in seen.items() if sum(y <= calm for y in ys) < _CALM_SAMPLES]


def _check_what_it_opened(process: Process) -> None:
    if process.side.checkout:
        process.side.check_files(**process.ask("opened"))

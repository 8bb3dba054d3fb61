"""One side of the gate: a process that trains, and times single steps, as it is told to.

It reads a line of JSON, [method, arguments], and answers with one. The process that tells it may
be a later trainlab, so a change to these methods must raise `PROTOCOL`.
"""

import gc
import importlib.util
import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch._dynamo  # noqa: F401  The first optimizer would import it, when it is slower to.

from trainlab.components.models.odenet import solver_failures
from trainlab.errors import FAULTS, TrainlabError
from trainlab.execution.completed import CompletedTrials
from trainlab.execution.plan import make_plan
from trainlab.execution.process import follow_parent
from trainlab.execution.provenance import this_machine
from trainlab.execution.repeats import repeat_a_sample
from trainlab.execution.runner import Runner
from trainlab.execution.workers import local_workers
from trainlab.installed import is_installed
from trainlab.runtime import inputs
from trainlab.runtime.device import release_memory
from trainlab.runtime.observation import file_of, watch_files
from trainlab.store.folder import Store
from trainlab.store.records import PLAIN_ENGINE, Rates, Sample, Status
from trainlab.study.settings import Study
from trainlab.timing.cases import TIMING_SEED, Case, Timer, cases, failure
from trainlab.timing.footprint import clock
from trainlab.timing.routine import PlainStep, Repeatable, StackStep, sampled_figures
from trainlab.timing.yardstick import yardstick_ms

PROTOCOL = 3

_WARMS_ITSELF_SECONDS = 0.03  # beside so long a step, cold caches do not count

_real_folder = cache(os.path.realpath)


class Server:
    def __init__(self) -> None:
        self._holding = ExitStack()
        self._steps: dict[str, dict[str, Repeatable]] = {}
        self._seconds: dict[Repeatable, float] = {}
        self._samples: dict[str, list[Sample]] = defaultdict(list)
        self._peaks: dict[str, int | None] = {}
        self._opened: set[Path] = set()

    def protocol(self) -> int:
        return PROTOCOL

    def watch(self) -> None:
        def note(path: Path, writes: bool) -> None:
            if not writes:
                self._opened.add(path)

        watch_files(note)

    def open(
        self,
        study: str,
        out: str,
        device: str,
        engine: str,
        workers: int | None,
        rates: Rates,
        sitting: str,
        purpose: str,
    ) -> list[str]:
        """Plan the study, or in a later pass take up the folder's run. It returns what to time."""
        self._store, self._sitting = Store(out), sitting
        self._workers = self._holding.enter_context(local_workers(workers))
        planning = [Study.read(study)], this_machine(device), engine, rates
        if self._store.exists():
            self._plan = make_plan(*planning).as_stored(self._store.newest())
        else:
            self._plan = make_plan(*planning, workers=self._workers)
            self._plan.manifest.environment["measured_for"] = purpose
        self._holding.enter_context(self._store.recording(self._plan.manifest))
        self._timer = Timer(self._plan, self._store)
        # Trained weights differ between the sides, and with them an ODE solver's work.
        self._cases = {c.cell.recipe.key: c for c in cases(self._plan) if c.weights == "initial"}
        self._make_way()
        return list(self._cases)

    def opened(self) -> dict[str, list[str]]:
        """The files that this process and its workers have read so far."""
        completed, cells = (
            CompletedTrials(self._store),
            [c for s in self._plan.studies for c in s.cells],
        )
        read = {key for cell in cells for key in cell.inputs}
        read |= {
            inputs.located(r, c.recipe.folder) for c in cells for r in completed.inputs(c) or []
        }
        libraries = (importlib.util.find_spec(name) for kind, name in read if kind == "library")
        loaded = [file_of(module) for module in sys.modules.values()]
        loaded += [Path(spec.origin) for spec in libraries if spec and spec.origin]
        modules = {_resolved(file) for file in loaded if file and file.is_absolute()}
        others = {path.resolve() for path in self._opened | inputs.files(read)}
        modules |= {path for path in others if path.suffix == ".py" and path.exists()}
        installed = set(filter(is_installed, modules))
        found = {"modules": modules - installed, "installed": installed, "others": others}
        return {kind: sorted(map(str, files)) for kind, files in found.items()}

    def add_seeds(self, seeds: dict[str, list[int]], spare: bool) -> None:
        self._plan = self._plan.with_more_seeds(seeds, spare)
        self._store.add_run(self._plan.manifest)

    def train(self, progress: bool) -> None:
        for planned in self._plan.studies:
            runner = Runner([planned], self._plan.device, self._store, checkpoints=False)
            runner.run(self._workers, progress)
        self._make_way()

    def repeat(self, among: list[list[Any]] | None, progress: bool) -> list[tuple[str, str, int]]:
        """Train a sample of these trials again, and return those that came out otherwise."""
        wanted = None if among is None else {(cell, engine, seed) for cell, engine, seed in among}
        differing = repeat_a_sample(self._plan, self._store, self._workers, wanted, progress)
        self._make_way()
        return [(trial.cell.recipe.key, trial.cell.engine, trial.seed) for trial in differing]

    def close(self) -> None:
        self._workers.stop()

    def _make_way(self) -> None:
        """The other side may need all of the GPU's memory."""
        if self._plan.device.type == "cuda":
            self._workers.stop()
            gc.collect()
            release_memory(self._plan.device)

    def prepare(self, cells: list[str], pass_number: int) -> list[tuple[str, str]]:
        """Build and warm up these combinations' steps, and say which can be timed."""
        self._workers.stop()
        self._pass_number, device = pass_number, self._plan.device
        for key in cells:
            with self._timing(key) as case:
                self._timer.check(case)
                plain = PlainStep(case.cell, TIMING_SEED, None, device)
                if pass_number == 1:
                    self._peaks[key] = plain.peak_bytes(plain.footprint())
                self._steps[key] = {PLAIN_ENGINE: plain}
                # A stack's step takes its own batch, which from a stream cannot be taken again.
                if case.cell.engine != PLAIN_ENGINE and not case.cell.source.streamed:
                    self._steps[key][case.cell.engine] = StackStep(case.cell, TIMING_SEED, device)
                for step in self._steps[key].values():
                    self._clock(step)
        return [(key, engine) for key, steps in self._steps.items() for engine in steps]

    def visit(self, cell: str, engine: str) -> float | None:
        """Time one step once, and return the yardstick beside it."""
        if engine in self._steps.get(cell, {}):
            with self._timing(cell):
                step = self._steps[cell][engine]
                if self._seconds[step] < _WARMS_ITSELF_SECONDS:
                    self._clock(step)
                before = yardstick_ms(beside=self._seconds[step])
                seconds = self._clock(step)
                yardstick = max(before, yardstick_ms(beside=seconds))
                step_ms = 1000 * seconds / step.models
                sample = Sample(
                    engine=engine, step_ms=step_ms, yardstick_ms=yardstick, graphed=step.graphed
                )
                self._samples[cell].append(sample)
                return yardstick
        return None

    def finish(self) -> None:
        """Store what was timed since `prepare`, and let go of its steps."""
        for key in list(self._steps):
            with self._timing(key) as case:
                if samples := self._samples[key]:
                    figures = sampled_figures(case.cell, samples)
                    self._add(case, "ok", peak_bytes=self._peaks.get(key), **figures)
        self._timer.write()
        for held in (self._steps, self._seconds, self._samples):
            held.clear()
        gc.collect()  # now, and not inside the next steps
        release_memory(self._plan.device)

    def _clock(self, step: Repeatable) -> float:
        step.restore()
        self._seconds[step] = clock(step, step.device)
        return self._seconds[step]

    @contextmanager
    def _timing(self, key: str) -> Iterator[Case]:
        """A case that raises is recorded and dropped, and the others go on."""
        case = self._cases[key]
        try:
            with case.cell.recipe.switches(), solver_failures():
                yield case
        except FAULTS as error:
            self._steps.pop(key, None)
            status, message = failure(error, case)
            self._add(case, status, message=message)

    def _add(self, case: Case, status: Status, **figures: Any) -> None:
        numbered = replace(case, pass_number=self._pass_number)
        self._timer.add(numbered, TIMING_SEED, status, sitting=self._sitting, **figures)


def _resolved(file: Path) -> Path:
    """Thousands of modules lie in far fewer folders."""
    folder, name = os.path.split(file)
    return file.resolve() if file.is_symlink() else Path(_real_folder(folder), name)


def serve(parent: int, answers: int) -> None:
    """Answers go to a descriptor of their own, since the user's code may print."""
    follow_parent(parent)
    gc.freeze()  # what the imports made lives on, and a collection need never walk it
    gc.enable()
    server = Server()
    with os.fdopen(answers, "w") as out:
        for line in sys.stdin:
            method, arguments = json.loads(line)
            try:
                answer = {"result": getattr(server, method)(**arguments)}
            except TrainlabError as error:
                answer = {"error": str(error)}
            print(json.dumps(answer), file=out, flush=True)

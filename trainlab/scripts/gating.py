"""`trainlab regress -- COMMAND`: runs of two sides, until the gate can decide."""

import math
import sys
import time
import uuid
from contextlib import ExitStack, nullcontext
from pathlib import Path

from trainlab.analysis.recording import PHASES, Recording
from trainlab.errors import TrainlabError
from trainlab.gate import formats
from trainlab.gate.commands import clear
from trainlab.gate.judge.verdict import Comparison, Rules
from trainlab.gate.passes import Options
from trainlab.gate.sides import refuse_installed_copy
from trainlab.scripts import launching, recording
from trainlab.scripts.judging import compare
from trainlab.scripts.judging.costs import FEWEST_PAIRS, IN_TURNS, RUN_BY_RUN
from trainlab.scripts.observed import Observed
from trainlab.scripts.observer.journal import Orders
from trainlab.scripts.script import Script
from trainlab.scripts.sides import Side
from trainlab.store.folder import Store

_MILLISECONDS_A_TURN, _LEAST_TURN = 100, 4
_WHOLE_RUN = 2**62  # as a turn
_NEGLIGIBLE_WAIT = 0.05  # for data, as a share of a step


def against(
    script: Script,
    ref: str | None,
    venv: str | Path | None,
    out: Path,
    rules: Rules,
    options: Options,
) -> Comparison:
    """The working tree, against a commit or in another environment."""
    new = Side.here(script)
    base = new.in_environment(venv) if venv else new
    with base.at_commit(ref) if ref else nullcontext(base) as earlier:
        return regress(earlier, new, out, rules, options)


def regress(base: Side, new: Side, out: Path, rules: Rules, options: Options) -> Comparison:
    budget, progress = options.budget, options.progress
    out, sides = out.expanduser(), {"base": base, "new": new}
    with Store(out).held(), ExitStack() as held:
        clear([out / name for name in sides])
        writers = []
        for name, side in sides.items():
            facts = side.facts | {"measured_for": "regress"}
            writers.append(
                held.enter_context(recording.writing(side.script, Store(out / name), facts))
            )
        rounds = _Rounds([base, new], writers, progress)
        rounds.add_up_to(FEWEST_PAIRS, deadline=math.inf)
        deadline, limit = time.monotonic() + 60 * budget.max_minutes, ""
        while True:
            found = compare(Recording(out / "base"), Recording(out / "new"), rules, limit)
            undecided = any(part.undecided for part in found.parts.values())
            if limit or rounds.has_failed or found.verdict == "regression" or not undecided:
                break
            # Twice as many each time, since every look is a chance to pass by luck.
            if rounds.made >= budget.max_seeds:
                limit = f"--max-seeds {budget.max_seeds} allows no more"
            elif not rounds.add_up_to(min(2 * rounds.made, budget.max_seeds), deadline):
                limit = f"more would pass --max-minutes {budget.max_minutes:g}"
        formats.write_files(found, out)
    return found


class _Rounds:
    """Each is one run of both sides, on one seed."""

    def __init__(self, sides: list[Side], writers: list[recording.Writer], progress: bool) -> None:
        self._sides, self._writers, self._progress = sides, writers, progress
        self._name, self._turn = uuid.uuid4().hex[:8], _LEAST_TURN
        self._are_together = True
        # A worker's wait for a disk goes on while it is stopped, so each pause would give a loader
        # a batch for nothing. Turns are short only once no loader is shown to be the limit.
        self._loader_may_limit = False
        self.made, self.seconds, self.has_failed = 0, 0.0, False
        self._crashed: list[Observed | None] = []  # each side's, while its work was counted
        self._count()

    def _count(self) -> None:
        """This also fills the caches that a first run would, and tells how long a step takes."""
        self._say("Counting the work of a step")
        usual = []
        for side, writer in zip(self._sides, self._writers, strict=True):
            writer.add_work(observed := recording.count(side))
            _require_its_own(side, observed)
            # A failure that comes back may be the counting's fault, which the real runs will show.
            is_its_own = observed.failure and not recording.count(side).failure
            self._crashed.append(observed if is_its_own else None)
            self._loader_may_limit |= any(e["has_workers"] for e in observed.everywhere("work"))
            usual += [event["ms"] for event in observed.everywhere("work")]
        if usual:
            self._turn = max(_LEAST_TURN, math.ceil(_MILLISECONDS_A_TURN / min(usual)))

    def add_up_to(self, count: int, deadline: float) -> bool:
        """It returns whether there was time for them."""
        while self.made < count and not self.has_failed:
            if time.monotonic() + self.seconds > deadline:
                return False
            self._add()
        return True

    def _add(self) -> None:
        self._say(f"Run {self.made + 1} of both sides")
        start, order = time.monotonic(), 1 if self.made % 2 else -1
        both = self._both(self._sides[::order])[::order]
        both = [crashed or each for crashed, each in zip(self._crashed, both, strict=True)]
        if not self.made:
            self._loader_may_limit &= any(map(_waits_for_data, both))
        in_turns = self._are_together and not self._loader_may_limit
        sitting = f"{IN_TURNS if in_turns else RUN_BY_RUN}:{self._name}"
        for writer, observed in zip(self._writers, both, strict=True):
            writer.add(self.made, observed, sitting)
        self.made, self.seconds = self.made + 1, time.monotonic() - start
        self.has_failed = bool(_failure(both))

    def _both(self, sides: list[Side]) -> list[Observed]:
        if not self._are_together:
            return self._one_by_one(sides)
        both = self._at_once(sides)
        if self.made or not (failure := _failure(both)):
            return both
        # Two at once may want the same port, or more memory than the card has. Then they fail
        # whenever they meet, and never alone. Any other failure is the script's own.
        if _failure(alone := self._one_by_one(sides)):
            return alone
        if not _failure(self._at_once(sides)):
            return both
        for side, observed in zip(sides, both, strict=True):
            self._writers[side is self._sides[1]].keep_output(observed, "at-once")
        self._say(f"One {failure} when both ran at once, so they run one after the other")
        self._are_together = False
        return alone

    def _at_once(self, sides: list[Side]) -> list[Observed]:
        with ExitStack() as held:
            places = [held.enter_context(side.place()) for side in sides]
            turn = _WHOLE_RUN if self._loader_may_limit else self._turn
            return launching.in_turns(sides[0].script, self.made, places, turn)

    def _one_by_one(self, sides: list[Side]) -> list[Observed]:
        return [side.run(self.made, Orders(times=True)) for side in sides]

    def _say(self, text: str) -> None:
        if self._progress:
            print(text, file=sys.stderr)


def _waits_for_data(run: Observed) -> bool:
    later = [event for event in run.everywhere("times") if event["update"] > 1]
    spent = {phase: sum(event[phase] for event in later) for phase in PHASES}
    return bool(spent["data_ms"] > _NEGLIGIBLE_WAIT * sum(spent.values()))


def _failure(runs: list[Observed]) -> str:
    return next((each.failure for each in runs if each.failure), "")


def _require_its_own(side: Side, observed: Observed) -> None:
    """Else both sides would be the same, and pass."""
    for journal in observed.trainers:
        prefix = Path(journal.introduction["prefix"])
        if side.venv and prefix.resolve() != side.venv.resolve():
            raise TrainlabError(
                f"the base ran the Python of {prefix}, and not of {side.venv}. Name it without a "
                "path, as in `-- python train.py`"
            )
        main, directory = (Path(journal.introduction[key]) for key in ("main", "directory"))
        for path in [directory, *[main] * (not main.is_relative_to(prefix.resolve()))]:
            if side.is_a_commit and path.is_relative_to(side.tree):
                raise TrainlabError(
                    f"the command leads to {path} in the working tree, so both sides would run the "
                    "same code. Name it by a relative path"
                )
    for event in observed.everywhere("installed copy") if side.is_a_commit else ():
        refuse_installed_copy(event["name"])

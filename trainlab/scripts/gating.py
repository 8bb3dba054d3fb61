"""`trainlab regress -- COMMAND`: runs of two sides, until the gate can decide."""

import math
import sys
import time
import uuid
from contextlib import ExitStack, nullcontext
from pathlib import Path

from trainlab.analysis.recording import Recording
from trainlab.errors import TrainlabError
from trainlab.gate import formats
from trainlab.gate.commands import clear
from trainlab.gate.judge.verdict import Comparison, Rules
from trainlab.gate.passes import Options
from trainlab.scripts import launching, recording
from trainlab.scripts.judging import compare
from trainlab.scripts.judging.costs import FEWEST_PAIRS, IN_TURNS, RUN_BY_RUN
from trainlab.scripts.observed import Observed
from trainlab.scripts.observer.journal import Orders
from trainlab.scripts.script import Script
from trainlab.scripts.sides import Side
from trainlab.store.folder import Store

_MILLISECONDS_A_TURN, _LEAST_TURN = 100, 4


def against(
    script: Script,
    ref: str | None,
    venv: str | Path | None,
    out: Path,
    rules: Rules,
    options: Options,
) -> Comparison:
    """The working tree, against a commit or in another environment."""
    new = Side.here()
    base = new.in_environment(venv) if venv else new
    with base.at_commit(ref) if ref else nullcontext(base) as earlier:
        return regress(script, earlier, new, out, rules, options)


def regress(
    script: Script, base: Side, new: Side, out: Path, rules: Rules, options: Options
) -> Comparison:
    budget, progress = options.budget, options.progress
    out, sides = out.expanduser(), {"base": base, "new": new}
    with Store(out).held(), ExitStack() as held:
        writers = []
        for name, side in sides.items():
            clear(store := Store(out / name), "regress")
            facts = side.facts | {"measured_for": "regress"}
            writers.append(held.enter_context(recording.writing(script, store, facts)))
        rounds = _Rounds(script, [base, new], writers, progress)
        rounds.add_up_to(FEWEST_PAIRS, deadline=math.inf)
        deadline, limit = time.monotonic() + 60 * budget.max_minutes, ""
        while True:
            found = compare(Recording(out / "base"), Recording(out / "new"), rules, limit)
            undecided = any(part.undecided_studies for part in found.parts.values())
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

    def __init__(
        self, script: Script, sides: list[Side], writers: list[recording.Writer], progress: bool
    ) -> None:
        self._script, self._sides, self._writers, self._progress = script, sides, writers, progress
        self._name, self._turn = uuid.uuid4().hex[:8], _LEAST_TURN
        self._in_turns = True
        self.made, self.seconds, self.has_failed = 0, 0.0, False
        self._count()

    def _count(self) -> None:
        """This also fills the caches that a first run would, and tells how long a step takes."""
        self._say("Counting the work of a step")
        usual = []
        for side, writer in zip(self._sides, self._writers, strict=True):
            writer.add_work(observed := recording.count(self._script, side))
            _require_its_own(side, observed)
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
        failures = [each.failure for each in both if each.failure]
        if failures and self._in_turns and not self.made:
            # Two at once may want the same port, or more memory than the card has.
            self._say(f"One {failures[0]}, so they will run one after the other")
            self._in_turns = False
            self._add()
            return
        sitting = f"{IN_TURNS if self._in_turns else RUN_BY_RUN}:{self._name}"
        for writer, observed in zip(self._writers, both, strict=True):
            writer.add(self.made, observed, sitting)
        self.made, self.seconds = self.made + 1, time.monotonic() - start
        self.has_failed = bool(failures)

    def _both(self, sides: list[Side]) -> list[Observed]:
        with ExitStack() as held:
            places = [held.enter_context(side.place()) for side in sides]
            if self._in_turns:
                return launching.in_turns(self._script, self.made, places, self._turn)
            return [launching.run(self._script, self.made, Orders(times=True), p) for p in places]

    def _say(self, text: str) -> None:
        if self._progress:
            print(text, file=sys.stderr)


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
        raise TrainlabError(
            f"{event['name']} is an installed copy of this repository, so both sides would run the "
            "same code; install it with `pip install --editable`"
        )

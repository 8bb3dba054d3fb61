"""`trainlab check`: is a script reproducible, and does it make a known mistake?"""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from trainlab.errors import TrainlabError, unknown
from trainlab.own_files import OwnFiles
from trainlab.scripts.observed import Observed
from trainlab.scripts.observer.journal import Orders
from trainlab.scripts.parting import Parting, described, parting, source
from trainlab.scripts.script import Script
from trainlab.scripts.sides import Side

REMEDIES = {
    "not-reproducible": "Seed every generator, and call torch.use_deterministic_algorithms(True)",
    "loss-not-finite": "Keep that operator's input in its range, or lower the learning rate",
    "no-gradient": "Use them in the loss, or freeze them with requires_grad_(False)",
    "not-in-optimizer": "Make the optimizer after the last change to the model, or freeze them",
    "gradients-not-cleared": "Call the optimizer's zero_grad() in each update",
    "same-order": "Pass shuffle=True, and call a DistributedSampler's set_epoch()",
    "same-augmentation": "Draw from PyTorch's generator, or seed from get_worker_info().seed",
    "probabilities-as-logits": "Take the softmax or sigmoid out before the loss",
    "loss-broadcasts": "Give the output and the target the same shape",
    "evaluates-in-train-mode": "Call eval() before evaluating",
    "trains-in-eval-mode": "Call train() again after evaluating",
    "scheduler-not-stepped": "Call its step() after each update or epoch",
}
_LOGS = ".trainlab-logs"


@dataclass(frozen=True)
class Finding:
    name: str
    line: str  # such as "train.py:12"
    evidence: str
    update: int | None = None  # counted from 1

    @property
    def remedy(self) -> str:
        return REMEDIES[self.name]


@dataclass(frozen=True)
class Check:
    command: str
    logs: Path
    updates: int
    findings: list[Finding]
    silenced: list[Finding] = field(default_factory=list)
    unchecked: dict[str, str] = field(default_factory=dict)  # why, by a finding's name
    failure: str = ""
    last_lines: str = ""  # of the output of a run that failed

    @property
    def exit_code(self) -> int:
        return 1 if self.findings else 3 if self.failure else 0


def check(script: Script, ignore: Sequence[str], out: Path | None, progress: bool) -> Check:
    for name in ignore:
        if name not in REMEDIES:
            raise TrainlabError(unknown("finding", name, REMEDIES))
    logs = out.expanduser() if out else Path(tempfile.mkdtemp(prefix="trainlab-check-"))
    runs = _Runs(script, logs, progress)
    made = [first := runs.make(Orders(checksums=True, mistakes=True))]
    findings = [*_mistakes(first), *_alike_workers(first)]
    if "loss-not-finite" not in ignore:
        findings[:0] = _not_finite(first, runs)
    if not first.failure and "not-reproducible" not in ignore:
        made.append(second := runs.make(Orders(checksums=True, mistakes=True)))
        findings[:0] = [] if second.failure else _partings(first, second, runs)
    return Check(
        str(script),
        logs,
        sum(each.updates for each in first.leaders),
        [each for each in findings if each.name not in ignore],
        [each for each in findings if each.name in ignore],
        {event["name"]: event["why"] for event in first.everywhere("unchecked")}
        | dict.fromkeys({"not-reproducible", "loss-not-finite"} & set(ignore), "it is ignored"),
        made[-1].failure,
        made[-1].last_lines if made[-1].failure else "",
    )


class _Runs:
    """Each one's output is kept."""

    def __init__(self, script: Script, logs: Path, progress: bool) -> None:
        self._files, self._progress = OwnFiles(logs, _LOGS), progress
        self._files.check(*(f"run-{number}.log" for number in range(1, 6)))
        self._made, self._side = 0, Side.here(script)

    def make(self, orders: Orders, purpose: str = "") -> Observed:
        self._made += 1
        if self._progress:
            print(f"Run {self._made}{purpose}", file=sys.stderr)
        observed = self._side.run(0, orders)
        log = {f"run-{self._made}.log": observed.output.encode()}
        self._files.write(log, dropping_others=self._made == 1)
        return observed

    def look(self, first: int, last: int) -> Observed:
        orders = Orders(checksums=True, looks_from=first, steps=last)
        return self.make(orders, f", for a close look at update {last}")


def _mistakes(run: Observed) -> list[Finding]:
    found = {event["name"]: event for event in reversed(list(run.everywhere("finding")))}
    if run.failure:  # it may not have got to the end of an epoch
        found.pop("scheduler-not-stepped", None)
    fields = ("name", "line", "evidence", "update")
    return [Finding(*(found[name][key] for key in fields)) for name in REMEDIES if name in found]


def _alike_workers(run: Observed) -> Iterator[Finding]:
    """The workers of one epoch know each other by its seed."""
    lines = {event["seed"]: event["line"] for event in run.everywhere("loader")}
    workers = defaultdict[tuple[int, str, str], set[int]](set)
    for event in run.everywhere("worker"):
        for stream, state in event["streams"].items():
            workers[event["seed"], stream, state].add(event["worker"])
    for (seed, stream, _), alike in workers.items():
        if len(alike) > 1 and seed in lines:
            evidence = f"{len(alike)} workers draw from {stream}, and start from the same state"
            yield Finding("same-augmentation", lines[seed], evidence)
            return


def _not_finite(run: Observed, runs: _Runs) -> list[Finding]:
    spoilt = [event for event in run.everywhere("stage") if event.get("finite") is False]
    if not spoilt:
        return []
    update, line = min((event["update"], event["line"]) for event in spoilt)
    finding = partial(Finding, "loss-not-finite", update=update)
    # The step before may have spoilt the weights.
    origins = runs.look(max(1, update - 1), update).everywhere("origin")
    if not (origin := next((event["of"] for event in origins if event["of"]), None)):
        return [finding(line, "the loss is NaN or infinite; a close look did not show why")]
    did = "was given such a value" if origin.get("given") else "made such a value"
    evidence = f"the loss is NaN or infinite. The first that {did} is {described(origin)}"
    return [finding(origin["line"] or line, f"{evidence}, in update {origin['update']}")]


def _partings(first: Observed, second: Observed, runs: _Runs) -> list[Finding]:
    def finding(found: Parting) -> Finding:
        return Finding("not-reproducible", found.line, found.evidence, found.update)

    if len(first.trainers) != len(second.trainers):
        return [finding(Parting(1, "course", "", "how many processes train"))]
    every = enumerate(map(parting, first.trainers, second.trainers))
    # One rank's difference reaches the others' gradients.
    ranked = [(f.update, f.stage in ("gradient", "update"), at, f) for at, f in every if f]
    if not ranked:
        return []
    *_, place, found = min(ranked)
    if found.can_be_traced:
        looks = [runs.look(found.update, found.update).trainers for _ in range(2)]
        if all(place < len(each) for each in looks):
            found = source(looks[0][place], looks[1][place], found) or found
    if len(first.trainers) == 1:
        return [finding(found)]
    rank = first.trainers[place].introduction["rank"]
    return [replace(finding(found), evidence=f"on rank {rank}, {found.evidence}")]

"""What a comparison is asked, and what it answers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from trainlab.errors import TrainlabError, unknown
from trainlab.store.records import ACCURACY, LOSS, Metric

Verdict = Literal["pass", "regression", "cannot tell", "not measured"]

_TIMING = ("speed", "memory")
# "metric" stands for whichever each study has, and its part gets that one's name.
_LEARNING = ("metric", "accuracy", "loss", "divergence", "determinism", "bits")
PARTS = _TIMING + _LEARNING
_EXIT_CODES = {"pass": 0, "regression": 1, "cannot tell": 3}


@dataclass(frozen=True)
class Rules:
    speed_margin: float = 5  # percent; three times as much for a single case
    memory_margin: float = 5  # percent
    accuracy_margin: float = 1  # points
    fail_on_bits: bool = False
    across_hardware: bool = False
    only: tuple[str, ...] = PARTS
    loss_margin: float = 10  # percent
    metric_margin: float | None = None  # for the others; by default each has its own
    higher: tuple[str, ...] = ()  # a script's metrics to judge, by which way is better
    lower: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, margin in vars(self).items():
            if name.endswith("_margin") and margin is not None and not 0 < margin < math.inf:
                raise TrainlabError(f"the {name.replace('_', ' ')} is {margin}; it must be over 0")
        for part in self.only or [""]:
            if part not in PARTS:
                raise TrainlabError(unknown("part", part, PARTS))
        if self.fail_on_bits and "bits" not in self.only:
            raise TrainlabError("to fail on changed bits, bits must be among the parts judged")

    def margin_of(self, metric: Metric) -> float:
        """In points, or for a relative metric in percent."""
        if metric == ACCURACY:
            return self.accuracy_margin
        own = self.metric_margin or (self.accuracy_margin if metric.percent else metric.margin)
        return min(own, self.loss_margin) if metric == LOSS else own

    @property
    def judges_timing(self) -> bool:
        return not set(self.only).isdisjoint(_TIMING)

    @property
    def judges_learning(self) -> bool:
        return not set(self.only).isdisjoint(_LEARNING)

    @property
    def of_learning(self) -> "Rules":
        return replace(self, only=tuple(part for part in self.only if part in _LEARNING))


@dataclass(frozen=True)
class Change:
    """What happened to the cases that have these levels; with none, to all."""

    levels: dict[str, str]
    cases: int
    size: float  # in percent; for a share in points, and for divergence and bits, of trials
    low: float | None  # its 95% interval, where it is measured with noise
    high: float | None
    text: str


@dataclass(frozen=True)
class Part:
    name: str
    summary: str
    regressions: list[Change] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why some of it cannot be judged
    notes: list[str] = field(default_factory=list)
    measured: bool = True
    improvements: list[Change] = field(default_factory=list)  # the notes tell of them too
    not_ruled_out: float | None = (
        None  # the largest harm to all cases or a level, as a positive size
    )
    # What more seeds could decide: studies, or a script's quantities.
    undecided: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        if self.regressions:
            return "regression"
        if self.doubts:
            return "cannot tell"
        return "pass" if self.measured else "not measured"


@dataclass(frozen=True)
class Comparison:
    base: str
    new: str
    differences: str  # between the two environments
    parts: dict[str, Part]

    @property
    def verdict(self) -> Verdict:
        verdicts = {part.verdict for part in self.parts.values()}
        worst: Iterable[Verdict] = ("regression", "cannot tell")
        return next((verdict for verdict in worst if verdict in verdicts), "pass")

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.verdict]

"""A claim, and the one rule by which every claim is judged."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pandas as pd

from trainlab.analysis.stats import mean_interval
from trainlab.claims.evidence import Evidence
from trainlab.claims.experiments import Experiment, with_prerequisites
from trainlab.claims.power import MOST_SEEDS, Pilot

if TYPE_CHECKING:
    from trainlab.reporting.document import Picture

Verdict = Literal["reproduced", "not reproduced", "inconclusive", "not run", "open question"]
Unit = Literal["%", "points", ""]  # the first two are of fractions, and are shown times 100


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    strict: bool = False  # its ends lie outside it

    def is_under(self, value: float) -> bool:
        return value > self.high or (self.strict and value == self.high)

    def is_over(self, value: float) -> bool:
        return value < self.low or (self.strict and value == self.low)


def above(value: float) -> Range:
    return Range(low=value, strict=True)


def below(value: float) -> Range:
    return Range(high=value, strict=True)


def around(value: float, margin: float) -> Range:
    return Range(value - margin, value + margin)


@dataclass(frozen=True)
class Check:
    """One quantity. With no `rule` it is only shown."""

    what: str
    values: Callable[[Evidence], pd.Series]  # one for each seed
    rule: Range | None = None  # where the claim says that it lies
    unit: Unit = ""
    exact: bool = False  # no chance is involved, so its one value needs no interval
    goal: bool = False  # one of trainlab's own, which is set for the mean
    premise: bool = False  # unless it holds, the other quantities mean nothing
    digits: int = 3
    pilot: Pilot | None = None  # from which its number of seeds was chosen


@dataclass(frozen=True)
class Source:
    title: str
    citation: str


@dataclass(frozen=True)
class Claim:
    name: str
    statement: str
    source: Source
    expected: str
    needs: Sequence[Experiment]
    checks: Sequence[Check]
    figures: Callable[[Evidence], Iterable["Picture"]] | None = None
    needs_full_length: bool = False  # it is about a figure that only the whole training reaches
    remark: str = ""  # what to know in reading its verdict

    @property
    def is_published(self) -> bool:
        """Otherwise it is a goal of trainlab's own, on its source's experiment."""
        return not any(check.goal for check in self.checks)

    @property
    def experiments(self) -> list[Experiment]:
        return with_prerequisites(self.needs)


@dataclass(frozen=True)
class Finding:
    check: Check
    values: pd.Series
    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, check: Check, values: pd.Series) -> "Finding":
        values = values.astype(float).replace([math.inf, -math.inf], math.nan)
        if check.exact:  # its values are cases, and no seeds
            values = values.reset_index(drop=True)
        mean, low, high = mean_interval(values.to_frame().T).iloc[0]
        values = values[values.index >= 0]  # without the redraws of a search
        if check.exact:
            low, high = values.min(), values.max()
        if check.unit == "%":
            low, high = np.clip([low, high], 0, 1)
        return cls(check, values, mean, low, high)

    @property
    def verdict(self) -> Verdict | None:
        """The interval must lie wholly inside the range, or wholly outside it."""
        if (rule := self.check.rule) is None:
            return None
        if self.values.isna().any() or self.values.empty:  # the other seeds would flatter
            return "not reproduced" if self.check.exact else "inconclusive"
        low, high = (self.mean, self.mean) if self.check.goal else (self.low, self.high)
        if rule.is_over(high) or rule.is_under(low):
            return "not reproduced"
        straddles = math.isnan(low) or rule.is_over(low) or rule.is_under(high)
        return "inconclusive" if straddles else "reproduced"


@dataclass(frozen=True)
class Outcome:
    claim: Claim
    verdict: Verdict
    findings: Sequence[Finding] = ()
    note: str = ""
    diverged: bool = False

    @property
    def shown(self) -> str:
        """The verdict. A goal is met or missed, since there is nothing to reproduce."""
        of_a_goal = {"reproduced": "goal met", "not reproduced": "goal missed"}
        return (
            self.verdict if self.claim.is_published else of_a_goal.get(self.verdict, self.verdict)
        )


def judged(claim: Claim, evidence: Evidence, full: bool) -> Outcome:
    if reason := next(filter(None, map(evidence.lack, claim.experiments)), None):
        return Outcome(claim, "not run", note=reason)
    diverged = list(filter(None, map(evidence.divergence, claim.experiments)))
    findings = []
    for check in claim.checks:
        values = pd.Series([math.nan])
        with unless_nothing_survived(bool(diverged)):
            values = check.values(evidence)
        findings.append(Finding.of(check, values))
    shortened = [f"shortened: {e.shortened}" for e in claim.experiments if e.shortened and not full]
    verdict = overall([finding.verdict for finding in findings], bool(shortened), claim)
    if any(found.check.premise and found.verdict != "reproduced" for found in findings):
        verdict = "inconclusive"
    cautions = [*map(evidence.caution, claim.needs)]
    if verdict == "inconclusive":
        cautions.append(_too_few_seeds(findings))
    note = "; ".join(filter(None, [*shortened, *diverged, *cautions, claim.remark]))
    return Outcome(claim, verdict, findings, note, bool(diverged))


def _too_few_seeds(findings: Sequence[Finding]) -> str | None:
    undecided = [f for f in findings if f.verdict == "inconclusive" and f.values.notna().all()]
    needs = [p.needed for f in undecided if (p := f.check.pilot) and p.needed > len(f.values)]
    if not needs:
        return None
    count = f"over {MOST_SEEDS}" if math.isinf(max(needs)) else f"about {max(needs):.0f}"
    return f"by an earlier run's spread, a verdict would take {count} seeds"


def unless_nothing_survived(diverged: bool) -> AbstractContextManager[None]:
    """After divergence a table can lack what is looked for. Otherwise that would be a bug."""
    return suppress(LookupError, AttributeError) if diverged else nullcontext()


def overall(verdicts: Sequence[Verdict | None], shortened: bool, claim: Claim) -> Verdict:
    """A shortened run refutes nothing, and confirms no figure of the full length."""
    given = set(filter(None, verdicts))
    if not given:
        return "open question"
    if given == {"reproduced"} and not (shortened and claim.needs_full_length):
        return "reproduced"
    return "not reproduced" if "not reproduced" in given and not shortened else "inconclusive"

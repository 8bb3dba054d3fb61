"""The verdicts of a results folder, worked out from its stored tables."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd

from trainlab.claims import phrases
from trainlab.claims.claim import Claim, Outcome, judged
from trainlab.claims.evidence import Evidence
from trainlab.claims.sources import CLAIMS
from trainlab.errors import TrainlabError, differences, unknown
from trainlab.store.folder import Store
from trainlab.store.records import deciding

_CHECK_COLUMNS = (
    *("claim", "quantity", "unit", "mean", "low", "high", "seeds"),
    *("rule_low", "rule_high", "verdict"),
)


def named(names: Sequence[str]) -> list[Claim]:
    """All claims if there is no name."""
    wanted = [name.strip().lower() for name in names]
    if absent := [name for name in wanted if name not in CLAIMS]:
        raise TrainlabError(unknown("claim", absent[0], CLAIMS))
    return [claim for name, claim in CLAIMS.items() if name in wanted or not wanted]


class Reproduction:
    """Each claim's newest verdict in a folder. Opening it needs no PyTorch."""

    def __init__(self, folder: str | Path) -> None:
        store = Store(folder)
        if (record := store.reproduction()) is None:
            raise TrainlabError(f"`trainlab reproduce` has not run in {store.folder}")
        self.folder, self.full, self.environment = store.folder, record.full, record.environment
        every = [Evidence(store, each) for each in (*record.earlier, record)]
        self.evidence_of = {name: each for each in every for name in each.record.claims}
        self.evidence = every[-1]  # these two are of the last command
        self.results = self.evidence.results

    @property
    def device(self) -> str:
        return f"{self.environment['device']}: {self.environment['device_name']}"

    @property
    def errors(self) -> list[str]:
        return self.evidence.errors

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return [
            judged(claim, evidence, evidence.record.full)
            for claim in CLAIMS.values()
            if (evidence := self.evidence_of.get(claim.name))
        ]

    def origin(self, claim: Claim) -> str:
        """How the run behind a claim's verdict differs from the last one, if it does."""
        then, now = (
            deciding(each.environment)
            | {"data": None, "budget": "full" if each.full else "default"}
            for each in (self.evidence_of[claim.name].record, self.evidence.record)
        )
        unlike = differences(then, now)
        return f"from an earlier run, with another {unlike}" if unlike else ""

    @property
    def tally(self) -> str:
        parts = []
        for title, published in {"Published claims": True, "trainlab's own goals": False}.items():
            own = (o.shown for o in self.outcomes if o.claim.is_published == published)
            if counts := Counter(shown.removeprefix("goal ") for shown in own).most_common():
                parts.append(f"{title}: {', '.join(f'{n} {shown}' for shown, n in counts)}")
        return ". ".join(parts)

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """A row for each claim."""
        return pd.DataFrame(
            {
                "claim": outcome.claim.name,
                "verdict": outcome.verdict,
                "statement": outcome.claim.statement,
                "expected": outcome.claim.expected,
                "measured": headline(outcome),
                "note": "; ".join(filter(None, [outcome.note, self.origin(outcome.claim)])),
                "source": outcome.claim.source.citation,
                "published": outcome.claim.is_published,
            }
            for outcome in self.outcomes
        )

    @cached_property
    def checks(self) -> pd.DataFrame:
        """A row for each quantity that was measured. Percentages and points are fractions."""
        rows = [
            (
                *(outcome.claim.name, f.check.what, f.check.unit),
                *(f.mean, f.low, f.high, f.values.count()),
                *(f.check.rule or (None, None))[:2],
                f.verdict,
            )
            for outcome in self.outcomes
            for f in outcome.findings
        ]
        return pd.DataFrame(rows, columns=list(_CHECK_COLUMNS))


def headline(outcome: Outcome) -> str:
    """The first of the quantities that did worst."""
    weight = ("not reproduced", "inconclusive", "reproduced", None).index
    found = min(outcome.findings, key=lambda each: weight(each.verdict), default=None)
    return f"{found.check.what}: {phrases.measured(found)}" if found else ""

"""The report of a reproduction: a table of verdicts, and then each claim with its figures."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pandas as pd

from trainlab.claims import figures, phrases
from trainlab.claims.claim import Outcome, unless_nothing_survived
from trainlab.claims.experiments import Training
from trainlab.claims.reproduction import Reproduction
from trainlab.reporting import origin
from trainlab.reporting.document import Block, Heading, Paragraph, Table, bold, code
from trainlab.reporting.writing import write
from trainlab.store.records import KEYS

_HOW = (
    "A quantity reproduces if its 95% interval over seeds lies wholly inside the range that its "
    "rule allows, and fails to if it lies wholly outside. A claim needs all of its quantities. A "
    "shortened run refutes nothing, and confirms no figure of the full length. Accuracies are on "
    "the test split, and a diverged seed scores chance."
)
_INSIDE = {"reproduced": "inside", "not reproduced": "outside", "inconclusive": "cannot tell"}


def write_report(reproduction: Reproduction, folder: Path) -> Path:
    tables = {"verdicts": reproduction.verdicts, "checks": reproduction.checks}
    runs = (each.results for each in dict.fromkeys(reproduction.evidence_of.values()))
    if cells := [run.cells for run in runs if run]:
        tables["cells"] = pd.concat(cells).drop_duplicates(["study", *KEYS])
    return write(folder.expanduser(), list(_blocks(reproduction)), tables, {})


def _blocks(reproduction: Reproduction) -> Iterator[Block]:
    budget = "full" if reproduction.full else "default"
    yield Heading(1, "trainlab: published claims")
    yield Paragraph(
        f"Device {reproduction.device}, PyTorch {reproduction.environment['torch']}, on the "
        f"{budget} budget. Brackets hold 95% intervals over seeds.",
        minor=True,
    )
    yield Heading(2, "Verdicts")
    yield Paragraph(f"{reproduction.tally}.")
    verdicts = reproduction.verdicts
    rows = {
        "claim": verdicts.claim.map(code) + " " + verdicts.statement,
        "verdict": [
            bold(o.shown) if o.verdict == "not reproduced" else o.shown
            for o in reproduction.outcomes
        ],
        "measured": (verdicts.measured + "; " + verdicts.note).str.strip("; "),
    }
    yield Table(pd.DataFrame(rows), labels=3)
    yield Paragraph(_HOW, minor=True)
    for title, outcomes in groupby(reproduction.outcomes, key=lambda o: o.claim.source.title):
        yield Heading(2, title)
        for outcome in outcomes:
            yield from _claim(outcome, reproduction)
    yield Heading(2, "Environment")
    yield origin.environments({"value": reproduction.environment})


def _claim(outcome: Outcome, reproduction: Reproduction) -> Iterator[Block]:
    claim = outcome.claim
    evidence = reproduction.evidence_of[claim.name]
    yield Heading(3, claim.name)
    note = f" ({outcome.note})" if outcome.note else ""
    yield Paragraph(f"{claim.statement} {bold(outcome.shown.capitalize())}{note}.")
    studies = [code(each.name) for each in claim.experiments if isinstance(each, Training)]
    about = {
        "Source" if claim.is_published else "The experiment is from": claim.source.citation,
        "Expected": claim.expected,
        "Studies" if len(studies) > 1 else "Study": ", ".join(studies),
        "Measured": reproduction.origin(claim),
    }
    yield Paragraph(" ".join(f"{key}: {text}." for key, text in about.items() if text), minor=True)
    if not outcome.findings:
        return
    rows = pd.DataFrame(
        {
            "quantity": found.check.what,
            "measured": phrases.measured(found),
            "seeds": "" if found.check.exact else str(len(found.values)),
            "rule": phrases.rule(found.check),
            "lies": _INSIDE.get(found.verdict or "", ""),
        }
        for found in outcome.findings
    )
    yield Table(rows.loc[:, (rows != "").any()])
    pictures = []
    with unless_nothing_survived(outcome.diverged):
        pictures = list(claim.figures(evidence)) if claim.figures else []
    if not (pictures and all(found.check.exact for found in outcome.findings)):
        pictures.insert(0, figures.against_the_rule(outcome.findings))
    for picture in pictures:
        yield replace(picture, name=claim.name)

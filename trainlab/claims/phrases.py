"""Rules and findings as people read them."""

import math

from trainlab.claims.claim import Check, Finding
from trainlab.wording import MISSING, short


def _number(value: float, check: Check, digits: int) -> str:
    scaled = value * (100 if check.unit else 1)
    text = short(scaled, digits)
    return text.replace("-", "−", text.startswith("-"))


def _unit(check: Check) -> str:
    return " points" if check.unit == "points" else check.unit


def rule(check: Check) -> str:
    if check.rule is None:
        return ""
    low, high = (_number(edge, check, max(4, check.digits + 1)) for edge in check.rule[:2])
    text = f"{low} to {high}"
    if math.isinf(check.rule.low):
        text = f"{'<' if check.rule.strict else '≤'} {high}"
    if math.isinf(check.rule.high):
        text = f"{'>' if check.rule.strict else '≥'} {low}"
    return text + _unit(check) + ", on the mean" * check.goal + ", as a premise" * check.premise


def measured(finding: Finding) -> str:
    """The mean, with its interval if the seeds differ."""
    check = finding.check
    if math.isnan(finding.mean):
        return MISSING
    mean, low, high = (
        _number(v, check, check.digits) for v in (finding.mean, finding.low, finding.high)
    )
    text = mean + _unit(check) + (f" ({low} to {high})" if finding.low < finding.high else "")
    lost = finding.values.isna().sum()
    return text + (f"; {lost} of {len(finding.values)} seeds gave no value" if lost else "")

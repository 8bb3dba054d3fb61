"""Rules and findings as people read them."""

import math

from trainlab.analysis.wording import MISSING, short
from trainlab.claims.claim import Check, Finding


def _number(value: float, check: Check, digits: int) -> str:
    scaled = value * (100 if check.unit else 1)
    text = f"{scaled:.{digits}g}" if digits > 5 else short(scaled, digits)
    return text.replace("-", "−", text.startswith("-"))


def _unit(check: Check) -> str:
    return " points" if check.unit == "points" else check.unit


def rule(check: Check) -> str:
    if check.rule is None:
        return ""
    low, high = (_number(edge, check, max(4, check.digits + 1)) for edge in check.rule)
    if math.isinf(check.rule.low):
        return f"≤ {high}{_unit(check)}"
    return (
        f"≥ {low}{_unit(check)}"
        if math.isinf(check.rule.high)
        else f"{low} to {high}{_unit(check)}"
    )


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

"""Counts of verdicts, with exact binomial bounds."""

from collections.abc import Sequence

from scipy.stats import binomtest


def share(events: Sequence[bool]) -> str:
    """Such as "0/30 (0.0–11.6%)", with the Clopper-Pearson 95% interval."""
    low, high = binomtest(sum(events), len(events)).proportion_ci()
    return f"{sum(events):,}/{len(events):,} ({100 * low:.1f}–{high:.1%})"


def report(title: str, verdicts: Sequence[str], **others: Sequence[bool]) -> None:
    counts = {name: [v == name for v in verdicts] for name in ("regression", "cannot tell", "pass")}
    print(title)
    for name, events in (counts | others).items():
        print(f"  {name.replace('_', ' '):32}{share(events)}", flush=True)

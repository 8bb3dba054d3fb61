"""Refusing what cannot fit in memory, before any of it is loaded."""

import psutil

from trainlab.errors import TrainlabError


def must_fit(what: str, needed: float) -> None:
    """`needed` is in bytes."""
    available = psutil.virtual_memory().total
    if needed > available:
        raise TrainlabError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and this machine has "
            f"{available / 1e9:,.1f}"
        )

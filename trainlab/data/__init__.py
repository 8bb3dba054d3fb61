"""Data sets: fetching or reading them, splitting them, and feeding them to an engine."""

from trainlab.data import own, regressions, text

__all__ = ["own", "regressions", "text"]  # importing them adds their levels to the catalog

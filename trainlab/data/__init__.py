"""Data sets: fetching or reading them, splitting them, and feeding them to an engine."""

from trainlab.data import own, text

__all__ = ["own", "text"]  # importing them adds their levels to the catalog

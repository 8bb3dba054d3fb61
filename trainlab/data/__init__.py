"""Data sets: fetching or reading them, splitting them, and feeding them to an engine."""

from trainlab.data import own

__all__ = ["own"]  # importing it adds its levels to the catalog

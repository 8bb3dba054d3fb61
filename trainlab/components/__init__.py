"""The levels of each axis. A new level is one class, added to its catalog."""

from trainlab.components import muon

__all__ = ["muon"]  # importing it adds its level to the catalog

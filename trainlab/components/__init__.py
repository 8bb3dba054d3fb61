"""The levels of each axis. A new level is one class, added to its catalog."""

from trainlab.components import muon, user_optimizers

__all__ = ["muon", "user_optimizers"]  # importing them adds their levels to the catalog

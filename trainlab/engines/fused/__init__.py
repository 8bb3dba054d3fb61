"""The fused engine: many same-shaped MLPs as one stack, trained with batched matrix products."""

from trainlab.engines.fused.engine import FusedEngine
from trainlab.engines.fused.learner import FusedLearner

__all__ = ["FusedEngine", "FusedLearner"]

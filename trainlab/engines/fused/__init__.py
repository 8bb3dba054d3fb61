"""The fused engine: many same-shaped MLPs as one stack, trained with batched matrix products."""

from trainlab.engines.fused.learner import FusedLearner
from trainlab.engines.fused.packing import mixes_seeds, nearly_free, obstacle, stack_size

__all__ = ["FusedLearner", "mixes_seeds", "nearly_free", "obstacle", "stack_size"]

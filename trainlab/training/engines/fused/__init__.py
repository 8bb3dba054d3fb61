"""The fused engine: many same-shaped MLPs as one stack, trained with batched matrix products."""

from trainlab.training.engines.fused.learner import FusedLearner
from trainlab.training.engines.fused.packing import obstacle, signature, stack_size

__all__ = ["FusedLearner", "obstacle", "signature", "stack_size"]

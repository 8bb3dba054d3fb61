"""What the tasks share whose network gives a logit for each possible answer."""

from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor

from trainlab.tasks.base import Task


class OfLogits(Task):
    losses = ("cross_entropy",)

    counts: tuple[int, ...] = ()  # of each answer in the training rows

    @classmethod
    def fitted(cls, batches: Iterable[Tensor], classes: int, standardise: bool) -> Self:
        each = (y[y >= 0].bincount(minlength=classes) for y in batches)
        counts = sum(each, torch.zeros(classes, dtype=torch.int64))
        return cls(outputs=classes, counts=tuple(counts.tolist()))

    def tally(self, output: Tensor, y: Tensor) -> Tensor:
        return (output.argmax(1) == y).sum()

    def trivial_output(self) -> Tensor:
        # A class that training never met counts as met once, or its loss would be infinite.
        counts = torch.tensor(self.counts, dtype=torch.float64).clamp_min(1)
        return (counts / counts.sum()).log()

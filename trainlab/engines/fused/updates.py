"""Updating a stack's weights, each model by its own optimizer and at its own rate."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from trainlab.components.optimizers import StackableOptimizer


class Updates:
    """What changes from step to step is looked up on the device, so a CUDA graph can follow it."""

    def __init__(
        self,
        rules: Sequence[StackableOptimizer],
        rates: Sequence[float],
        weights: Sequence[Tensor],
        gradients: Sequence[Tensor],
    ) -> None:
        """A rule and a rate for each model; and flat buffers, with a row for each model."""
        like = weights[0]
        runs = [(rule, len(list(models))) for rule, models in itertools.groupby(rules)]
        self._rules, counts = [rule for rule, _ in runs], [count for _, count in runs]
        widths = [1, *(len(rule.constants(1)) for rule in self._rules)]

        self._rates = like.new_tensor(rates)[:, None]
        self._scheduled_rates = torch.empty_like(self._rates)
        self._table: Tensor | None = None  # for each step: the schedule's factor, then constants
        self._now = like.new_empty(1, sum(widths))
        self._lr_factor, *constants = self._now[0].split(widths)
        self._step_in_epoch = like.new_zeros(1, dtype=torch.int64)
        self._steps_tabulated = 0

        self._blocks = [
            (rule, w, g, [torch.zeros_like(w) for _ in range(rule.slots)], tuple(numbers), rate)
            for flat, flat_gradient in zip(weights, gradients, strict=True)
            for rule, w, g, numbers, rate in zip(
                *(self._rules, flat.split(counts), flat_gradient.split(counts)),
                *(constants, self._scheduled_rates.split(counts)),
                strict=True,
            )
        ]

    @property
    def state(self) -> list[Tensor]:
        return [self._step_in_epoch, *(slot for block in self._blocks for slot in block[3])]

    def start_epoch(self, lr_factors: Sequence[float]) -> None:
        rows = [
            [factor, *(number for rule in self._rules for number in rule.constants(t))]
            for t, factor in enumerate(lr_factors, start=self._steps_tabulated + 1)
        ]
        table = self._now.new_tensor(rows)
        self._table = table if self._table is None else self._table.copy_(table)
        self._steps_tabulated += len(rows)
        self._step_in_epoch.zero_()

    def apply(self) -> None:
        assert self._table is not None
        torch.index_select(self._table, 0, self._step_in_epoch, out=self._now)
        self._step_in_epoch += 1
        torch.mul(self._rates, self._lr_factor, out=self._scheduled_rates)
        for rule, weights, gradients, state, constants, rates in self._blocks:
            weights.addcmul_(rule.direction(weights, gradients, state, constants), rates, value=-1)

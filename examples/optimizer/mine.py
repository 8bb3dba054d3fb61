"""An optimizer to try against Adam."""

from collections.abc import Iterable

import torch


class Signum(torch.optim.Optimizer):
    """It steps by the sign of a running mean of the gradient. Bernstein et al. (2018)."""

    def __init__(self, params: Iterable[torch.Tensor], lr: float = 1e-3, beta: float = 0.9) -> None:
        super().__init__(params, {"lr": lr, "beta": beta})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                mean = self.state[weight].setdefault("mean", torch.zeros_like(weight))
                mean.lerp_(weight.grad, 1 - group["beta"])
                weight.sub_(mean.sign(), alpha=group["lr"])

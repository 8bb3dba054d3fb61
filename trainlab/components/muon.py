"""Muon for a network's hidden matrices, and AdamW for the rest, as one optimizer."""

import re
from typing import Any

import torch
from torch import Tensor, nn

from trainlab.components.optimizers import (
    OPTIMIZERS,
    Decay,
    Epsilon,
    Optimizer,
    matrices_and_others,
)
from trainlab.components.user_optimizers import Several
from trainlab.components.weights import WeightLayer, weight_layers
from trainlab.study.values import Count, NonNegative

_HIDDEN_CELLS = re.compile("weight_(?!ih_l0)")


@OPTIMIZERS.add("muon")
class Muon(Optimizer):
    """Orthogonalised momentum on hidden matrices, and AdamW on the rest. Jordan et al. (2024)."""

    weight_decay: NonNegative = 0.1  # on matrices
    momentum: Decay = 0.95
    nesterov: bool = True
    ns_steps: Count = 5
    betas: tuple[Decay, Decay] = (0.9, 0.999)  # these two are AdamW's
    eps: Epsilon = 1e-8

    def usual_lr(self) -> float:
        return 0.001

    def for_network(self, network: nn.Module, lr: float) -> Any:
        return _WithAdamW(self, network, lr)


def hidden_matrices(network: nn.Module) -> list[Tensor]:
    """Not the last layer's, nor that of whatever meets the inputs, which may be an embedding."""
    weights = [layer.weight for layer in weight_layers(network).values()][:-1]
    modules = list(network.modules())
    weights += [m.in_proj_weight for m in modules if isinstance(m, nn.MultiheadAttention)]
    for cells in (m for m in modules if isinstance(m, nn.RNNBase)):
        weights += [w for name, w in cells.named_parameters() if _HIDDEN_CELLS.match(name)]
    first = next((m for m in modules if isinstance(m, nn.Embedding | WeightLayer)), None)
    tables = (m for m in modules if isinstance(m, nn.Embedding) or m is first)
    hidden = set(network.parameters()).intersection(weights) - {each.weight for each in tables}
    return [weight for weight in network.parameters() if weight in hidden]


class _WithAdamW(Several):
    """Muon's step is scaled to AdamW's size, so that one rate serves both. Liu et al. (2025)."""

    def __init__(self, level: Muon, network: nn.Module, lr: float) -> None:
        hidden = hidden_matrices(network)
        # PyTorch's takes only matrices, so it gets a convolution's kernel as a view.
        self._views = {weight: weight.detach().view(len(weight), -1) for weight in hidden}
        for weight in (weight for weight in hidden if weight.requires_grad):
            weight.register_post_accumulate_grad_hook(self._share_gradient)
        rest = [weight for weight in network.parameters() if weight not in self._views]
        options = level.model_dump(include={"weight_decay", "momentum", "nesterov", "ns_steps"})
        muon = torch.optim.Muon(
            list(self._views.values()), lr, adjust_lr_fn="match_rms_adamw", **options
        )
        adamw = torch.optim.AdamW(
            matrices_and_others(rest), lr, level.betas, level.eps, level.weight_decay
        )
        super().__init__([muon, adamw])

    def zero_grad(self) -> None:
        super().zero_grad()
        for weight in self._views:
            weight.grad = None

    def _share_gradient(self, weight: Any) -> None:
        self._views[weight].grad = weight.grad.view(len(weight), -1)
